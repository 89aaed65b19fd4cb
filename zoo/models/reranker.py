from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import lightgbm
import numpy as np
import torch

from datamodules.core.histories import Histories, Round
from datamodules.core.spec import GraphSpec
from datamodules.errors import check_range
from datamodules.examples.rounds import Rounds
from zoo.models import list_signals as signals
from zoo.models.ease import EASE
from zoo.models.item_knn import ItemKNN
from zoo.models.recommender import Choices, Recommender
from zoo.models.trees import tree_threads
from zoo.outputs.ranks import Scorer, stretches, top
from zoo.tasks.list_metrics import Settings, choose, measure
from zoo.tasks.list_rules import chosen_history, chosen_trend, from_history, popular, popularity
from zoo.values import SearchSpace

#: Past this many users and items, its EASE knows only so many items, the most popular.
EASE_ITEMS = 4000
#: The trees learn from at most so many lists, and are validated on half as many.
MAX_LISTS = 6000
#: With fewer lists of users without history to learn from, such users get the popular list.
MIN_NEWCOMERS = 100
#: Validation follows each stage of so many trees. After `_PATIENCE` without gain, growing stops.
_STAGE, _PATIENCE = 20, 3
#: Candidates score more than this, and the other items at most this.
_FLOOR = 1e-3
_OPTIONS = {
    "objective": "lambdarank",
    "lambdarank_truncation_level": 20,
    "eval_at": [10],
    "learning_rate": 0.08,
    "min_data_in_leaf": 50,
    "feature_fraction_bynode": 0.3,
    "extra_trees": True,
    "lambda_l2": 10.0,
    "max_bin": 63,
    "force_col_wise": True,
    "deterministic": True,
    "verbosity": -1,
}


def _ease(moment: Round, settings: Settings) -> Scorer:
    """Times a power of what is popular now, a product that trees would need many lists to learn."""
    score = EASE.scorer(moment.once(_for_ease), settings)
    counts = moment.once(popularity, settings["trend"])
    factors = (counts / counts.max()).clip(1e-6) ** settings["lift"]
    return lambda some: score(some) * factors


def _for_ease(moment: Round) -> Round:
    past = moment.past
    if min(int(np.count_nonzero(past.sizes)), past.num_items) > EASE_ITEMS:
        kept = np.argsort(-popularity(moment, np.inf), kind="stable")[:EASE_ITEMS]
        past = past.keeping(np.isin(past.items, kept))
    return replace(moment, past=past)


_SCORERS = {"Popular": popular, "history": from_history, "ItemKNN": ItemKNN.scorer, "EASE": _ease}


class Shortlist:
    """The best items of each simple model in one round, with a row of numbers for each."""

    def __init__(self, moment: Round, chosen: dict[str, Any]) -> None:
        self.moment, self.chosen, ease = moment, chosen, chosen["parts"]["EASE"]
        self.scorers = [_SCORERS[name](moment, own) for name, own in chosen["parts"].items()]
        if chosen["items"]:
            self.scorers.append(signals.by_content(moment, ease["half_life"]))
        if chosen["users"]:
            self.scorers.append(signals.by_peers(moment, ease["trend"], chosen["users"]))
        with np.errstate(all="ignore"):
            columns = [*signals.of_items(moment, ease["trend"], chosen["items"])]
        self.items = np.array(columns, np.float32).T
        # That an item nobody has taken is in the data may only tell that someone will.
        self.untaken = np.flatnonzero(popularity(moment, np.inf) == 0)

    def table(self, some: Histories) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each candidate's row of `some`, its item, and its numbers."""
        dense, tops, count = [], [], self.chosen["candidates"]
        for index, score in enumerate(self.scorers):
            dense.append(scores := self.moment.bar(score(some), some))
            scores[:, self.untaken] = -np.inf
            tops.append(top(scores, count // 3 if index else count))
        codes = [(np.arange(len(some))[:, None] * some.num_items + i)[b > -np.inf] for b, i in tops]
        pairs = np.unique(np.concatenate(codes))
        (rows, items), columns = np.divmod(pairs, some.num_items), []
        with np.errstate(all="ignore"):
            for scores, (best, _), own in zip(dense, tops, codes, strict=True):
                rank = np.full(len(rows), 2 * count)
                rank[pairs.searchsorted(own)] = np.nonzero(best > -np.inf)[1]
                columns += [rank, scores[rows, items] / best[rows, 0], scores[rows, items]]
            columns += [each[rows] for each in signals.of_users(some, self.chosen["users"])]
            if self.chosen["repeats"] and len(rows):
                columns += signals.of_pairs(some, rows, items)
        return rows, items, np.hstack([np.array(columns, np.float32).T, self.items[items]])


def _start(table: np.ndarray) -> np.ndarray:
    """The score before any tree, which keeps the order of the best simple model."""
    return -0.5 * np.log(table[:, 0] + 3)


def _examples(rounds: list[Round], chosen: dict[str, Any], most: int) -> lightgbm.Dataset | None:
    """The shortlists that hold a wanted item, since the others say nothing about the order."""
    parts = []
    for moment in rounds:
        assert moment.wanted is not None
        shortlist = Shortlist(replace(moment), chosen)  # What a copy computes is not kept.
        users = moment.users[torch.randperm(len(moment.users)).numpy()[: most // len(rounds) or 1]]
        for some in stretches(moment.past.take(users)):
            rows, items, table = shortlist.table(some)
            wanted = moment.wanted[some.users].toarray()[rows, items] > 0
            useful = np.isin(rows, rows[wanted])
            sizes = np.unique(rows[useful], return_counts=True)[1]
            parts += [(table[useful], wanted[useful], sizes)] if len(sizes) else []
    if not parts:
        return None
    table, wanted, sizes = map(np.concatenate, zip(*parts, strict=True))
    return lightgbm.Dataset(table, wanted, group=sizes, init_score=_start(table))


class Reranker(Recommender):
    """Boosted trees (LightGBM) reorder the best items of Popular, ItemKNN, EASE and the user's own.

    They read those models' scores, trends and seasons, the user's habits, and the columns of users
    and items. If validation shows no gain, the best of the simple models makes the lists.

    Args:
        candidates: How many items the best simple model proposes. Each other adds a third as many.
        trees: The most trees. Validation decides how many are kept.
        leaves: The most leaves of a tree.
    """

    citation = "Burges, 2010"
    search_space: ClassVar[SearchSpace] = {"candidates": [30, 60, 120], "leaves": [4, 8, 16, 31]}

    def __init__(self, candidates: int = 60, trees: int = 300, leaves: int = 16) -> None:
        super().__init__()
        check_range("--model.candidates", candidates, at_least=10, at_most=1000)
        check_range("--model.trees", trees, at_least=1)
        check_range("--model.leaves", leaves, at_least=2, at_most=4096)

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Choices:
        encoder = super().build_encoder(spec, out_width)
        encoder.needs = replace(encoder.needs, features=True)
        return encoder

    @staticmethod
    def scorer(moment: Round, settings: dict[str, Any]) -> Scorer:
        if not settings["forest"]:
            name, own = next(iter(settings["parts"].items()))
            return _SCORERS[name](moment, own)
        shortlist = Shortlist(moment, settings)
        forest = lightgbm.Booster(model_str=settings["forest"])

        def score(some: Histories) -> np.ndarray:
            """The other items follow the candidates, in the best simple model's order."""
            scores, (rows, items, table) = shortlist.scorers[0](some), shortlist.table(some)
            scores *= _FLOOR / scores.max(axis=1, keepdims=True).clip(_FLOOR)
            if len(rows):
                moves = forest.predict(table, num_threads=tree_threads())
                scores[rows, items] = _FLOOR + np.exp(_start(table) + moves)
            if not settings["ranks_newcomers"] and len(new := np.flatnonzero(some.sizes == 0)):
                scores[new] = popular(moment, settings["parts"]["Popular"])(some.take(new))
            return scores

        return score

    def learn_from(self, rounds: Rounds) -> dict[str, Any]:
        choosing, first = rounds.for_choosing(), rounds("val")[0]
        ease = {**EASE.grids(choosing), "damping": [0.25, 0.0]}
        ease["lift"] = [0.0, 0.25, 0.5, 1.0] if rounds.timed else [0.0]
        found = {
            "Popular": chosen_trend(choosing),
            "ItemKNN": choose(ItemKNN.scorer, ItemKNN.grids(choosing), choosing, ItemKNN.costly),
            "EASE": choose(_ease, ease, choosing, EASE.costly),
        } | ({"history": chosen_history(choosing)} if first.repeats else {})
        names = sorted(found, key=lambda name: -found[name][1])
        alone = {
            "parts": {name: found[name][0] for name in names},
            "users": signals.useful_columns(first.past.columns),
            "items": signals.useful_columns(first.item_columns),
            "candidates": self.hparams["candidates"],
            "repeats": first.repeats,
            "forest": "",
        }
        # Without validation, the latest round of training takes its place.
        training = rounds("train")[: None if set(choosing) & set(rounds("val")) else -1]
        newcomers = sum(int(np.sum(each.past.sizes[each.users] == 0)) for each in training)
        alone["ranks_newcomers"] = newcomers >= MIN_NEWCOMERS
        learnt = _examples(training, alone, MAX_LISTS)
        if learnt is None or (checked := _examples(choosing, alone, MAX_LISTS // 2)) is None:
            return alone
        both = alone | {"forest": self._grown(learnt, checked)}
        score = measure(partial(self.scorer, settings=both), choosing, "choosing")["ndcg@10"]
        return both if score > found[names[0]][1] else alone

    def _grown(self, learnt: lightgbm.Dataset, checked: lightgbm.Dataset) -> str:
        own = {"num_leaves": self.hparams["leaves"], "seed": int(torch.randint(2**31 - 1, ()))}
        forest = lightgbm.Booster(_OPTIONS | own | {"num_threads": tree_threads()}, learnt)
        forest.add_valid(checked.set_reference(learnt), "val")
        scores: dict[int, float] = {}
        for count in range(1, self.hparams["trees"] + 1):
            forest.update()
            if count % _STAGE == 0 or count == self.hparams["trees"]:
                scores[count] = forest.eval_valid()[0][2]
                if count >= (best := max(scores, key=scores.__getitem__)) + _PATIENCE * _STAGE:
                    break
        return forest.model_to_string(best)

    @property
    def shown_choices(self) -> str:
        chosen = self.encoder.chosen
        first, trees = next(iter(chosen["parts"])), chosen["forest"].count("\nTree=")
        return f"{trees} trees, on top of {first}" if trees else f"{first}, as trees gave no gain"
