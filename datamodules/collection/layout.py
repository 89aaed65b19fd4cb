"""Graphs side by side as a model reads them, so that cutting a batch out of them only copies."""

from dataclasses import replace

import numpy as np
import scipy.sparse
from torch import Tensor

from datamodules.batching.batch import Block, Needs, Subgraph, as_tensor
from datamodules.batching.sampler import as_features, scaled
from datamodules.collection.graphs import GraphArrays
from datamodules.collection.walk_encoding import return_probabilities
from datamodules.core.adjacency import Adjacency
from datamodules.core.compiling import kernel
from datamodules.core.graph import Graph, with_columns
from datamodules.core.parallel_edges import adjacency_of
from datamodules.core.scaling import apply_scaling
from datamodules.core.spec import GraphSpec, unscaled
from datamodules.network.sampler import EdgeFeatures, NetworkSampler


class Layout:
    """Of the `chosen` graphs, for models with the node inputs of `needs`.

    Args:
        kinds: The scaled `graphs.features`, if those are a row for each kind of node.
    """

    def __init__(
        self,
        graphs: GraphArrays,
        chosen: np.ndarray,
        spec: GraphSpec,
        needs: Needs,
        kinds: np.ndarray | None = None,
    ) -> None:
        union = (graphs if kinds is None else replace(graphs, features=kinds[:, :0])).taking(chosen)
        sizes, adjacency = graphs.sizes(chosen), _adjacency(union, spec.direction)
        self.pointer, self.nodes = np.append(0, np.cumsum(sizes)), np.arange(union.num_nodes)
        if union.edge_features is not None and union.num_edge_features == spec.num_edge_features:
            union.edge_features = apply_scaling(spec.edge_scaling, union.edge_features)
        edges = EdgeFeatures.of(union, unscaled(), spec.direction)
        # The columns that follow the features.
        more = np.empty((union.num_nodes, 0), np.result_type(union.features.dtype, np.float32))
        if needs.walk_steps:
            more = return_probabilities(adjacency, sizes, needs.walk_steps).astype(more.dtype)
        self._network = NetworkSampler(adjacency, more, unscaled(), None, edges)
        with_degrees = Needs(0, degree_inputs=needs.degree_inputs)
        more = np.asarray(self._network.rows(self.nodes, with_degrees))
        if kinds is None or graphs.node_codes is None:
            self.x = scaled(apply_scaling(spec.scaling, union.features), unscaled())
            self.x = with_columns(self.x, more.astype(self.x.dtype)) if more.size else self.x
        else:
            padded = np.hstack([kinds, np.empty((len(kinds), more.shape[1]), kinds.dtype)])
            self.x = padded.take(graphs.node_codes[graphs.nodes_of(chosen)], axis=0)
            self.x[:, kinds.shape[1] :] = more
        self._blocks: dict[Needs, list[Block]] = {}

    def whole(self, needs: Needs) -> Subgraph:
        x = as_features(self.x if needs.features else np.empty((len(self.nodes), 0), np.float32))
        return Subgraph(as_tensor(self.nodes), x, self._block(needs) * needs.hops)

    def cut(self, graphs: np.ndarray, nodes: np.ndarray, needs: Needs) -> Subgraph:
        """`nodes` are those of `graphs`."""
        x = self.x if needs.features else np.empty((len(self.nodes), 0), np.float32)
        x = x.take(nodes, axis=0) if isinstance(x, np.ndarray) else x[nodes]
        blocks = [self._part(block, graphs, nodes) for block in self._block(needs)]
        return Subgraph(as_tensor(nodes), as_features(x), blocks * needs.hops)

    def _block(self, needs: Needs) -> list[Block]:
        """The one block that serves every hop, if there are any."""
        if needs not in self._blocks:
            self._blocks[needs] = self._network.blocks(self.nodes, needs, [-1][: needs.hops])[1]
        return self._blocks[needs]

    def _part(self, whole: Block, graphs: np.ndarray, nodes: np.ndarray) -> Block:
        def taken(values: Tensor | None, places: np.ndarray) -> Tensor | None:
            return None if values is None else as_tensor(values.numpy().take(places, axis=0))

        assert whole.indptr is not None
        indptr, cols, entries = _cut(whole.indptr.numpy(), whole.cols.numpy(), self.pointer, graphs)
        part = Block(as_tensor(indptr), as_tensor(cols), len(nodes), len(nodes))
        part.weight, part.degrees = taken(whole.weight, entries), taken(whole.degrees, nodes)
        part.edge_attr = taken(whole.edge_attr, entries)
        part.edge_type = taken(whole.edge_type, entries)
        part.listed = whole.listed and self._part(whole.listed, graphs, nodes)
        part.reverse = whole.reverse and self._part(whole.reverse, graphs, nodes)
        return part


def _adjacency(union: Graph, direction: str) -> Adjacency:
    """As `adjacency_of`, which sorts all edges to merge them. No two bonds need merging."""
    if direction == "undirected" and union.edge_features is not None and union.edge_weight is None:
        edges = union.edges.astype(np.int32)
        numbers = np.tile(np.arange(edges.shape[1], dtype=np.int32), 2)
        ends, shape = tuple(np.hstack([edges, edges[::-1]])), (union.num_nodes,) * 2
        if (matrix := scipy.sparse.csr_array((numbers, ends), shape)).nnz == len(numbers):
            starts = np.arange(len(numbers), dtype=np.int32)
            indptr, cols = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
            return Adjacency(indptr, cols, None, matrix.data, np.stack([starts, starts + 1], 1))
    return adjacency_of(union, direction)


@kernel()
def _cut(
    indptr: np.ndarray, cols: np.ndarray, pointer: np.ndarray, graphs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """These graphs' part of a block's `indptr` and `cols`, and where its entries stood."""
    nodes = entries = 0
    for graph in graphs:
        nodes += pointer[graph + 1] - pointer[graph]
        entries += indptr[pointer[graph + 1]] - indptr[pointer[graph]]
    offsets, sources = np.zeros(nodes + 1, np.int32), np.empty(entries, np.int32)
    places, node, entry = np.empty(entries, np.int64), 0, 0
    for graph in graphs:
        first, stop = pointer[graph], pointer[graph + 1]
        start, count = indptr[first], indptr[stop] - indptr[first]
        # Loops over whole slices are vectorised.
        old, new = indptr[first + 1 : stop + 1], offsets[node + 1 :]
        for n in range(len(old)):
            new[n] = old[n] + entry - start
        old, new, stood = cols[start : start + count], sources[entry:], places[entry:]
        for n in range(len(old)):
            new[n], stood[n] = old[n] + node - first, start + n
        node, entry = node + stop - first, entry + count
    return offsets, sources, places
