"""Explanations of a prediction for a whole graph, by its columns and by its nodes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from datamodules.collection.graphs import GraphArrays
from datamodules.collection.sampler import CollectionSampler
from datamodules.core.graph import Features, Graph
from datamodules.errors import UsageError
from zoo.explanations.columns import NARROW, Columns
from zoo.explanations.importance import Cause, Explainer, Explanation, note_unlisted
from zoo.explanations.search import search
from zoo.explanations.values import Values

_DRAWS, _REMOVALS, _DONOR_GRAPHS = 4, 200, 500


class _Taken(NamedTuple):
    """Some graphs, with what `Explainer` reads of a `Field`."""

    nodes: np.ndarray
    outputs: Tensor
    union: Graph
    owners: np.ndarray
    own: Features
    fanout: None = None


class CollectionExplainer(Explainer):
    """A cause is a `column` of the nodes, the edges or the graphs, or a `node`."""

    part, guide = "node", "A node's bar is the change when it is taken out of its graph."

    @property
    def graphs(self) -> GraphArrays:
        assert isinstance(self.data.sampler, CollectionSampler)
        return self.data.sampler.graphs

    def field(self, nodes: np.ndarray) -> Any:
        if (blank := self.rows.blank) is not None:
            if blank[nodes].all():
                raise UsageError(f"Graph {self.id_of(nodes[0])!r} could not be read.")
            nodes = nodes[~blank[nodes]]
        owners = np.repeat(np.arange(len(nodes)), self.graphs.sizes(nodes))
        parts = self.graphs.taking(nodes), owners, self.rows.features[nodes]
        return _Taken(nodes, self._run(*parts), *parts)

    def try_columns(self, near: Any, found: Explanation) -> None:
        union, owners, own = near.union, near.owners, near.own
        graphs = np.random.default_rng(0).permutation(self.graphs.num_graphs)[:_DONOR_GRAPHS]
        donors = self.graphs.taking(np.union1d(graphs, near.nodes))

        def of_nodes(rows: Any) -> Tensor:
            return self._run(replace(union, features=rows), owners, own)

        def of_edges(rows: Any) -> Tensor:
            return self._run(replace(union, edge_features=rows), owners, own)

        names = self.graphs.sources or [f"x{n}" for n in range(union.features.shape[1])]
        tables = [(names, donors.features, union.features, of_nodes)]
        if self.model.encoder.needs.edge_features:
            names = self.graphs.edge_sources or ["edge features"] * union.num_edge_features
            tables.append((names, donors.edge_features, union.edge_features, of_edges))
        if self.task.spec.packed["width"]:
            everyone, names = self.rows.features, self.data.feature_sources()
            tables.append((names, everyone, own, lambda rows: self._run(union, owners, rows)))
        encoder = self.data.dataset.encoding.get("graph_columns")
        total, values = 0, Values(self.data.feature_sources(), encoder)
        for names, pool, rows, run in (table for table in tables if table[2].shape[0]):
            columns = Columns(names, pool, [range(pool.shape[0])])
            total += len(columns.names)

            def effect(group: np.ndarray, given: Any = (columns, rows, run)) -> float:
                outputs, name = list(_swapped(group, *given)), given[0].names[group[0]]
                size, raises = self.change(near, outputs)
                if len(group) == 1 and given[1] is own:
                    found.causes.append(self.column(near, name, outputs, values))
                elif len(group) == 1:
                    found.causes.append(Cause("column", name, 0, size, raises))
                return size

            search(np.argsort(-columns.filled(rows), kind="stable"), effect, NARROW)
        note_unlisted(found, "column", total, "were tried only in groups")

    def try_neighbours(self, near: Any, found: Explanation) -> None:
        graphs, union = self.graphs, near.union
        rows = graphs.nodes_of(near.nodes)

        def effect(group: np.ndarray) -> float:
            kept = ~np.isin(np.arange(len(rows)), group)
            size, raises = self.change(
                near, [self._run(_only(union, kept), near.owners[kept], near.own)]
            )
            if len(group) == 1:
                place, names = int(group[0]), graphs.node_names
                name = str(place) if names is None else None
                if names is not None and graphs.node_codes is not None:
                    name = f"{names[graphs.node_codes[rows[place]]]} {place}"
                elif names is not None:
                    name = str(names[rows[place]])
                found.causes.append(Cause("node", str(name), place, size, raises))
            return size

        search(np.arange(len(rows)), effect, _REMOVALS)
        note_unlisted(found, "node", len(rows), "were tried only in groups")

    def _run(self, union: Graph, owners: np.ndarray, own: Features) -> Tensor:
        sampler = CollectionSampler(
            GraphArrays.of(union, owners, own.shape[0]), own, self.task.spec
        )
        return self.model.outputs_of(sampler, np.arange(own.shape[0])).double()


def _swapped(group: np.ndarray, columns: Columns, rows: Features, run: Any) -> Iterator[Tensor]:
    rng, count = np.random.default_rng(0), rows.shape[0]
    stretches = rng.permuted(np.tile(np.arange(_DRAWS), (count, 1)), axis=1).T
    for quantiles in (stretches + rng.random(stretches.shape)) / _DRAWS:
        yield run(columns.replaced(rows, np.zeros(count, np.int64), group, quantiles))


def _only(union: Graph, kept: np.ndarray) -> Graph:
    edges = kept[union.edges].all(0)
    weight, features = (
        None if each is None else each[edges] for each in (union.edge_weight, union.edge_features)
    )
    number = np.cumsum(kept) - 1
    return Graph(
        number[union.edges[:, edges]], union.features[kept], None, weight, edge_features=features
    )
