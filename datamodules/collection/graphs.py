"""Many graphs in a few flat arrays, so that any of them can be taken without a loop."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from datamodules.core import identities
from datamodules.core.graph import Features, Graph
from datamodules.core.input_hashes import mixed

if TYPE_CHECKING:
    import pyarrow

# Narrower features multiply faster as a dense matrix, however many zeros they have.
_DENSE_UP_TO = 128
_HASHED_HOPS = 3
FINGERPRINT_WIDTH = 1024


@dataclass(eq=False)
class GraphArrays:
    """Graph `g` has the nodes from `pointer[g]` up to `pointer[g + 1]`, and its edges likewise.

    Attributes:
        edges: Shape (2, edges). Each end is a place among its own graph's nodes.
        features: A row for each node or, with `node_codes`, for each kind of node.
        node_codes: Each node's row of `features`. Atoms are of few kinds, so this saves memory.
        edge_codes: The same for `edge_features`.
        sources: For each feature, the name of the user's column that it comes from.
        edge_sources: The same for the edge features, if known.
        node_names: What to call each row of `features`.
        blank: Which graphs could not be read, and so are empty.
        edge_type, relation_names, inverse_types: As in a `Graph`.
    """

    pointer: np.ndarray
    edge_pointer: np.ndarray
    edges: np.ndarray
    features: Features
    edge_features: np.ndarray | None = None
    edge_weight: np.ndarray | None = None
    node_codes: np.ndarray | None = None
    edge_codes: np.ndarray | None = None
    sources: list[str] | None = None
    edge_sources: list[str] | None = None
    node_names: "pyarrow.Array | None" = None
    blank: np.ndarray | None = None
    edge_type: np.ndarray | None = None
    relation_names: list[str] | None = None
    inverse_types: list[int] | None = None

    @classmethod
    def of(cls, union: Graph, graph_of_node: np.ndarray, count: int) -> "GraphArrays":
        """From one graph whose edges never lead from one of its `count` parts to another."""
        pointer, order = _grouped(graph_of_node, count)
        place = np.empty(len(order), np.int32)
        place[order] = np.arange(len(order)) - pointer[graph_of_node[order]]
        edge_pointer, edge_order = _grouped(graph_of_node[union.edges[0]], count)
        features = union.features[order]
        if not isinstance(features, np.ndarray) and features.shape[1] <= _DENSE_UP_TO:
            features = features.toarray()
        return cls(
            pointer,
            edge_pointer,
            place[union.edges[:, edge_order]],
            features,
            _rows(union.edge_features, None, edge_order),
            _rows(union.edge_weight, None, edge_order),
            sources=union.feature_sources,
            node_names=None if union.node_ids is None else union.node_ids.take(order),
            edge_type=_rows(union.edge_type, None, edge_order),
            relation_names=union.relation_names,
            inverse_types=union.inverse_types,
        )

    @property
    def num_graphs(self) -> int:
        return len(self.pointer) - 1

    @property
    def num_edge_features(self) -> int:
        return 0 if self.edge_features is None else self.edge_features.shape[1]

    def sizes(self, graphs: np.ndarray) -> np.ndarray:
        """How many nodes each has."""
        return self.pointer[graphs + 1] - self.pointer[graphs]

    def costs(self, graphs: np.ndarray) -> np.ndarray:
        """About how many nodes and messages each has."""
        edges = self.edge_pointer[graphs + 1] - self.edge_pointer[graphs]
        return 1 + self.sizes(graphs) + edges

    def nodes_of(self, graphs: np.ndarray) -> np.ndarray:
        return _ranges(self.pointer, graphs)[0]

    def taking(self, graphs: np.ndarray) -> Graph:
        """These graphs as one, with their nodes in this order."""
        nodes, sizes = _ranges(self.pointer, graphs)
        edges, counts = _ranges(self.edge_pointer, graphs)
        return Graph(
            self.edges[:, edges] + np.repeat(np.cumsum(sizes) - sizes, counts),
            self.features[nodes if self.node_codes is None else self.node_codes[nodes]],
            edge_weight=_rows(self.edge_weight, None, edges),
            edge_features=_rows(self.edge_features, self.edge_codes, edges),
            feature_sources=self.sources,
            edge_type=_rows(self.edge_type, None, edges),
            inverse_types=self.inverse_types,
        )

    def checksum(self) -> str:
        """Identifies the graphs' structure."""
        arrays = (self.pointer, self.edge_pointer, self.edges, self.node_codes, self.edge_weight)
        found = (zlib.crc32(np.ascontiguousarray(a).data) for a in arrays if a is not None)
        return "-".join(f"{number:08x}" for number in found)

    def hashes(self) -> np.ndarray:
        """Of each graph's content, in whichever order its nodes and edges stand."""
        *_, nodes = self._surroundings(_HASHED_HOPS)
        return identities.of_groups(mixed(nodes), self.pointer)

    def fingerprints(self, graphs: np.ndarray) -> np.ndarray:
        """How often each has each circular substructure, as in Morgan's algorithm (ECFP4)."""
        union, owners = self.taking(graphs), np.repeat(np.arange(len(graphs)), self.sizes(graphs))
        # A bond is listed once, and belongs to the surroundings of both its atoms.
        edges, own = np.hstack([union.edges, union.edges[::-1]]), union.edge_features
        own = None if own is None else np.vstack([own, own])
        nodes, links = np.array([[0, len(owners)], [0, edges.shape[1]]])
        alone = GraphArrays(nodes, links, edges, union.features, own)
        bits = mixed(np.stack([*alone._surroundings(2)])) % np.uint64(FINGERPRINT_WIDTH)
        places = (owners * FINGERPRINT_WIDTH + bits.astype(np.int64)).ravel()
        counts = np.bincount(places, minlength=len(graphs) * FINGERPRINT_WIDTH)
        return counts.reshape(len(graphs), FINGERPRINT_WIDTH).astype(np.float32)

    def _surroundings(self, hops: int) -> Iterator[np.ndarray]:
        """A hash of each node, then of all within one hop of it, and so on."""
        nodes = identities.of_features(self.features)
        nodes = nodes if self.node_codes is None else nodes[self.node_codes]
        ends = self.edges + np.repeat(self.pointer[:-1], np.diff(self.edge_pointer))
        edges = np.ones(ends.shape[1], np.uint64)
        if self.edge_features is not None:
            own = identities.of_features(self.edge_features)
            edges += own if self.edge_codes is None else own[self.edge_codes]
        if self.edge_type is not None:
            edges += identities.of_numbers(self.edge_type)
        yield nodes
        for _ in range(hops):
            messages, nodes = mixed(nodes[ends[0]] + edges), identities.of_numbers(nodes)
            np.add.at(nodes, ends[1], messages)
            yield nodes

    def describe(self) -> str:
        sizes = np.diff(self.pointer)
        return (
            f"Graphs: {self.num_graphs:,}, of {sizes.min():,} to {sizes.max():,} nodes "
            f"(mean {sizes.mean():.1f})"
        )


def _grouped(owners: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each owner's items start, and the order that puts them together."""
    pointer = np.append(0, np.cumsum(np.bincount(owners, minlength=count)))
    return pointer, np.argsort(owners, kind="stable")


def _ranges(pointer: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chosen stretches one after another, and their lengths."""
    stops = pointer[chosen + 1]
    sizes = stops - pointer[chosen]
    places = np.repeat(stops - np.cumsum(sizes), sizes)
    return places + np.arange(len(places)), sizes


def _rows(
    values: np.ndarray | None, codes: np.ndarray | None, items: np.ndarray
) -> np.ndarray | None:
    return None if values is None else values[items if codes is None else codes[items]]
