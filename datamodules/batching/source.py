"""Cuts the subgraph that some nodes' outputs depend on out of a whole graph."""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from datamodules.batching import neighbours
from datamodules.batching.batch import Block, Needs, SparseRows, Subgraph
from datamodules.core import kernels
from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Features, Graph
from datamodules.core.scaling import apply_scaling
from datamodules.core.tamed_scaling import tame_degrees
from datamodules.errors import UsageError

MAX_BATCH_ENTRIES = 2**31 - 1


def as_tensor(array: np.ndarray) -> Tensor:
    """Shares the array's memory, unless that is read-only."""
    return torch.from_numpy(np.require(array, requirements=["C", "W", "E"]))


def _offsets(indptr: np.ndarray) -> Tensor:
    if indptr[-1] > MAX_BATCH_ENTRIES:
        raise UsageError(
            f"One batch can hold {MAX_BATCH_ENTRIES:,} edges or non-zero features, and this one "
            f"has {indptr[-1]:,}. Sample with --data.fanout '[15,10]' --data.batch_size 1024."
        )
    return as_tensor(indptr.astype(np.int32, copy=False))


def stretches(cost: np.ndarray, size: int) -> Iterator[slice]:
    """Consecutive items whose `cost`, which is overwritten, adds up to about `size`."""
    total = np.cumsum(cost, out=cost)
    cuts = np.unique(np.searchsorted(total, np.arange(0, total[-1], size), side="right"))
    return map(slice, cuts.tolist(), [*cuts[1:].tolist(), len(cost)])


class EdgeFeatures(NamedTuple):
    """Each edge's unscaled features and its weight, in the order of reading."""

    values: np.ndarray
    weight: np.ndarray | None
    scaling: dict[str, Any]

    @classmethod
    def of(cls, graph: Graph, scaling: dict[str, Any]) -> "EdgeFeatures | None":
        values = graph.edge_features
        return None if values is None else cls(values, graph.edge_weight, scaling)

    def listed(self, block: Block, adjacency: Adjacency, entries: np.ndarray) -> Block:
        """`block.listed`, for a block that holds these entries of the adjacency."""
        assert block.indptr is not None
        edges, counts = adjacency.listed_edges(entries)
        listed = Block(block.indptr, block.cols, block.num_dst, block.num_src)
        listed.degrees, listed.scale, listed.reused = block.degrees, block.scale, block.reused
        if len(edges) > len(entries):
            listed.indptr = _offsets(np.append(0, np.cumsum(counts))[block.indptr.numpy()])
            listed.cols = as_tensor(np.repeat(block.cols.numpy(), counts))
        if self.weight is not None:
            listed.weight = as_tensor(self.weight[edges].astype(np.float32, copy=False))
        rows = apply_scaling(self.scaling, self.values.take(edges, axis=0))
        listed.edge_attr = as_tensor(rows.astype(np.float32, copy=False))
        return listed


class BatchSource:
    """A graph's adjacency and features. Safe to use from several threads.

    Attributes:
        visible: The nodes that count as the whole graph, or `None` for all.
        always_cuts: Whether there is no whole graph to run on, only batches of whole graphs.
    """

    always_cuts = False

    def __init__(
        self,
        adjacency: Adjacency,
        features: Features,
        scaling: dict[str, Any],
        visible: np.ndarray | None = None,
        edges: EdgeFeatures | None = None,
    ) -> None:
        self.adjacency, self.features, self.edges = adjacency, features, edges
        self.scaling, self.visible = scaling, visible
        self._whole: dict[Needs, Subgraph] = {}

    def __reduce__(self) -> tuple[type, tuple]:
        return BatchSource, (self.adjacency, self.features, self.scaling, self.visible, self.edges)

    @property
    def num_nodes(self) -> int:
        return self.adjacency.num_nodes

    def with_adjacency(self, adjacency: Adjacency) -> "BatchSource":
        if adjacency is self.adjacency:
            return self
        return BatchSource(adjacency, self.features, self.scaling, self.visible, self.edges)

    def restricted_to(self, visible: np.ndarray, features: Features) -> "BatchSource":
        """Without any edge that touches a node outside the sorted `visible`."""
        return BatchSource(
            self.adjacency.among(visible), features, self.scaling, visible, self.edges
        )

    def whole(self, needs: Needs) -> Subgraph:
        """The subgraph whose outputs are all visible nodes, in order."""
        if needs not in self._whole:
            nodes = np.arange(self.num_nodes) if self.visible is None else self.visible
            self._whole[needs] = self.subgraph(nodes, needs, reused=True)
        return self._whole[needs]

    def subgraph(
        self,
        nodes: np.ndarray,
        needs: Needs,
        fanout: Sequence[int] | None = None,
        key: Sequence[int] = (),
        reused: bool = False,
    ) -> Subgraph:
        """The subgraph whose outputs are the distinct `nodes`.

        `fanout` limits the neighbours at each hop from them, and its last entry serves any
        further hops. Without it the result is exact. `key` seeds the draw.
        """
        fanout = fanout or [-1]
        per_hop = [fanout[min(hop, len(fanout) - 1)] for hop in range(needs.hops)]
        inputs, blocks = self.blocks(nodes, needs, per_hop, key, reused)
        graph = Subgraph(as_tensor(inputs), self.rows(inputs, needs), blocks)
        graph.reused = reused
        return graph

    def blocks(
        self,
        nodes: np.ndarray,
        needs: Needs,
        fanouts: Sequence[int],
        key: Sequence[int] = (),
        reused: bool = False,
    ) -> tuple[np.ndarray, list[Block]]:
        """The input nodes and the blocks that lead from them to `nodes`, one per fan-out."""
        nodes = np.array(nodes, dtype=np.int64)
        keys = np.random.SeedSequence(list(key)).generate_state(2 * len(fanouts), np.uint64)
        # Taken out while in use: an interrupted call must not leave stale labels behind.
        local = vars(self._scratch).pop("local", None)
        if local is None:
            local = np.full(self.num_nodes, -1, dtype=np.int32)
        local[nodes] = np.arange(len(nodes), dtype=np.int32)
        blocks: list[Block] = []
        for hop, fanout in enumerate(fanouts):
            closed = hop > 0 and blocks[-1].num_src == blocks[-1].num_dst
            if closed and fanout == fanouts[hop - 1] == -1:
                blocks.append(blocks[-1])
                continue
            destinations, found, entries = nodes, [], []
            for side, adjacency in enumerate(self._sides(needs)):
                offsets, chosen, scale = neighbours.choose_edges(
                    kernels.frozen(adjacency.indptr), destinations, fanout, keys[2 * hop + side]
                )
                cols, nodes = neighbours.relabel(
                    kernels.frozen(adjacency.cols), chosen, nodes, local
                )
                block = Block(_offsets(offsets), as_tensor(cols), len(destinations), 0)
                block.reused = reused
                block.scale = None if fanout < 0 else as_tensor(scale)
                if adjacency.weight is not None:
                    block.weight = as_tensor(adjacency.weight[chosen])
                found.append(block)
                entries += [chosen] * needs.edge_features
            for block, adjacency in zip(found, self._sides(needs), strict=True):
                block.num_src = len(nodes)
                if needs.degrees:
                    block.degrees = as_tensor(adjacency.degrees.take(nodes, axis=0))
                if needs.edge_features:
                    assert self.edges is not None
                    block.listed = self.edges.listed(block, adjacency, entries.pop(0))
            found[0].reverse = found[1] if needs.both_directions else None
            blocks.append(found[0])
        local[nodes] = -1
        self._scratch.local = local
        return nodes, blocks[::-1]

    def rows(self, nodes: np.ndarray, needs: Needs) -> Tensor | SparseRows:
        """The nodes' scaled features."""
        if not needs.features:
            return torch.empty(len(nodes), 0)
        features = self.features
        rows = features.take(nodes, axis=0) if isinstance(features, np.ndarray) else features[nodes]
        if rows.dtype != np.float64:
            rows = rows.astype(np.float32, copy=False)
        rows = apply_scaling(self.scaling, rows)
        if needs.degree_inputs:
            degrees = as_tensor(self.adjacency.degree_table[nodes].astype(rows.dtype))
            # An edge without a weight weighs 1.
            degrees = degrees.repeat(1, 4 // degrees.shape[1])
            more = tame_degrees(degrees, needs.degree_inputs).numpy()
            if isinstance(rows, np.ndarray):
                rows = np.hstack([rows, more])
            else:
                rows = scipy.sparse.hstack([rows, scipy.sparse.csr_array(more)], format="csr")
        if needs.adjacency_rows:
            joined = [self._matrix[nodes], scipy.sparse.csr_array(rows)]
            rows = scipy.sparse.hstack(joined, format="csr")
        if isinstance(rows, np.ndarray):
            return as_tensor(rows)
        cols = as_tensor(rows.indices.astype(np.int32, copy=False))
        return SparseRows(_offsets(rows.indptr), cols, as_tensor(rows.data), rows.shape[1])

    def levels(self, nodes: np.ndarray, needs: Needs, hops: int) -> list[np.ndarray]:
        """The nodes within `hops`, `hops - 1`, ... 0 hops of `nodes`."""
        marked = np.zeros(self.num_nodes, dtype=bool)
        marked[nodes] = True
        levels = [np.array(nodes, dtype=np.int64)]
        for _ in range(hops):
            if len(levels[-1]) < self.num_nodes:
                for side in self._sides(needs):
                    indptr, cols = kernels.frozen(side.indptr), kernels.frozen(side.cols)
                    kernels.mark_neighbours(indptr, cols, levels[-1], marked)
            grew = len(levels) == 1 or marked.sum() > len(levels[-1])
            levels.append(np.flatnonzero(marked) if grew else levels[-1])
        return levels[::-1]

    def chunks(self, nodes: np.ndarray, needs: Needs, size: int) -> Iterator[slice]:
        """Stretches of `nodes` with about `size` nodes and incoming edges each."""
        cost = np.ones(len(nodes), dtype=np.int64)
        for side in self._sides(needs):
            bounds = side.indptr
            if needs.edge_features and side.spans is not None:
                bounds = np.append(0, np.cumsum(np.diff(side.spans)))[bounds]
            cost += np.diff(bounds)[nodes]
        return stretches(cost, size)

    def _sides(self, needs: Needs) -> list[Adjacency]:
        adjacency = self.adjacency
        return [adjacency, adjacency.reverse] if needs.both_directions else [adjacency]

    @cached_property
    def _scratch(self) -> threading.local:
        return threading.local()

    @cached_property
    def _matrix(self) -> scipy.sparse.csr_array:
        return self.adjacency.matrix()


class Layerwise:
    """Asks for some nodes' exact outputs: one layer at a time, if the model allows that."""

    def __init__(self, source: BatchSource, nodes: np.ndarray) -> None:
        self.source, self.nodes = source, nodes
