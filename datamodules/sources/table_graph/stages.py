"""From a `RawGraph` to one graph, or to a collection: its labels, then fitting, then encoding."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.batching.dataset import Dataset
from datamodules.collection import structure
from datamodules.collection.repeats import first_alike, row_hashes
from datamodules.core.graph import MAX_EDGE_FEATURES, Features, Graph, Split
from datamodules.errors import UsageError
from datamodules.sources.table_graph.bipartite import describe_kinds
from datamodules.sources.table_graph.encoding import GraphEncoding
from datamodules.sources.table_graph.features import NodeEncoder, Training
from datamodules.sources.table_graph.membership import RawGraphs
from datamodules.sources.table_graph.raw import RawGraph
from datamodules.tables.base import LabelledTables
from datamodules.tables.columns.selection import Choice
from datamodules.tables.encoder import TableEncoder
from datamodules.tables.files.table import positions, quoted
from datamodules.tables.graph_rows import encode_graph_rows, speaking_of_graphs
from datamodules.tables.labels import Labels
from datamodules.tables.raw import RawTable

_FEWER = "Name fewer columns in --data.edge_features, or merge rare categories."


def label_nodes(
    data: LabelledTables, raw: RawGraph, targets: list[str], choice: Choice, encoding: GraphEncoding
) -> Labels:
    target = data.read_target(raw.nodes, targets, encoding)
    count = next((kind.size for kind in raw.kinds if kind.name == encoding.target_kind), None)
    graphs = raw.graphs.of_node if raw.graphs else None
    if target and (repeats := _repeats(data, raw, choice, encoding)) is not None:
        graphs = repeats[graphs]
    return data.read_split(
        raw.nodes, target, encoding, graphs=graphs, count=count, named=choice.named
    )


@speaking_of_graphs()
def label_graphs(
    data: LabelledTables, raw: RawGraph, targets: list[str], choice: Choice, encoding: GraphEncoding
) -> Labels:
    assert raw.graphs is not None
    target = data.read_target(raw.graphs, targets, encoding)
    repeats = _repeats(data, raw, choice, encoding) if target else None
    return data.read_split(raw.graphs, target, encoding, repeats=repeats, named=choice.named)


def _repeats(
    data: LabelledTables, raw: RawGraph, choice: Choice, encoding: GraphEncoding
) -> np.ndarray | None:
    """For each graph, the first with the same nodes and edges."""
    if raw.graphs is None or not encoding.grouped:
        return None
    nodes, numbering = raw.nodes, raw.numbering
    if encoding.features is None:
        names = [column.name for column, _ in raw.of_nodes(choice).among(nodes)[0]]
    else:
        names = [column.name for column in encoding.features.columns]
    cells = [_cells(nodes, name) for name in names if nodes.has(name)]
    if raw.tokens is not None and (words := pc.unique(raw.tokens.words).to_pylist()):
        cells.append(raw.tokens.encode(numbering.ids, words)[0])
    edge_names = raw.edges.table.names if raw.edges.table else None
    of_edges = [_cells(raw.edges, name) for name in edge_names or ()]
    return first_alike(
        raw.graphs.size,
        raw.graphs.of_node,
        numbering.edges,
        row_hashes(nodes.size, cells),
        row_hashes(numbering.edges.shape[1], [numbering.weight, raw.edge_type, *of_edges]),
        data.direction != "undirected",
    )


def _cells(raw: RawTable, name: str) -> Features:
    """A number for each row, which equal cells share."""
    assert raw.table is not None
    column = raw.table.column(raw.table.require(name, "a feature"))
    nested = pa.types.is_nested(column.values.type)
    text = pa.array(map(str, column.values.to_pylist())) if nested else raw.notation.labels(column)
    return positions(text, pc.unique(text))


def labels_within(graphs: RawGraphs, labels: Labels) -> Labels:
    """Nodes have no target of their own, and are in their graph's part of the split."""
    if labels.split is None:
        return Labels(None)
    return Labels(None, Split(*(np.flatnonzero(np.isin(graphs.of_node, p)) for p in labels.split)))


@speaking_of_graphs()
def fit_graphs(graphs: RawGraphs, labels: Labels, choice: Choice) -> TableEncoder:
    return TableEncoder.fit(graphs, choice.only(graphs.has), labels.training_rows(graphs.size))


def fit(
    data: LabelledTables, raw: RawGraph, labels: Labels, choice: Choice, encoding: GraphEncoding
) -> None:
    """Learn the encoders of the nodes and of the edges."""
    nodes, visible = data._fitting_nodes(labels.split, raw.nodes.size, labels.held_out)
    training = Training(nodes, visible, data.wants.links or data.hide_links)
    directed = data.direction != "undirected"
    encoding.features = NodeEncoder.fit_graph(raw, raw.of_nodes(choice), training, directed)
    if raw.edges.table is None:
        return
    seen = np.zeros(0, np.int64)
    if encoding.graph_columns is not None and labels.split is not None:
        seen = np.flatnonzero(np.isin(raw.numbering.edges[0], labels.split.train))
    seen = seen if len(seen) else data.seen_edges(labels.given_to(_without_features(raw)))
    names = raw.edges.table.names or []
    own = replace(choice.only(raw.edges.has), features=names, ignore=())
    columns = TableEncoder.fit(raw.edges, own, seen).columns
    # In the user's order, which is that of `edge_attr` for an exported model.
    encoding.edge_features = sorted(columns, key=lambda column: names.index(column.name))


def encode(raw: RawGraph, labels: Labels, encoding: GraphEncoding, directed: bool) -> Graph:
    encoder = encoding.features
    assert encoder is not None
    graph = _without_features(raw)
    graph.features, encoded = encoder.encode_graph(raw, directed)
    graph.feature_sources, graph.features_from_edges = encoded.sources, bool(encoder.structure)
    graph.notes = [*raw.notes, *_node_notes(raw), *encoded.notes]
    graph.summaries = encoder.graph_summaries(raw)
    graph.item_names = raw.item_names
    graph.edge_type, graph.relation_names = raw.edge_type, raw.relation_names
    if raw.learns_vectors:
        graph.featureless = _featureless(raw, encoder)
    graph = labels.given_to(graph)
    if raw.edges.table is not None:
        _encode_edges(raw.edges, TableEncoder(columns=encoding.edge_features), graph)
    return graph


def encode_collection(
    graphs: RawGraphs, labels: Labels, encoding: GraphEncoding, union: Graph
) -> Dataset:
    """`union` has the nodes and edges of all the graphs."""
    assert encoding.graph_columns is not None
    rows = encode_graph_rows(graphs, labels, encoding.graph_columns)
    rows.node_ids, rows.input_order = graphs.ids, graphs.input_order
    dataset = structure.holding(rows, union, graphs.of_node)
    assert isinstance(dataset.structure, structure.Collection)
    if graphs.table is not None:
        now = [dataset.structure.graphs.checksum(), graphs.checksum()]
        before = encoding.graph_digests = encoding.graph_digests or now
        if before[0] != now[0] and before[1] == now[1]:
            dataset.report.doubts.append(
                "The nodes or edges are new, but --data.graphs is still the table of training. If "
                "these are other graphs, pass their table too."
            )
    return dataset


def _without_features(raw: RawGraph) -> Graph:
    numbering = raw.numbering
    return Graph(
        edges=numbering.edges,
        features=np.zeros((raw.nodes.size, 1), np.float32),
        edge_weight=numbering.weight,
        node_ids=numbering.ids,
        input_order=numbering.input_order,
        warnings=raw.warnings,
        num_sources=raw.kinds[0].size if raw.kinds else None,
        edge_time=raw.edge_time,
        dated=raw.edges_have_dates,
        edge_part=raw.edge_part,
    )


def _featureless(raw: RawGraph, encoder: NodeEncoder) -> np.ndarray:
    """Those of a table without features, and those that only the edges name."""
    mask = np.full(raw.nodes.size, bool(encoder.structure))
    for kind, own in zip(raw.kinds, encoder.kinds or (), strict=False):
        mask[kind.start : kind.start + kind.size] = not own.columns
    mask[raw.numbering.input_order[len(mask) - raw.numbering.added :]] |= raw.tokens is None
    return mask


def _node_notes(raw: RawGraph) -> list[str]:
    if raw.kinds:
        return describe_kinds(raw.kinds)
    if table := raw.nodes.table:
        return [f"Nodes: {raw.nodes.size:,}, from {table.origin}", *table.skipped()]
    return [f"Nodes: {raw.nodes.size:,}"]


def _encode_edges(edges: RawTable, encoder: TableEncoder, graph: Graph) -> None:
    assert edges.table is not None
    # Loading has found the columns, perhaps by their positions.
    edges = replace(edges, table=replace(edges.table, names=[c.name for c in encoder.columns]))
    encoded = encoder.encode(edges)
    if (width := len(encoded.sources)) > MAX_EDGE_FEATURES:
        widest = max(encoder.columns, key=lambda column: column.width).name
        raise UsageError(
            f"The edges have {width:,} features, {encoded.sources.count(widest):,} of them from "
            f"column {quoted(widest)}, and the limit is {MAX_EDGE_FEATURES:,}. {_FEWER}"
        )
    graph.edge_features = np.asarray(encoded.matrix(False, "edges", _FEWER))
    graph.notes += [f"Edge features: {width:,}", *encoded.notes]
    summaries = {f"Edge column {name!r}": s for name, s in encoder.summaries(edges).items()}
    graph.summaries = (graph.summaries or {}) | summaries
