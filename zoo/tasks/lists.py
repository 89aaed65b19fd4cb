"""How high each node's held-out links stand in its list of all candidates."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from datamodules.examples.links import HeldOutLinks
from datamodules.network.bipartite import end_ranges
from zoo.decoders import Decoder
from zoo.decoders.dot import Dot
from zoo.outputs.ranks import candidate_scores, entries, popular_for_newcomers, ranks_of
from zoo.tasks.base import Metric
from zoo.tasks.pairs import PairTask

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


class ListTask(PairTask):
    """The part of the link tasks that makes and scores each node's list."""

    table_options = ("pairs", "top_k")
    recall = Metric(
        higher_is_better=True,
        percent=True,
        name="recall@10",
        about="share of a node's held-out links in its top 10",
    )
    ndcg = Metric(
        higher_is_better=True,
        percent=True,
        name="ndcg@10",
        about="like recall@10, but higher places count more",
    )
    mrr = Metric(higher_is_better=True, about="mean of 1 / rank: how near the top links come")
    hits = Metric(
        higher_is_better=True,
        percent=True,
        name="hits@100",
        about="share of held-out links that rank in the top 100",
    )

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self.decoder: Decoder = Dot(0)
        self._remarks: dict[str, str] = {}
        self._newcomers: dict[str, int] = {}

    def measure_lists(
        self, embed: Callable[[], Tensor], data: GraphDataModule, stage: str
    ) -> dict[str, float]:
        """The metrics of each node's list of all candidates."""
        if not self.decoder.ranks_all:
            raise UsageError(
                "This --model.link_decoder is too slow to rank all nodes in every epoch. For "
                "--monitor val/mrr or val/hits@100, add --data.rank_against sampled."
            )
        links = data.examples
        assert isinstance(links, HeldOutLinks)
        lists = lists_of(links, stage)
        self._remarks[""] = "The popularity rows rank the candidates by their links in training."
        if len(lists.nodes) < lists.num_eligible:
            self._remarks[stage] = (
                f"The {stage} rankings are those of a fixed sample: {len(lists.nodes):,} of "
                f"{lists.num_eligible:,} nodes."
            )
        score: Callable[[np.ndarray], Tensor] = partial(
            self.decoder.of_candidates, embed(), candidates=lists.candidates, graph=links.adjacency
        )
        if self.knows_only_links and (new := int((lists.degrees[lists.nodes] == 0).sum())):
            score = popular_for_newcomers(score, lists.degrees, lists.candidates)
            self._newcomers[stage] = new
            self._remarks["new"] = "Newcomers have no link in training, and get the popular list."
        with torch.no_grad():
            return lists.measure(score) | lists.baseline

    def list_counts(self, stage: str) -> dict[str, int]:
        return {"newcomers": self._newcomers[stage]} if stage in self._newcomers else {}

    def remarks(self) -> list[str]:
        return list(self._remarks.values())

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        from zoo.outputs.links import link_table  # It brings DuckDB, which training does not need.

        pairs, top_k = options.get("pairs"), options.get("top_k")
        return link_table(self.decoder, predictions, data, pairs, top_k, self.knows_only_links)
