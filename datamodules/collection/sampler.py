"""Batches of whole graphs, for a target that belongs to each graph."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from datamodules.batching.batch import Block, Needs, Subgraph, as_tensor
from datamodules.batching.sampler import Sampler, Seeds, as_features, scaled, stretches
from datamodules.collection.graphs import GraphArrays
from datamodules.collection.layout import Layout
from datamodules.core.graph import Features
from datamodules.core.spec import GraphSpec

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
        self._laid_out: dict[tuple, Layout] = {}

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
        sizes = self.graphs.sizes(graphs)
        if not sizes.any():
            # A spare graph of one node spares every layer the case of no rows.
            sizes, features = np.append(sizes, 1), np.zeros((1, self.spec.num_features), np.float32)
            spare = replace(self.graphs, features=features, node_codes=None)
            spare.pointer, spare.edge_pointer = np.array([[0, 1], [0, 0]])
            inner = Layout(spare, np.arange(1), self.spec, needs).whole(needs)
        elif self._is_large:
            edges = self.graphs if needs.listed else replace(self.graphs, edge_features=None)
            inner = Layout(edges, graphs, self.spec, needs, self._kinds).whole(needs)
        else:
            inner = self._all(needs).cut(graphs, self.graphs.nodes_of(graphs), needs)
        indptr, count = as_tensor(np.append(0, np.cumsum(sizes)).astype(np.int32)), len(inner.nodes)
        members = Block(indptr, as_tensor(np.arange(count, dtype=np.int32)), len(sizes), count)
        columns = self.scaled(graphs) if self._columns is None else self._columns[graphs]
        own = Subgraph(as_tensor(graphs), as_features(columns), [])
        batch = CollectionBatch(own, inner, members)
        if needs.fingerprints:
            batch.fingerprints = as_tensor(self.graphs.fingerprints(graphs))
        return batch

    def only_copies(self, needs: Needs) -> bool:
        return not (self._is_large or needs.fingerprints)

    def chunks(self, nodes: np.ndarray, needs: Needs, size: int) -> Iterator[slice]:
        return stretches(self.graphs.costs(nodes), size)

    @cached_property
    def _is_large(self) -> bool:
        graphs, features = self.graphs, self.graphs.features
        width = features.shape[1] if isinstance(features, np.ndarray) else 1
        of_edges = int(graphs.edge_pointer[-1]) * (graphs.num_edge_features + 16)
        return int(graphs.pointer[-1]) * width + of_edges > _LAID_OUT_VALUES

    @cached_property
    def _columns(self) -> Features | None:
        """The graphs' own, scaled once. Scaling may make sparse ones dense."""
        return (
            scaled(self.features, self.scaling) if isinstance(self.features, np.ndarray) else None
        )

    @cached_property
    def _kinds(self) -> np.ndarray | None:
        graphs = self.graphs
        return None if graphs.node_codes is None else scaled(graphs.features, self.spec.scaling)

    def _all(self, needs: Needs) -> Layout:
        if (inputs := (needs.walk_steps, needs.degree_inputs)) not in self._laid_out:
            graphs = np.arange(self.graphs.num_graphs)
            self._laid_out[inputs] = Layout(self.graphs, graphs, self.spec, needs, self._kinds)
        return self._laid_out[inputs]
