"""The part of the link tasks that makes and scores each node's list."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.core.adjacency import Adjacency
from datamodules.core.histories import Histories, Round
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.decoders import Decoder
from zoo.decoders.dot import Dot
from zoo.ops.backends import widened
from zoo.outputs.ranks import Scorer
from zoo.tasks.base import Metric
from zoo.tasks.list_metrics import measure, sampled_users
from zoo.tasks.list_rules import chosen_history, chosen_trend, from_history, popular
from zoo.tasks.pairs import PairTask

NAMES = ("recall@10", "ndcg@10", "map@10", "mrr", "hits@100", "coverage@10")
#: Before a metric's name, it stands for the baseline that lists what is popular now.
BASELINE = "popularity_"
#: For `top_k`, even a slow decoder runs on every pair of nodes, so their number is limited.
MAX_DECODED_NODES = 10_000


def _share(name: str, about: str) -> Metric:
    return Metric(higher_is_better=True, percent=True, name=name, about=about)


class ListTask(PairTask):
    """Lists come from the decoder, or from the `recommender` of a model without vectors."""

    table_options = ("pairs", "top_k")
    always_ranks = False
    recall = _share("recall@10", "share of a node's held-out links in its top 10")
    ndcg = _share("ndcg@10", "like recall@10, but higher places count more")
    map = _share("map@10", "mean precision at the hits in the top 10")
    mrr = Metric(higher_is_better=True, about="mean of 1 / rank: how near the top links come")
    hits = _share("hits@100", "share of held-out links that rank in the top 100")
    coverage = _share("coverage@10", "share of the catalogue that is in someone's top 10")

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self.decoder: Decoder = Dot(0)
        self.recommender: Callable[[Round], Scorer] | None = None
        self._remarks: dict[str, str] = {}
        self._counts: dict[str, dict[str, int]] = {}

    def measure_lists(
        self, embed: Callable[..., Tensor], data: GraphDataModule, stage: str
    ) -> dict[str, float]:
        """The metrics of each user's list of all items. `embed` may be given other edges."""
        if not self.decoder.ranks_all:
            raise UsageError(
                "This --model.link_decoder is too slow to rank all nodes in every epoch. For "
                "--monitor val/mrr or val/hits@100, add --data.rank_against sampled."
            )
        scorer = partial(self.held_out_scorer, embed, data)
        rounds, known = data.rounds(stage), data.rounds.known
        self._note(data, stage, known[np.concatenate(sampled_users(rounds, stage))])
        baseline = rounds[0].once(_popular_metrics, data, stage)
        shown = {BASELINE + name: baseline[name] for name in NAMES if name != "coverage@10"}
        return measure(scorer, rounds, stage, known) | shown

    def held_out_scorer(
        self, embed: Callable[..., Tensor], data: GraphDataModule, moment: Round
    ) -> Scorer:
        """The scorer for a round of validation or the test."""
        if self.recommender:
            return self.recommender(moment)
        edges = data.rounds.adjacency(moment)
        vectors = embed(edges) if edges else embed()
        return self.of_vectors(vectors, edges or data.examples.adjacency, data, moment)

    def _note(self, data: GraphDataModule, stage: str, known: np.ndarray) -> None:
        self._counts[stage] = {"known users": int(known.sum()), "newcomers": int(np.sum(~known))}
        trend = chosen_trend(data.rounds.for_choosing())[0]["trend"]
        recent = f", with a half-life of {trend:,.10g} (days, for dates)" * (trend < np.inf)
        self._remarks[""] = f"The popularity rows rank the items by their users so far{recent}."
        if not known.all():
            self._remarks["new"] = "Newcomers are the users who have no link in training."
        if len(known) < (total := sum(len(each.users) for each in data.rounds(stage))):
            self._remarks[stage] = (
                f"The {stage} rankings are those of a fixed sample: {len(known):,} of "
                f"{total:,} nodes."
            )

    def of_vectors(
        self, vectors: Tensor, edges: Adjacency, data: GraphDataModule, moment: Round
    ) -> Scorer:
        """The decoder's scores, or the popular list where the model knows nothing of a user."""

        @torch.no_grad()
        def score(some: Histories) -> np.ndarray:
            rows = self.decoder.of_candidates(vectors, some.users, data.rounds.items, edges).numpy()
            if len(blank := self._blank(vectors, some)):
                rows[blank] = _fallback(data, moment)(some.take(blank))
            return rows

        return score

    def _blank(self, vectors: Tensor, some: Histories) -> np.ndarray:
        """The rows of `some` that get the popular list."""
        unknown = (some.sizes == 0) | ~vectors[some.users].numpy().any(axis=1)
        return np.flatnonzero(unknown & (self.knows_only_links or self.always_ranks))

    def rule_metrics(self, data: GraphDataModule, stage: str) -> dict[str, dict[str, float]]:
        """The popular list's or, with repeats and if it validates better, the own history's."""
        if stage not in self._counts:
            return {}
        rounds, choosing = data.rounds(stage), data.rounds.for_choosing()
        if data.repeats and (own := chosen_history(choosing))[1] > chosen_trend(choosing)[1]:
            scorer = partial(from_history, settings=own[0])
            return {"what the user had before": measure(scorer, rounds, stage, data.rounds.known)}
        return {"what is popular now": rounds[0].once(_popular_metrics, data, stage)}

    def note_choices(self, choices: str) -> None:
        if choices:
            self._remarks["choices"] = f"The model uses {choices}."

    def list_counts(self, stage: str) -> dict[str, int]:
        return self._counts.get(stage, {})

    def remarks(self) -> list[str]:
        return list(self._remarks.values())

    def by_torch(self, data: GraphDataModule) -> bool:
        """Whether ties keep the order that stored models gave them, and not that of the metrics."""
        return not (self.recommender or data.dataset.report.question)

    def scorer(self, data: GraphDataModule, predictions: Tensor) -> Scorer:
        """The scorer for `zoo predict`, given every node's vector."""
        (moment,) = data.rounds("predict")
        if self.recommender:
            return self.recommender(moment)
        return self.of_vectors(widened(predictions.detach().cpu()), data.adjacency, data, moment)

    @torch.no_grad()
    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        """A predictor gives node numbers as `users` or `pairs`, and in `kept` its own cache."""
        from zoo.outputs import links  # It brings DuckDB, which training does not need.

        pairs, top_k = options.get("pairs"), options.get("top_k")
        if pairs is not None and top_k is not None:
            raise UsageError("Give either --pairs or --top_k, not both.")
        if "score" not in (kept := options.get("kept", {})):
            kept["score"] = self.scorer(data, predictions)
        score = kept["score"]
        if pairs is None:
            if not self.decoder.ranks_all and len(predictions) > MAX_DECODED_NODES:
                raise UsageError(
                    f"This model's decoder can list new links for at most {MAX_DECODED_NODES:,} "
                    f"nodes, and the graph has {len(predictions):,}. Score chosen pairs with "
                    "--pairs."
                )
            return links.list_table(score, data, top_k, options.get("users"), self.by_torch(data))

        def of_pairs(found: np.ndarray) -> np.ndarray:
            if self.recommender:
                return links.scores_of_pairs(score, data, found)
            vectors = widened(predictions.detach().cpu())
            scores = self.decoder.of_pairs(vectors, found, data.adjacency).numpy()
            (moment,) = data.rounds("predict")
            users = np.unique(found[:, 0])
            blank = users[self._blank(vectors, moment.past.take(users))]
            if len(rows := np.flatnonzero(np.isin(found[:, 0], blank))):
                scores[rows] = links.scores_of_pairs(_fallback(data, moment), data, found[rows])
            return scores

        return links.pair_table(of_pairs, data, pairs)

    @property
    def scores_pairs_alone(self) -> bool:
        """Whether a pair's score follows from its two vectors, whatever else the graph holds."""
        reads_graph = type(self.decoder).of_pairs is not Decoder.of_pairs
        return not (reads_graph or self.recommender or self.knows_only_links or self.always_ranks)


def _fallback(data: GraphDataModule, moment: Round) -> Scorer:
    """The popular list. Data to predict for has no validation, and may be too small to split."""
    choosing = data.rounds.for_choosing("predict" if moment.wanted is None else "val")
    return popular(moment, chosen_trend(choosing)[0])


def _popular_metrics(first: Round, data: GraphDataModule, stage: str) -> dict[str, float]:
    """Called through `first.once`, so that it is computed in one epoch only."""
    return measure(partial(_fallback, data), data.rounds(stage), stage, data.rounds.known)
