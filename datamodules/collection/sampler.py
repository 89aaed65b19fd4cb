"""Batches of whole graphs, for a target that belongs to each graph."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse

from datamodules.batching.batch import Block, Needs, Subgraph
from datamodules.batching.source import BatchSource, EdgeFeatures, as_tensor, stretches
from datamodules.collection.graphs import Packed
from datamodules.collection.walk_encoding import return_probabilities
from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Features, Graph
from datamodules.core.parallel_edges import adjacency_of
from datamodules.core.scaling import apply_scaling
from datamodules.core.spec import GraphSpec

BATCH_SIZE = 64
# Up to this many values, all graphs are laid out once. Past it, each batch lays its own out.
_LAID_OUT_VALUES = 2**27
_UNSCALED = {"method": "none"}


class Graphs(Subgraph):
    """`nodes` are the graphs' numbers, and `x` their own columns.

    Attributes:
        inner: All their nodes and edges.
        members: Leads from those nodes to their graphs. It may have spare destinations.
    """

    def __init__(self, own: Subgraph, inner: Subgraph, members: Block) -> None:
        super().__init__(own.nodes, own.x, [])
        self.inner, self.members = inner, members
        for block in inner.blocks:
            for side in filter(None, (block, block.reverse)):
                for each in filter(None, (side, side.listed)):
                    each.members = members


class PackedSource(BatchSource):
    """Its "nodes" are graphs, which have no edges between them."""

    always_cuts = True

    def __init__(self, packed: Packed, own_columns: Features, spec: GraphSpec) -> None:
        apart = Adjacency(np.zeros(packed.num_graphs + 1, np.int64), np.zeros(0, np.int32))
        super().__init__(apart, own_columns, spec.packed["scaling"])
        self.packed, self.spec = packed, spec
        self._laid_out: dict[int, BatchSource] = {}

    def __reduce__(self) -> tuple[type, tuple]:
        return PackedSource, (self.packed, self.features, self.spec)

    def with_adjacency(self, adjacency: Adjacency) -> "PackedSource":
        return self

    def subgraph(
        self,
        nodes: np.ndarray,
        needs: Needs,
        fanout: Sequence[int] | None = None,
        key: Sequence[int] = (),
        reused: bool = False,
    ) -> Graphs:
        graphs = np.array(nodes, dtype=np.int64)
        sizes, steps = self.packed.sizes(graphs), needs.walk_steps
        if not sizes.any():
            # A spare graph of one node spares every layer the case of no rows.
            sizes, blank = np.append(sizes, 1), self.packed.taking(graphs)
            blank.features = np.zeros((1, self.spec.num_features), np.float32)
            source, inner = self._lay_out(blank, sizes, steps), np.arange(1)
        elif self._is_large:
            source = self._lay_out(self.packed.taking(graphs), sizes, steps)
            inner = np.arange(source.num_nodes)
        else:
            source, inner = self._all(steps), self.packed.nodes_of(graphs)
        indptr = as_tensor(np.append(0, np.cumsum(sizes)).astype(np.int32))
        cols = as_tensor(np.arange(len(inner), dtype=np.int32))
        own = Subgraph(as_tensor(graphs), self.rows(graphs, Needs(0)), [])
        return Graphs(
            own, source.subgraph(inner, needs), Block(indptr, cols, len(sizes), len(inner))
        )

    def chunks(self, nodes: np.ndarray, needs: Needs, size: int) -> Iterator[slice]:
        return stretches(self.packed.costs(nodes), size)

    @cached_property
    def _is_large(self) -> bool:
        packed, features = self.packed, self.packed.features
        width = features.shape[1] if isinstance(features, np.ndarray) else 1
        of_edges = int(packed.edge_pointer[-1]) * (packed.num_edge_features + 16)
        return int(packed.pointer[-1]) * width + of_edges > _LAID_OUT_VALUES

    def _all(self, walk_steps: int) -> BatchSource:
        if walk_steps not in self._laid_out:
            graphs = np.arange(self.packed.num_graphs)
            union, sizes = self.packed.taking(graphs), self.packed.sizes(graphs)
            self._laid_out[walk_steps] = self._lay_out(union, sizes, walk_steps)
        return self._laid_out[walk_steps]

    def _lay_out(self, union: Graph, sizes: np.ndarray, walk_steps: int) -> BatchSource:
        """With everything scaled, so that cutting a batch only copies."""
        adjacency = adjacency_of(union, self.spec.direction)
        features = apply_scaling(self.spec.scaling, union.features)
        if walk_steps:
            returns = return_probabilities(adjacency, sizes, walk_steps)
            if isinstance(features, np.ndarray):
                features = np.hstack([features, returns])
            else:
                features = scipy.sparse.hstack([features, scipy.sparse.csr_array(returns)], "csr")
        if (
            union.edge_features is not None
            and union.num_edge_features == self.spec.num_edge_features
        ):
            scaled = apply_scaling(self.spec.edge_scaling, union.edge_features)
            union = replace(union, edge_features=scaled)
        return BatchSource(adjacency, features, _UNSCALED, None, EdgeFeatures.of(union, _UNSCALED))
