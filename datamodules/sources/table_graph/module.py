"""The data module that turns a user's tables into a graph."""

import hashlib
import json
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from datamodules.batching.dataset import Dataset
from datamodules.collection.structure import Collection
from datamodules.core.graph import Graph
from datamodules.core.input_hashes import INPUTS
from datamodules.errors import UsageError, check_choice
from datamodules.fitting import typed
from datamodules.network.structure import Network
from datamodules.relational.structure import Relational
from datamodules.sources.database.columns import read_relational
from datamodules.sources.database.stages import Sight
from datamodules.sources.pyg.data import as_released, read_data
from datamodules.sources.table_graph import relational, stages
from datamodules.sources.table_graph.checks import unused_columns
from datamodules.sources.table_graph.encoding import FORMAT_VERSION, GraphEncoding
from datamodules.sources.table_graph.loading import NODE_COLUMNS, load
from datamodules.sources.table_graph.nodes import UNKNOWN_NODES
from datamodules.sources.table_graph.raw import RawGraph
from datamodules.sources.table_graph.sketches import sketches
from datamodules.tables.base import LabelledTables, Source, column_names
from datamodules.tables.columns.selection import Choice
from datamodules.tables.columns.values import Notation, check_marks
from datamodules.tables.files.reader import Dialect, check_encoding, existing_file
from datamodules.tables.files.table import folded, quoted
from datamodules.tables.raw import RawTable


class TableGraph(LabelledTables):
    """Your own graph, from an edge table and a node table in CSV, TSV, Parquet or .xlsx.

    Args:
        edges: The edge table, or a whole graph in GraphML, GML, GEXF, Matrix Market or .npz.
            In Python, also a data frame, a NetworkX graph or a PyG Data.
        nodes: The node table, with one row per node. In Python, also a data frame.
        target: The node column to predict, or several joined by commas. An empty cell is a gap.
        id_column: The node column of ids, by name or position. By default the edges show it.
        features: The node columns to use as features. By default all that suit.
        ignore: Node columns to leave out.
        categorical: Node or edge columns to treat as categories, whatever they hold.
        tokens: A JSON file that maps node ids to lists of tokens, used as sparse features.
        split_column: A node column that holds train, val or test. For links, an edge column.
        source_column: The edge column, by name or position, where edges start. By default one
            with a name such as source or from, or else the first.
        destination_column: The edge column where edges end. By default likewise, or the second.
        weight_column: The edge column of weights. By default edges have none.
        edge_header: Whether the edge file has a header. By default its first row decides.
        unknown_nodes: What to do about an edge to a node that is not listed: error, add or drop.
            The last also drops rows with an empty endpoint.
        delimiter: The character between cells. By default it is detected.
        encoding: The tables' encoding, such as cp1251. By default each file's is detected.
        decimal: The decimal mark: a point or a comma. By default the cells decide.
        thousands: The mark between thousands, if numbers have one.
        date_format: The strptime format of dates that could be read in several ways.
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
        group_repeats: Keep the repeats of a graph in one part of the split.
        relation_column: The edge column that gives each edge its type, for models such as RGCN.
            By default none, or the middle one of triples.
    """

    path_arguments = ("edges", "nodes", "tokens", "destination_nodes", "graphs")
    shapes = (Network, Relational, Collection)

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
        encoding: str | None = None,
        decimal: str | None = None,
        thousands: str | None = None,
        date_format: str | None = None,
        missing: list[str] | str | None = None,
        node_header: bool | None = None,
        text: list[str] | str | None = None,
        bipartite: bool | None = None,
        destination_nodes: Source | None = None,
        time_column: str | None = None,
        edge_features: list[str] | str | None = None,
        edge_target: str | None = None,
        graph_column: str | None = None,
        graphs: Source | None = None,
        group_repeats: bool = True,
        relation_column: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.edge_target, self.relation_column = _name(edge_target), _name(relation_column)
        self.graph_column, self.graphs = _name(graph_column), graphs
        self.group_repeats = group_repeats
        self.split_column, self.time_column = _name(split_column), _name(time_column)
        self.bipartite = bipartite or destination_nodes is not None
        self.kinds_given = bipartite is not None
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

    def default(self, option: str) -> Any:
        own = self.split_column and (self.wants.links or not self.wants.pairs)
        if option == "split" and self.time_column and not own:
            return "time"
        if option == "val_size" and self.bipartite and self.wants.links:
            return 0.1
        if option == "scaling" and self.bipartite and not self.edge_target:
            return "none"  # Training nodes of one kind say nothing of the other's columns.
        return super().default(option)

    def source_key(self) -> str | None:
        if self._is_relational or self.graph_column:
            return None
        digests = {}
        for name in self.path_arguments:
            if (source := getattr(self, name)) is not None:
                if not _is_path(source):
                    return None
                with existing_file(source, f"--data.{name}").open("rb") as file:
                    digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
        options = {name: getattr(self, name) for name in sorted(_KEYED)}
        fitted = self.fitted and (
            self.fitted.preprocessing,
            self.fitted.class_names,
            self.fine_tunes,
        )
        state = json.dumps([FORMAT_VERSION, digests, options, fitted], default=str)
        return hashlib.sha256(state.encode()).hexdigest()

    @property
    def brings_own_inputs(self) -> bool:
        return True

    @property
    def intake(self) -> str | None:  # type: ignore[override]
        if hasattr(self.edges, "edge_index"):
            return None
        if self._is_relational:
            return f"{__package__}.relational_intake:RelationalIntake"
        apart = self.graph_column and not self.wants.links
        return f"{__package__}.intake:{'GraphsIntake' if apart else 'TableIntake'}"

    def read(self) -> Graph | Dataset:
        if hasattr(self.edges, "edge_index"):
            return self._from_pyg()
        encoding = self._graph_encoding()
        raw = load(self, encoding)
        read = (self._as_relational if encoding.is_relational else self._as_graph)(raw, encoding)
        (read.preprocessing if isinstance(read, Graph) else read.encoding).update(encoding.plain())
        return read

    def node_column(self, name: str) -> pa.Array:
        if hasattr(self.edges, "edge_index"):
            return super().node_column(name)
        encoding = GraphEncoding.model_validate(self.dataset.encoding)
        raw = load(self, encoding)
        if encoding.on_edges:
            return raw.edges.text(name)
        if encoding.is_relational and raw.kinds:
            return next(k for k in raw.kinds if k.name == encoding.target_kind).text(name)
        if encoding.graph_columns and raw.graphs:
            return raw.graphs.text(name)
        if raw.nodes.table is None and not raw.kinds:
            return super().node_column(name)
        return raw.node_column(name)

    def _as_graph(self, raw: RawGraph, encoding: GraphEncoding) -> Graph | Dataset:
        per_graph = encoding.graph_columns if self.fitted else self.graphs
        graphs = None if per_graph is None else raw.graphs
        if graphs:
            targets = column_names(self.target, graphs.table)
            of_graphs = stages.label_graphs(self, raw, targets, self._choice(graphs), encoding)
            labels = stages.labels_within(graphs, of_graphs)
        else:
            targets = column_names(self.target, raw.nodes.table)
            labels = stages.label_nodes(self, raw, targets, self._choice(raw.nodes), encoding)

        if self.fitted is None:
            if graphs:
                encoding.graph_columns = stages.fit_graphs(graphs, of_graphs, self._choice(graphs))
            stages.fit(self, raw, labels, self._choice(raw.nodes), encoding)
            raw.warnings += self._dropped(raw.unused, encoding)

        graph = stages.encode(raw, labels, encoding, self.direction != "undirected")
        own_node_file = self.nodes is not None and not raw.kinds
        if own_node_file or raw.tokens is not None:
            graph.summaries = (graph.summaries or {}) | {INPUTS: sketches(raw, own_node_file)}
        if graphs:
            graph = typed(graph, self, self.fitted)
            return stages.encode_collection(graphs, of_graphs, encoding, graph)
        if raw.graphs:
            graph.shown = {"graph_id": raw.graphs.ids.take(raw.graphs.of_node)}
        return graph

    def _as_relational(self, raw: RawGraph, encoding: GraphEncoding) -> Dataset:
        if self.tokens is not None:
            raise UsageError(
                "--data.tokens does not go with --data.edge_target or a time of nodes. Put the "
                "words in a node column, and name it in --data.text."
            )
        if self.relation_column:
            raise UsageError(
                "--data.relation_column does not go with --data.edge_target or a time of nodes. "
                "Name the column in --data.edge_features."
            )
        choice = self._choice(raw.nodes)
        if self.fitted is None:
            relational.check_names(raw, choice)
        read_rows = partial(read_relational, self, encoding, sight=Sight(windows=False))
        if encoding.on_edges:
            schema, table = relational.with_edges_as_rows(raw, choice), relational.EDGES
            read = read_rows(schema, table, column_names(self.edge_target))
            ends = schema.tables[table].source.columns[:2]
            read.rows.shown = dict(zip(("source", "destination"), ends, strict=True))
        else:
            kind = next((k for k in raw.kinds if k.name == encoding.target_kind), None)
            table = f"{kind.name}s" if kind else relational.NODES
            schema = relational.with_timed_nodes(raw, choice, table, self.time_column)
            read = read_rows(schema, table, column_names(self.target))
            read.rows.input_order = kind.input_order if kind else raw.numbering.input_order
        read.report.notes[:0], read.report.warnings[:0] = raw.notes, raw.warnings
        return read

    @property
    def _is_relational(self) -> bool:
        """Edges to predict, and nodes with a time, are rows of a database."""
        if self.fitted is not None:
            return "on_edges" in self.fitted.preprocessing
        return bool(self.edge_target or (self.time_column and self.target and not self.wants.pairs))

    def _choice(self, raw: RawTable) -> Choice:
        named = self.features, self.ignore, self.categorical, self.text
        features, *others = (column_names(each, raw.table) for each in named)
        return Choice(None if self.features is None else features, *others)

    def _digested(self, target: np.ndarray) -> np.ndarray:
        return as_released(target) if hasattr(self.edges, "edge_index") else target

    def _graph_encoding(self) -> GraphEncoding:
        refusal = (
            "The model was not trained on tables, so it does not know their columns. "
            "Train it with --data TableGraph, or give it data like that it was trained on."
        )
        encoding = self._encoding(GraphEncoding, FORMAT_VERSION, {"features", "on_edges"}, refusal)
        if self.fitted is None:
            encoding.id_column = None
            if self.graph_column and self.group_repeats:
                encoding.grouped = True
            if self._is_relational:
                encoding.on_edges = bool(self.edge_target)
            return encoding
        if self.bipartite != (trained := encoding.id_columns is not None):
            raise UsageError(
                f"The model was trained on {'two kinds' if trained else 'one kind'} of node, so "
                f"it needs --data.bipartite {str(trained).lower()}."
            )
        if self.weight_column and not encoding.edge_columns.weight:
            raise UsageError(
                "The model was trained without weights. Leave --data.weight_column out."
            )
        if self.relation_column and not encoding.relation_column:
            raise UsageError("The model knows no relations. Leave --data.relation_column out.")
        known = [folded(column.name) for column in encoding.edge_features]
        for name in [] if self._is_relational else column_names(self.edge_features):
            # A position, or a name with a comma or a type in it, is stored in another spelling.
            if not (known and name.isdecimal()) and folded(name) not in ",".join(known):
                raise UsageError(
                    f"The model was not trained with the edge column {quoted(name)}. "
                    "Leave --data.edge_features out."
                )
        return encoding

    def _from_pyg(self) -> Graph:
        if self.bipartite or self.time_column or self.edge_target:
            raise UsageError(
                "bipartite, time_column and edge_target need an edge table, and not a PyG Data."
            )
        for name in (*NODE_COLUMNS, "nodes", "tokens", "graph_column", "relation_column"):
            if getattr(self, name) is not None:
                raise UsageError(f"A PyG Data brings its own x, y and masks. Leave {name} out.")
        stacked = np.ndim(getattr(self.edges, "train_mask", 0)) == 2
        keys = None if self.edge_features is None else column_names(self.edge_features)
        index, ignore = self.split_index * stacked, column_names(self.ignore)
        return read_data(self, self.edges, index, self.weight_column, keys, ignore)

    def _dropped(self, edge_columns: list[str], encoding: GraphEncoding) -> Iterator[str]:
        """Notes say the same of files, but a Python program may never show those."""
        omitted = encoding.features.omitted if encoding.features else {}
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
    def finds_links(self) -> bool:
        return self.wants.links or bool(self.usual_task and not self.task)

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.delimiter, self.encoding, self.decimal)

    @property
    def notation(self) -> Notation:
        return Notation(
            self.decimal, self.thousands, self.date_format, tuple(column_names(self.missing))
        )


# Every argument that `read` consults.
_KEYED = (
    *TableGraph.__init__.__annotations__.keys() - {"kwargs", "return"},
    *("task", "direction", "split", "split_seed", "split_index", "val_size", "test_size"),
    "hide_links",
    *("class_weights", "log_target", "inductive", "folds", "_split_given", "kinds_given"),
)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _name(column: object) -> str | None:
    """In Python a column may be given as a number."""
    return None if column is None else str(column)
