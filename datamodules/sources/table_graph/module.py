"""The data module that turns a user's tables into a graph."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.graph import Graph
from datamodules.edge_features import seen_in_training
from datamodules.errors import UsageError, check_choice, check_version
from datamodules.sources.database.from_graph import EDGES, NODES, schema_of_graph
from datamodules.sources.database.reading import read_linked
from datamodules.sources.pyg.data import as_released, read_data
from datamodules.sources.table_graph.bipartite import (
    Side,
    SideFeatures,
    describe_sides,
    number_sides,
    side_with,
)
from datamodules.sources.table_graph.checks import two_kinds_of_node, unused_columns
from datamodules.sources.table_graph.collection import ManyGraphs
from datamodules.sources.table_graph.edge_columns import EdgeFeatureMaker
from datamodules.sources.table_graph.edges import EdgeColumns, EdgeList, edge_list
from datamodules.sources.table_graph.features import FeatureMaker
from datamodules.sources.table_graph.inputs import read_side_tables, read_tables
from datamodules.sources.table_graph.membership import Membership, with_last
from datamodules.sources.table_graph.nodes import (
    UNKNOWN_NODES,
    Numbering,
    id_index,
    node_ids,
    number_nodes,
    with_isolated,
    with_rows,
)
from datamodules.sources.table_graph.summaries import summarise
from datamodules.tables.base import LabelledTables, column_names
from datamodules.tables.columns.selection import Choice
from datamodules.tables.columns.tokens import read_tokens
from datamodules.tables.columns.values import Notation, check_marks
from datamodules.tables.files.reader import Dialect, check_encoding, existing_file
from datamodules.tables.files.table import Table, counted, folded, positions, quoted

# The command line reads the annotations at run time, and there a source is only ever a path.
if TYPE_CHECKING:
    Source: TypeAlias = Any
else:
    Source = str

#: The version of the stored preprocessing. Raising it also retires cached graphs.
FORMAT_VERSION = 1
_NODE_COLUMNS = ("target", "id_column", "features", "categorical", "text", "split_column")


class _Tables(NamedTuple):
    """`nodes` is by node number, and `taken` has the role of each of its columns in use.

    With two kinds of node, those are of the kind that has the target, and `sides` has both.
    With many graphs, `graph_ids` has each node's.
    """

    numbering: Numbering
    nodes: Table | None
    taken: dict[int, str]
    notes: list[str]
    warnings: list[str]
    unused_edge_columns: list[str]
    edge_time: np.ndarray | None
    of_edges: EdgeFeatureMaker
    sides: list[Side] | None = None
    graph_ids: pa.Array | None = None

    def of_nodes(self, names: list[str]) -> list[str]:
        """Without those that only the edges have."""
        tables = [side.table for side in self.sides] if self.sides else [self.nodes]
        return [
            name
            for name in names
            if not self.of_edges.has(name) or any(t and t.find(name) is not None for t in tables)
        ]


class TableGraph(LabelledTables):
    """Your own graph, from an edge table and a node table in CSV, TSV, Parquet or .xlsx.

    Args:
        edges: The edge table, or a whole graph in GraphML, GML, GEXF, Matrix Market or .npz.
            In Python, also a data frame, a NetworkX graph or a PyG Data.
        nodes: The node table, with one row per node. In Python, also a data frame.
        target: The node column to predict, or several joined by commas. An empty cell is a gap.
        id_column: The node column of ids, by name or position. By default the first.
        features: The node columns to use as features. By default all that suit.
        ignore: Node columns to leave out.
        categorical: Node or edge columns to treat as categories, whatever they hold.
        tokens: A JSON file that maps node ids to lists of tokens, used as sparse features.
        split_column: A node column that holds train, val or test.
        source_column: The edge column, by name or position, where edges start. By default one
            with a name such as source or from, or else the first.
        destination_column: The edge column where edges end. By default likewise, or the second.
        weight_column: The edge column of weights. By default edges have none.
        edge_header: Whether the edge file has a header. By default its first row decides.
        unknown_nodes: What to do about an edge to a node that is not listed: error, add or drop.
        delimiter: The character between cells. By default it is detected.
        encoding: The tables' encoding, such as utf-8, cp1252 or utf-16.
        decimal: The decimal mark: a point or a comma.
        thousands: The mark between thousands, if numbers have one.
        date_format: The strptime format of dates that are not written year first.
        missing: Values that mean a missing feature or label, besides an empty cell.
        node_header: Whether the node file has a header. Without one, columns go by position.
        text: Node or edge columns of free text, whose words become features.
        bipartite: Whether edges lead from one kind of node to another, such as from users to
            items. Each kind then has its own ids, and `nodes` is the table of the sources.
        destination_nodes: The node table of the second kind. Giving it turns `bipartite` on.
        time_column: A column of dates or numbers, by which the latest links, edges or nodes are
            held out. With a target, each prediction then sees only what came before it.
        edge_target: The edge column to predict, in place of a node column.
        edge_features: The edge columns to use as features, for models such as GATv2. By default
            none, or the edge_attr of a PyG Data.
        graph_column: For many graphs, the node column that names each node's graph.
        graphs: A table with a row for each graph, which holds the target and further features.
    """

    path_arguments = ("edges", "nodes", "tokens", "destination_nodes", "graphs")

    def __init__(
        self,
        edges: Source | None = None,
        nodes: Source | None = None,
        target: str | list[str] | None = None,
        id_column: str | None = None,
        features: list[str] | str | None = None,
        ignore: list[str] | str | None = None,
        categorical: list[str] | str | None = None,
        tokens: Source | None = None,
        split_column: str | None = None,
        source_column: str | None = None,
        destination_column: str | None = None,
        weight_column: str | None = None,
        edge_header: bool | None = None,
        unknown_nodes: str = "error",
        delimiter: str | None = None,
        encoding: str = "utf-8",
        decimal: str = ".",
        thousands: str | None = None,
        date_format: str | None = None,
        missing: list[str] | str | None = None,
        node_header: bool | None = None,
        text: list[str] | str | None = None,
        bipartite: bool = False,
        destination_nodes: Source | None = None,
        time_column: str | None = None,
        edge_features: list[str] | str | None = None,
        edge_target: str | None = None,
        graph_column: str | None = None,
        graphs: Source | None = None,
        **kwargs: Any,
    ) -> None:
        self.edge_target = _name(edge_target)
        self.graph_column, self.graphs = _name(graph_column), graphs
        self.split_column, self.time_column = _name(split_column), _name(time_column)
        self.bipartite = bipartite or destination_nodes is not None
        self.destination_nodes = destination_nodes
        super().__init__(**kwargs)
        if edges is None:
            raise UsageError("TableGraph needs an edge table. Pass its path as --data.edges.")
        names = column_names(features)
        if files := [name for name in names if name.lower().endswith((".json", ".json.gz"))]:
            # This replaces `tokens`, which may be left over from a checkpoint's settings.
            tokens = files[0]
            features = [name for name in names if name != tokens] or None
        self.edges, self.nodes, self.tokens = edges, nodes, tokens
        self.target = column_names(target) if isinstance(target, list | tuple) else _name(target)
        self.usual_task = "ranking" if self.bipartite and not (self.target or edge_target) else None
        self.id_column = _name(id_column)
        self.features, self.ignore, self.categorical = features, ignore, categorical
        self.text, self.edge_features = text, edge_features
        self.source_column = _name(source_column)
        self.destination_column = _name(destination_column)
        self.weight_column, self.edge_header = _name(weight_column), edge_header
        self.unknown_nodes = check_choice("--data.unknown_nodes", unknown_nodes, UNKNOWN_NODES)
        self.node_header, self.delimiter = node_header, delimiter
        self.encoding = check_encoding(encoding)
        self.decimal, self.thousands = decimal, thousands
        self.date_format, self.missing = date_format, missing
        check_marks(decimal, thousands)
        if self.split == "time" and time_column is None:
            raise UsageError("--data.split time needs --data.time_column.")
        if self.edge_target and self.target:
            raise UsageError("Give --data.target for nodes or --data.edge_target, but not both.")
        if graphs is not None and graph_column is None:
            raise UsageError("--data.graphs needs --data.graph_column, which names a node's graph.")
        if graph_column is not None and (self.bipartite or time_column or edge_target):
            raise UsageError(
                "--data.graph_column does not go with bipartite, time_column or edge_target."
            )
        if self.bipartite and tokens is not None:
            raise UsageError(
                "--data.tokens cannot say which kind of node an id is, so it does not go with "
                "--data.bipartite. Put the words in a node column, and name it in --data.text."
            )

    def default(self, option: str) -> Any:
        if option == "split" and self.time_column and (self.wants.pairs or not self.split_column):
            return "time"
        if option == "val_size" and self.bipartite and self.wants.links:
            return 0.1
        if option == "scaling" and self.bipartite and not self.edge_target:
            return "none"  # Training nodes of one kind say nothing of the other's columns.
        return super().default(option)

    def source_key(self) -> str | None:
        if self._is_linked or self.graph_column:
            return None
        digests = {}
        for name in self.path_arguments:
            if (source := getattr(self, name)) is not None:
                if not _is_path(source):
                    return None
                with existing_file(source, f"--data.{name}").open("rb") as file:
                    digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
        options = {name: getattr(self, name) for name in sorted(_KEYED)}
        fitted = self.fitted and (self.fitted.preprocessing, self.fitted.class_names)
        state = json.dumps([FORMAT_VERSION, digests, options, fitted], default=str)
        return hashlib.sha256(state.encode()).hexdigest()

    def read(self) -> Graph:
        if hasattr(self.edges, "edge_index"):
            return self._from_pyg()
        state = self._stored()
        read_all = self._read_two_kinds if self.bipartite else self._read_tables
        found = read_all(state)
        if self._is_linked:
            return self._as_linked(found, state)
        numbering, table, taken, notes, warnings, unused, edge_time, of_edges, sides, _ = found
        tokens = None
        takes_tokens = not self.fitted or state["features"]["vocabulary"] is not None
        if self.tokens is not None and takes_tokens:
            tokens = read_tokens(self.tokens)
            if table is None and not self.graph_column:
                numbering = with_isolated(numbering, tokens.ids)
        num_nodes = len(numbering.ids)
        if sides:
            notes += describe_sides(sides)
        else:
            notes.append(f"Nodes: {num_nodes:,}" + (f", from {table.origin}" if table else ""))
            notes += table.skipped() if table else []

        notation = self._notation()
        many = None if found.graph_ids is None else ManyGraphs(self, found.graph_ids, table, state)
        if many and many.per_graph:
            target, held_out, split_notes = None, None, list[str]()
            split = many.read_rows(notation)
        else:
            target = self.read_target(
                table, column_names(self.target, table), taken, state, notation
            )
            owners = many.of_node if many else None
            split, held_out, split_notes = self.read_split(
                table, taken, numbering.ids, target, state, notation, graphs=owners
            )
        directed = self.direction != "undirected"
        whole = FeatureMaker(numbering, table, taken, tokens, notation, directed)
        maker = SideFeatures(whole, sides) if sides else whole
        categorical, text = column_names(self.categorical, table), column_names(self.text, table)
        if self.fitted is None:
            choice = Choice(
                None if self.features is None else column_names(self.features, table),
                column_names(self.ignore, table),
                found.of_nodes(categorical),
                found.of_nodes(text),
            )
            choice = many.of_nodes(choice) if many else choice
            train, visible = self._fitting_nodes(split, num_nodes, held_out)
            state["features"] = maker.fit(choice, train, visible, for_links=self.wants.links)
            warnings += self._dropped(unused, state["features"]["omitted"])
        made = maker.apply(state["features"])
        graph = Graph(
            edges=numbering.edges,
            features=made.features,
            feature_sources=made.sources,
            features_from_edges=bool(state["features"]["structure"]),
            target=target.values if target else None,
            edge_weight=numbering.weight,
            class_names=target.class_names if target else None,
            target_names=target.names if target else None,
            label_classes=target.label_classes if target else None,
            split=split,
            held_out=held_out,
            warnings=[*warnings, *(target.warnings if target else ())],
            summaries=summarise(maker, state["features"], self.nodes is not None),
            node_ids=numbering.ids,
            input_order=numbering.input_order,
            preprocessing=state,
            notes=notes + made.notes + (target.notes if target else []) + split_notes,
            num_sources=sides[0].size if sides else None,
            edge_time=edge_time,
        )
        if of_edges.columns:
            if self.fitted is None:
                seen = many.training_edges(graph) if many else seen_in_training(self, graph)
                state["edge_features"] = of_edges.fit(seen, categorical, text)
            graph = of_edges.add_to(graph, state["edge_features"])
        return many.finish(graph) if many else graph

    def node_column(self, name: str) -> pa.Array:
        if self.bipartite:
            return self._column_of_two_kinds(name)
        if self.graph_column:
            found = self._read_tables(dict(self.graph.preprocessing))
            many = ManyGraphs(self, found.graph_ids, found.nodes, dict(self.graph.preprocessing))
            return many.column(name)
        table, ids = self._tables(self.graph.preprocessing)[1], self.graph.node_ids
        if table is None or ids is None:
            return super().node_column(name)
        column = table.column(table.require(name, "this command"))
        index = id_index(table, self.id_column, self.graph.preprocessing["id_column"])
        rows = positions(ids, table.column(index).text.combine_chunks())
        text = pc.utf8_normalize(column.text, "NFC")
        return text.take(pa.array(rows, mask=rows < 0)).combine_chunks()

    def _column_of_two_kinds(self, name: str) -> pa.Array:
        sides = self._read_two_kinds(dict(self.graph.preprocessing)).sides or []
        if not any(side.has(name) for side in sides):
            raise UsageError(f"No node table has a column {quoted(name)}.")
        parts = [
            side.table.column(side.table.require(name, "this command")).text.combine_chunks()
            if side.table and side.has(name)
            else pa.nulls(side.size, pa.string())
            for side in sides
        ]
        return pc.utf8_normalize(pa.concat_arrays(parts), "NFC")

    @property
    def _is_linked(self) -> bool:
        """Edges to predict, and nodes with a time, are rows of linked tables."""
        if self.fitted is not None:
            return bool(self.fitted.schema)
        return bool(self.edge_target or (self.time_column and self.target and not self.wants.pairs))

    def _as_linked(self, found: _Tables, state: dict[str, Any]) -> Graph:
        chosen = [
            column_names(each, found.nodes) for each in (self.ignore, self.categorical, self.text)
        ]
        features = None if self.features is None else column_names(self.features, found.nodes)
        schema = schema_of_graph(self, found, Choice(features, *chosen), self._notation())
        table, names = (EDGES, self.edge_target) if state["on_edges"] else (NODES, self.target)
        graph = read_linked(self, schema, table, column_names(names))
        graph.preprocessing |= {key: state[key] for key in _OF_THE_FILES if key in state}
        if state["on_edges"]:
            ends = schema.tables[EDGES].source.columns[:2]
            graph.shown = dict(zip(("source", "destination"), ends, strict=True))
        else:
            graph.input_order = found.numbering.input_order
        return replace(
            graph, notes=found.notes + graph.notes, warnings=found.warnings + graph.warnings
        )

    def _digested(self, target: np.ndarray) -> np.ndarray:
        return as_released(target) if hasattr(self.edges, "edge_index") else target

    def _stored(self) -> dict[str, Any]:
        """A copy of the trained model's preprocessing, or the start of a new one."""
        if self.fitted is None:
            fresh = {"format_version": FORMAT_VERSION, "edge_columns": {}, "id_column": None}
            return fresh | ({"on_edges": bool(self.edge_target)} if self._is_linked else {})
        state = dict(self.fitted.preprocessing)
        if "features" not in state and "on_edges" not in state:
            raise UsageError(
                "The model was not trained on tables, so it does not know their columns. "
                "Train it with --data TableGraph, or give it data like that it was trained on."
            )
        check_version(state, "The model's preprocessing", FORMAT_VERSION)
        if self.bipartite != (trained := "id_columns" in state):
            raise UsageError(
                f"The model was trained on {'two kinds' if trained else 'one kind'} of node, so "
                f"it needs --data.bipartite {str(trained).lower()}."
            )
        if self.weight_column and not state["edge_columns"]["weight"]:
            raise UsageError(
                "The model was trained without weights. Leave --data.weight_column out."
            )
        known = [folded(plan["name"]) for plan in state.get("edge_features", ())]
        for name in [] if self._is_linked else column_names(self.edge_features):
            # A position, or a name with a comma or a type in it, is stored in another spelling.
            if not (known and name.isdecimal()) and folded(name) not in ",".join(known):
                raise UsageError(
                    f"The model was not trained with the edge column {quoted(name)}. "
                    "Leave --data.edge_features out."
                )
        return state

    def _tables(self, state: dict[str, Any]) -> tuple[Table, Table | None, list[str]]:
        edges, nodes, warnings = read_tables(self.edges, self.nodes, self.dialect)
        if nodes is not None:
            nodes = with_rows(nodes, self.node_header, state["id_column"])
        return edges, nodes, warnings

    def _read_tables(self, state: dict[str, Any]) -> _Tables:
        edge_table, table, warnings = self._tables(state)
        ids, taken, members = None, {}, None
        if name := self.graph_column:
            members = Membership.of(name, edge_table, table)
            by_place = (self.id_column, self.source_column, self.destination_column)
            if not any(each and each.isdecimal() for each in (*by_place, self.weight_column)):
                edge_table, table = with_last(edge_table, name), table and with_last(table, name)
            taken = {table.require(name, "--data.graph_column"): "graph"} if table else {}
        if table is not None:
            index = id_index(table, self.id_column, state["id_column"], edge_table)
            ids = (members.node_ids if members else node_ids)(table.column(index))
            taken[index] = "id"
            state["id_column"] = table.column(index).name
        elif self.fitted is None and self.graphs is None:
            for name in _NODE_COLUMNS:
                names = set(map(folded, column_names(getattr(self, name))))
                if name in ("categorical", "text"):
                    names -= set(map(folded, column_names(self.edge_features)))
                if names and not (self.edge_target and name == "split_column"):
                    raise UsageError(f"--data.{name} needs a node table. Pass --data.nodes.")
        edges = self._edge_list(edge_table, [table], None if members else ids, state)
        edges = members.edges(edges) if members else edges
        del edge_table  # Frees the columns that are not used.
        heading = state["id_column"] if table and self.node_header is None else ""
        origin = table.origin if table else ""
        numbering = number_nodes(edges, ids, origin, self.unknown_nodes, heading)
        notes = _edge_notes(edges, numbering)
        warnings += [*edges.warnings, *two_kinds_of_node(numbering, edges, table is not None)]
        if lost := len(edges.source.values) - numbering.edges.shape[1]:
            warnings.append(f"Dropped {counted(lost, 'edge')} to nodes that {origin} lacks.")
        table = numbering.aligned(table) if table else None
        time = numbering.of_kept(edges.time)
        of_edges = EdgeFeatureMaker.of(edges, numbering, self._notation())
        found = _Tables(numbering, table, taken, notes, warnings, edges.unused, time, of_edges)
        return found._replace(graph_ids=members and members.graph_of_nodes(numbering, edges))

    def _read_two_kinds(self, state: dict[str, Any]) -> _Tables:
        sources = self.edges, self.nodes, self.destination_nodes
        edge_table, tables = read_side_tables(*sources, self.dialect)
        remembered = state.get("id_columns", [None, None])
        tables = [
            None if table is None else with_rows(table, self.node_header, name)
            for table, name in zip(tables, remembered, strict=True)
        ]
        edges = self._edge_list(edge_table, tables, None, state)
        del edge_table
        numbering, sides = number_sides(
            edges, tables, self.id_column, remembered, self.unknown_nodes
        )
        state["id_columns"] = [s.table and s.table.column(min(s.taken)).name for s in sides]
        if self.fitted is None:
            state["target_kind"] = self._labelled_kind(sides)
        side = next((side for side in sides if side.kind == state["target_kind"]), None)
        table, taken = (side.padded(len(numbering.ids)), side.taken) if side else (None, {})
        warnings, time = list(edges.warnings), numbering.of_kept(edges.time)
        if lost := len(edges.source.values) - numbering.edges.shape[1]:
            warnings.append(f"Dropped {counted(lost, 'edge')} to nodes that the node tables lack.")
        notes = _edge_notes(edges, numbering)
        of_edges = EdgeFeatureMaker.of(edges, numbering, self._notation())
        return _Tables(
            numbering, table, taken, notes, warnings, edges.unused, time, of_edges, sides
        )

    def _labelled_kind(self, sides: list[Side]) -> str | None:
        """The kind of node that has the target, or else the split column."""
        if self.target:
            table = next((side.table for side in sides if side.has(str(self.target))), None)
            return side_with(sides, column_names(self.target, table), "--data.target").kind
        if self.split_column and not self.edge_target:
            return side_with(sides, [self.split_column], "--data.split_column").kind
        return None

    def _edge_list(
        self, table: Table, nodes: list[Table | None], ids: pa.Array | None, state: dict[str, Any]
    ) -> EdgeList:
        time, names = self.time_column, table.names or table.row(0)
        in_nodes = any(each and each.find(time) is not None for each in nodes)
        if state.get("on_edges") is False:
            time = None
        elif in_nodes and folded(str(time)) not in map(folded, names):
            raise UsageError(
                f"--data.time_column must name a column of {table.origin} here, but {quoted(time)} "
                "is a node column. A time of nodes goes with --data.target."
            )
        wanted = EdgeColumns(self.source_column, self.destination_column, self.weight_column, time)
        remembered = EdgeColumns(**state["edge_columns"])
        features = [plan["name"] for plan in state.get("edge_features", ())]
        if self.fitted is None or self._is_linked:
            whole = self.edge_features and self.edge_features in names
            features = [str(self.edge_features)] if whole else column_names(self.edge_features)
        if state.get("on_edges"):
            # New files need neither labels nor a split.
            labels = [*column_names(self.edge_target), *filter(None, [self.split_column])]
            features += [n for n in labels if not self.fitted or folded(n) in map(folded, names)]
        edges = edge_list(
            table, wanted, remembered, self.edge_header, ids, self._notation(), features
        )
        state["edge_columns"] = dict(vars(edges.columns))
        if edges.time is None:
            # Graphs without times are stored as they always were.
            del state["edge_columns"]["time"]
        return edges

    def _from_pyg(self) -> Graph:
        if self.bipartite or self.time_column or self.edge_target:
            raise UsageError(
                "bipartite, time_column and edge_target need an edge table, and not a PyG Data."
            )
        for name in (*_NODE_COLUMNS, "nodes", "ignore", "tokens", "graph_column"):
            if getattr(self, name) is not None:
                raise UsageError(f"A PyG Data brings its own x, y and masks. Leave {name} out.")
        stacked = np.ndim(getattr(self.edges, "train_mask", 0)) == 2
        keys = None if self.edge_features is None else column_names(self.edge_features)
        return read_data(self, self.edges, self.split_index * stacked, self.weight_column, keys)

    def _dropped(self, edge_columns: list[str], omitted: dict[str, str]) -> Iterator[str]:
        """Notes say the same of files, but a Python program may never show those."""
        of_nodes = self.edges if self.nodes is None else self.nodes
        return unused_columns(
            [] if _is_path(self.edges) else edge_columns,
            {
                name: why
                for name, why in omitted.items()
                if not _is_path(of_nodes) or "lists" in why
            },
        )

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.delimiter, self.encoding, self.decimal)

    def _notation(self) -> Notation:
        return Notation(
            self.decimal, self.thousands, self.date_format, tuple(column_names(self.missing))
        )


_OF_THE_FILES = ("edge_columns", "id_column", "id_columns", "target_kind", "on_edges")
# Every argument that `read` consults.
_KEYED = (
    *TableGraph.__init__.__annotations__.keys() - {"kwargs", "return"},
    *("task", "direction", "split", "split_seed", "split_index", "val_size", "test_size"),
    *("class_weights", "log_target", "inductive", "folds"),
)


def _edge_notes(edges: EdgeList, numbering: Numbering) -> list[str]:
    count = f"Edges: {numbering.edges.shape[1]:,}, from {edges.source.origin}"
    return [count, *edges.notes, *numbering.notes]


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _name(column: object) -> str | None:
    """In Python a column may be given as a number."""
    return None if column is None else str(column)
