"""Many graphs that each have a target."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from datamodules.batching.dataset import Dataset
from datamodules.batching.structure import Structure, Training, check_width
from datamodules.collection.graphs import GraphArrays
from datamodules.collection.sampler import CollectionSampler
from datamodules.core import drift, identities
from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Features, Graph
from datamodules.core.nouns import about_graphs
from datamodules.core.rows import Rows
from datamodules.core.scaling import columnwise, fit_scaling
from datamodules.core.spec import GraphSpec
from datamodules.core.tamed_scaling import WIDE
from datamodules.errors import UsageError
from datamodules.network.degrees import degree_inputs

# Scaling is fitted on as many training graphs as have about this many nodes and edges.
_FITTED_SIZE = 1_000_000


def rows_of_graphs(count: int, columns: Features | None, sources: list[str] | None) -> Graph:
    """A row for each graph. Without columns of their own, a nameless one holds the place."""
    if columns is None:
        columns, sources = np.zeros((count, 1), np.float32), [""]
    return Graph(np.zeros((2, 0), np.int64), columns, feature_sources=sources)


def holding(rows: Graph, union: Graph, graph_of_node: np.ndarray) -> Dataset:
    """`rows` with the nodes and edges of `union`, and with what its reader said and fitted."""
    graphs = GraphArrays.of(union, graph_of_node, rows.num_nodes)
    warnings = [*union.warnings, *rows.warnings]
    if empty := int((np.diff(graphs.pointer) == 0).sum()):
        warnings.append(f"{empty:,} of the {graphs.num_graphs:,} graphs have no node.")
    both = replace(
        rows,
        notes=[*union.notes, graphs.describe(), *rows.notes],
        warnings=warnings,
        preprocessing=union.preprocessing | rows.preprocessing,
        features_from_edges=union.features_from_edges,
        summaries=drift.of_inputs(union) | (rows.summaries or {}),
    )
    return Dataset.of(both, Collection(graphs))


def own_width(rows: Rows) -> int:
    return 0 if rows.sources == [""] else rows.features.shape[1]


@dataclass(eq=False)
class Collection(Structure):
    """A step takes whole graphs, so nothing within them is sampled or hidden."""

    shape, title, batch_size = "collection", "a target per graph", 64
    noun = unit = "graph"
    options = Structure.options | {"direction", "ignore_relations"}
    why_no_pairs = "--data.task {task} is about nodes, and this target is per graph."

    graphs: GraphArrays

    def sampler(self, rows: Rows, spec: GraphSpec) -> CollectionSampler:
        return CollectionSampler(self.graphs, rows.features, spec)

    def inputs(self) -> Iterator[Features | None]:
        graphs = self.graphs
        yield from (graphs.pointer, graphs.edge_pointer, graphs.edges, graphs.edge_weight)
        yield from (graphs.features, graphs.node_codes, graphs.edge_features, graphs.edge_codes)
        if graphs.edge_type is not None:
            yield from (graphs.edge_type, np.array(self.relation_names))

    def identities(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """A graph's content, and its number as long as all the graphs keep their edges."""
        numbers = (zlib.crc32(self.graphs.checksum().encode()) << 31) + np.arange(len(rows))
        return identities.of_numbers(numbers), self.graphs.hashes()

    def checksum(self, rows: Rows) -> str:
        return self.links(rows).checksum() + self.graphs.checksum()

    def weights(self) -> np.ndarray | None:
        return self.graphs.edge_weight

    @property
    def num_edge_features(self) -> int:
        return self.graphs.num_edge_features

    @property
    def relation_names(self) -> list[str]:
        return self.graphs.relation_names or []

    def fit(self, spec: GraphSpec, rows: Rows, training: Training) -> GraphSpec:
        """The spec's features and edges are those of the graphs' nodes."""
        graphs, train = self.graphs, training.rows
        sizes = graphs.sizes(train)
        if not sizes.any():
            raise UsageError("No training graph has a node and a target, so nothing can be learnt.")
        drawn = np.random.default_rng(0).permutation(train[sizes > 0])
        count = np.searchsorted(np.cumsum(graphs.costs(drawn)), _FITTED_SIZE) + 1
        sample = graphs.taking(np.sort(drawn[:count]))
        nodes, edges, by_column = (
            sample.num_nodes,
            sample.edge_features,
            columnwise(training.scaling),
        )
        if edges is not None and len(edges):
            spec = replace(spec, edge_scaling=fit_scaling(by_column, edges, np.arange(len(edges))))
        if spec.profile:
            adjacency = Adjacency.build(sample.edges, nodes, sample.edge_weight, spec.direction)
            degrees = degree_inputs(adjacency.degree_table, spec.direction)
            wide = sample.features.shape[1] > WIDE
            spec = replace(spec, profile=spec.profile | {"degree_inputs": degrees, "wide": wide})
        return replace(
            spec,
            num_features=sample.features.shape[1],
            sparse_features=not isinstance(sample.features, np.ndarray),
            scaling=fit_scaling(training.scaling, sample.features, np.arange(nodes)),
            relation_names=self.relation_names,
            inverse_types=graphs.inverse_types or [],
            packed={
                "width": own_width(rows),
                "scaling": fit_scaling(by_column, rows.features, train),
                "mean_size": float(sizes.mean()),
            },
        )

    def check_fits(self, fitted: GraphSpec, rows: Rows) -> None:
        if own_width(rows) != fitted.packed["width"]:
            raise UsageError(
                f"The model was trained on graphs with {fitted.packed['width']} features of their "
                f"own, but these have {own_width(rows)}."
            )
        check_width(fitted, self.graphs.features)

    def worded(self, sentence: str) -> str:
        return about_graphs(sentence)
