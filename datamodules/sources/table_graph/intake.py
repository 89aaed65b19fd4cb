"""Requests to a `TableGraph`, in the columns of its tables."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from datamodules.batching.batch import Needs
from datamodules.core.graph import Features
from datamodules.errors import UsageError
from datamodules.network.bipartite import KINDS, with_kind
from datamodules.sources.network_intake import NetworkIntake, Newcomers
from datamodules.sources.table_graph.bipartite import NodeKind, with_kinds
from datamodules.sources.table_graph.encoding import GraphEncoding
from datamodules.sources.table_graph.module import TableGraph
from datamodules.sources.table_graph.nodes import Numbering
from datamodules.sources.table_graph.raw import RawGraph
from datamodules.tables.columns.names import names_of
from datamodules.tables.columns.tokens import Tokens, read_tokens
from datamodules.tables.columns.values import Notation
from datamodules.tables.encoder import TableEncoder
from datamodules.tables.files.table import Table, quoted
from datamodules.tables.intake import Intake, Limits, Scene
from datamodules.tables.raw import RawTable


class TableIntake(NetworkIntake):
    """Newcomers to one graph, which the encoders of training read."""

    data: TableGraph

    def __init__(self, data: TableGraph, needs: Needs, limits: Limits) -> None:
        super().__init__(data, needs, limits)
        self.encoding = encoding = GraphEncoding.model_validate(data.dataset.encoding)
        assert encoding.features is not None
        self.encoder = encoding.features
        timed = data.wants.links and data.split == "time" and self.graph.edge_time is not None
        time = encoding.edge_columns.time if timed else None
        self.edge_columns = replace(encoding.edge_columns, time=time)
        self.node_keywords = ("nodes", "destination_nodes")[: 1 + data.bipartite]
        tokens = ["tokens"] * (self.encoder.vocabulary is not None)
        self.keywords = (*self.node_keywords, "edges", *tokens)
        listed = (getattr(data, name) is not None for name in self.node_keywords)
        self.unknown_nodes = [data.unknown_nodes if each else "add" for each in listed]
        self.relation_column = encoding.relation_column or self.relation_column

    def notation(self) -> Notation:
        # Reading adds to the habits, so each request gets its own.
        return replace(self.data.notation, habits=dict(self.encoding.habits))

    def id_column(self, kind: int) -> str:
        trained = (self.encoding.id_columns or [self.encoding.id_column])[kind]
        return trained or super().id_column(kind)

    def item_names(self, new: Newcomers) -> pa.Array | None:
        return names_of(self._raw(new, 1, 0))

    def node_features(self, new: list[Newcomers], inputs: Mapping[str, Any]) -> Features:
        kinds = [self._raw(own, kind, len(new[0].ids) * kind) for kind, own in enumerate(new)]
        ids = kinds[0].ids
        if self.data.bipartite:
            ids = pa.concat_arrays([with_kind(kind.ids, kind.name) for kind in kinds])
        nodes = RawTable(table=kinds[0].table, notation=kinds[0].notation, ids=ids)
        numbering = Numbering(ids, np.arange(len(ids)), np.zeros((2, 0), np.int32), None, [])
        raw = RawGraph(numbering, nodes, RawTable(table=None), None, [], [], [])
        raw.kinds = kinds if self.data.bipartite else []
        if self.encoder.vocabulary is not None:
            raw.tokens = self._tokens(inputs.get("tokens"))
            raw.tokens = with_kinds(raw.tokens, kinds) if raw.kinds else raw.tokens
        return self.encoder.encode_graph(raw, self.data.direction != "undirected")[0]

    def _raw(self, own: Newcomers, kind: int, start: int) -> NodeKind:
        """In the order of their numbers, with empty cells for those that no table lists."""
        order, names = own.order, list(self.node_example(kind))
        nothing = [pa.chunked_array([pa.nulls(1, pa.string())])] * len(names)
        table = own.table or Table("the request", names, nothing, np.zeros(1, np.int64))
        return NodeKind(
            table=table.taking(np.where(order < len(own.table or ()), order, -1)),
            notation=self.notation(),
            ids=pa.array(own.ids, pa.string()).take(order),
            name=KINDS[kind],
            start=start,
            input_order=order,
        )

    def _tokens(self, given: Any) -> Tokens:
        if not isinstance(given, Mapping):
            raise UsageError(
                "The model reads tokens. Give --tokens a list for each newcomer's id, as in "
                '{"a": ["red"], "b": []}.'
            )
        self.limits.check_rows(len(given), "entries of tokens")
        return read_tokens(given)

    def edge_features(self, table: Table) -> np.ndarray:
        raw = RawTable(table=table, notation=self.notation())
        return np.asarray(TableEncoder(columns=self.encoding.edge_features).encode(raw).matrix())

    def node_example(self, kind: int) -> dict[str, Any]:
        return (self.encoder.kinds[kind] if self.encoder.kinds else self.encoder).example()

    def edge_example(self) -> dict[str, Any]:
        columns = self.encoding.edge_features if self.needs.edge_features else []
        return TableEncoder(columns=columns).example()

    def examples(self) -> dict[str, Any]:
        found, kind = super().examples(), self.predicted_kind
        if (words := self.encoder.vocabulary) is not None:
            found["tokens"] = {found[self.node_keywords[kind]].iloc[0, 0]: words[:2]}
        return found


class GraphsIntake(Intake):
    """New graphs, which have nothing to do with the known ones."""

    data: TableGraph
    keywords = ("nodes", "edges", "graphs", "tokens")

    def new_graphs(self, inputs: Mapping[str, Any]) -> Scene:
        if "edges" not in inputs or not isinstance(inputs.get("tokens", {}), Mapping):
            raise UsageError("New graphs need their --edges, and any --tokens as a mapping.")
        sources = dict.fromkeys(self.keywords) | dict(inputs)
        for name in inputs.keys() - {"tokens"}:
            sources[name] = self.frame(inputs[name], name)
        scene = self.read_apart(**sources)
        if self._graphs:
            for name in sorted(self._graphs.intersection(scene.rows.shown["graph_id"].to_pylist())):
                raise UsageError(f"The graph {quoted(name)} is known. Give a new one its own name.")
        return scene

    @cached_property
    def _graphs(self) -> set[str]:
        """With a target per node, the graphs that a request's nodes would be taken to join."""
        return set(self.rows.shown.get("graph_id", pa.array([])).unique().to_pylist())

    def examples(self) -> dict[str, Any]:
        encoding = GraphEncoding.model_validate(self.data.dataset.encoding)
        assert encoding.features is not None
        graph, ends = {self.data.graph_column: "new graph"}, encoding.edge_columns
        edge: dict[Any, Any] = {ends.source: "a", ends.destination: "b", **graph}
        edge |= {ends.weight: 1.0} if ends.weight else {}
        if encoding.relation_column:
            edge[encoding.relation_column] = self.data.spec.relation_names[0]
        tables = {"edges": [edge | TableEncoder(columns=encoding.edge_features).example()]}
        if encoding.id_column is not None:
            cells = graph | encoding.features.example()
            tables["nodes"] = [{encoding.id_column: node, **cells} for node in "ab"]
        if encoding.graph_columns and encoding.graph_columns.columns:
            tables["graphs"] = [graph | encoding.graph_columns.example()]
        words = encoding.features.vocabulary
        tokens = {} if words is None else {"tokens": {"a": words[:2]}}
        return {k: pd.DataFrame(rows) for k, rows in tables.items()} | tokens
