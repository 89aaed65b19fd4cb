"""The part of a graph that a few nodes' outputs depend on, with a request's additions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse

from datamodules.batching.batch import Needs
from datamodules.batching.neighbours import choose_edges
from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Features, Graph, as_dense
from datamodules.core.grouping import group_edges
from datamodules.core.kernels import frozen
from datamodules.core.parallel_edges import adjacency_of
from datamodules.core.spec import GraphSpec
from datamodules.network import made_features
from datamodules.network.sampler import EdgeFeatures, NetworkSampler

_NONE, _BOTH_ENDS = np.zeros(0, np.int64), (0, 1)
#: The ends at which an edge brings a message.
_RECEIVING = {"undirected": _BOTH_ENDS, "forward": (1,), "reverse": (0,)}


@dataclass
class Additions:
    """Attributes:
    graph: The newcomers' features, and new edges. Those number the newcomers after the known nodes.
    places: How many known nodes each newcomer would follow if the files had it. They ascend.
    """

    graph: Graph
    places: np.ndarray

    def ranks(self, nodes: np.ndarray, known: int) -> np.ndarray:
        """The numbers that these nodes would have then."""
        ranks, new = nodes + self.places.searchsorted(nodes, "right"), nodes >= known
        ranks[new] = self.places[nodes[new] - known] + nodes[new] - known
        return ranks

    def joined_to(self, known: Graph) -> Graph:
        """The whole graph with the additions, and without labels."""
        new, size, first = self.graph, known.num_nodes, known.num_sources
        ranks = self.ranks(np.arange(size + len(self.places)), size)
        order, graph = ranks.argsort(), known.with_more_edges(new)
        graph.edges, graph.features = (
            ranks[graph.edges],
            _stacked(known.features, new.features)[order],
        )
        if known.node_type is not None and new.node_type is not None:
            graph.node_type = np.append(known.node_type, new.node_type)[order]
        own = pa.array(np.arange(size)) if known.node_ids is None else known.node_ids
        graph.node_ids = pa.concat_arrays([own, new.node_ids]).take(order)
        if first is not None:
            graph.num_sources = first = first + (new.num_sources or 0)
            if known.item_names is not None:
                items = ranks[ranks >= first].argsort()
                graph.item_names = pa.concat_arrays([known.item_names, new.item_names]).take(items)
        return replace(graph, target=None, bounds=None, split=None, input_order=None, shown={})


class Patch(NamedTuple):
    """A small graph, whose nodes keep the order and the degrees that they have in the whole.

    Attributes:
        seeds: The numbers here of the nodes that it was cut for.
        numbers: Each node's number in the whole graph, or -1 for a newcomer.
    """

    sampler: NetworkSampler
    seeds: np.ndarray
    numbers: np.ndarray


class Neighbourhoods:
    """Cuts edges out as they were read, so that they merge with new ones as they would in a file.

    Args:
        check: Gets the number of edges before they are fetched, and may refuse it.
    """

    def __init__(
        self,
        graph: Graph,
        adjacency: Adjacency,
        spec: GraphSpec,
        needs: Needs,
        check: Callable[[int], None],
    ) -> None:
        self.graph = replace(
            graph,
            edge_time=None,
            edge_part=None,
            edge_features=graph.edge_features if needs.edge_features else None,
            edge_type=graph.edge_type if needs.edge_types else None,
        )
        self.spec, self.needs, self.check = spec, needs, check
        self.size = graph.num_nodes
        self._edges_at = [_grouped(end, self.size) for end in graph.edges]
        self._ends = _BOTH_ENDS if needs.both_directions else _RECEIVING[spec.direction]
        reads_degrees = needs.degrees or needs.degree_inputs
        self._degrees = (adjacency.degrees, adjacency.degree_table) if reads_degrees else None
        plan = graph.features_from_edges and made_features.stored_plan(graph.preprocessing)
        self._plan = plan if isinstance(plan, list) and needs.features else None
        if self._plan:
            if spec.direction != "undirected":
                adjacency = Adjacency.build(graph.edges, self.size, None, "undirected")
            self._neighbour_counts = np.diff(adjacency.indptr)

    def cut(self, seeds: np.ndarray, more: Additions | None = None) -> Patch:
        """What these distinct nodes depend on."""
        touched = changed = _NONE
        if more is not None:
            newcomers = self.size + np.arange(len(more.places))
            touched = changed = _union(*more.graph.edges, newcomers)
            if self._plan:
                changed = _union(touched, self._neighbours(touched, _BOTH_ENDS))
        inner = self._inner(seeds, touched)
        # With all of its edges at hand, a node's new degree can be counted.
        recounted = changed if self._degrees or self._plan else _NONE
        wanted = (_union(inner if end in self._ends else _NONE, recounted) for end in (0, 1))
        edges = _union(*map(self._edges, wanted, _BOTH_ENDS))
        self.check(len(edges))
        graph = self.graph.with_edges(edges)
        if more is not None:
            graph = graph.with_more_edges(more.graph)

        named = np.concatenate([seeds, inner, touched, graph.edges.ravel()])
        ranks = named if more is None else more.ranks(named, self.size)
        distinct, local = np.unique(ranks, return_inverse=True)
        nodes = np.empty(len(distinct), np.int64)
        nodes[local] = named
        graph.edges = local[len(local) - graph.edges.size :].reshape(2, -1)
        graph.features = self._features(nodes, more)
        if graph.node_type is not None:
            graph.node_type = graph.node_type[nodes.clip(max=self.size - 1)]
            if more is not None and more.graph.node_type is not None:
                graph.node_type[nodes >= self.size] = more.graph.node_type
        sampler = self._sampler(graph, nodes, touched, changed)
        return Patch(sampler, local[: len(seeds)], np.where(nodes < self.size, nodes, -1))

    def _inner(self, seeds: np.ndarray, touched: np.ndarray) -> np.ndarray:
        """The nodes that receive messages. Those with a new edge count as a hop away."""
        if self.needs.whole_graph:
            self.check(self.graph.edges.shape[1])
            return np.arange(self.size)
        inner = latest = seeds if self.needs.hops else _NONE
        for _ in range(self.needs.hops - 1):
            near = _union(self._neighbours(latest, self._ends), touched)
            latest = np.setdiff1d(near, inner, assume_unique=True)
            if len(latest) == 0:
                break
            inner = np.append(inner, latest)
            self.check(len(inner) // 2)
        return inner

    def _edges(self, nodes: np.ndarray, end: int) -> np.ndarray:
        """The numbers of the known edges that have one of these nodes at that end."""
        (indptr, edges), nodes = self._edges_at[end], nodes[nodes < self.size]
        self.check(int((indptr[nodes + 1] - indptr[nodes]).sum()))
        return edges[choose_edges(indptr, nodes, -1, np.uint64(0))[1]]

    def _neighbours(self, nodes: np.ndarray, ends: Sequence[int]) -> np.ndarray:
        return np.concatenate([self.graph.edges[1 - end, self._edges(nodes, end)] for end in ends])

    def _features(self, nodes: np.ndarray, more: Additions | None) -> Features:
        if not self.needs.features:
            return np.empty((len(nodes), 0), np.float32)
        known = nodes < self.size
        rows = self.graph.features[nodes[known]]
        if more is None or known.all():
            return rows
        return _stacked(rows, more.graph.features)[np.argsort(np.argsort(~known, kind="stable"))]

    def _sampler(
        self, graph: Graph, nodes: np.ndarray, touched: np.ndarray, changed: np.ndarray
    ) -> NetworkSampler:
        """The `touched` nodes have new degrees, and the `changed` ones new features from them."""
        spec, same = self.spec, ~np.isin(nodes, touched)
        if self._plan and len(changed):
            counts = np.full(len(nodes), -1)
            counts[same] = self._neighbour_counts[nodes[same]]
            directed, anew = spec.direction != "undirected", np.isin(nodes, changed)
            profile = made_features.degree_profile(graph.edges, len(nodes), directed, counts=counts)
            graph.features = as_dense(graph.features)
            graph.features[anew] = made_features.from_degrees(profile[anew], self._plan).features
        adjacency = adjacency_of(graph, spec.direction)
        if self._degrees:
            own = adjacency.degrees, adjacency.degree_table
            for part, whole in zip(own, self._degrees, strict=True):
                part[same] = whole[nodes[same]]
            if self.needs.both_directions:
                adjacency.reverse.degrees = adjacency.degrees[:, [1, 0, 2]]
        edges = EdgeFeatures.of(graph, spec.edge_scaling, spec.direction)
        return NetworkSampler(adjacency, graph.features, spec.scaling, None, edges)


def _grouped(ends: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """CSR arrays with the numbers of the edges at each node."""
    numbers, no_weight = np.arange(len(ends), dtype=np.int32), np.zeros(0, np.float32)
    indptr, edges, _ = group_edges(numbers, ends.astype(np.int32), no_weight, num_nodes, False)
    return frozen(indptr), edges


def _union(*parts: np.ndarray) -> np.ndarray:
    """`np.union1d` hashes, which takes several times as long as sorting."""
    values = np.sort(np.concatenate(parts))
    return np.delete(values, np.flatnonzero(values[1:] == values[:-1]))


def _stacked(known: Features, new: Features) -> Features:
    dtype = np.float64 if known.dtype == np.float64 else np.float32
    if isinstance(known, np.ndarray):
        return np.vstack([known, as_dense(new)], dtype=dtype)
    return scipy.sparse.vstack([known, scipy.sparse.csr_array(new)], "csr", dtype)
