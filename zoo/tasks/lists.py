"""How high each node's held-out links stand in its list of all candidates."""

from collections.abc import Callable
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from datamodules.examples.links import HeldOutLinks
from datamodules.network.bipartite import end_ranges
from zoo.outputs.ranks import candidate_scores, entries, ranks_of

NAMES = ("recall@10", "ndcg@10", "mrr", "hits@100")
#: Before a metric's name, it stands for the baseline that lists the most linked candidates first.
BASELINE = "popularity_"
#: Past this many scores, a stage ranks for a sample of the nodes. Validation runs every epoch.
MAX_SCORES = {"val": 2**30, "test": 2**33}
MIN_SAMPLE = 1000
_GAINS = 1 / np.log2(np.arange(10) + 2)


class Lists:
    """The lists of one stage.

    Attributes:
        nodes: Those whose lists are scored.
        num_eligible: How many nodes have a held-out link.
    """

    def __init__(self, links: HeldOutLinks, stage: str) -> None:
        self.degrees = np.diff(links.known_before("val").indptr)
        self.wanted, self.known = links.held_out(stage), links.known_before(stage)
        starts, self.candidates = end_ranges(links.data.graph)
        self.nodes = np.flatnonzero(np.diff(self.wanted.indptr)[: len(starts)])
        self.num_eligible = len(self.nodes)
        if len(self.nodes) > (most := max(MIN_SAMPLE, MAX_SCORES[stage] // len(self.candidates))):
            rng = np.random.default_rng(links.data.split_seed)
            self.nodes = np.sort(rng.choice(self.nodes, most, replace=False))

    def measure(self, score: Callable[[np.ndarray], Tensor]) -> dict[str, float]:
        """`score` gives some nodes' rows of scores, with a column for each candidate."""
        parts = []
        for rows, scores in candidate_scores(score, self.nodes, self.candidates, self.known):
            owners, wanted = entries(self.wanted, self.nodes[rows])
            parts.append(ranks_of(scores, owners, wanted - self.candidates.start))
        ranks, sizes = np.concatenate(parts), np.diff(self.wanted.indptr)[self.nodes]
        starts = np.cumsum(sizes) - sizes
        gains = np.where(ranks <= 10, 1 / np.log2(ranks + 1), 0)
        values = (
            np.add.reduceat(ranks <= 10, starts, dtype=float) / sizes,
            np.add.reduceat(gains, starts) / np.cumsum(_GAINS)[sizes.clip(max=10) - 1],
            1 / np.minimum.reduceat(ranks, starts),
            ranks <= 100,
        )
        return {name: float(each.mean()) for name, each in zip(NAMES, values, strict=True)}

    @cached_property
    def baseline(self) -> dict[str, float]:
        degrees = torch.from_numpy(self.degrees[self.candidates]).float()
        found = self.measure(lambda nodes: degrees.repeat(len(nodes), 1))
        return {BASELINE + name: value for name, value in found.items()}


_made: WeakKeyDictionary[HeldOutLinks, dict[str, Lists]] = WeakKeyDictionary()


def lists_of(links: HeldOutLinks, stage: str) -> Lists:
    """Made once for each split, and never kept on a model, which may be copied or pickled."""
    stages = _made.setdefault(links, {})
    if stage not in stages:
        stages[stage] = Lists(links, stage)
    return stages[stage]
