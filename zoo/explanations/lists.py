"""Which of a user's items led to each of their suggestions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from datamodules.base import GraphDataModule
from datamodules.core.histories import Histories
from datamodules.errors import UsageError
from zoo.explanations.importance import Cause, Explainer, Explanation
from zoo.explanations.search import search
from zoo.models.ease import EASE
from zoo.models.item_knn import ItemKNN
from zoo.module import GraphModule
from zoo.outputs.links import DEFAULT_TOP_K
from zoo.outputs.ranks import best_items
from zoo.tasks.lists import ListTask

_LEAST_TRIES, _RESCORINGS = 32, 300
#: Gives the suggestions' scores without some of the user's items.
Without = Callable[[np.ndarray], np.ndarray]


def latest_first(history: Histories) -> np.ndarray:
    """One user's items, each once."""
    order = np.argsort(history.items if history.ages is None else history.ages, kind="stable")
    return np.array(list(dict.fromkeys(history.items[order])), np.int64)


def item_titles(data: GraphDataModule, items: np.ndarray) -> list[str]:
    """Each one's id, after any name."""
    ids = data.dataset.rows.own_ids.take(items + data.rounds.items.start)
    names = data.graph.item_names
    named = [None] * len(items) if names is None else names.take(items).to_pylist()
    return [f"{name} ({i})" if name else str(i) for name, i in zip(named, ids, strict=True)]


def user_title(data: GraphDataModule, user: int) -> str:
    (name, ids), *_ = _user_columns(data, [user]).items()
    return f"{'User' if name == 'node_id' else name} {ids[0]}"


def _user_columns(data: GraphDataModule, users: list[int]) -> dict[str, pa.Array]:
    """Those that `zoo predict` has for them, but with `node_id` as in other explanations."""
    ids = data.dataset.rows.own_ids.take(pa.array(users, pa.int64()))
    *columns, _ = data.dataset.structure.pair_columns(ids, ids).items()
    return {"node_id" if name == "source" else name: each for name, each in columns}


@dataclass(kw_only=True)
class Suggestion(Explanation):
    """The item with the id `item`, at its `rank` in the list of the user `node`."""

    item: str
    rank: int

    def reason(self, cause: Cause) -> str | None:
        if cause.effect:
            return f"{cause.fact} {cause.effect} the score of {self.subject}"
        return f"none of the user's items leads to {self.subject}, but what other users took"


class ListExplainer(Explainer):
    task: ListTask
    part = "item"
    guide = "A number is how much a suggestion's score would fall without that item."

    def __init__(self, model: GraphModule, data: GraphDataModule) -> None:
        super().__init__(model, data)
        self.predicted, self.first_item = data.rounds.users, data.rounds.items.start
        (self.moment,) = data.rounds("predict")
        self.score = self.task.scorer(
            data, model.outputs_of(data.sampler, np.arange(len(self.ids)))
        )

    @staticmethod
    def serves(model: GraphModule) -> bool:
        return isinstance(model.task, ListTask) and model.task.decoder.ranks_all

    @property
    def unit(self) -> str:
        return "change in the suggestion's score"

    def overall(self, among: np.ndarray | None = None) -> Explanation:
        raise UsageError(
            f"Suggestions are explained for each user. Name some, as in --nodes {self.id_of(0)}."
        )

    def title(self, node: int) -> str:
        columns = _user_columns(self.data, [node])
        return user_title(self.data, node) + (
            f" on {columns['time'][0]}" if "time" in columns else ""
        )

    def about(self, node: int) -> list[Explanation]:
        if node not in self.moment.users:
            raise UsageError(f"{self.title(node)} gets no list, being unknown or inactive.")
        history = self.moment.past.take(np.array([node]))
        (scores,), (items,) = best_items(self.score, self.moment, history, DEFAULT_TOP_K)
        items, ids = items[np.isfinite(scores)], self.ids[self.first_item :]
        found = [
            Suggestion(node, title, f"{scores[n]:.4g}", item=str(ids[items[n]]), rank=n + 1)
            for n, title in enumerate(item_titles(self.data, items))
        ]
        had, counts = np.unique(history.items, return_counts=True)
        changes = self._changes(history, items, found[0].notes) if found and len(had) else {}
        for item, count, title in zip(had, counts, item_titles(self.data, had), strict=True):
            fact = f"having had {title}" + f" {count:,} times" * int(count > 1)
            for each, change in zip(found, changes.get(item, ()), strict=False):
                cause = Cause("item", str(ids[item]), item, abs(change), change > 0, fact)
                each.causes += [cause] * bool(change)
        for each in found:
            each.causes.sort(key=lambda cause: -cause.importance)
            each.causes = each.causes or [Cause("others", "other users", 0, 0.0, None)]
        return [*found]

    def _changes(
        self, history: Histories, items: np.ndarray, notes: list[str]
    ) -> dict[int, list[float]]:
        """By item of the history, how much higher each of the scores is with it."""
        if self.task.recommender:
            without, tries = self._rescoring(history, items)
        else:
            without, tries = self._cutting(history, items, notes)
        latest_first = history.items[
            np.argsort(history.items if history.ages is None else history.ages)
        ]
        had = np.array(list(dict.fromkeys(latest_first)))
        before, changes = without(had[:0]), {}

        def effect(group: np.ndarray) -> float:
            change = before - without(group)
            if not np.isfinite(change).all():
                raise UsageError("The model's scores are not finite, so they cannot be explained.")
            if len(group) == 1:
                changes[group[0]] = change.tolist()
            return float(abs(change).max())

        search(had, effect, tries)
        if unlisted := len(had) - len(changes):
            notes.append(f"{unlisted:,} of the {len(had):,} items were tried only in groups.")
        return changes

    def _rescoring(self, history: Histories, items: np.ndarray) -> tuple[Without, int]:
        """For a model that reads histories, and how often that may be called."""
        if not isinstance(self.model, ItemKNN | EASE):
            return (
                lambda gone: self.score(history.keeping(~np.isin(history.items, gone)))[0, items]
            ), _RESCORINGS
        # Their score is a sum. A weight of 0 takes one term out, and leaves the others' ages alone.
        weights = np.ones(len(history.items)) if history.weights is None else history.weights

        def without(gone: np.ndarray) -> np.ndarray:
            muted = replace(history, weights=weights * ~np.isin(history.items, gone))
            return self.score(muted)[0, items]

        return without, len(history.items)

    def _cutting(
        self, history: Histories, items: np.ndarray, notes: list[str]
    ) -> tuple[Without, int]:
        """The same for a model that passes messages."""
        near = self.field(np.append(history.users, items + self.first_item))
        if near.fanout:
            notes.append(f"These are estimates from {near.fanout} neighbours of each node.")

        @torch.no_grad()
        def without(gone: np.ndarray) -> np.ndarray:
            vectors = near.without_links(gone + self.first_item).cpu()
            others = range(1, len(vectors))
            scores = self.task.decoder.of_candidates(
                vectors, np.array([0]), others, near.sampler.adjacency
            )
            return scores[0].numpy()

        return without, max(near.cuts, _LEAST_TRIES)

    def identified(self, explanations: list[Any]) -> dict[str, pa.Array]:
        items = pa.array([each.item for each in explanations], pa.string())
        ranks = pa.array([each.rank for each in explanations], pa.int64())
        users = _user_columns(self.data, [each.node for each in explanations])
        return users | {"suggestion": items, "rank": ranks}
