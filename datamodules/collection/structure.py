"""What a data module does about many graphs that each have a target."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from datamodules.collection.graphs import Packed
from datamodules.core import drift
from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Features, Graph
from datamodules.core.profile import degree_inputs
from datamodules.core.scaling import fit_scaling
from datamodules.core.spec import GraphSpec
from datamodules.core.tamed_scaling import WIDE
from datamodules.errors import UsageError

if TYPE_CHECKING:
    from datamodules.base import GraphDataModule

# Scaling is fitted on as many training graphs as have about this many nodes and edges.
_FITTED_SIZE = 1_000_000


def rows_of_graphs(count: int, columns: Features | None, sources: list[str] | None) -> Graph:
    """A row for each graph. Without columns of their own, a nameless one holds the place."""
    if columns is None:
        columns, sources = np.zeros((count, 1), np.float32), [""]
    return Graph(np.zeros((2, 0), np.int64), columns, feature_sources=sources)


def holding(rows: Graph, union: Graph, graph_of_node: np.ndarray) -> Graph:
    """`rows` with the nodes and edges of `union`, and with what its reader said and fitted."""
    packed = Packed.of(union, graph_of_node, rows.num_nodes)
    warnings = [*union.warnings, *rows.warnings]
    if empty := int((np.diff(packed.pointer) == 0).sum()):
        warnings.append(f"{empty:,} of the {packed.num_graphs:,} graphs have no node.")
    return replace(
        rows,
        packed=packed,
        notes=[*union.notes, packed.describe(), *rows.notes],
        warnings=warnings,
        preprocessing=union.preprocessing | rows.preprocessing,
        features_from_edges=union.features_from_edges,
        summaries=drift.of_graph(union, np.zeros(0, np.int64)) | (rows.summaries or {}),
    )


def own_width(graph: Graph) -> int:
    return 0 if graph.feature_sources == [""] else graph.features.shape[1]


def about_nodes(spec: GraphSpec, data: "GraphDataModule") -> GraphSpec:
    """From a spec of the graphs' rows, one whose features and edges are those of their nodes."""
    graph, train = data.graph, data.parts.train
    assert graph.packed is not None
    sizes = graph.packed.sizes(train)
    if not sizes.any():
        raise UsageError("No training graph has a node and a target, so nothing can be learnt.")
    drawn = np.random.default_rng(0).permutation(train[sizes > 0])
    count = np.searchsorted(np.cumsum(graph.packed.costs(drawn)), _FITTED_SIZE) + 1
    sample = graph.packed.taking(np.sort(drawn[:count]))
    # Scaling whole rows would wipe out a lone column.
    by_column = data.scaling if data.scaling in ("standard", "tamed") else "none"
    edge_scaling, nodes = spec.edge_scaling, np.arange(sample.num_nodes)
    if sample.edge_features is not None and len(sample.edge_features):
        edges = np.arange(len(sample.edge_features))
        edge_scaling = fit_scaling(by_column, sample.edge_features, edges)
    profile = dict(spec.profile)
    if profile:
        adjacency = Adjacency.build(sample.edges, len(nodes), sample.edge_weight, data.direction)
        profile["degree_inputs"] = degree_inputs(adjacency.degree_table, data.direction)
        profile["wide"] = sample.features.shape[1] > WIDE
    return replace(
        spec,
        num_features=sample.features.shape[1],
        sparse_features=not isinstance(sample.features, np.ndarray),
        weighted=sample.edge_weight is not None,
        scaling=fit_scaling(data.scaling, sample.features, nodes),
        num_edge_features=sample.num_edge_features,
        edge_scaling=edge_scaling,
        profile=profile,
        packed={
            "width": own_width(graph),
            "scaling": fit_scaling(by_column, graph.features, train),
            "mean_size": float(sizes.mean()),
        },
    )


def check_level(fitted: GraphSpec, graph: Graph) -> None:
    """Refuse data whose targets are of another level than a trained model's."""
    if bool(fitted.packed) != (graph.packed is not None):
        learnt, given = ("graph", "node") if fitted.packed else ("node", "graph")
        raise UsageError(
            f"The model predicts for each {learnt}, and this data has a row for each {given}. "
            "Give it data like that it was trained on."
        )
    if fitted.packed and own_width(graph) != fitted.packed["width"]:
        raise UsageError(
            f"The model was trained on graphs with {fitted.packed['width']} features of their own, "
            f"but these have {own_width(graph)}."
        )


def check_options(data: "GraphDataModule") -> None:
    if data.wants.pairs:
        raise UsageError(f"--data.task {data.task} is about nodes, and this target is per graph.")
    for option in ("fanout", "inductive"):
        if getattr(data, option):
            raise UsageError(
                f"--data.{option} does not apply to a target per graph: each step takes "
                "--data.batch_size whole training graphs. Leave it out."
            )
