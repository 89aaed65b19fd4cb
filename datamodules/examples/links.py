"""The link task's examples: edges held out of message passing, against pairs with no edge."""

from functools import cached_property

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.batching.common_neighbours import check_searchable, without_links
from datamodules.batching.examples import Items
from datamodules.batching.walks import has_edges
from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Split
from datamodules.core.splits import time_borders
from datamodules.core.wants import LINKS
from datamodules.errors import UsageError
from datamodules.examples.link_splits import (
    adjacency_before,
    given_parts,
    held_out_counts,
    links_of_edges,
    per_source,
)
from datamodules.examples.non_links import Unlinked
from datamodules.examples.pairs import STEP_PAIRS, NodePairs, SimilarPairs, check_unbiased, contrast
from datamodules.network.bipartite import end_ranges

#: A step that hides its links copies all others, so an epoch grows with the square of their number.
MAX_HIDDEN_LINKS = 5_000_000
_ALL_LINKED = "Every node is linked to all its candidates, so there is no non-link to learn from."


def undirected_adjacency(data: GraphDataModule, adjacency: Adjacency | None = None) -> Adjacency:
    """The whole graph, or this part, with each pair of nodes joined both ways or not at all."""
    adjacency = adjacency or data.adjacency
    if data.direction == "undirected":
        return adjacency
    return Adjacency.build(adjacency.edges(), adjacency.num_nodes, adjacency.weight, "undirected")


class HeldOutLinks(NodePairs):
    """A link is two different nodes with an edge between them, in either direction.

    With two kinds of node a link has its source first, and a non-link has a link's source.
    """

    def __init__(self, data: GraphDataModule) -> None:
        super().__init__(data)
        #: When validation and test begin, in a split by time.
        self.borders: list[float] | None = None
        self.two_kinds = data.graph.num_sources is not None
        self._hold_out()

    def _hold_out(self) -> None:
        data = self.data
        whole = undirected_adjacency(data)
        links = whole.edges().T
        links = links[links[:, 0] < links[:, 1]]
        trained = self.sees(*links.T)
        rng = np.random.default_rng(data.split_seed + data.split_index)
        #: The part of the split, from 0, in which each link first arose. Set only with repeats.
        self._first_part: np.ndarray | None = None
        if data.repeats and data.split != "time":
            raise UsageError(
                "--data.repeats needs a split by time, which tells a repeat from its first time. "
                "Give --data.time_column, or leave the option out."
            )
        if data.provenance.holds_nothing_out:
            chosen, num_val = np.zeros(0, np.int64), 0
        elif data.graph.edge_part is not None:
            parts = given_parts(data.graph, *links_of_edges(data.graph, links))
            chosen = np.concatenate([np.flatnonzero(parts == part) for part in (1, 2)])
            num_val, trained = int(np.sum(parts == 1)), trained & (parts == 0)
            self.adjacency = without_links(self.adjacency, links[chosen])
        elif data.split == "time":
            total = data.graph.edges.shape[1] if data.repeats else len(links)
            held_out_counts(data.val_size, data.test_size, total)
            chosen, num_val = self._hide_latest(links)
        else:
            num_val, num_test = held_out_counts(data.val_size, data.test_size, len(links))
            chosen, num_val = self._hide_at_random(links, num_val, num_test, rng)
        again = np.zeros(len(chosen), bool)
        if self._first_part is not None:
            again = self._first_part[chosen] <= (np.arange(len(chosen)) >= num_val)
        trained[chosen[~again]] = False
        self._training_links = links[trained]
        # A time decides what is hidden, also where the model has seen it.
        # Having seen a repeated link is no fault, unless first ones show that the border moved.
        new = np.ones(len(chosen), bool)
        if not self._are_new(links[chosen[~again]], int(np.sum(~again[:num_val]))).all():
            new = self._are_new(links[chosen], num_val)
        chosen, num_val = chosen[new], int(new[:num_val].sum())
        held = links[chosen]
        if self.two_kinds:
            absent = self._other_destinations(whole, held[:, 0], rng)
        else:
            absent = _non_links(whole, len(links), len(chosen), rng)
        self._held_out = {
            "val": contrast(held[:num_val], self._given_or(1, absent[:num_val])),
            "test": contrast(held[num_val:], self._given_or(2, absent[num_val:])),
        }

    def _given_or(self, part: int, drawn: np.ndarray) -> np.ndarray:
        """The non-links that came with the split, if any did. Ranking needs one for each link."""
        given = self.data.graph.non_links
        if given is None or not len(drawn) or self.data.wants.examples != LINKS.examples:
            return drawn
        return given[:2, given[2] == part].T if part in given[2] else drawn

    def _hide_at_random(
        self, links: np.ndarray, num_val: int, num_test: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, int]:
        """The validation links and then the test links, and how many the former are."""
        if self.two_kinds:
            chosen = per_source(links[:, 0], num_val + num_test, rng)
        else:
            chosen = rng.choice(len(links), num_val + num_test, replace=False)
        if not self._are_new(links[chosen], num_val).all():
            seen = self.data.provenance.seen(links)
            test, spare = np.split(rng.permutation(np.flatnonzero(seen == 2)), [num_test])
            val = np.append(np.flatnonzero(seen == 1), spare)[:num_val]
            chosen, num_val = np.append(val, test), len(val)
        self.adjacency = without_links(self.adjacency, links[chosen])
        return chosen, num_val

    def _are_new(self, held: np.ndarray, num_val: int) -> np.ndarray:
        """Whether each may be scored in its part, given what a trained model has seen."""
        return self.data.provenance.may_score(held, 1 + (np.arange(len(held)) >= num_val))

    def _hide_latest(self, links: np.ndarray) -> tuple[np.ndarray, int]:
        """The validation links and then the test links, and how many the former are."""
        data, first = self.data, np.full(len(links), np.inf)
        if data.graph.edge_time is None:
            raise UsageError("--data.split time needs the edges' times. Check --data.time_column.")
        edges, link = links_of_edges(data.graph, links)
        times = data.graph.edge_time[edges]
        np.minimum.at(first, link, times)
        if not data.repeats:
            link, times = np.arange(len(links)), first
        self.borders = time_borders(times, data.val_size, data.test_size)
        if data.repeats:
            self._first_part = np.searchsorted(self.borders, first, "right")
        part = np.searchsorted(self.borders, times, "right")
        val, test = (np.unique(link[part == each]) for each in (1, 2))
        self.adjacency = adjacency_before(data.graph, self.borders[0], data.direction)
        # A node that has no edge yet may be known only from a later one.
        present = np.flatnonzero(np.bincount(self.adjacency.edges().ravel()))
        self.pool = present if self.pool is None else np.intersect1d(present, self.pool)
        return np.concatenate([val, test]), len(val)

    def _other_destinations(
        self, whole: Adjacency, sources: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A non-link for each source, or for another one if it is linked to every destination."""
        ends = end_ranges(self.data.graph)[1]
        unlinked = Unlinked(whole, np.arange(ends.start, ends.stop))
        if (full := unlinked.choices[sources] == 0).any():
            if len(others := np.flatnonzero(unlinked.choices[: ends.start])) == 0:
                raise UsageError(_ALL_LINKED)
            sources = np.where(full, rng.choice(others, len(sources)), sources)
        return np.stack([sources, unlinked.draw(sources, rng)], axis=1)

    def split(self, rows: Split) -> Split:
        return Split(self._training_links, self._links_of("val"), self._links_of("test"))

    def held_out(self, stage: str) -> Adjacency:
        """The links of `val` or `test`, both ways."""
        return Adjacency.build(self._links_of(stage).T, self.num_nodes, None, "undirected")

    def known_before(self, stage: str) -> Adjacency:
        """The links, both ways, that are not new in `val` or in `test`."""
        if stage == "val":
            return undirected_adjacency(self.data, self.adjacency)
        edges = np.concatenate([self.adjacency.edges(), self._links_of("val").T], axis=1)
        return Adjacency.build(edges, self.num_nodes, None, "undirected")

    def _links_of(self, stage: str) -> np.ndarray:
        items = self._held_out[stage]
        return items.nodes[items.target > 0]

    @cached_property
    def links(self) -> np.ndarray:
        """Those that training scores."""
        if len(self._training_links) == 0:
            raise UsageError("No link joins two training nodes. Leave --data.inductive out.")
        return self._contrastable(self._training_links) if self.two_kinds else self._training_links

    def _contrastable(self, links: np.ndarray) -> np.ndarray:
        if len(links := links[self._unlinked.choices[links[:, 0]] > 0]) == 0:
            raise UsageError(_ALL_LINKED)
        return links

    @cached_property
    def _unlinked(self) -> Unlinked:
        # Only training edges are ruled out: sparing the held-out ones would give them away.
        nodes = np.arange(self.num_nodes) if self.pool is None else self.pool
        first = end_ranges(self.data.graph)[1].start
        return Unlinked(self.known_before("val"), nodes[nodes >= first])

    @property
    def num_units(self) -> int:
        return len(self.links)

    def num_steps(self) -> int:
        if self._trains_on_links:
            check_unbiased(self.data, "adjacency")
            return super().num_steps()
        return self._similar.num_steps()

    def training(self, seed: int, epoch: int, step: int) -> Items:
        if self._trains_on_links:
            return super().training(seed, epoch, step)
        return self._similar.training(seed, epoch, step)

    @property
    def _trains_on_links(self) -> bool:
        data = self.data
        default = "walk" if data.needs and data.needs.walks else "adjacency"
        return (data.pairs or default) == "adjacency"

    @cached_property
    def _similar(self) -> SimilarPairs:
        similar = SimilarPairs(self.data, self.adjacency)
        similar.pool = self.pool
        return similar

    def evaluation(self, stage: str) -> Items:
        return self._held_out[stage]

    def draw(self, units: np.ndarray, rng: np.random.Generator) -> Items:
        if self.two_kinds:
            sources = np.tile(self.links[units, 0], self.data.negatives)
            others = np.stack([sources, self._unlinked.draw(sources, rng)], axis=1)
            return contrast(self.links[units], others)
        pairs = self.random_nodes(2 * len(units) * self.data.negatives, rng).reshape(-1, 2)
        # Only training edges are ruled out: sparing the held-out ones would give them away.
        known = has_edges(self.adjacency, pairs) | has_edges(self.adjacency, pairs[:, ::-1])
        return contrast(self.links[units], pairs[~known & (pairs[:, 0] != pairs[:, 1])])


class HiddenLinks(HeldOutLinks):
    """For a model whose batches hide the links that they score, and so must leave it others."""

    def __init__(self, data: GraphDataModule) -> None:
        super().__init__(data)
        quarter = -(-len(self._training_links) // 4)
        self.unsampled_batch_size = min(quarter, STEP_PAIRS // 4)
        self.sampled_batch_size = min(quarter, self.sampled_batch_size)

    def num_steps(self) -> int:
        flag = "--model.link_decoder ncn"
        if not self._trains_on_links:
            raise UsageError(f"{flag} learns from the links themselves. Leave --data.pairs out.")
        if (count := self.num_units) > MAX_HIDDEN_LINKS:
            raise UsageError(
                f"{flag} trains on at most {MAX_HIDDEN_LINKS:,} links, and this graph has "
                f"{count:,}. Leave the option out."
            )
        if (steps := super().num_steps()) == 1:
            raise UsageError(
                f"{flag} hides the links of a step from the model, and a step would take all "
                f"{count:,}. Lower --data.batch_size."
            )
        for stage, items in self._held_out.items():
            check_searchable(self.adjacency, items.nodes, f"--data.{stage}_size")
        return steps


def _non_links(
    whole: Adjacency, num_links: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """A uniform sample of `count` different pairs that have no edge."""
    nodes = whole.num_nodes
    num_pairs = nodes * (nodes - 1) // 2
    if count > num_pairs - num_links:
        raise UsageError(
            f"Evaluation needs {count} pairs of nodes with no edge, but the graph has only "
            f"{num_pairs - num_links}. Lower --data.val_size and --data.test_size."
        )
    # Enough different pairs that `count` of them have no edge, at worst or on the first try.
    expected = int(1.2 * count * num_pairs / max(num_pairs - num_links, 1)) + 100
    for size in (expected, count + num_links):
        codes = rng.choice(num_pairs, min(size, num_pairs), replace=False)
        # Each pair is one node and a distance round the circle of nodes, of at most half of it.
        distance, first = np.divmod(codes, nodes)
        pairs = np.sort(np.stack([first, (first + distance + 1) % nodes], 1), axis=1)
        pairs = pairs[~has_edges(whole, pairs)]
        if len(pairs) >= count:
            break
    return pairs[:count]
