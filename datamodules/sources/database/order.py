"""An order of each table's rows that follows from what they hold, and not from their file."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.input_hashes import mixed
from datamodules.network.made_features import hashes
from datamodules.sources.database.rows import Rows
from datamodules.storage.mapped import Arrays, cached_arrays


class Order:
    """Attributes:
    ranks: For each table, each row's place: by id, or else by time, links and columns.
    """

    def __init__(self, tables: dict[str, Rows], target: str, unseen: Collection[str]) -> None:
        """`unseen` are the columns of the table `target` that no model may depend on."""
        self.tables, self.target, self.unseen = tables, target, unseen
        self.ranks: dict[str, np.ndarray] = {}
        for name, rows in sorted(tables.items(), key=lambda item: item[1].ids is None):
            left_out = sorted(unseen) if name == target and rows.ids is None else []
            key = rows.stamp and f"ranks {rows.stamp} {name} {rows.schema.links} {left_out}"
            (self.ranks[name],) = cached_arrays(key, partial(self._ranked, rows, left_out)).parts

    def _ranked(self, rows: Rows, unseen: Collection[str]) -> Arrays:
        order = self._by_content(rows, unseen) if rows.ids is None else _by_id(rows.ids)
        return Arrays([_places(order)])

    def ties(self, name: str, rows: np.ndarray, undated: bool) -> list[np.ndarray]:
        """The keys that order links of one time to these rows, the last first."""
        return [self.ranks[name][rows], *([self.shuffled(name)[rows]] if undated else [])]

    def shuffled(self, name: str) -> np.ndarray:
        """Keys in no order, which other rows do not change."""
        rows = self.tables[name]
        if rows.ids is not None:
            return hashes(rows.ids.to_numpy(zero_copy_only=False))
        keys = np.zeros(rows.size, np.uint64) if rows.links else self.ranks[name].astype(np.uint64)
        for column, other in sorted(rows.schema.links.items()):
            keys = mixed(keys) + np.append(self.shuffled(other), np.uint64(0))[rows.links[column]]
        return mixed(keys)

    def _by_content(self, rows: Rows, unseen: Collection[str]) -> np.ndarray:
        links = sorted(rows.schema.links.items())
        keys = [np.append(self.ranks[other], -1)[rows.links[column]] for column, other in links]
        keys = ([] if rows.times is None else [np.nan_to_num(rows.times)]) + keys
        keys = keys or [np.zeros(rows.size)]
        order = np.lexsort(keys[::-1])
        same = np.logical_and.reduce([np.diff(key[order]) == 0 for key in keys])
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        # Labels come last, where they only order rows that no model can tell apart.
        labels = (rows.table.find(name) for name in unseen)
        columns = content(rows, unseen) + [rows.table.columns[n] for n in labels if n is not None]
        if len(tied) and (columns := [c for c in columns if not pa.types.is_nested(c.type)]):
            groups = np.cumsum(np.append(True, ~same))[tied]
            cells = [pa.array(groups), *(_comparable(each.take(order[tied])) for each in columns)]
            table = pa.table(cells, names=list(map(str, range(len(cells)))))
            within = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
            order[tied] = order[tied][within.to_numpy()]
        return order


def content(rows: Rows, unseen: Collection[str]) -> list[pa.ChunkedArray]:
    """The plain columns by name, without the `unseen` and those that are ignored."""
    table = rows.table
    left_out = {table.find(name) for name in (*unseen, *rows.schema.choice.ignore)}
    places = sorted(range(len(table.columns)), key=lambda index: table.column(index).name)
    columns = (table.columns[index] for index in places if index not in left_out)
    return [column for column in columns if not pa.types.is_nested(column.type)]


def _comparable(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers sort alike whether their file had types or not."""
    with suppress(pa.ArrowException):
        return cells.cast(pa.float64())
    return cells


def _by_id(ids: pa.Array) -> np.ndarray:
    """Shorter first puts whole numbers in their order."""
    table = pa.table({"length": pc.binary_length(ids), "id": ids})
    return pc.sort_indices(table, [("length", "ascending"), ("id", "ascending")]).to_numpy()


def _places(order: np.ndarray) -> np.ndarray:
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places
