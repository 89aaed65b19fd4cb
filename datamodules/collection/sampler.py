"""Batches of whole graphs, for a target that belongs to each graph."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from datamodules.batching.batch import Block, Needs, Subgraph, as_tensor
from datamodules.batching.sampler import Sampler, Seeds, stretches
from datamodules.collection.graphs import GraphArrays
from datamodules.collection.walk_encoding import return_probabilities
from datamodules.core.graph import Features, Graph, with_columns
from datamodules.core.parallel_edges import adjacency_of
from datamodules.core.scaling import apply_scaling
from datamodules.core.spec import GraphSpec, unscaled
from datamodules.network.sampler import EdgeFeatures, NetworkSampler

# Up to this many values, all graphs are laid out once. Past it, each batch lays its own out.
_LAID_OUT_VALUES = 2**27


class CollectionBatch(Subgraph):
    """`nodes` are the graphs' numbers, and `x` their own columns.

    Attributes:
        inner: All their nodes and edges.
        members: Leads from those nodes to their graphs. It may have spare destinations.
        fingerprints: Each graph's counts of substructures, if the model needs them.
    """

    fingerprints: Tensor | None = None

    def __init__(self, own: Subgraph, inner: Subgraph, members: Block) -> None:
        super().__init__(own.nodes, own.x, [])
        self.inner, self.members = inner, members
        for block in inner.blocks:
            for side in filter(None, (block, block.reverse)):
                for each in filter(None, (side, side.listed)):
                    each.members = members


class CollectionSampler(Sampler):
    """Its rows are graphs, and their features the graphs' own columns."""

    def __init__(self, graphs: GraphArrays, own_columns: Features, spec: GraphSpec) -> None:
        super().__init__(own_columns, spec.packed["scaling"])
        self.graphs, self.spec = graphs, spec
        self._laid_out: dict[int, NetworkSampler] = {}

    def __reduce__(self) -> tuple[type, tuple]:
        return CollectionSampler, (self.graphs, self.features, self.spec)

    def sample(
        self,
        seeds: Seeds,
        needs: Needs,
        fanout: Sequence[int] | None = None,
        key: Sequence[int] = (),
        reused: bool = False,
    ) -> CollectionBatch:
        graphs = np.array(seeds.rows, dtype=np.int64)
        sizes, steps = self.graphs.sizes(graphs), needs.walk_steps
        if not sizes.any():
            # A spare graph of one node spares every layer the case of no rows.
            sizes, blank = np.append(sizes, 1), self.graphs.taking(graphs)
            blank.features = np.zeros((1, self.spec.num_features), np.float32)
            within, inner = self._lay_out(blank, sizes, steps), np.arange(1)
        elif self._is_large:
            within = self._lay_out(self.graphs.taking(graphs), sizes, steps)
            inner = np.arange(within.num_rows)
        else:
            within, inner = self._all(steps), self.graphs.nodes_of(graphs)
        indptr = as_tensor(np.append(0, np.cumsum(sizes)).astype(np.int32))
        cols = as_tensor(np.arange(len(inner), dtype=np.int32))
        own = Subgraph(as_tensor(graphs), self.rows(graphs, Needs(0)), [])
        batch = CollectionBatch(
            own, within.sample(Seeds(inner), needs), Block(indptr, cols, len(sizes), len(inner))
        )
        if needs.fingerprints:
            batch.fingerprints = as_tensor(self.graphs.fingerprints(graphs))
        return batch

    def chunks(self, nodes: np.ndarray, needs: Needs, size: int) -> Iterator[slice]:
        return stretches(self.graphs.costs(nodes), size)

    @cached_property
    def _is_large(self) -> bool:
        graphs, features = self.graphs, self.graphs.features
        width = features.shape[1] if isinstance(features, np.ndarray) else 1
        of_edges = int(graphs.edge_pointer[-1]) * (graphs.num_edge_features + 16)
        return int(graphs.pointer[-1]) * width + of_edges > _LAID_OUT_VALUES

    def _all(self, walk_steps: int) -> NetworkSampler:
        if walk_steps not in self._laid_out:
            graphs = np.arange(self.graphs.num_graphs)
            union, sizes = self.graphs.taking(graphs), self.graphs.sizes(graphs)
            self._laid_out[walk_steps] = self._lay_out(union, sizes, walk_steps)
        return self._laid_out[walk_steps]

    def _lay_out(self, union: Graph, sizes: np.ndarray, walk_steps: int) -> NetworkSampler:
        """With everything scaled, so that cutting a batch only copies."""
        adjacency = adjacency_of(union, self.spec.direction)
        features = apply_scaling(self.spec.scaling, union.features)
        if walk_steps:
            features = with_columns(features, return_probabilities(adjacency, sizes, walk_steps))
        if (
            union.edge_features is not None
            and union.num_edge_features == self.spec.num_edge_features
        ):
            scaled = apply_scaling(self.spec.edge_scaling, union.edge_features)
            union = replace(union, edge_features=scaled)
        return NetworkSampler(
            adjacency,
            features,
            unscaled(),
            None,
            EdgeFeatures.of(union, unscaled(), self.spec.direction),
        )
