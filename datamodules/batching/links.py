"""The link task's examples: edges held out of message passing, against pairs with no edge."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from datamodules.batching.examples import Items
from datamodules.batching.pairs import NodePairs, SimilarPairs, check_unbiased, contrast
from datamodules.batching.walks import has_edges
from datamodules.errors import UsageError
from datamodules.graphs.adjacency import Adjacency

if TYPE_CHECKING:
    from datamodules.base import GraphDataModule


def undirected_adjacency(data: "GraphDataModule") -> Adjacency:
    """The whole graph with each pair of nodes joined both ways, or not at all."""
    adjacency = data.adjacency
    if data.direction == "undirected":
        return adjacency
    return Adjacency.build(adjacency.edges(), adjacency.num_nodes, adjacency.weight, "undirected")


class HeldOutLinks(NodePairs):
    """A link is two different nodes with an edge between them, in either direction."""

    def __init__(self, data: "GraphDataModule") -> None:
        super().__init__(data)
        whole = undirected_adjacency(data)
        links = whole.edges().T
        links = links[links[:, 0] < links[:, 1]]
        num_val, num_test = (_count(size, len(links)) for size in (data.val_size, data.test_size))
        if num_val + num_test >= len(links):
            raise UsageError(
                f"{num_val} validation and {num_test} test links leave none of the graph's "
                f"{len(links)} for training. Lower --data.val_size or --data.test_size."
            )
        rng = np.random.default_rng(data.split_seed + data.split_index)
        chosen = rng.choice(len(links), num_val + num_test, replace=False)
        held, absent = links[chosen], _non_links(whole, len(links), len(chosen), rng)
        self._held_out = {
            "val": contrast(held[:num_val], absent[:num_val]),
            "test": contrast(held[num_val:], absent[num_val:]),
        }
        hidden = Adjacency.build(held.T, self.num_nodes, None, "undirected")
        self.adjacency = data.adjacency.keeping(~has_edges(hidden, data.adjacency.edges().T))
        trained = self.sees(*links.T)
        trained[chosen] = False
        self.links = links[trained]

    @property
    def num_units(self) -> int:
        if len(self.links) == 0:
            raise UsageError("No link joins two training nodes. Leave --data.inductive out.")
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
        return SimilarPairs(self.data, self.adjacency)

    def evaluation(self, stage: str) -> Items:
        return self._held_out[stage]

    def draw(self, units: np.ndarray, rng: np.random.Generator) -> Items:
        pairs = self.random_nodes(2 * len(units) * self.data.negatives, rng).reshape(-1, 2)
        # Only training edges are ruled out: sparing the held-out ones would give them away.
        known = has_edges(self.adjacency, pairs) | has_edges(self.adjacency, pairs[:, ::-1])
        return contrast(self.links[units], pairs[~known & (pairs[:, 0] != pairs[:, 1])])


def _count(size: float, total: int) -> int:
    return int(size) if size >= 1 or size == 0 else max(1, round(size * total))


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
