"""Users, items and their events, with the times at which each user is asked for a list."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from datamodules.batching.structure import Structure
from datamodules.core.graph import Features, Split
from datamodules.core.rows import Rows
from datamodules.network.structure import Network


class Window(NamedTuple):
    """One time of asking.

    Attributes:
        shown: That time, as text.
        seen_until: The history ends here. That is before `start` if a day's rows have no hour.
        start, end: The events between these are to be found.
        users, items: The nodes that are asked about, and those that are offered.
    """

    shown: str
    seen_until: float
    start: float
    end: float
    users: np.ndarray
    items: np.ndarray


@dataclass(eq=False, kw_only=True)
class Scheduled(Network):
    """Each edge is an event, and they stand in the order of their times.

    Attributes:
        windows: Those of `train`, `val`, `test` and `predict`.
        trained_until: Training sees the events before this time.
        repeats: Whether an item counts that the user has had before.
        id_name: What tables of results call the users' ids.
        source: The tables that it was made of, which a trained model keeps for requests.
    """

    title = "a list(...) question"
    options = Structure.options | {"fanout", "negatives", "repeats"}

    windows: dict[str, list[Window]]
    trained_until: float
    repeats: bool
    id_name: str
    source: Any = None

    def between(self, start: float, end: float) -> slice:
        """The edges from one time until before the other."""
        assert self.graph.edge_time is not None
        return slice(*np.searchsorted(self.graph.edge_time, [start, end]))

    def wanted(self, window: Window) -> np.ndarray:
        """The pairs of a user and an item that its lists should hold, sorted. Shape (pairs, 2)."""
        during = self.between(window.start, window.end)
        codes = self._codes[during] if self.repeats else self._codes[during][self._is_first[during]]
        pairs = np.stack(np.divmod(np.unique(codes), self.graph.num_nodes), axis=1)
        return pairs[np.isin(pairs[:, 0], window.users)]

    @cached_property
    def _codes(self) -> np.ndarray:
        users, items = self.graph.edges.astype(np.int64)
        return users * self.graph.num_nodes + items

    @cached_property
    def _is_first(self) -> np.ndarray:
        """Whether each event is the first of its user and item."""
        firsts = np.unique(self._codes, return_index=True)[1]
        return np.bincount(firsts, minlength=len(self._codes)) > 0

    def pair_columns(self, first: pa.Array, second: pa.Array) -> dict[str, pa.Array]:
        time = pa.repeat(self.windows["predict"][0].shown, len(first))
        return {self.id_name: first, "time": time, "prediction": second}

    def examples(self, rows: Rows) -> pa.Table:
        ids, tables = rows.own_ids, []
        for stage in Split._fields:
            for window in self.windows[stage]:
                users, items = self.wanted(window).T
                users, starts = np.unique(users, return_index=True)
                lists = pa.ListArray.from_arrays(np.append(starts, len(items)), ids.take(items))
                time, split = (pa.repeat(each, len(users)) for each in (window.shown, stage))
                columns = [ids.take(users), time, lists, split]
                tables.append(pa.table(columns, [self.id_name, "time", "label", "split"]))
        return pa.concat_tables(tables)

    def inputs(self) -> Iterator[Features | None]:
        yield from super().inputs()
        for stage in Split._fields:
            for window in self.windows[stage]:
                yield from (window.users, window.items)

    def notes(self) -> list[str]:
        return []
