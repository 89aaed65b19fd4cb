"""What users took before a moment, and what they went on to take. Each kind is numbered from 0."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from datamodules.core.graph import Features

T = TypeVar("T")


@dataclass(eq=False)
class Histories:
    """Some users' events. Row `r` has `items[indptr[r]:indptr[r + 1]]`, which is sorted.

    Attributes:
        users: Each row's user.
        ages: How long before the moment each event was, if there are times.
        columns: Each row's features, if users have any.
    """

    users: np.ndarray
    indptr: np.ndarray
    items: np.ndarray
    num_items: int
    ages: np.ndarray | None = None
    weights: np.ndarray | None = None
    columns: Features | None = None

    @staticmethod
    def of(
        events: np.ndarray,
        shape: tuple[int, int],
        ages: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> "Histories":
        """From (2, events) users and items in any order, and how many there are of each."""
        order = np.argsort(events[0].astype(np.int64) * shape[1] + events[1])
        indptr = np.append(0, np.bincount(events[0], minlength=shape[0]).cumsum())
        unsorted = Histories(np.arange(shape[0]), indptr, events[1], shape[1], ages, weights)
        return unsorted._with(order, indptr)

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: np.ndarray) -> "Histories":
        """Only these rows, in this order."""
        sizes = self.indptr[rows + 1] - self.indptr[rows]
        indptr = np.append(0, sizes.cumsum())
        events = np.arange(indptr[-1]) + np.repeat(self.indptr[rows] - indptr[:-1], sizes)
        columns = None if self.columns is None else self.columns[rows]
        return replace(self._with(events, indptr), users=self.users[rows], columns=columns)

    def keeping(self, keep: np.ndarray) -> "Histories":
        """Only the events whose entry in the mask is true."""
        return self._with(keep, np.append(0, keep.cumsum())[self.indptr])

    def _with(self, events: np.ndarray, indptr: np.ndarray) -> "Histories":
        ages, weights = (None if v is None else v[events] for v in (self.ages, self.weights))
        items = self.items[events].astype(np.int32, copy=False)
        return replace(self, indptr=indptr, items=items, ages=ages, weights=weights)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.indptr)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where the events of each pair of a row and an item begin."""
        first = np.append(np.diff(self.items, prepend=-1) != 0, True)
        first[self.indptr] = True
        return np.flatnonzero(first[:-1])

    @cached_property
    def taken(self) -> csr_array:
        """1 for each such pair."""
        ones, indptr = np.ones(len(self.starts), np.float32), self.starts.searchsorted(self.indptr)
        arrays = ones, self.items[self.starts], indptr.astype(np.int32)
        return csr_array(arrays, (len(self), self.num_items))

    def by_pair(self, values: np.ndarray, combine: np.ufunc = np.add) -> csr_array:
        """As `taken`, with each pair's events' `values` combined."""
        combined = combine.reduceat(values, self.starts).astype(np.float32)
        return csr_array((combined, self.taken.indices, self.taken.indptr), self.taken.shape)

    def by_row(self, values: np.ndarray, combine: np.ufunc) -> np.ndarray:
        """Each row's events' `values` combined, or NaN."""
        found, has = np.full(len(self), np.nan), self.sizes > 0
        found[has] = combine.reduceat(values, self.indptr[:-1][has])
        return found

    def strengths(self, half_life: float = np.inf) -> csr_array:
        """`log2(1 + events)` of each pair. An event halves with its age at the row's latest one."""
        values = np.ones(len(self.items)) if self.weights is None else self.weights
        if self.ages is not None and half_life < np.inf:
            latest = np.repeat(self.by_row(self.ages, np.minimum), self.sizes)
            values = values * np.exp2((latest - self.ages) / half_life)
        return self.by_pair(values).log1p() / np.float32(np.log(2))


@dataclass(eq=False)
class Round:
    """One moment at which lists are made. Whatever it holds was known by then, except `wanted`.

    Attributes:
        past: Every user's history.
        users: Those who get a list.
        wanted: By user, the items that the lists should find.
        now: The moment, if there are times.
        repeats: Whether a list may hold items from its user's history.
        barred: By user, further items that a list leaves out.
        offered: Whether each item may be listed at all.
        item_columns: Each item's features, if items have any.
    """

    past: Histories
    users: np.ndarray
    wanted: csr_array | None = None
    now: float | None = None
    repeats: bool = False
    barred: csr_array | None = None
    offered: np.ndarray | None = None
    item_columns: Features | None = None
    _made: dict[object, tuple[object, Any]] = field(default_factory=dict, init=False, repr=False)

    def bar(self, scores: np.ndarray, some: Histories) -> np.ndarray:
        """Sets these users' scores to -inf for the items that their lists leave out."""
        if not self.repeats:
            scores[np.repeat(np.arange(len(some)), some.sizes), some.items] = -np.inf
        if self.barred is not None:
            scores[self.barred[some.users].nonzero()] = -np.inf
        if self.offered is not None:
            scores[:, ~self.offered] = -np.inf
        return scores

    def once(self, make: Callable[..., T], *settings: object) -> T:
        """`make(self, *settings)`, which is kept until `make` is given other settings."""
        if make not in self._made or self._made[make][0] != settings:
            self._made.pop(make, None)  # Two might not fit in memory.
            self._made[make] = settings, make(self, *settings)
        return self._made[make][1]
