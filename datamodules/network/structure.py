"""One graph, whose nodes are the rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from datamodules.batching.dataset import Dataset
from datamodules.batching.sampler import Sampler
from datamodules.batching.structure import Structure, Training
from datamodules.core.adjacency import Adjacency
from datamodules.core.events import Events
from datamodules.core.graph import Features, Graph
from datamodules.core.parallel_edges import adjacency_of, upward_types
from datamodules.core.rows import Rows
from datamodules.core.scaling import columnwise, fit_scaling
from datamodules.core.spec import GraphSpec, Profile
from datamodules.core.target import Target
from datamodules.errors import UsageError
from datamodules.network import made_features, statistics
from datamodules.network.bipartite import kinds_of
from datamodules.network.degrees import degree_inputs
from datamodules.network.sampler import EdgeFeatures, NetworkSampler
from datamodules.network.telling_relations import telling_relations
from datamodules.storage import mapped


@dataclass(eq=False)
class Network(Structure):
    """With a `key`, a large graph's adjacency is stored once for all processes."""

    shape, title = "network", "one graph"
    options = (
        Structure.options
        | {"direction", "fanout", "inductive", "negatives", "rank_against", "repeats"}
        | {"ignore_relations"}
        | {"pairs", "walk_length", "walks_per_node", "window", "p", "q", "hops", "hide_links"}
    )

    graph: Graph
    direction: str
    key: str | None = None

    def dataset(self) -> Dataset:
        dataset = Dataset.of(self.graph, self)
        dataset.rows.kinds = kinds_of(self.graph)
        dataset.rows.predicted_kind = self.graph.preprocessing.get("target_kind")
        if "widths" in self.graph.kinds:
            dataset.rows.returned = slice(len(dataset.rows.predicted))
        return dataset

    @cached_property
    def adjacency(self) -> Adjacency:
        """All edges, in the chosen direction."""
        key, graph = self.key and f"{self.key} {self.direction}", self.graph
        if key and graph.edge_type is not None:
            key += f" {graph.relation_names} {graph.inverse_types}"
        found = mapped.cached_adjacency(key, lambda: adjacency_of(graph, self.direction))
        return replace(found, events=Events.of(graph))

    def links(self, rows: Rows) -> Adjacency:
        return self.adjacency

    def sampler(self, rows: Rows, spec: GraphSpec) -> NetworkSampler:
        edges = EdgeFeatures.of(self.graph, spec.edge_scaling, self.direction)
        return NetworkSampler(self.adjacency, rows.features, spec.scaling, None, edges)

    def for_training(self, sampler: Sampler, visible: np.ndarray | None) -> Sampler:
        assert isinstance(sampler, NetworkSampler)
        return sampler if visible is None else sampler.restricted_to(visible, self._among(visible))

    def inputs(self) -> Iterator[Features | None]:
        # The adjacency is sorted, so the order of the edges' rows does not count.
        graph, adjacency = self.graph, self.adjacency
        yield from (adjacency.indptr, adjacency.cols, adjacency.weight, adjacency.spans)
        if graph.edge_features is not None:
            yield graph.edge_features[adjacency.listed]
        if (types := upward_types(graph, self.direction)) is not None:
            yield from (types[adjacency.listed], np.array(self.relation_names), graph.node_type)
        if graph.edge_time is not None:
            order = np.lexsort((graph.edge_time, *graph.edges))
            yield from (graph.edges[:, order], graph.edge_time[order])

    def checksum(self, rows: Rows) -> str:
        return self.adjacency.checksum()

    def held_out(self) -> np.ndarray | None:
        return self.graph.held_out

    def weights(self) -> np.ndarray | None:
        return self.graph.edge_weight

    @property
    def num_edge_features(self) -> int:
        return self.graph.num_edge_features

    @property
    def relation_names(self) -> list[str]:
        return self.graph.relation_names or []

    def fit(self, spec: GraphSpec, rows: Rows, training: Training) -> GraphSpec:
        visible, edges = training.visible, self.graph.edge_features
        seen = rows.features if visible is None else self._among(visible)
        # The reader of a HeteroData has scaled each kind of node by itself.
        method = "none" if "widths" in self.graph.kinds else training.scaling
        spec = replace(
            spec,
            scaling=fit_scaling(method, seen, training.rows),
            relation_names=self.relation_names,
            inverse_types=self.graph.inverse_types or [],
            kinds=self.graph.kinds,
            vectors=self.graph.vectors,
        )
        if edges is not None and (method := columnwise(training.scaling)) != "none":
            spec = replace(spec, edge_scaling=fit_scaling(method, edges, training.edges()))
        return replace(spec, profile=spec.profile and spec.profile | self._profile(training))

    def check_classes(self, classes: np.ndarray, train: np.ndarray) -> None:
        if found := telling_relations(self.graph, classes, train):
            raise UsageError(
                f"Among the training nodes, the relation {' and '.join(map(repr, found))} gives "
                "the target away: it leads to one node for each class. Leave it out with "
                f'--data.ignore_relations "{found}" or, if it is known before the target is, '
                "pass --data.ignore_relations '[]'."
            )

    def _profile(self, training: Training) -> Profile:
        adjacency, train = self.adjacency, training.rows
        adjacency = adjacency if training.visible is None else adjacency.among(training.visible)
        degrees = adjacency.degree_table[train[self.graph.labelled[train]]].astype(np.float64)
        counts = degrees[:, 0]
        return {
            "size": adjacency.num_nodes + len(adjacency.cols),
            "neighbour_degree": float(counts @ counts / max(counts.sum(), 1)),
            "degree_inputs": degree_inputs(degrees, self.direction),
        }

    def _among(self, visible: np.ndarray) -> Features:
        """The features as they would be without the other nodes."""
        graph = self.graph
        plans = graph.features_from_edges and made_features.stored_plan(graph.preprocessing)
        if not isinstance(plans, list):
            return graph.features
        directed = self.direction != "undirected"
        profile = made_features.degree_profile(graph.edges, graph.num_nodes, directed, visible)
        return made_features.from_degrees(profile, plans).features

    def facts(self, target: Target | None, scaling: str) -> list[tuple[str, str]]:
        graph, stats = self.graph, statistics.graph_stats(self.graph, self.adjacency)
        weighted = "" if graph.edge_weight is None else ", weighted"
        features = f"{graph.features.shape[1]:,} ({stats.feature_density:.1%} non-zero)"
        facts = [
            ("edges", f"{graph.edges.shape[1]:,} listed{weighted}"),
            ("direction", self.direction),
            ("messages", f"{stats.messages:,} per layer ({stats.self_loops:,} self-loops)"),
            ("degree", "min {:,}, median {:g}, mean {:.1f}, max {:,}".format(*stats.degree)),
            ("receive no message", f"{stats.unreached:.1%} of nodes"),
            ("features", f"{features}, scaling {scaling}"),
        ]
        if target is not None and stats.homophily is not None:
            what = "edges within a class" if target.has_classes else "target correlation over edges"
            facts.append(("homophily", f"{stats.homophily:.3f} ({what})"))
        return facts

    def notes(self) -> list[str]:
        adjacency = self.adjacency
        pairs = (len(adjacency.cols) + np.count_nonzero(adjacency.degrees[:, 2])) // 2
        if self.direction != "undirected" or (merged := self.graph.edges.shape[1] - pairs) <= 0:
            return []
        note = f"Undirected: {pairs:,} pairs, after merging {merged:,} repeated or opposite edges"
        weights = "; repeats add up, and the heavier direction counts"
        apart = "; a model that reads edge features merges only equal, opposite ones"
        note += weights if adjacency.weight is not None else ""
        note += "; a model that reads relations keeps them apart" if self.relation_names else ""
        return [note + (apart if self.num_edge_features else "")]
