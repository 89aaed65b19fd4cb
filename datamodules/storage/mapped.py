"""Keeps large graphs on disk, so that processes share one memory-mapped copy.

An entry is a folder with one file per array and a manifest. It appears by a rename, so it is
whole or absent.
"""

import hashlib
import os
import pickle
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import scipy.sparse
import torch

from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Graph, Split
from datamodules.errors import UsageError
from datamodules.storage.cache import cache_dir, locked, writing

# Part of every entry's name, so that releases sharing a cache never read each other's entries.
# Raise it when the layout changes, or what a built-in reader returns.
FORMAT_VERSION = 6
#: Anything smaller is rebuilt by each process.
MIN_BYTES = 256 * 10**6
#: Past this total, the entries used longest ago are deleted.
MAX_TOTAL_BYTES = 32 * 10**9

_MANIFEST = "manifest.pt"


@dataclass
class Arrays:
    """NumPy and Arrow arrays, and plain values that say what they are."""

    parts: list[Any]
    plain: Any = None


T = TypeVar("T", Graph, Adjacency, Arrays)
Other = TypeVar("Other")


def cached_graph(key: str | None, read: Callable[[], Graph | Other]) -> Graph | Other:
    return _cached(Graph, key, read)


def cached_adjacency(key: str | None, build: Callable[[], Adjacency]) -> Adjacency:
    return _cached(Adjacency, key, build)


def cached_arrays(key: str | None, build: Callable[[], Arrays]) -> Arrays:
    """They are stored whatever their size, if the cache can be written."""
    return _cached(Arrays, key, build)


def _cached(cls: type[T], key: str | None, build: Callable[[], T | Other]) -> T | Other:
    if not key:
        return build()
    digest = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:32]
    entry = cache_dir() / "graphs" / f"{cls.__name__.lower()}-v{FORMAT_VERSION}-{digest}"
    if (found := _intact(cls, entry)) is not None:
        return found
    with ExitStack() as stack:
        # A cache that cannot be written matters only if the result turns out to be large.
        with suppress(UsageError):
            stack.enter_context(locked(entry))
        if (found := _intact(cls, entry)) is not None:
            return found
        built = build()
        if not isinstance(built, cls) or getattr(built, "shown", None):
            return built  # Only one graph's arrays can be mapped.
        arrays, manifest = _flatten(built)
        size = sum(array.nbytes for array in arrays.values())
        if isinstance(built, Arrays):
            with suppress(OSError):
                _make_room(entry.parent, size)
                _save(entry, arrays, manifest)
            return _intact(cls, entry) or built
        if size < MIN_BYTES:
            with suppress(OSError):
                entry.with_name(f"{entry.name}.lock").unlink()
            return built
        with writing():
            _make_room(entry.parent, size)
            _save(entry, arrays, manifest)
        return _load(cls, entry)


def _flatten(item: Graph | Adjacency | Arrays) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays by file name, and for each field its kind and any plain value."""
    arrays: dict[str, Any] = {}
    described: dict[str, tuple[str, Any]] = {}
    for name in (field.name for field in fields(item)):
        value = getattr(item, name)
        if isinstance(value, np.ndarray):
            described[name], arrays[name] = ("dense", None), value
        elif scipy.sparse.issparse(value):
            # SciPy sorts in place when it needs to, which a read-only map would refuse.
            value.sum_duplicates()
            described[name] = ("csr", tuple(map(int, value.shape)))
            arrays |= {f"{name}.{i}": a for i, a in enumerate(_csr_arrays(value))}
        elif isinstance(value, Split):
            described[name] = ("split", None)
            arrays |= {f"{name}.{i}": part for i, part in enumerate(value)}
        elif name == "parts":
            described[name] = ("parts", [isinstance(part, np.ndarray) for part in value])
            arrays |= {f"{name}.{i}": part for i, part in enumerate(value)}
        elif name in ("node_ids", "item_names") and value is not None:
            described[name], arrays[name] = ("arrow", None), value
        else:
            described[name] = ("plain", value)
    return arrays, {"format_version": FORMAT_VERSION, "fields": described}


def _csr_arrays(matrix: scipy.sparse.csr_array) -> tuple[np.ndarray, ...]:
    return matrix.data, matrix.indices, matrix.indptr


def _save(entry: Path, arrays: dict[str, Any], manifest: dict[str, Any]) -> None:
    import pyarrow

    partial = entry.with_name(f"{entry.name}.partial")
    for leftover in (partial, entry):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        for name, array in arrays.items():
            dense = isinstance(array, np.ndarray)
            with (partial / f"{name}.{'npy' if dense else 'arrow'}").open("wb") as file:
                if dense:
                    np.save(file, array, allow_pickle=False)
                else:
                    table = pyarrow.table({name: array})
                    with pyarrow.ipc.new_file(file, table.schema) as writer:
                        writer.write_table(table)
                file.flush()
                os.fsync(file.fileno())
        with (partial / _MANIFEST).open("wb") as file:
            torch.save(manifest, file)
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _intact(cls: type[T], entry: Path) -> T | None:
    """The stored item, unless it is absent or was cut short."""
    try:
        found = _load(cls, entry)
    except (OSError, ValueError, EOFError, RuntimeError, pickle.UnpicklingError):
        return None
    with suppress(OSError):
        os.utime(entry)
    return found


def _load(cls: type[T], entry: Path) -> T:
    def mapped(name: str) -> np.ndarray:
        # A plain view, because indexing the memmap subclass is slower.
        return np.asarray(np.load(entry / f"{name}.npy", mmap_mode="c" if cls is Arrays else "r"))

    def column(name: str) -> Any:
        import pyarrow

        source = pyarrow.memory_map(str(entry / f"{name}.arrow"))
        return pyarrow.ipc.open_file(source).read_all()[name]

    values: dict[str, Any] = {}
    for name, (kind, value) in torch.load(entry / _MANIFEST, weights_only=True)["fields"].items():
        if kind == "dense":
            value = mapped(name)
        elif kind == "csr":
            value = scipy.sparse.csr_array(tuple(mapped(f"{name}.{i}") for i in range(3)), value)
        elif kind == "split":
            value = Split(*(mapped(f"{name}.{i}") for i in range(3)))
        elif kind == "parts":
            value = [(mapped if dense else column)(f"{name}.{i}") for i, dense in enumerate(value)]
        elif kind == "arrow":
            value = whole.chunk(0) if (whole := column(name)).num_chunks == 1 else whole
        values[name] = value
    return cls(**values)


def _make_room(folder: Path, incoming: int) -> None:
    """Processes that have a deleted entry mapped keep reading it."""
    entries = []
    for entry in folder.glob("*-v*"):
        with suppress(OSError):  # A lock file, or an entry that another process has just deleted.
            size = sum(file.stat().st_size for file in entry.iterdir())
            entries.append((entry.stat().st_mtime, size, entry))
    total = incoming
    for _, size, entry in sorted(entries, reverse=True):
        # The latest entry always stays: it is usually the graph whose edges are coming in.
        if total > incoming and total + size > MAX_TOTAL_BYTES:
            shutil.rmtree(entry, ignore_errors=True)
        total += size
