"""Linked tables with a few more rows and links. They are views, and copy nothing that is there."""

from typing import Any

import numpy as np
import scipy.sparse

from datamodules.core.spec import History
from datamodules.relational.tables import ALWAYS, Links, RelatedTables, ends_before
from datamodules.relational.windows import Windows, running_totals, within_owner


class Inserted:
    """Gives the rows of `np.insert(old, before, new, 0)`. By default the new ones come last."""

    def __init__(self, old: Any, new: Any, before: np.ndarray | None = None) -> None:
        self.old, self.new = old, new
        places = (old.shape[0] if before is None else before) + np.arange(new.shape[0])
        self._places = np.append(places, np.iinfo(np.int64).max)

    def new_before(self, places: np.ndarray) -> np.ndarray:
        return self._places.searchsorted(places)

    def __getitem__(self, places: np.ndarray) -> Any:
        skipped = self.new_before(places)
        is_new = self._places[skipped] == places
        parts = [self.old[(places - skipped)[~is_new]], self.new[skipped[is_new]]]
        is_dense = isinstance(self.old, np.ndarray)
        rows = np.concatenate(parts) if is_dense else scipy.sparse.vstack(parts, "csr")
        return rows[np.argsort(np.argsort(is_new, kind="stable"))]


class GrownLinks:
    """Stands for `Links`. Each new link is put `before` a place among the old, in their order."""

    def __init__(
        self,
        old: Links,
        owners: np.ndarray,
        rows: np.ndarray,
        times: np.ndarray,
        before: np.ndarray,
    ) -> None:
        distinct, starts = np.unique(owners, return_index=True)
        # A last owner without links stands for all those after it.
        self.old, self._owners = old, np.append(distinct, np.iinfo(np.int64).max)
        self.new = Links(np.append(starts, [len(owners)] * 2), rows, times)
        self.rows, self.times = Inserted(old.rows, rows, before), Inserted(old.times, times, before)
        self.indptr = _Starts(self)

    def ends(self, owners: np.ndarray, times: np.ndarray) -> np.ndarray:
        own = self._owners.searchsorted(owners)
        new = ends_before(self.new, own, np.where(self._owners[own] == owners, times, ALWAYS))
        return ends_among_old(self.old, owners, times) + new


ends_before.register(GrownLinks, GrownLinks.ends)


class _Starts:
    def __init__(self, links: GrownLinks) -> None:
        self._links = links

    def __getitem__(self, owners: np.ndarray) -> np.ndarray:
        return self._links.ends(owners, np.full(len(owners), ALWAYS))


def ends_among_old(links: Links, owners: np.ndarray, times: np.ndarray) -> np.ndarray:
    """As `ends_before`, where a new owner's links would follow all others."""
    last = len(links.indptr) - 2
    return ends_before(links, owners.clip(max=last), np.where(owners > last, np.inf, times))


class GrownWindows(Windows):
    """Adds the new links' running totals to those that `old` has."""

    def __init__(self, old: Windows, tables: RelatedTables) -> None:
        super().__init__(tables)
        self.old = old

    def sums(self, history: History, first: np.ndarray, end: np.ndarray) -> np.ndarray:
        links: Any = self.tables.links[relation := history["relation"]]
        if not isinstance(links, GrownLinks):
            return self.old.sums(history, first, end)
        if relation not in self._totals:
            child, new = self.tables.schema["relations"][relation]["child"], links.new
            features, rows = self.tables.features[child][new.rows], np.arange(len(new.rows))
            self._totals[relation] = running_totals(history, features, new._replace(rows=rows))
        start, stop = links.rows.new_before(first), links.rows.new_before(end)
        added = within_owner(self._totals[relation], start, stop)
        return self.old.sums(history, first - start, end - stop) + added
