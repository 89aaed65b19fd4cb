"""Numbers the distinct values of columns of any length.

Arrow's and DuckDB's hash tables last for one call, and so cannot follow a column piece by piece.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa

from datamodules.core import pieces
from datamodules.core.compiling import kernel
from datamodules.core.kernels import frozen
from datamodules.tables.files.limits import check_ids, text_bytes
from datamodules.tables.files.spool import pieces_of

_ODD = np.uint64(0x9E3779B97F4A7C15)
_FULLEST = 0.5
_AHEAD = 64


def coded(columns: Sequence[pa.ChunkedArray], origin: str) -> tuple[np.ndarray, pa.Array]:
    """A number for each cell, column after column, and the text of each number.

    The numbers count up as new values are met. A cell is text or a whole number, and not empty.
    """
    signs = (pa.types.is_signed_integer, pa.types.is_unsigned_integer)
    whole = any(all(is_kind(column.type) for column in columns) for is_kind in signs)
    codes = np.empty(sum(map(len, columns)), np.int32)

    def parts() -> Iterator[tuple[pa.ChunkedArray, np.ndarray]]:
        owns = np.split(codes, np.cumsum(list(map(len, columns)))[:-1])
        for column, own in zip(columns, owns, strict=True):
            yield from pieces_of(column, own)

    def keyed(seed: int, part: tuple) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        cells = (part[0] if whole else part[0].cast(pa.string())).combine_chunks()
        return cells, cells.to_numpy().astype(np.int64) if whole else _hashes(cells, seed), part[1]

    def agrees(distinct: pa.Array, part: tuple) -> bool:
        return distinct.take(part[1]).equals(part[0].cast(pa.string()).combine_chunks())

    for seed in count():
        table, found, size = _Table(), [], 0
        for cells, keys, own in pieces.in_order(partial(keyed, seed), parts()):
            found.append(cells.take(table.number(keys, own)).cast(pa.string()))
            check_ids(origin, size := size + text_bytes(found[-1]))
        distinct = pa.concat_arrays(found)
        del table, found
        # Two texts may share a hash. Then all is done again with other hashes.
        if whole or all(pieces.in_order(partial(agrees, distinct), parts())):
            break
    return codes, distinct


class _Table:
    """Open addressing. A slot holds a key, and its number counted from 1."""

    def __init__(self) -> None:
        self.slots, self.size = np.zeros((2, 2), np.int64), 0

    def number(self, keys: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Fill `codes`, and return the places of the keys that are new."""
        if (needed := int((self.size + len(keys)) / _FULLEST)) >= len(self.slots):
            held = self.slots[self.slots[:, 1] > 0]
            known = np.empty(self.size, np.int64)
            known[held[:, 1] - 1] = held[:, 0]
            self.slots = np.zeros((2 ** needed.bit_length(), 2), np.int64)
            _number(known, self.slots, 0, np.empty(self.size, np.int32))
        new = _number(keys, self.slots, self.size, codes)
        self.size += len(new)
        return new


@kernel()
def _number(keys: np.ndarray, slots: np.ndarray, size: int, codes: np.ndarray) -> np.ndarray:
    new, added, last = np.empty(len(keys), np.int64), 0, len(slots) - 1
    places, seen = np.empty(_AHEAD, np.int64), np.empty(_AHEAD, np.int64)
    for start in range(0, len(keys), _AHEAD):
        block = keys[start : start + _AHEAD]
        # Without a branch between them, these loads wait for memory together.
        for i in range(len(block)):
            bits = np.uint64(block[i]) * _ODD
            bits = (bits ^ (bits >> np.uint64(32))) * _ODD
            places[i] = np.int64(bits >> np.uint64(24)) & last
            seen[i] = slots[places[i], 1]
        for i in range(len(block)):
            place, code = places[i], seen[i] or slots[places[i], 1]
            while code and slots[place, 0] != block[i]:
                place = (place + 1) & last
                code = slots[place, 1]
            if not code:
                new[added] = start + i
                added += 1
                code = size + added
                slots[place, 0], slots[place, 1] = block[i], code
            codes[start + i] = code - 1
    return new[:added]


def _hashes(texts: pa.Array, seed: int) -> np.ndarray:
    _, offsets, letters = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return _hash(frozen(starts), frozen(np.frombuffer(letters or b"", np.uint8)), seed)


@kernel()
def _hash(starts: np.ndarray, letters: np.ndarray, seed: int) -> np.ndarray:
    hashes = np.empty(len(starts) - 1, np.int64)
    for row in range(len(hashes)):
        bits = np.uint64(seed + 1) * _ODD
        for letter in letters[starts[row] : starts[row + 1]]:
            bits = (bits ^ (bits >> np.uint64(29)) ^ np.uint64(letter)) * _ODD
        hashes[row] = np.int64(bits)
    return hashes
