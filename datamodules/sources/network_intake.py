"""Requests to one graph: known nodes, and newcomers with their edges."""

import copy
from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Needs
from datamodules.core.drift import spread_out
from datamodules.core.edge_types import with_types
from datamodules.core.graph import Features, Graph
from datamodules.errors import UsageError
from datamodules.network import made_features
from datamodules.network.neighbourhood import Additions, Neighbourhoods
from datamodules.sources.table_graph.edges import EdgeColumns, edge_list
from datamodules.sources.table_graph.endpoints import named_pairs
from datamodules.tables.columns.ids import find_ids, node_ids
from datamodules.tables.columns.values import Notation
from datamodules.tables.columns.vectors import vectors_of
from datamodules.tables.files.table import Column, Table, matches, quoted
from datamodules.tables.id_index import all_found
from datamodules.tables.intake import Intake, Limits, Scene

#: Up to this many nodes and messages, computing every node takes about a second.
SMALL = 2**20
_USUAL_IDS = ("node_id", "id", "node", "index")


@dataclass
class Newcomers:
    """Those of one kind, in the request's order. Any past the `table` are named by edges alone."""

    ids: list[str] = field(default_factory=list)
    table: Table | None = None
    #: The number that `Additions` gives to each.
    numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))


class NetworkIntake(Intake):
    """For a graph that came as arrays. A reader of tables says what their columns are.

    Attributes:
        node_keywords: The keyword of each kind of node's table.
        unknown_nodes: For each kind, what an edge to a node that no table lists does.
    """

    keywords = ("nodes", "edges")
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
        if graph.kinds:
            self.keywords = ()  # A request cannot say of which kind a newcomer is.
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
        return self.around(self.asked(ids, new), more)

    def asked(self, ids: list[str] | None, new: list[Newcomers]) -> np.ndarray:
        """The numbers of these ids, or else of the newcomers that the model predicts for."""
        own = new[self.predicted_kind]
        if ids is None and not own.ids:
            raise UsageError("The request has no newcomer. Name the nodes to predict in --ids.")
        return own.numbers if ids is None else self.among(ids, self.predicted_kind, own)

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

    def among(self, ids: list[str], kind: int, new: Newcomers) -> np.ndarray:
        """The numbers of these known nodes or newcomers."""
        found, start = self._numbers(ids, kind, new), len(self.rows)
        found[found >= start] = new.numbers[found[found >= start] - start]
        return all_found(found, ids, [*self.rows.kinds, self.noun][kind])

    def additions(self, inputs: Mapping[str, Any]) -> tuple[Additions, list[Newcomers]]:
        """What the request adds to the graph, and its newcomers of each kind."""
        new = [self._listed(inputs.get(name), kind) for kind, name in enumerate(self.node_keywords)]
        graph = self.graph.with_edges(np.zeros(0, np.int64))
        if (given := inputs.get("edges")) is not None and not _is_empty(given):
            graph = self._edges(self.table(given, "edges"), new)
        size, places, names = len(self.rows), [], []
        for kind, (own, known) in enumerate(zip(new, self.rows.ranges, strict=True)):
            ids, prefix = self.rows.ids, [f"{name}:" for name in self.rows.kinds] or [""]
            keys = [int(each) if ids is None else prefix[kind] + each for each in own.ids]
            order = sorted(range(len(keys)), key=keys.__getitem__)
            own.numbers = size + len(names) + np.argsort(order)
            names += (keys := [keys[index] for index in order])
            id_of = None if ids is None else lambda node, ids=ids: ids[node].as_py()
            places += [known.start + bisect(known, key, key=id_of) for key in keys]
        for ends, own in zip(graph.edges, (new[0], new[-1]), strict=True):
            ends[ends >= size] = own.numbers[ends[ends >= size] - size]
        graph.node_ids = pa.array(names, pa.int64() if self.rows.ids is None else pa.string())
        graph.features = np.zeros((len(names), self.rows.features.shape[1]), np.float32)
        if names and (self.needs.features or self.data.wants.links):
            graph.features = self.node_features(new, inputs)
            if self.graph.vectors:  # A newcomer has none.
                graph.features = scipy.sparse.csr_array(graph.features)
                graph.features.resize(len(names), self.rows.features.shape[1])
        graph.num_sources = len(new[0].ids)
        if self.graph.item_names is not None:
            graph.item_names = self.item_names(new[1]) or pa.nulls(len(new[1].ids), pa.string())
        return Additions(graph, np.array(places, np.int64)), new

    def _listed(self, given: Any, kind: int) -> Newcomers:
        if given is None or _is_empty(given):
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

    def _check_spelling(self, column: Column, new: np.ndarray) -> None:
        if self.rows.ids is None and new.any():
            column.refuse(
                new & ~matches(column.text, r"^[1-9]\d{0,17}$"),
                f"is no node's number. Number the newcomers from {len(self.rows):,} on.",
            )

    def _numbers(self, ids: list[str], kind: int, new: Newcomers) -> np.ndarray:
        """Newcomers follow the known nodes in the request's order here, and others are -1."""
        found = self.indexes[kind].find(ids)
        found[found >= 0] += self.rows.ranges[kind].start
        if new.ids and (missed := np.flatnonzero(found < 0)).size:
            others = pa.array([ids[index] for index in missed], pa.string())
            places = find_ids(others, pa.array(new.ids, pa.string()))
            found[missed[places >= 0]] = len(self.rows) + places[places >= 0].astype(np.int64)
        return found

    def _edges(self, table: Table, new: list[Newcomers]) -> Graph:
        """Adds to `new` the nodes that only these edges name."""
        wanted = replace(self.edge_columns, **endpoints(table, self.edge_columns))
        listed = edge_list(table, wanted, EdgeColumns(), True, None, self.notation())
        sides = list(zip((listed.source, listed.destination), (0, len(new) - 1), strict=True))
        ends = [(column.values.to_pylist(), kind) for column, kind in sides]
        edges = np.stack([self._numbers(ids, kind, new[kind]) for ids, kind in ends])
        for (column, kind), numbers in zip(sides, edges, strict=True):
            if self.unknown_nodes[kind] == "error":
                column.refuse(
                    numbers < 0,
                    f"is not a node. Correct it, or list it in --{self.node_keywords[kind]}.",
                )
            self._check_spelling(column, numbers < 0)
        if (edges < 0).any():
            for row, side in np.argwhere(edges.T < 0):
                ids, kind = ends[side]
                new[kind].ids += [ids[row]] * (self.unknown_nodes[kind] == "add")
            for own in new:
                own.ids = list(dict.fromkeys(own.ids))
            edges = np.stack([self._numbers(ids, kind, new[kind]) for ids, kind in ends])
        graph = Graph(edges, self.graph.features, edge_weight=listed.weight, edge_time=listed.time)
        if self.needs.edge_features:
            graph.edge_features = self.edge_features(table)
        if self.needs.edge_types:
            coded = table.column(table.require(self.relation_column, "the relations"))
            graph.edge_type, names = pd.factorize(coded.text.fill_null("").to_numpy())
            graph = with_types(replace(graph, relation_names=list(names)), self.data.spec, False)
        return graph.with_edges((edges >= 0).all(axis=0) & self.are_links(graph))

    # What a reader of tables does in its own way

    relation_column = "edge_type"

    def notation(self) -> Notation:
        return Notation()

    def id_column(self, kind: int) -> str:
        return _USUAL_IDS[0]

    def item_names(self, new: Newcomers) -> pa.Array | None:
        return None

    def are_links(self, graph: Graph) -> np.ndarray | bool:
        """Which of the request's edges count."""
        return True

    def node_features(self, new: list[Newcomers], inputs: Mapping[str, Any]) -> Features:
        """In the order of their numbers. Any that follow from degrees may be left out."""
        (own,), width = new, self.rows.features.shape[1] - self.graph.vectors.get("count", 0)
        order, table = np.argsort(own.numbers), own.table
        if made_features.stored_plan(self.graph.preprocessing) == made_features.IDS:
            return made_features.from_ids(np.array(own.ids)[order]).features
        if self.rows.featureless:
            return np.ones((len(order), width), np.float32)
        assert table is not None
        return _vectors(table, "x", self.data.feature_sources())[order]

    def edge_features(self, table: Table) -> np.ndarray:
        names = [f"edge_attr{index}" for index in range(self.graph.num_edge_features)]
        return _vectors(table, "edge_attr", names)

    def node_example(self, kind: int) -> dict[str, Any]:
        row = self.rows.features[[0]]
        row = row if isinstance(row, np.ndarray) else row.toarray()
        return {} if self.rows.featureless else {"x": row[0].astype(float).tolist()}

    def edge_example(self) -> dict[str, Any]:
        features = self.neighbourhoods.graph.edge_features
        return {} if features is None else {"edge_attr": [0.0] * features.shape[1]}

    def inputs(self) -> dict[str, Any]:
        if not self.keywords:
            return super().inputs()
        kind, columns = self.predicted_kind, self.edge_columns
        name = str(len(self.rows)) if self.rows.ids is None else "newcomer"
        while self.indexes[kind].find([name])[0] >= 0:
            name += "_"
        other = self.rows.taking(np.array(self.rows.ranges[kind - 1][:1])).own_ids[0]
        ends = [name, str(other)][:: -1 if kind else 1]
        edge = {columns.source or "source": ends[0], columns.destination or "destination": ends[1]}
        edge |= {columns.weight: 1.0} if columns.weight else {}
        edge |= {columns.time: self.date()} if columns.time else {}
        if self.needs.edge_types:
            edge[self.relation_column] = self.data.spec.relation_names[0]
        node = {self.id_column(kind): name, **self.node_example(kind)}
        frames = pd.DataFrame([node]), pd.DataFrame([edge | self.edge_example()])
        return super().inputs() | dict(
            zip((self.node_keywords[kind], "edges"), frames, strict=True)
        )


def _is_empty(given: Any) -> bool:
    return isinstance(given, list | pd.DataFrame) and len(given) == 0


def endpoints(table: Table, trained: EdgeColumns) -> dict[str, str]:
    """The columns of training, or else two that are named like endpoints or stand alone."""
    names, ends = table.names or [], [trained.source, trained.destination]
    if all(table.find(name) is None for name in ends):
        pairs = named_pairs(names) or [(0, 1)] * (len(names) == 2 + bool(trained.weight))
        ends = [names[index] for index in pairs[0]] if pairs else ends
    roles = dict(zip(("source", "destination"), ends, strict=True))
    return {role: names[table.require(end or role, f"the {role}s")] for role, end in roles.items()}


def _vectors(table: Table, whole: str, names: list[str]) -> np.ndarray:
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
