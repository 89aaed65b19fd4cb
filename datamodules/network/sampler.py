"""Cuts the subgraph that some nodes' outputs depend on out of a whole graph."""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from datamodules.batching import neighbours
from datamodules.batching.batch import Block, Needs, SparseRows, Subgraph, as_tensor
from datamodules.batching.common_neighbours import CommonNeighbours, without_links
from datamodules.batching.sampler import (
    Layerwise,
    Sampler,
    Seeds,
    as_features,
    as_offsets,
    stretches,
)
from datamodules.core import kernels
from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Features, Graph, with_columns
from datamodules.core.parallel_edges import upward_types
from datamodules.core.scaling import apply_scaling
from datamodules.core.spec import Scaling
from datamodules.core.tamed_scaling import tame_degrees
from datamodules.errors import UsageError


class EdgeFeatures(NamedTuple):
    """Each edge's unscaled features, its weight and its type, in the order of reading.

    In an undirected graph the `types` are those of `upward_types`, and `inverses` turns them round.
    """

    values: np.ndarray | None
    weight: np.ndarray | None
    scaling: Scaling
    types: np.ndarray | None = None
    inverses: np.ndarray | None = None
    node_type: np.ndarray | None = None

    @classmethod
    def of(cls, graph: Graph, scaling: Scaling, direction: str) -> "EdgeFeatures | None":
        values, types = graph.edge_features, upward_types(graph, direction)
        if types is None:
            return None if values is None else cls(values, graph.edge_weight, scaling)
        inverses = np.array(graph.inverse_types) if direction == "undirected" else None
        return cls(values, graph.edge_weight, scaling, types, inverses, graph.node_type)

    def listed(
        self,
        block: Block,
        adjacency: Adjacency,
        entries: np.ndarray,
        nodes: np.ndarray,
        needs: Needs,
    ) -> Block:
        """`block.listed`, for a block that holds these entries and has these sources."""
        assert block.indptr is not None
        edges, counts = adjacency.listed_edges(entries)
        listed = Block(block.indptr, block.cols, block.num_dst, block.num_src)
        listed.degrees, listed.scale, listed.reused = block.degrees, block.scale, block.reused
        if len(edges) > len(entries):
            listed.indptr = as_offsets(np.append(0, np.cumsum(counts))[block.indptr.numpy()])
            listed.cols = as_tensor(np.repeat(block.cols.numpy(), counts))
        if self.weight is not None:
            listed.weight = as_tensor(self.weight[edges].astype(np.float32, copy=False))
        if needs.edge_features and self.values is not None:
            rows = apply_scaling(self.scaling, self.values.take(edges, axis=0))
            listed.edge_attr = as_tensor(rows.astype(np.float32, copy=False))
        if needs.edge_types and self.types is not None:
            types = self.types[edges].astype(np.int64)
            if self.inverses is not None:
                to = np.repeat(nodes[: block.num_dst], np.diff(block.indptr.numpy()))
                downward = adjacency.cols[entries] > to
                types = np.where(np.repeat(downward, counts), self.inverses[types], types)
            listed.edge_type = as_tensor(types)
            if self.node_type is not None:
                listed.node_type = as_tensor(self.node_type[nodes].astype(np.int64))
        return listed


class NetworkSampler(Sampler):
    """`visible` are the nodes that count as the whole graph."""

    def __init__(
        self,
        adjacency: Adjacency,
        features: Features,
        scaling: Scaling,
        visible: np.ndarray | None = None,
        edges: EdgeFeatures | None = None,
    ) -> None:
        super().__init__(features, scaling)
        self.adjacency, self.visible, self.edges = adjacency, visible, edges
        self._whole: dict[Needs, Subgraph] = {}

    def __reduce__(self) -> tuple[type, tuple]:
        return NetworkSampler, (
            self.adjacency,
            self.features,
            self.scaling,
            self.visible,
            self.edges,
        )

    @property
    def num_rows(self) -> int:
        return self.adjacency.num_nodes

    @property
    def size(self) -> int:
        return self.num_rows + len(self.adjacency.cols)

    def with_adjacency(self, adjacency: Adjacency) -> "NetworkSampler":
        if adjacency is self.adjacency:
            return self
        return NetworkSampler(adjacency, self.features, self.scaling, self.visible, self.edges)

    def restricted_to(self, visible: np.ndarray, features: Features) -> "NetworkSampler":
        """Without any edge that touches a node outside the sorted `visible`."""
        return NetworkSampler(
            self.adjacency.among(visible), features, self.scaling, visible, self.edges
        )

    def whole(self, needs: Needs) -> Subgraph:
        """The subgraph whose outputs are all visible nodes, in order."""
        if needs not in self._whole:
            nodes = np.arange(self.num_rows) if self.visible is None else self.visible
            self._whole[needs] = self.sample(Seeds(nodes), needs, reused=True)
        return self._whole[needs]

    def exact(self, rows: np.ndarray, needs: Needs, in_parts: bool) -> Subgraph | Layerwise:
        if in_parts or needs.whole_graph:
            return Layerwise(self, rows)
        return self.sample(Seeds(rows), needs, reused=True)

    def common_neighbours(self, pairs: np.ndarray) -> CommonNeighbours:
        return CommonNeighbours.of(self.adjacency, pairs)

    def without_links(self, links: np.ndarray) -> "NetworkSampler":
        return self.with_adjacency(without_links(self.adjacency, links))

    def sample(
        self,
        seeds: Seeds,
        needs: Needs,
        fanout: Sequence[int] | None = None,
        key: Sequence[int] = (),
        reused: bool = False,
    ) -> Subgraph:
        fanout = fanout or [-1]
        per_hop = [fanout[min(hop, len(fanout) - 1)] for hop in range(needs.hops)]
        inputs, blocks = self.blocks(seeds.rows, needs, per_hop, key, reused)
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
            local = np.full(self.num_rows, -1, dtype=np.int32)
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
                block = Block(as_offsets(offsets), as_tensor(cols), len(destinations), 0)
                block.reused = reused
                block.scale = None if fanout < 0 else as_tensor(scale)
                if adjacency.weight is not None:
                    block.weight = as_tensor(adjacency.weight[chosen])
                found.append(block)
                entries += [chosen] * needs.listed
            for block, adjacency in zip(found, self._sides(needs), strict=True):
                block.num_src = len(nodes)
                if needs.degrees:
                    block.degrees = as_tensor(adjacency.degrees.take(nodes, axis=0))
                if needs.listed:
                    assert self.edges is not None
                    block.listed = self.edges.listed(block, adjacency, entries.pop(0), nodes, needs)
            found[0].reverse = found[1] if needs.both_directions else None
            blocks.append(found[0])
        local[nodes] = -1
        self._scratch.local = local
        return nodes, blocks[::-1]

    def rows(self, nodes: np.ndarray, needs: Needs) -> Tensor | SparseRows:
        """The nodes' scaled features, and what the model reads of their edges."""
        if not needs.features:
            return torch.empty(len(nodes), 0)
        rows, events = self.scaled(nodes), self.adjacency.events if needs.activity else None
        if needs.activity and events is None:
            raise UsageError("The model reads the edges' times. Give them their time column.")
        if events and events.signs is not None:
            rows = events.places[nodes].astype(rows.dtype)
        if needs.degree_inputs:
            degrees = as_tensor(self.adjacency.degree_table[nodes].astype(rows.dtype))
            # An edge without a weight weighs 1.
            degrees = degrees.repeat(1, 4 // degrees.shape[1])
            rows = with_columns(rows, tame_degrees(degrees, needs.degree_inputs).numpy())
        if events:
            rows = with_columns(rows, events.activity(nodes).astype(rows.dtype))
        if needs.adjacency_rows:
            joined = [self._matrix[nodes], scipy.sparse.csr_array(rows)]
            rows = scipy.sparse.hstack(joined, format="csr")
        return as_features(rows)

    def levels(self, nodes: np.ndarray, needs: Needs, hops: int) -> list[np.ndarray]:
        """The nodes within `hops`, `hops - 1`, ... 0 hops of `nodes`."""
        marked = np.zeros(self.num_rows, dtype=bool)
        marked[nodes] = True
        levels = [np.array(nodes, dtype=np.int64)]
        for _ in range(hops):
            if len(levels[-1]) < self.num_rows:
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
            if needs.listed and side.spans is not None:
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
