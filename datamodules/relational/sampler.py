"""Batches of linked tables: each row to predict gets its own tree of strictly earlier rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, from_numpy

from datamodules.batching.batch import Block, Movable, Needs, SparseRows, Subgraph, as_tensor
from datamodules.batching.sampler import Sampler, Seeds, as_features, scaled
from datamodules.core.compiling import kernel
from datamodules.core.graph import Features
from datamodules.errors import UsageError
from datamodules.relational.tables import (
    AGE_INPUTS,
    ALWAYS,
    Path,
    counted_relations,
    paths,
)
from datamodules.relational.windows import Windows

#: A network of the default width then trains in about 4 GB.
MAX_BATCH_ROWS = 2_000_000
_CHUNK_ROWS = 2**16
# With a lag, this share of the training rows still sees everything earlier.
_FRESH_SHARE = 0.3


class Branch(Movable):
    """The rows that a batch reaches by one path. A row may come several times.

    Attributes:
        index: Each one's place among its table's rows in the batch.
        x: Each one's age, and then the logarithms of its numbers of visible links.
        block: Its destinations are the parent path's rows. Its sources are those, and then these.
    """

    def __init__(self, index: Tensor, x: Tensor, block: Block | None) -> None:
        super().__init__()
        self.index, self.x, self.block = index, x, block


class RelationalBatch(Subgraph):
    """Attributes:
    tables: The rows and the features that the batch holds of each table.
    branches: One for each of `paths(schema, hops)`.
    windows: Its `x` holds each seed's scaled `windows_within(schema, hops)`.
    """

    def __init__(
        self, own: Subgraph, tables: list[Subgraph], branches: list[Branch], windows: Subgraph
    ) -> None:
        super().__init__(own.nodes, own.x, [])
        self.tables, self.branches, self.windows = tables, branches, windows

    def to(self, device: torch.device, dtype: torch.dtype | None = None) -> Self:
        # Copying its many parts for nothing would take longer than cutting them.
        parts = (self.windows, *self.tables)
        features = (each.x if isinstance(each.x, Tensor) else each.x.values for each in parts)
        stays = device.type == "cpu" and all(x.is_cpu and x.dtype is dtype for x in features)
        return self if stays else super().to(device, dtype)


class _Reached(NamedTuple):
    """Each row's tree is for the time `now`, and knows the other tables up to `known`."""

    rows: np.ndarray
    now: np.ndarray
    known: np.ndarray
    ages: np.ndarray
    block: Block | None


class RelationalSampler(Sampler):
    """Takes the most recent rows, so training, evaluation and prediction all see the same.

    Args:
        own: The features of each row to predict.
        lag: Most rows see the other tables as they were up to this long before their own time.
    """

    def __init__(self, windows: Windows, own: Features, lag: float = 0.0) -> None:
        self.windows, self.tables, self.lag = windows, windows.tables, lag
        self.schema = schema = self.tables.schema
        super().__init__(own, schema["tables"][schema["target"]]["scaling"])

    def seeds(self, rows: np.ndarray) -> Seeds:
        tables = self.tables
        return Seeds(
            tables.subjects[rows], self.schema["target"], tables.times[rows], tables.ranks[rows]
        )

    def inputs(self, table: int, features: Features) -> Tensor | SparseRows:
        """Some of a table's features, as a batch holds them."""
        return as_features(scaled(features, self.schema["tables"][table]["scaling"]))

    def table(self, number: int, rows: np.ndarray) -> Subgraph:
        x = self.inputs(number, self.tables.features[number][rows])
        return Subgraph(as_tensor(rows), x, [])

    def sample(
        self,
        seeds: Seeds,
        needs: Needs,
        fanout: Sequence[int] | None = None,
        key: Sequence[int] = (),
        reused: bool = False,
    ) -> RelationalBatch:
        return self.trees(seeds, needs, key)

    def trees(self, seeds: Seeds, needs: Needs, key: Sequence[int] = ()) -> RelationalBatch:
        ways = paths(self.schema, needs.hops, seeds.table)
        reached = self.reach(seeds, needs.hops, _check_batch, key)
        nodes, now = reached[0].rows, reached[0].now
        tables, index_of = [], dict[int, np.ndarray]()
        for number in range(len(self.tables.features)):
            own = {n: reached[n].rows for n, path in enumerate(ways) if path.table == number}
            distinct, index = np.unique(np.concatenate([nodes[:0], *own.values()]), False, True)
            cuts = np.cumsum([len(rows) for rows in own.values()], dtype=np.int64)
            index_of |= dict(zip(own, np.split(index, cuts), strict=False))
            tables.append(self.table(number, distinct))
        branches = [
            Branch(as_tensor(index_of[place]), self._context(path.table, each), each.block)
            for place, (path, each) in enumerate(zip(ways, reached, strict=True))
        ]
        windows = self.windows.values(nodes, now, reached[0].known, needs.hops)
        summaries = Subgraph(as_tensor(nodes), as_tensor(self.windows.scaled(windows)), [])
        return RelationalBatch(self.table(seeds.table, nodes), tables, branches, summaries)

    def reach(
        self, seeds: Seeds, hops: int, check: Callable[[int], None], key: Sequence[int] = ()
    ) -> list[_Reached]:
        """The rows at the end of each path. `check` gets their number so far, before they exist."""
        assert seeds.times is not None
        nodes, now = np.array(seeds.rows, dtype=np.int64), seeds.times
        reached = [_Reached(nodes, now, now - self._lags(seeds, key), _no_ages(len(nodes)), None)]
        for path in paths(self.schema, hops, seeds.table)[1:]:
            ends, sizes = self._visible(path.relation, reached[path.parent])
            if (most := self.schema["fanout"][: path.depth][-1]) > 0:
                sizes = sizes.clip(max=most)
            check(sum(len(each.rows) for each in reached) + int(sizes.sum()))
            reached.append(self._follow(reached[path.parent], path, ends, sizes))
        return reached

    def chunks(self, nodes: np.ndarray, needs: Needs, size: int) -> Iterator[slice]:
        """Stretches whose trees are about a cache's worth, to judge by a few of them."""
        if len(nodes) == 1:
            return iter([slice(1)])
        few = self.seeds(nodes[:: -(-len(nodes) // 64)])
        total = sum(len(each.rows) for each in self.reach(few, needs.hops, _check_batch))
        step = max(1, min(size, _CHUNK_ROWS) * len(few.rows) // total)
        return (slice(start, start + step) for start in range(0, len(nodes), step))

    def _lags(self, seeds: Seeds, key: Sequence[int]) -> np.ndarray:
        """They depend on the row and the step alone, so not on how processes share a batch."""
        if not self.lag or seeds.names is None:
            return np.zeros(len(seeds.rows))
        salt = np.random.SeedSequence(list(key)).generate_state(1, np.uint64)
        chance = pd.util.hash_array(seeds.names.astype(np.uint64) + salt) / 2**64
        return self.lag * (chance - _FRESH_SHARE).clip(0) / (1 - _FRESH_SHARE)

    def _visible(self, relation: int, owners: _Reached) -> tuple[np.ndarray, np.ndarray]:
        """Where each owner's visible links end, and how many they are."""
        ends = self.tables.visible(relation, owners.rows, owners.now, owners.known)
        return ends, ends - self.tables.links[relation].indptr[owners.rows]

    def _follow(
        self, parents: _Reached, path: Path, ends: np.ndarray, sizes: np.ndarray
    ) -> _Reached:
        links, indptr = self.tables.links[path.relation], np.append(0, sizes.cumsum())
        block, total = tree_block(indptr.astype(np.int32)), indptr[-1]
        if total == 0:
            # A spare row that nothing hears spares every layer the case of no rows.
            never = np.full(1, ALWAYS)
            return _Reached(np.zeros(1, np.int64), never, never, _no_ages(1), block)
        rank = np.repeat(indptr[1:] - 1, sizes) - np.arange(total)
        places, now = np.repeat(ends - 1, sizes) - rank, np.repeat(parents.now, sizes)
        rows, ages = links.rows[places].astype(np.int64), self._ages(now, links.times[places], rank)
        return _Reached(rows, now, np.repeat(parents.known, sizes), ages, block)

    def _ages(self, now: np.ndarray, times: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """At three scales of time, and by the number of more recent rows."""
        timed = times > ALWAYS
        age = (np.where(timed, now - times, 0) / self.schema["unit"]).astype(np.float32)
        terms = [*age_terms(age), np.exp(-rank / 4)]
        return np.stack(terms, 1, dtype=np.float32, casting="same_kind") * timed[:, None]

    def _context(self, table: int, reached: _Reached) -> Tensor:
        counts = (self._visible(each, reached)[1] for each in counted_relations(self.schema, table))
        columns = [reached.ages, *(np.log1p(count) / 2 for count in counts)]
        return as_tensor(np.column_stack(columns).astype(np.float32))


def _check_batch(count: int) -> None:
    if count > MAX_BATCH_ROWS:
        raise UsageError(
            f"A batch would hold over {MAX_BATCH_ROWS:,} linked rows. "
            "Lower --data.fanout, --data.batch_size or --model.layers."
        )


def age_terms(age: np.ndarray) -> list[np.ndarray]:
    return [np.log1p(age) / 4, np.exp(-age / 10), np.exp(-age / 100)]


def _no_ages(count: int) -> np.ndarray:
    return np.zeros((count, AGE_INPUTS), np.float32)


def tree_block(indptr: np.ndarray) -> Block:
    """Each row has one parent. If none has any, there is the spare row."""
    (cols, degrees), parents = _tree_edges(indptr), len(indptr) - 1
    shape = parents, len(degrees)
    return Block(from_numpy(indptr), from_numpy(cols), *shape, degrees=from_numpy(degrees))


@kernel()
def _tree_edges(indptr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    parents = len(indptr) - 1
    cols = np.empty(indptr[-1], np.int32)
    degrees = np.zeros((parents + max(len(cols), 1), 3), np.float32)
    # A row's degree in the whole graph would tell of the future. Each counts as its parent does.
    for parent in range(parents):
        degrees[parent, 0] = degrees[parent, 1] = size = indptr[parent + 1] - indptr[parent]
        for edge in range(indptr[parent], indptr[parent + 1]):
            cols[edge] = row = parents + edge
            degrees[row, 0] = degrees[row, 1] = size
    return cols, degrees
