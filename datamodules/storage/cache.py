"""The folder that holds downloads and large prepared graphs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import platformdirs
from filelock import FileLock

from datamodules.errors import UsageError

_NOTED: ContextVar[list[Path] | None] = ContextVar("noted", default=None)


def cache_dir() -> Path:
    chosen = os.environ.get("ZOO_DATA_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("gnn-zoo")


def download_place(*parts: str) -> Path:
    """Where the cache keeps a published file or folder."""
    path = cache_dir().joinpath(*parts)
    if (noted := _NOTED.get()) is not None:
        noted.append(path)
    return path


@contextmanager
def noting() -> Iterator[list[Path]]:
    """The downloads that the block uses, which a machine without a network would need."""
    token = _NOTED.set(noted := list[Path]())
    try:
        yield noted
    finally:
        _NOTED.reset(token)


@contextmanager
def writing() -> Iterator[None]:
    """Turns a read-only or full cache into a message."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot write to the cache {cache_dir()}: {error.strerror or error}. "
            "Set ZOO_DATA_DIR to a writable folder with free space."
        ) from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lets one process at a time make `path`. The system frees a dead process's lock."""
    lock = FileLock(path.with_name(f"{path.name}.lock"))
    with writing():
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
