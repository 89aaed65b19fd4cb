"""Columns that need not fit in memory: large ones lie in a temporary file, which is mapped.

They are ordinary Arrow columns. Code that walks them with `pieces_of` or `by_piece` keeps only a
few pieces in memory.
"""

import errno
import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any
from weakref import ref

import numpy as np
import pyarrow as pa

from datamodules.core import pieces
from datamodules.errors import UsageError

#: Columns of up to this size stay in memory.
MAX_BYTES = 256 * 10**6
_maps: set[ref[mmap.mmap]] = set()


class NoRoom(UsageError):
    """The temporary folder is at fault, and not the table."""


@contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise NoRoom(
            f"Cannot unpack a table in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder on a disk with free space."
        ) from error


def gathered(parts: Iterable[pa.Table]) -> pa.Table:
    """One table of at least one part."""
    parts, held, size = iter(parts), [], 0
    for part in parts:
        held.append(part)
        if (size := size + part.nbytes) > MAX_BYTES:
            return _spooled(part.schema, chain((held.pop(0) for _ in range(len(held))), parts))
    return pa.concat_tables(held)


def _spooled(schema: pa.Schema, parts: Iterable[pa.Table]) -> pa.Table:
    with writing(), tempfile.TemporaryFile() as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for part in parts:
                writer.write_table(part)
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _maps.add(ref(mapped, _maps.discard))
    return pa.ipc.open_stream(pa.py_buffer(mapped)).read_all()


def pieces_of(*columns: Any) -> Iterator[tuple[Any, ...]]:
    """The same rows of each column, or of each array beside them."""
    for rows in pieces.slices(len(columns[0])):
        yield tuple(column[rows] for column in columns)
        release()


def release() -> None:
    """Hand the pages that were read back to the system, which has them in their files."""
    for each in _maps.copy():
        if (mapped := each()) is not None and hasattr(mapped, "madvise"):
            mapped.madvise(mmap.MADV_DONTNEED)


def by_piece(function: Callable[..., Any], column: Any, *beside: Any) -> Any:
    """`function(column, *beside)`, if that treats each row by itself.

    It gives a NumPy array with a value for each row, or an Arrow column of any length.
    """
    if len(column) <= pieces.ROWS or not isinstance(column, pa.ChunkedArray):
        return function(column, *beside)
    results = pieces.in_order(lambda piece: function(*piece), pieces_of(column, *beside))
    first = next(results)
    if not isinstance(first, np.ndarray):
        return gathered(pa.table([each], [""]) for each in chain([first], results))[0]
    whole = np.empty(len(column), first.dtype)
    for rows, result in zip(pieces.slices(len(column)), chain([first], results), strict=True):
        whole[rows] = result
    return whole


def taken(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    """The cells in these sorted rows. Arrow's `take` would first join the chunks."""
    if len(column) <= pieces.ROWS or column.num_chunks == 1:
        return column.take(rows)
    chunks = []
    for part in pieces.slices(len(column)):
        if len(own := rows[slice(*rows.searchsorted([part.start, part.stop]))]):
            chunks += column[part].take(own - part.start).chunks
            release()
    return pa.chunked_array(chunks, column.type)
