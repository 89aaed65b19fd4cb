"""The completion task's examples. A triple is a row of head, tail and relation.

So is a query, which asks for its tail. To ask for a head, it is turned round and takes the inverse
relation, whose number follows those of all relations.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.batching.examples import Items
from datamodules.core.graph import Graph, Split
from datamodules.core.parallel_edges import adjacency_of
from datamodules.errors import UsageError
from datamodules.examples.link_splits import given_parts, held_out_counts
from datamodules.examples.pairs import NodePairs

PARTS = Split._fields


@dataclass
class KnowledgeGraph(Graph):
    """A graph whose validation or test triples may be given apart from its edges.

    Attributes:
        given: The triples of `val` or `test`. A part that is missing is drawn from the edges.
        unseen: How many more each part has, with an entity or a relation that the graph lacks.
    """

    given: dict[str, np.ndarray] = field(default_factory=dict)
    unseen: dict[str, int] = field(default_factory=dict)


def distinct(triples: np.ndarray, priority: np.ndarray | None = None) -> np.ndarray:
    """The place of each different triple, in sorted order. Of repeats, the lowest `priority`."""
    order = np.lexsort([*([] if priority is None else [priority]), *triples.T])
    return order[np.diff(triples[order], axis=0, prepend=-1).any(axis=1)]


class HeldOutTriples(NodePairs):
    """An item is a query's two entities, then any sampled ones.

    Its target is its relation and, in training, 1 if that never joins an entity to itself.

    Attributes:
        edges: The graph's edges as triples, with those that are drawn for validation or the test.
        sampled: Whether a step ranks against sampled entities, and not against all.
    """

    def __init__(self, data: GraphDataModule) -> None:
        for option in ("inductive", "pairs", "p", "q", "repeats"):
            if getattr(data, option):
                raise UsageError(f"--data.{option} does not apply to completion. Leave it out.")
        lacks_split = data.split in ("time", "column") and data.graph.edge_part is None
        if lacks_split or data.rank_against != "all":
            raise UsageError(
                "Completion takes a random split or the edges' own, and ranks against all nodes. "
                "Pass --data.split random and --data.rank_against all."
            )
        super().__init__(data)
        graph = data.graph
        given, self.unseen = getattr(graph, "given", {}), getattr(graph, "unseen", {})
        self.num_relations = len(graph.relation_names or ()) or 1
        types = np.zeros_like(graph.edges[0]) if graph.edge_type is None else graph.edge_type
        self.edges = np.column_stack([*graph.edges, types]).astype(np.int64)
        part = self._drawn([stage not in given for stage in PARTS[1:]])
        if len(held := np.flatnonzero(part)):
            part[held[~data.provenance.may_score(self.edges[held], part[held])]] = 0
            self.adjacency = adjacency_of(graph, data.direction, np.flatnonzero(part == 0))
        drawn = (self.edges[part == number] for number in range(3))
        self.parts = Split(*(each[distinct(each)] for each in drawn))
        for stage, own in given.items():
            new = data.provenance.may_score(own, np.full(len(own), PARTS.index(stage)))
            self.parts = self.parts._replace(**{stage: own[new]})
        self.known = np.concatenate([self.edges, *given.values()])
        self.sampled = data.negatives < self.num_nodes or data.fanout is not None
        if not self.sampled:
            self.whole_graph_share = 0.0
        elif data.needs and not data.needs.hops:
            self.whole_graph_share = np.inf  # A step then costs the same on a graph of any size.

    def _drawn(self, wanted: list[bool]) -> np.ndarray:
        """Each edge's part. Every entity and relation keeps a triple in training."""
        data, edges = self.data, self.edges
        if data.provenance.holds_nothing_out or not any(wanted):
            return np.zeros(len(edges), np.int8)
        # An edge that the graph lists again, or turned round as a mirror, would give itself away.
        turned = edges[:, [1, 0, 2]]
        turned[:, 2] = np.array(data.graph.inverse_types or [0])[edges[:, 2]]
        symmetric = edges[:, 2] == turned[:, 2]
        is_first = np.where(symmetric, edges[:, 0] < edges[:, 1], edges[:, 2] < turned[:, 2])
        either = np.where(is_first[:, None], edges, turned)
        facts, fact_of = np.unique(either, axis=0, return_inverse=True)
        fact_of = fact_of.ravel()
        if data.graph.edge_part is not None:
            return given_parts(data.graph, np.arange(len(edges)), fact_of).clip(0)[fact_of]
        sizes = data.val_size * wanted[0], data.test_size * wanted[1]
        num_val, num_test = held_out_counts(*sizes, len(facts))
        order = np.random.default_rng(data.split_seed + data.split_index).permutation(len(facts))
        # Training keeps the first fact that mentions each entity or relation.
        mentions = facts[order] + [0, 0, self.num_nodes]
        spare = np.delete(order, np.unique(mentions, return_index=True)[1] // 3)
        if len(spare) < num_val + num_test:
            raise UsageError(
                f"Each entity and relation keeps a triple for training, which leaves "
                f"{len(spare):,} to hold out, and not {num_val + num_test:,}. Lower "
                "--data.val_size and --data.test_size."
            )
        part = np.zeros(len(facts), np.int8)
        part[spare[len(spare) - num_val - num_test :]] = np.repeat([1, 2], [num_val, num_test])
        return part[fact_of]

    def split(self, rows: Split) -> Split:
        return self.parts

    def queries(self, triples: np.ndarray) -> np.ndarray:
        """Those for the tails, and then those for the heads."""
        return np.concatenate([triples, triples[:, [1, 0, 2]] + [0, 0, self.num_relations]])

    @cached_property
    def trained(self) -> np.ndarray:
        """The queries of training."""
        return self.queries(self.parts.train)

    @property
    def num_units(self) -> int:
        return len(self.trained)

    @cached_property
    def batch_size(self) -> int:
        data = self.data
        # Messages over the whole graph cost the same for any number of queries.
        most = 4096 if data.needs and data.needs.hops and not data.fanout else 512
        return data.batch_size or int(np.clip(self.num_units // 16, 32, most))

    @cached_property
    def _has_no_loop(self) -> np.ndarray:
        heads, tails, relations = self.trained.T
        return np.bincount(relations[heads == tails], minlength=2 * self.num_relations) == 0

    def draw(self, units: np.ndarray, rng: np.random.Generator) -> Items:
        queries = self.trained[units]
        each = -(-self.data.negatives // len(units)) if self.sampled else 0
        others = self.random_nodes(len(units) * each, rng).reshape(len(units), each)
        target = np.column_stack([queries[:, 2], self._has_no_loop[queries[:, 2]]])
        return Items(np.hstack([queries[:, :2], others]), target)

    def evaluation(self, stage: str) -> Items:
        triples = getattr(self.parts, stage)
        return Items(triples[:, :2], triples[:, 2:])
