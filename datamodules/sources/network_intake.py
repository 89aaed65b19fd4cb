"""Requests to one graph: known nodes, and newcomers with their edges."""

import copy
from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Needs
from datamodules.core.drift import spread_out
from datamodules.core.edge_types import with_types
from datamodules.core.graph import Features, Graph, as_dense
from datamodules.errors import UsageError
from datamodules.network import made_features
from datamodules.network.neighbourhood import Additions, Neighbourhoods
from datamodules.sources.table_graph.edges import EdgeColumns, edge_list
from datamodules.sources.table_graph.endpoints import named_pairs
from datamodules.tables.columns.ids import node_ids
from datamodules.tables.columns.times import shown_time
from datamodules.tables.columns.values import Notation
from datamodules.tables.columns.vectors import vectors_of
from datamodules.tables.files.table import Column, Table, matches, positions, quoted
from datamodules.tables.id_index import all_found
from datamodules.tables.intake import Intake, Limits, Scene, check_asked, has_rows

#: Up to this many nodes and messages, computing every node takes about a second.
SMALL = 2**20
_USUAL_IDS = ("node_id", "id", "node", "index")


@dataclass
class Newcomers:
    """Those of one kind, in the request's order. Any past the `table` are named by edges alone.

    Attributes:
        order: Sorts them as a reader would. `Additions` numbers them in that order from `start`.
    """

    ids: list[str] = field(default_factory=list)
    table: Table | None = None
    order: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    start: int = 0

    @property
    def numbers(self) -> np.ndarray:
        return self.start + self.order.argsort()


class NetworkIntake(Intake):
    """For a graph that came as arrays. A reader of tables says what their columns are.

    Attributes:
        node_keywords: The keyword of each kind of node's table.
        unknown_nodes: For each kind, what an edge to a node that no table lists does.
    """

    keywords: tuple[str, ...] = ("nodes", "edges")
    node_keywords: tuple[str, ...] = ("nodes",)

    def __init__(self, data: GraphDataModule, needs: Needs, limits: Limits) -> None:
        super().__init__(data, needs, limits)
        self.graph = graph = data.graph
        self.neighbourhoods = Neighbourhoods(
            graph, data.adjacency, data.spec, needs, limits.check_neighbourhood
        )
        self.unknown_nodes = ["add" if self.rows.featureless else "error"]
        weight = graph.preprocessing.get("weight_key", "edge_weight")
        self.edge_columns = EdgeColumns(weight=None if graph.edge_weight is None else weight)
        if data.wants.triples:
            self.keywords = ()
        if needs.whole_graph:
            self.notes.append(
                "This model needs the whole graph. Known nodes were computed once, and a request "
                f"with newcomers costs a pass over all {graph.num_nodes:,} nodes."
            )
        elif self.computes_once or data.wants.links or data.sampler.size <= SMALL:
            self.computes_once = True
        elif self._reaches_far():
            self.computes_once = True
            self.notes.append(
                "This model reaches much of the graph from a node. Known nodes were computed once, "
                f"and a newcomer costs all that lies within {needs.hops} hops of it."
            )

    def _reaches_far(self) -> bool:
        """From a few nodes, the one with the most neighbours among them."""
        hub = np.diff(self.data.adjacency.indptr).argmax()
        probe, most = copy.copy(self.neighbourhoods), min(SMALL, self.limits.neighbourhood)
        probe.check = Limits(neighbourhood=most).check_neighbourhood
        try:
            probe.cut(np.union1d(spread_out(len(self.rows), 4), hub))
        except UsageError:
            return True
        return False

    def scene(self, ids: list[str] | None, inputs: Mapping[str, Any]) -> Scene:
        if ids is not None and not inputs:
            scene = self.known(self.find(ids), None)
            if self.computes_once:
                return scene
            sampler, scored, numbers = self.neighbourhoods.cut(scene.scored)
            return Scene(sampler, scored, scene.rows, scene.known, numbers)
        more, new = self.additions(inputs)
        check_asked(ids := ids or new[self.predicted_kind].ids)
        return self.around(self.among(ids, self.predicted_kind, new), more)

    def joined(self, inputs: Mapping[str, Any]) -> tuple[GraphDataModule, list[str]]:
        known = self.neighbourhoods.graph
        self.limits.check_neighbourhood(known.edges.shape[1])
        if self.edge_columns.time:
            known = replace(known, edge_time=self.graph.edge_time)
        more, new = self.additions(inputs)
        return self.data_with(_read=more.joined_to(known)), new[self.predicted_kind].ids

    def around(self, asked: np.ndarray, more: Additions) -> Scene:
        """For these known nodes and newcomers, in this order and with any repeats."""
        kind, size = self.predicted_kind, len(self.rows)
        _, first, order = np.unique(more.ranks(asked, size), return_index=True, return_inverse=True)
        sampler, scored, numbers = self.neighbourhoods.cut(nodes := asked[first], more)
        rows = self.rows.taking(np.full(len(nodes), self.rows.ranges[kind].start), order)
        known = numbers[scored]
        own = self.rows.taking(known.clip(0)).ids
        assert own is not None and more.graph.node_ids is not None
        places = np.where(known < 0, len(own) + nodes - size, np.arange(len(own)))
        rows.ids = pa.concat_arrays([own, more.graph.node_ids.cast(own.type)]).take(places)
        return Scene(sampler, scored, rows, known, numbers)

    def among(self, ids: list[str], kind: int, new: list[Newcomers]) -> np.ndarray:
        """The numbers of these known nodes or newcomers."""
        noun = [*self.rows.kinds, self.noun][kind]
        return all_found(self._numbers(ids, kind, new[kind]), ids, noun)

    def _numbers(self, ids: list[str], kind: int, new: Newcomers) -> np.ndarray:
        found, known = self.indexes[kind].find(ids, new.ids), self.rows.ranges[kind]
        numbers = np.where(found < 0, -1, found + known.start)
        numbers[found >= len(known)] = new.numbers[found[found >= len(known)] - len(known)]
        return numbers

    def additions(self, inputs: Mapping[str, Any]) -> tuple[Additions, list[Newcomers]]:
        """What the request adds to the graph, and its newcomers of each kind."""
        new = [self._listed(inputs.get(name), kind) for kind, name in enumerate(self.node_keywords)]
        graph, ends = self.graph.with_edges(np.zeros(0, np.int64)), list[tuple[list, int]]()
        if has_rows(given := inputs.get("edges")):
            graph, ends = self._edges(self.table(given, "edges"), new)
        ids, places, names = self.rows.ids, [], list[str | int]()
        id_of = None if ids is None else lambda node: ids[node].as_py()
        prefixes = [f"{name}:" for name in self.rows.kinds] or [""]
        for own, known, prefix in zip(new, self.rows.ranges, prefixes, strict=True):
            keys = np.array([int(k) if ids is None else prefix + k for k in own.ids], object)
            own.order, own.start = keys.argsort(), len(self.rows) + len(names)
            names += keys[own.order].tolist()
            places += [known.start + bisect(known, key, key=id_of) for key in keys[own.order]]
        if ends:
            graph.edges = np.stack([self._numbers(texts, kind, new[kind]) for texts, kind in ends])
            graph = self.without_idle_edges(graph)
        graph.node_ids = pa.array(names, pa.int64() if ids is None else pa.string())
        graph.features = np.zeros((len(names), self.rows.features.shape[1]), np.float32)
        if names and (self.needs.features or self.data.wants.links):
            graph.features = self.widened(self.node_features(new, inputs))
        graph.num_sources = len(new[0].ids)
        if self.graph.node_type is not None:
            graph.node_type = self._node_types(new[0])
        if self.graph.item_names is not None:
            graph.item_names = self.item_names(new[1]) or pa.nulls(len(new[1].ids), pa.string())
        return Additions(graph, np.array(places, np.int64)), new

    def widened(self, features: Features) -> Features:
        """With the columns of any learned vectors, of which a newcomer has none."""
        if self.graph.vectors:
            features = scipy.sparse.csr_array(features)
            features.resize(features.shape[0], self.rows.features.shape[1])
        return features

    def _listed(self, given: Any, kind: int) -> Newcomers:
        if not has_rows(given):
            return Newcomers()
        table, trained = self.table(given, self.node_keywords[kind]), self.id_column(kind)
        named = next((n for n in (trained, *_USUAL_IDS) if table.find(n) is not None), None)
        if named is None and self.rows.ids is None:
            return Newcomers([str(len(self.rows) + row) for row in range(len(table))], table)
        column = table.column(table.require(named or trained, "the ids"))
        self._check_spelling(column, np.ones(len(table), bool))
        ids = node_ids(column).to_pylist()
        column.refuse(
            self.indexes[kind].find(ids) >= 0,
            "is in the graph already. Ask for it in --ids, or give the newcomer an id of its own.",
        )
        return Newcomers(ids, table)

    def _node_types(self, new: Newcomers) -> np.ndarray:
        """Those of a PyG `Data`, in the order of the newcomers' numbers."""
        if len(new.table or ()) < len(new.ids):
            raise UsageError("List each newcomer in --nodes, with its node_type.")
        if new.table is None:
            return np.zeros(0, np.int64)
        column = new.table.column(new.table.require("node_type", "the kinds of node"))
        types = positions(column.text, list(map(str, range(len(self.graph.kinds["names"])))))
        column.refuse(types < 0, "is no node_type of training.")
        return types[new.order]

    def _check_spelling(self, column: Column, new: np.ndarray) -> None:
        if self.rows.ids is None and new.any():
            column.refuse(
                new & ~matches(column.text, r"^[1-9]\d{0,17}$"),
                f"is no node's number. Number the newcomers from {len(self.rows):,} on.",
            )

    def _edges(self, table: Table, new: list[Newcomers]) -> tuple[Graph, list[tuple[list, int]]]:
        """The edges' values, and each end's ids and kind. Adds to `new` whom only they name."""
        wanted = replace(self.edge_columns, **endpoints(table, self.edge_columns))
        relation = None if self.graph.edge_type is None else self.relation_column
        listed = edge_list(table, wanted, EdgeColumns(), True, None, self.notation(), (), relation)
        if listed.time is not None and listed.dated != self.graph.dated:
            raise UsageError(f"Write {quoted(wanted.time)} as in training, such as {self.date()}.")
        ends = []
        for column, kind in ((listed.source, 0), (listed.destination, len(new) - 1)):
            ends.append((texts := column.text.to_pylist(), kind))
            unknown = self.indexes[kind].find(texts, new[kind].ids) < 0
            if self.unknown_nodes[kind] == "error":
                remedy = f"Correct it, or list it in --{self.node_keywords[kind]}."
                column.refuse(unknown, f"is not a node. {remedy}")
            elif self.unknown_nodes[kind] == "add":
                self._check_spelling(column, unknown)
                new[kind].ids += dict.fromkeys(compress(texts, unknown))
        graph = Graph(np.zeros((2, len(table))), self.graph.features, edge_weight=listed.weight)
        graph.edge_time = listed.time
        graph.edge_features = self.edge_features(table) if self.needs.edge_features else None
        if listed.relation is not None:
            graph.edge_type, names = pd.factorize(listed.relation.values.to_numpy())
            graph.relation_names = list(names)
        return graph, ends

    def without_idle_edges(self, graph: Graph) -> Graph:
        """Without those that the reader would leave out, and with the relations numbered."""
        data, keep = self.data, graph.edges.min(axis=0) >= 0
        if graph.edge_weight is not None and data.dataset.encoding.get("zero_is_no_link"):
            keep &= graph.edge_weight > 0
        ignored = list(map(str, data.ignore_relations or ()))
        return with_types(graph.with_edges(keep), data.spec, data.accept_drift, ignored)

    def date(self) -> str | None:
        """That of the latest edge, if edges have times."""
        if (times := self.graph.edge_time) is None:
            return super().date()
        return shown_time(times.max(), self.graph.dated).replace(" ", "T")

    # What a reader of tables does in its own way

    relation_column = "edge_type"

    def notation(self) -> Notation:
        return Notation()

    def id_column(self, kind: int) -> str:
        return _USUAL_IDS[0]

    def item_names(self, new: Newcomers) -> pa.Array | None:
        return None

    def node_features(self, new: list[Newcomers], inputs: Mapping[str, Any]) -> Features:
        """In the order of their numbers. Any that follow from degrees may be left out."""
        (own,), width = new, self.rows.features.shape[1] - self.graph.vectors.get("count", 0)
        order, table = own.order, own.table
        if made_features.stored_plan(self.graph.preprocessing) == made_features.IDS:
            return made_features.from_ids(np.array(own.ids)[order]).features
        if self.rows.featureless:
            return np.ones((len(order), width), np.float32)
        assert table is not None
        return read_vectors(table, "x", self.data.feature_sources())[order]

    def edge_features(self, table: Table) -> np.ndarray:
        names = [f"edge_attr{index}" for index in range(self.graph.num_edge_features)]
        return read_vectors(table, "edge_attr", names)

    def node_example(self, kind: int) -> dict[str, Any]:
        row = as_dense(self.rows.features[[0]])
        x = {} if self.rows.featureless else {"x": row[0].astype(float).tolist()}
        return x | ({} if self.graph.node_type is None else {"node_type": 0})

    def edge_example(self) -> dict[str, Any]:
        features = self.neighbourhoods.graph.edge_features
        return {} if features is None else {"edge_attr": [0.0] * features.shape[1]}

    def examples(self) -> dict[str, Any]:
        kind, columns = self.predicted_kind, self.edge_columns
        name = self.indexes[kind].free_id()
        other = self.rows.taking(np.array(self.rows.ranges[kind - 1][:1])).own_ids[0]
        ends = [name, str(other)][:: -1 if kind else 1]
        edge: dict[str, Any] = {
            columns.source or "source": ends[0],
            columns.destination or "destination": ends[1],
        }
        edge |= {columns.weight: 1.0} if columns.weight else {}
        edge |= {columns.time: self.date()} if columns.time else {}
        if self.graph.edge_type is not None:
            edge[self.relation_column] = self.data.spec.relation_names[0]
        node = {self.id_column(kind): name, **self.node_example(kind)}
        rows = {self.node_keywords[kind]: node, "edges": edge | self.edge_example()}
        return {name: pd.DataFrame([row]) for name, row in rows.items()}


def endpoints(table: Table, trained: EdgeColumns) -> dict[str, str]:
    """The columns of training, or else two that are named like endpoints or stand alone."""
    names, ends = table.names or [], [trained.source, trained.destination]
    if all(table.find(name) is None for name in ends):
        pairs = named_pairs(names) or [(0, 1)] * (len(names) == 2 + bool(trained.weight))
        ends = [names[index] for index in pairs[0]] if pairs else ends
    roles = dict(zip(("source", "destination"), ends, strict=True))
    return {role: names[table.require(end or role, f"the {role}s")] for role, end in roles.items()}


def read_vectors(table: Table, whole: str, names: list[str]) -> np.ndarray:
    """From a column of lists, or from a column for each entry, by its name or its number."""
    if (index := table.find(whole)) is not None and pa.types.is_nested(table.columns[index].type):
        columns, values = [table.column(index)], vectors_of(table.column(index), len(names))
    else:
        names = names if table.find("0") is None else list(map(str, range(len(names))))
        if missing := [name for name in names if table.find(name) is None]:
            raise UsageError(
                f"The model needs the feature column {quoted(missing[0])}. Add it to "
                f"{table.origin}, or give all {len(names):,} as lists in the column {whole!r}."
            )
        columns = [table.column(table.require(name, "a feature")) for name in names]
        values = np.stack([Notation().numbers(column) for column in columns], axis=1)
    for column, part in zip(columns, np.split(values, len(columns), axis=1), strict=True):
        column.refuse(np.isnan(part).any(axis=1), "lacks a number, and this model fills no gaps.")
    return values.astype(np.float32)
