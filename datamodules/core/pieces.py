"""Work on many rows, a piece at a time, so that nothing but its result grows with their number."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import pyarrow as pa

#: No result may depend on it.
ROWS = 2**18
_MAX_THREADS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def slices(count: int) -> list[slice]:
    """At least one, which is empty for no rows."""
    return [slice(start, min(start + ROWS, count)) for start in range(0, count or 1, ROWS)]


def stretches(indptr: np.ndarray) -> list[slice]:
    """Of the rows of a CSR array, with about a piece of entries each."""
    cuts = {0, *indptr.searchsorted(range(ROWS, indptr[-1], ROWS)).tolist()} - {len(indptr) - 1}
    starts = sorted(cuts)
    return list(map(slice, starts, [*starts[1:], len(indptr) - 1]))


def threads() -> int:
    return min(pa.cpu_count(), _MAX_THREADS)


def in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on several threads, which keep only a few items ahead of the reader."""
    items = iter(items)
    if len(first := list(islice(items, 2))) < 2:
        yield from map(function, first)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads(), "zoo-pieces") as pool:
        for item in chain(first, items):
            pending.append(pool.submit(function, item))
            if len(pending) > threads():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def each(function: Callable[[Item], object], items: Iterable[Item]) -> None:
    """For a function that writes its results itself."""
    deque(in_order(function, items), maxlen=0)


def kept(edges: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """`edges[:, keep]`, for which NumPy would first list the mask's places."""
    fewer = np.empty((len(edges), np.count_nonzero(keep)), edges.dtype)
    for row, ends in zip(fewer, edges, strict=True):
        row[:] = ends[keep]
    return fewer
