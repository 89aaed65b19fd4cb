"""A row's tree is the same in every epoch, so training makes a small database's trees only once."""

from collections.abc import Sequence

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uintp
from torch import Tensor, from_numpy

from datamodules.batching.batch import Needs, SparseRows, Subgraph
from datamodules.batching.sampler import Seeds
from datamodules.core.compiling import kernel
from datamodules.core.graph import Features
from datamodules.errors import UsageError
from datamodules.relational.sampler import (
    MAX_BATCH_ROWS,
    Branch,
    RelationalBatch,
    RelationalSampler,
    tree_block,
)
from datamodules.relational.tables import paths
from datamodules.relational.windows import Windows, windows_within

#: The most features and summaries to keep. Making them briefly takes several times their 128 MB.
MAX_KEPT_VALUES = 2**25


class Forest:
    """One batch of all rows to predict, in the order of their ranks."""

    def __init__(self, sampler: RelationalSampler, needs: Needs) -> None:
        self.seeds = sampler.seeds(np.argsort(sampler.tables.ranks))
        self.ways = paths(sampler.schema, needs.hops)
        self.all = RelationalSampler.trees(sampler, self.seeds, needs)

    def holds(self, seeds: Seeds) -> bool:
        own, places = self.seeds, seeds.names
        if places is None or own.times is None or seeds.table != own.table:
            return False
        same = (own.rows[places] == seeds.rows) & (own.times[places] == seeds.times)
        return bool(same.all())

    def take(self, trees: np.ndarray) -> RelationalBatch:
        """What sampling these trees gives."""
        whole, places, branches = self.all, [trees.astype(np.int64)], list[Branch]()
        indexes = dict[int, list[np.ndarray]]()
        for path, branch in zip(self.ways, whole.branches, strict=True):
            block = None
            if branch.block is not None and branch.block.indptr is not None:
                indptr, found = _stretches(branch.block.indptr.numpy(), places[path.parent])
                block = tree_block(indptr if len(places[path.parent]) else np.zeros(2, np.int32))
                places.append(found)
            index, x = (each.numpy().take(places[-1], 0) for each in (branch.index, branch.x))
            if len(index) == 0:  # The sampler's spare row.
                index, x = np.zeros(1, np.int64), np.zeros((1, x.shape[1]), np.float32)
            indexes.setdefault(path.table, []).append(index)
            branches.append(Branch(from_numpy(index), from_numpy(x), block))
        tables = list(whole.tables)
        for number, of_paths in indexes.items():
            distinct = _renumber(tuple(of_paths), tables[number].nodes.shape[0])
            tables[number] = _part(tables[number], distinct)
        own, windows = _part(whole, places[0]), _part(whole.windows, places[0])
        return RelationalBatch(own, tables, branches, windows)


class KeepingSampler(RelationalSampler):
    """Training makes a forest where one fits, and evaluation then uses it too.

    Args:
        forests: One for each number of hops, shared among all samplers of the data.
    """

    def __init__(
        self, windows: Windows, own: Features, forests: dict[int, Forest | None], trains: bool
    ) -> None:
        super().__init__(windows, own, windows.tables.schema["lag"] if trains else 0.0)
        self.forests, self.trains, self._scaled = forests, trains, dict[int, Subgraph]()

    def trees(self, seeds: Seeds, needs: Needs, key: Sequence[int] = ()) -> RelationalBatch:
        if self.trains and key and not self.lag and needs.hops not in self.forests:
            self.forests[needs.hops] = self._forest(needs)
        forest = self.forests[needs.hops] if self.only_copies(needs) else None
        if forest and seeds.names is not None and forest.holds(seeds):
            return forest.take(seeds.names)
        return super().trees(seeds, needs, key)

    def table(self, number: int, rows: np.ndarray) -> Subgraph:
        """Even where it cannot keep the trees, training scales a small table only once."""
        features, room = self.tables.features[number], MAX_KEPT_VALUES // len(self.tables.features)
        if not self.trains or features.size > room:
            return super().table(number, rows)
        if number not in self._scaled:
            self._scaled[number] = super().table(number, np.arange(features.shape[0]))
        return _part(self._scaled[number], rows)

    def only_copies(self, needs: Needs) -> bool:
        return not self.lag and self.forests.get(needs.hops) is not None

    def _forest(self, needs: Needs) -> Forest | None:
        features, own = self.tables.features, self.tables.features[self.schema["target"]]
        per_row = len(windows_within(self.schema, needs.hops)) + own.size / own.shape[0]
        tables = {path.table for path in paths(self.schema, needs.hops)}
        values = self.num_rows * per_row + sum(features[table].size for table in tables)
        if values > MAX_KEPT_VALUES or self.num_rows > MAX_BATCH_ROWS:
            return None
        try:
            return Forest(self, needs)
        except UsageError:  # No batch may hold so many rows.
            return None


def _part(graph: Subgraph, rows: np.ndarray) -> Subgraph:
    if isinstance(x := graph.x, Tensor):
        x = from_numpy(x.numpy().take(rows, 0))
    else:
        arrays = _sparse_rows(x.indptr.numpy(), x.cols.numpy(), x.values.numpy(), rows)
        indptr, cols, values = map(from_numpy, arrays)
        x = SparseRows(indptr, cols, values, x.width)
    return Subgraph(from_numpy(graph.nodes.numpy().take(rows)), x, [])


@kernel()
def _starts(indptr: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The `indptr` of these owners alone."""
    starts = np.zeros(len(owners) + 1, np.int32)
    for n, owner in enumerate(owners):
        starts[n + 1] = starts[n] + indptr[owner + 1] - indptr[owner]
    return starts


@kernel()
def _sparse_rows(
    indptr: np.ndarray, cols: np.ndarray, values: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = _starts(indptr, rows)
    own_cols, own_values = np.empty(starts[-1], cols.dtype), np.empty(starts[-1], values.dtype)
    for n, row in enumerate(rows):
        # Unsigned places spare the check for negative ones.
        old, new = uintp(indptr[row]), uintp(starts[n])
        for k in range(uintp(starts[n + 1] - starts[n])):
            own_cols[new + k], own_values[new + k] = cols[old + k], values[old + k]
    return starts, own_cols, own_values


@kernel()
def _stretches(indptr: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their `_starts`, and the places of their entries."""
    starts = _starts(indptr, owners)
    places = np.empty(starts[-1], np.int64)
    for n, owner in enumerate(owners):
        first, own = indptr[owner], places[starts[n] : starts[n + 1]]
        for k in range(len(own)):
            own[k] = first + k
    return starts, places


@kernel()
def _renumber(indexes: tuple[np.ndarray, ...], count: int) -> np.ndarray:
    """The sorted distinct numbers, all below `count`. Each is replaced by its place among them."""
    marks, places, total = np.zeros(count // 64 + 1, np.int64), np.empty(count, np.int32), 0
    for index in indexes:
        total += len(index)
        for number in index:
            marks[number >> 6] |= 1 << (number & 63)
    distinct, total = np.empty(total, np.int64), 0
    for word, bits in enumerate(marks):
        while bits:
            number = 64 * word + trailing_zeros(bits)  # type: ignore[call-arg]
            distinct[total] = number
            places[number], total, bits = total, total + 1, bits & (bits - 1)
    for index in indexes:
        for n in range(len(index)):
            index[n] = places[index[n]]
    return distinct[:total]
