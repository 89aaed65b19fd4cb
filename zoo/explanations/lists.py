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
    return [f"{name} ({i})" if name else f"item {i}" for name, i in zip(named, ids, strict=True)]


def user_title(data: GraphDataModule, user: int) -> str:
    (name, ids), *_ = _user_columns(data, [user]).items()
    return f"{'User' if name == 'node_id' else name} {ids[0]}"


def _user_columns(data: GraphDataModule, users: list[int]) -> dict[str, pa.Array]:
    """The columns that name a user in `zoo predict`, but with `node_id` for `source`."""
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
        return f"{self.subject} follows from what others took, and from none of the user's items"


class ListExplainer(Explainer):
    task: ListTask
    part, unit = "item", "change in the suggestion's score"
    guide = "A number is how much a suggestion's score would fall without that item."

    def __init__(self, model: GraphModule, data: GraphDataModule) -> None:
        super().__init__(model, data)
        self.predicted, self.first_item = data.rounds.users, data.rounds.items.start
        (self.moment,) = data.rounds("predict")
        vectors = model.outputs_of(data.sampler, np.arange(len(self.ids)))
        self.score = self.task.scorer(data, vectors)

    @staticmethod
    def serves(model: GraphModule) -> bool:
        return isinstance(model.task, ListTask) and model.task.decoder.ranks_all

    def overall(self, among: np.ndarray | None = None) -> Explanation:
        raise UsageError(
            f"Suggestions are explained for each user. Name some, as in --nodes {self.id_of(0)}."
        )

    def title(self, node: int) -> str:
        return user_title(self.data, node)

    def about(self, node: int) -> list[Explanation]:
        if node not in self.moment.users:
            raise UsageError(f"{self.title(node)} gets no list then, being unknown or inactive.")
        history = self.moment.past.take(np.array([node]))
        count, by_torch = min(DEFAULT_TOP_K, history.num_items), self.task.by_torch(self.data)
        (scores,), (items,) = best_items(self.score, self.moment, history, count, by_torch)
        items = items[np.isfinite(scores)]
        found: list[Explanation] = [
            Suggestion(node, title, f"{scores[n]:.4g}", item=self._id(items[n]), rank=n + 1)
            for n, title in enumerate(item_titles(self.data, items))
        ]
        if found and len(history.items):
            self._try_items(history, items, found)
        for each in found:
            each.causes.sort(key=lambda cause: -cause.importance)
            each.causes = each.causes or [Cause("others", "other users", 0, 0.0, None)]
        return found

    def _id(self, item: int) -> str:
        return str(self.ids[item + self.first_item])

    def _try_items(self, history: Histories, items: np.ndarray, found: list[Explanation]) -> None:
        had, tried, notes = latest_first(history), [], found[0].notes
        titles = dict(zip(had, item_titles(self.data, had), strict=True))
        if self.task.recommender:
            without, tries = self._rescoring(history, items)
        else:
            without, tries = self._cutting(history, items, notes)
        before = without(had[:0])

        def effect(group: np.ndarray) -> float:
            changes = before - without(group)
            if len(group) == 1:
                tried.append(item := group[0])
                count = int((history.items == item).sum())
                fact = f"having had {titles[item]}" + f" {count:,} times" * (count > 1)
                for each, change in zip(found, changes.tolist(), strict=True):
                    cause = Cause("item", self._id(item), item, abs(change), change > 0, fact)
                    each.causes += [cause] * bool(change)
            return float(abs(changes).max())

        search(had, effect, tries)
        if unlisted := len(had) - len(tried):
            notes.append(f"{unlisted:,} of the {len(had):,} items were tried only in groups.")

    def _rescoring(self, history: Histories, items: np.ndarray) -> tuple[Without, int]:
        """`Without` for a model that reads histories, and how often it may be called."""
        is_sum = isinstance(self.model, ItemKNN | EASE)
        weights = 1.0 if history.weights is None else history.weights

        def without(gone: np.ndarray) -> np.ndarray:
            keep = ~np.isin(history.items, gone)
            # A weight of 0 takes one term out of a sum, and leaves the others' ages alone.
            less = replace(history, weights=weights * keep) if is_sum else history.keeping(keep)
            return self.score(less)[0, items]

        return without, len(history.items) if is_sum else _RESCORINGS

    def _cutting(
        self, history: Histories, items: np.ndarray, notes: list[str]
    ) -> tuple[Without, int]:
        """The same for a model that passes messages."""
        near = self.field(np.append(history.users, items + self.first_item))
        if near.fanout:
            notes.append(f"These are estimates from {near.fanout} neighbours of each node.")
        pairs = torch.tensor([[0, place + 1] for place in range(len(items))])

        @torch.no_grad()
        def without(gone: np.ndarray) -> np.ndarray:
            vectors = near.without_links(gone + self.first_item).cpu()
            return self.task.decoder(vectors, pairs).numpy()

        return without, max(near.cuts, _LEAST_TRIES)

    def identified(self, explanations: list[Any]) -> dict[str, pa.Array]:
        items = pa.array([each.item for each in explanations], pa.string())
        ranks = pa.array([each.rank for each in explanations], pa.int64())
        users = _user_columns(self.data, [each.node for each in explanations])
        return users | {"suggestion": items, "rank": ranks}
