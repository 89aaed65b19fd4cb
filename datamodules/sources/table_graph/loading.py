"""The first stage of a `TableGraph`: from files or frames to a `RawGraph`."""

from dataclasses import replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from datamodules.sources.table_graph import bipartite, link_split
from datamodules.sources.table_graph.checks import ask_about_two_kinds, check_edges_fit
from datamodules.sources.table_graph.edges import (
    EdgeColumns,
    EdgeList,
    edge_list,
    relation_of_triples,
)
from datamodules.sources.table_graph.encoding import GraphEncoding
from datamodules.sources.table_graph.inputs import read_bipartite_tables, read_tables
from datamodules.sources.table_graph.likely_ends import items_lead
from datamodules.sources.table_graph.membership import Membership, number_graphs, with_last
from datamodules.sources.table_graph.nodes import Numbering, id_index, number_nodes, with_isolated
from datamodules.sources.table_graph.raw import RawGraph
from datamodules.tables.base import Source, column_names
from datamodules.tables.columns.codes import coded
from datamodules.tables.columns.ids import node_ids, padded_alike
from datamodules.tables.columns.names import names_in_events, names_of
from datamodules.tables.columns.tokens import read_tokens
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.reader import Dialect
from datamodules.tables.files.table import Table, counted, folded, positions, quoted
from datamodules.tables.raw import RawTable, with_names, with_rows

NODE_COLUMNS = ("target", "id_column", "features", "categorical", "text", "split_column")


class Options(Protocol):
    """What loading reads of a `TableGraph`."""

    edges: Source
    nodes: Source
    destination_nodes: Source
    graphs: Source
    tokens: Source
    target: str | list[str] | None
    edge_target: str | None
    edge_features: list[str] | str | None
    id_column: str | None
    source_column: str | None
    destination_column: str | None
    weight_column: str | None
    relation_column: str | None
    time_column: str | None
    graph_column: str | None
    split_column: str | None
    edge_header: bool | None
    node_header: bool | None
    unknown_nodes: str
    direction: str
    bipartite: bool
    kinds_given: bool
    fitted: GraphSpec | None

    @property
    def finds_links(self) -> bool: ...

    @property
    def dialect(self) -> Dialect: ...

    @property
    def notation(self) -> Notation: ...


def load(options: Options, encoding: GraphEncoding) -> RawGraph:
    """It looks first for the columns that `encoding` names, and records those that it took."""
    raw = (_two_kinds if options.bipartite else _one_kind)(options, encoding)
    pa.default_memory_pool().release_unused()  # NumPy, which goes on from here, cannot use it.
    if options.fitted is None and options.finds_links and raw.numbering.weight is not None:
        encoding.zero_is_no_link = True
    if encoding.zero_is_no_link:
        raw = raw.without_weight_zero()
    if encoding.link_split:
        raw = link_split.with_parts(raw)
    if options.tokens is None or (encoding.features and encoding.features.vocabulary is None):
        return raw
    raw.tokens = read_tokens(options.tokens)
    if raw.kinds:
        raw.tokens = bipartite.with_kinds(raw.tokens, raw.kinds)
    elif raw.nodes.table is None and raw.graphs is None:
        raw.numbering = with_isolated(raw.numbering, raw.tokens.ids)
        raw.nodes.ids = raw.numbering.ids
    return raw


def _one_kind(options: Options, encoding: GraphEncoding) -> RawGraph:
    notation = encoding.remembering(options.notation)
    edge_table, table, warnings = read_tables(options.edges, options.nodes, options.dialect)
    if table is not None:
        table = with_rows(
            table, options.node_header, encoding.id_column, column_names(options.target)
        )
    ids, taken, members = None, {}, None
    if name := options.graph_column:
        members = Membership.of(name, edge_table, table)
        by_place = (options.id_column, options.source_column, options.destination_column)
        if not any(each and each.isdecimal() for each in (*by_place, options.weight_column)):
            edge_table, table = with_last(edge_table, name), table and with_last(table, name)
        taken = {table.require(name, "--data.graph_column"): "graph"} if table else {}
    if table is not None:
        index = id_index(
            table, options.id_column, encoding.id_column, edge_table, repeats=bool(members)
        )
        ids = (members.node_ids if members else node_ids)(table.column(index))
        taken[index], encoding.id_column = "id", table.column(index).name
    edges = _edge_list(options, encoding, edge_table, [table], None if members else ids)
    if table is None and options.fitted is None and options.graphs is None:
        _refuse_node_columns(options, bool(options.edge_target or encoding.link_split))
    if ids is None:
        source, destination = padded_alike(edges.source, edges.destination)
        edges = replace(edges, source=source, destination=destination)
    edges = members.edges(edges) if members else edges
    # Triples name their own nodes, and a node table then labels a few of them.
    adds = options.unknown_nodes == "error" and edges.relation and relation_of_triples(edge_table)
    del edge_table  # Frees the columns that are not used.
    heading = encoding.id_column if table and options.node_header is None else None
    origin = table.origin if table else ""
    numbering = number_nodes(
        edges, ids, origin, "add" if adds else options.unknown_nodes, heading or ""
    )
    if adds and table and not numbering.degrees[:, numbering.input_order[: len(table)]].any():
        raise UsageError(
            f"No id of {origin} is in a triple, such as {quoted(edges.source.values[0])}. Write "
            "the ids alike, or set --data.id_column."
        )
    table = table and numbering.aligned(table)
    nodes = RawTable(table=table, notation=notation, taken=taken, ids=numbering.ids)
    if options.fitted is None and not options.kinds_given:
        ask_about_two_kinds(numbering, edges, table is not None)
    raw = _joined(edges, numbering, nodes, warnings, f"{origin} lacks")
    if members:
        of_nodes, graphs = members.graph_of_nodes(numbering, edges), options.graphs
        graphs = None if graphs is None else with_names(graphs, "graphs", options.dialect)
        if options.fitted is None and graphs is not None:
            _refuse_target_of_nodes(column_names(options.target, graphs), nodes, graphs)
        raw.graphs = number_graphs(of_nodes, graphs, str(name), notation)
    return raw


def _two_kinds(options: Options, encoding: GraphEncoding) -> RawGraph:
    notation = encoding.remembering(options.notation)
    sources = options.edges, options.nodes, options.destination_nodes
    edge_table, tables = read_bipartite_tables(*sources, options.dialect)
    remembered = encoding.id_columns or [None, None]
    tables = [
        None
        if table is None
        else with_rows(table, options.node_header, name, column_names(options.target))
        for table, name in zip(tables, remembered, strict=True)
    ]
    edges = _edge_list(options, encoding, edge_table, tables, None)
    named = options.fitted or options.source_column or options.destination_column or any(tables)
    if options.finds_links and not named and items_lead(edges.source, edges.destination):
        encoding.edge_columns = EdgeColumns(edges.destination.name, edges.source.name)
        edges = _edge_list(options, encoding, edge_table, tables, None)
    del edge_table
    numbering, kinds = bipartite.number_kinds(
        edges, tables, options.id_column, remembered, options.unknown_nodes, notation
    )
    encoding.id_columns = [k.table.column(min(k.taken)).name if k.table else None for k in kinds]
    if options.fitted is None:
        encoding.target_kind = _kind_with_labels(options, encoding, kinds)
    nodes = RawTable(table=None, notation=notation, ids=numbering.ids)
    for kind in kinds:
        if kind.name == encoding.target_kind:
            nodes.table, nodes.taken = kind.padded(nodes.size), kind.taken
    raw = _joined(edges, numbering, nodes, [], "the node tables lack")
    raw.kinds, raw.item_names = kinds, names_of(kinds[1])
    if raw.item_names is None and options.finds_links:
        items = np.full(len(edges.source.values), -1, np.int32)
        kept = slice(None) if numbering.kept is None else numbering.kept
        items[kept] = numbering.edges[1] - kinds[1].start
        raw.item_names = names_in_events(edges.unused, items, kinds[1].size)
    return raw


def _joined(
    edges: EdgeList, numbering: Numbering, nodes: RawTable, warnings: list[str], lacking: str
) -> RawGraph:
    source, count = edges.source, numbering.edges.shape[1]
    if lost := len(source.values) - count:
        warnings.append(f"Dropped {counted(lost, 'edge')} to nodes that {lacking}.")
    names, cells = [c.name for c in edges.features], [c.values for c in edges.features]
    table = Table(
        source.origin, names, cells, source.rows, role=source.role, decimal=source.decimal
    )
    table = table if numbering.kept is None else table.keeping(numbering.kept)
    notes = [f"Edges: {count:,}, from {source.origin}", *edges.notes, *numbering.notes]
    of_edges = RawTable(table=table if names else None, notation=nodes.notation)
    time, unused = numbering.of_kept(edges.time), [column.name for column in edges.unused]
    raw = RawGraph(numbering, nodes, of_edges, time, unused, notes, warnings)
    raw.edges_have_dates = edges.dated
    if edges.relation is not None:
        codes, distinct = coded([edges.relation.values], source.origin)
        relations = distinct.sort()
        raw.edge_type = numbering.of_kept(positions(distinct, relations)[codes])
        raw.relation_names = relations.to_pylist()
    return raw


def _edge_list(
    options: Options,
    encoding: GraphEncoding,
    table: Table,
    nodes: list[Table | None],
    ids: pa.Array | None,
) -> EdgeList:
    time, names = options.time_column, table.names or table.row(0)
    in_nodes = any(each and each.find(time) is not None for each in nodes)
    if encoding.on_edges is False:
        time = None
    elif in_nodes and folded(str(time)) not in map(folded, names):
        raise UsageError(
            f"--data.time_column must name a column of {table.origin} here, but {quoted(time)} "
            "is a node column. A time of nodes goes with --data.target."
        )
    features = [column.name for column in encoding.edge_features]
    if options.fitted is None or encoding.is_relational:
        given = options.edge_features
        features = [str(given)] if given and given in names else column_names(given)
    if encoding.on_edges:
        # New files need neither labels nor a split.
        labels = [*column_names(options.edge_target), *filter(None, [options.split_column])]
        features += [n for n in labels if not options.fitted or folded(n) in map(folded, names)]
    parts = link_split.column_of(options, table, features, encoding.link_split)
    ends = options.source_column, options.destination_column
    relation = options.relation_column or encoding.relation_column
    if not (relation or options.fitted or encoding.is_relational or features or any(ends)):
        relation = relation_of_triples(table)
    wanted, header = EdgeColumns(*ends, options.weight_column, time), options.edge_header
    edges = edge_list(
        table,
        wanted,
        encoding.edge_columns,
        header,
        ids,
        encoding.remembering(options.notation),
        features + parts,
        relation,
        None if options.graph_column else options.unknown_nodes,
    )
    if parts or encoding.link_split:
        encoding.link_split = edges.features[-1].name if parts and edges.features else None
    if edges.relation is not None:
        encoding.relation_column = edges.relation.name
    encoding.edge_columns = edges.columns
    check_edges_fit(edges, options.direction)
    return edges


def _kind_with_labels(
    options: Options, encoding: GraphEncoding, kinds: list[bipartite.NodeKind]
) -> str | None:
    """The kind of node that has the target, or else the split column."""
    if options.target:
        table = next((kind.table for kind in kinds if kind.has(str(options.target))), None)
        return bipartite.kind_with(kinds, column_names(options.target, table), "--data.target").name
    if options.split_column and not (options.edge_target or encoding.link_split):
        return bipartite.kind_with(kinds, [options.split_column], "--data.split_column").name
    return None


def _refuse_node_columns(options: Options, splits_edges: bool) -> None:
    for name in NODE_COLUMNS:
        names = set(map(folded, column_names(getattr(options, name))))
        if name in ("categorical", "text"):
            names -= set(map(folded, column_names(options.edge_features)))
        if names and not (splits_edges and name == "split_column"):
            other = ", or name an edge column" * (options.finds_links and name == "split_column")
            raise UsageError(f"--data.{name} needs a node table. Pass --data.nodes{other}.")


def _refuse_target_of_nodes(targets: list[str], nodes: RawTable, graphs: Table) -> None:
    for name in targets:
        if graphs.find(name) is None and nodes.has(name):
            raise UsageError(
                f"The target {quoted(name)} is a node column, and {graphs.origin} serves only "
                "a target per graph. Leave --data.graphs out, or move the target there."
            )
