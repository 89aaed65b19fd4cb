"""What pages say of recommendations: who they serve, what they offer, and some users' lists."""

from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.core.histories import Round
from zoo.experiments import render
from zoo.explanations.importance import Explainer
from zoo.explanations.lists import ListExplainer, item_titles, latest_first, user_title
from zoo.module import GraphModule
from zoo.outputs.links import DEFAULT_TOP_K
from zoo.outputs.ranks import Scorer, best_items
from zoo.storage.records import Result
from zoo.tasks.list_metrics import catalogue
from zoo.tasks.lists import ListTask

#: How many users a report shows, how many of those may be newcomers, and how many items of theirs.
USERS, NEWCOMERS, ITEMS = 6, 2, 4
_METRICS = (ListTask.recall, ListTask.ndcg, ListTask.map, ListTask.coverage)
_GROUPS = {"everyone": "", "known users": "known_", "newcomers": "newcomer_"}


def samples(model: GraphModule, data: GraphDataModule, stage: str) -> dict[str, Any] | None:
    """The lists of users drawn at random from the stage's last round, as plain values."""
    task = model.task
    if not (isinstance(task, ListTask) and ListExplainer.serves(model)):
        return None
    has_lists = task.always_ranks or data.rounds.items.start > 0
    if not has_lists or not (rounds := [each for each in data.rounds(stage) if len(each.users)]):
        return None
    moment, known = rounds[-1], data.rounds.known
    score = task.held_out_scorer(partial(model._scored_vectors, data), data, moment)
    users = np.random.default_rng(0).permutation(moment.users)
    new = users[~known[users]][: max(NEWCOMERS, USERS - int(known[users].sum()))]
    shown = [*users[known[users]][: USERS - len(new)], *new]
    panels = [_panel(data, moment, score, user, known[user]) for user in shown]
    return {"stage": stage, "items": int(catalogue(rounds).sum()), "panels": panels}


def _panel(
    data: GraphDataModule, moment: Round, score: Scorer, user: int, known: bool
) -> dict[str, Any]:
    assert moment.wanted is not None
    history, wanted = moment.past.take(np.array([user])), moment.wanted[[user]].indices
    (scores,), (items,) = best_items(score, moment, history, DEFAULT_TOP_K)
    items, had = items[np.isfinite(scores)], latest_first(history)
    rows = [
        [title, "✓" * (item in had), "✓" * (item in wanted)]
        for item, title in zip(items, item_titles(data, items), strict=True)
    ]
    words = {"Had before": had, "Also took": wanted[~np.isin(wanted, items)]}
    return {
        "title": user_title(data, user) + ", a newcomer" * (not known),
        "header": ["suggested", "had", "took"],
        "rows": rows,
        "remarks": [f"{name}: {_some(data, each)}." for name, each in words.items()],
    }


def _some(data: GraphDataModule, items: np.ndarray) -> str:
    more = f" and {len(items) - ITEMS:,} more" * (len(items) > ITEMS)
    return ", ".join(item_titles(data, items[:ITEMS])) + more or "nothing"


def sections(found: dict[str, Any] | None, result: Result | None) -> list[dict[str, Any]]:
    if found is None:
        return []
    part = "the test" if found["stage"] == "test" else "validation"
    text = (
        f"Users drawn at random from {part}, each with the top {DEFAULT_TOP_K} that they would "
        "have got. A tick says that they had an item before, or went on to take it."
    )
    lists = {"title": "Sample lists", "text": text, "panels": found["panels"]}
    if result is None or result["metrics"].get(f"{found['stage']}/coverage@10") is None:
        return [lists]
    return [_served(result, found["stage"], found["items"]), lists]


def _served(result: Result, stage: str, items: int) -> dict[str, Any]:
    """The model beside the simple rules, for all users and for the two groups apart."""
    rules = result.get("baselines", {}).items()
    scores: dict[str, Any] = {"the model": result["metrics"]}
    scores |= {f"“{rule}”": each for rule, each in rules if f"{stage}/coverage@10" in each}
    counts = {group: result["scored"].get(group, {}).get(stage, 0) for group in _GROUPS}
    counts["everyone"], rows = sum(counts.values()), []
    for group, prefix in _GROUPS.items():
        for name, own in scores.items():
            cells = [render.number(own.get(f"{stage}/{prefix}{m.name}"), m) for m in _METRICS]
            if cells[0] != render.MISSING:
                rows.append([f"{group}: {name}", f"{counts[group]:,}", *cells])

    def stated(metric: str) -> str:
        own, *others = (f"{each[f'{stage}/{metric}']:.0%}" for each in scores.values())
        rivals = (f"{value} for {name}" for value, name in zip(others, [*scores][1:], strict=True))
        return own + "".join(f" (against {each})" for each in rivals)

    text = (
        f"On average a user's top 10 held {stated('recall@10')} of the items that they went on to "
        f"take. Together the lists offer {stated('coverage@10')} of the catalogue of {items:,} "
        f"items. {counts['known users']:,} lists are of known users, and {counts['newcomers']:,} "
        "of newcomers, whom training did not see."
    )
    header = ["users", "lists", *map(render.with_unit, _METRICS)]
    table = render.Table("Known users and newcomers", header, rows)
    return {"title": "What the lists are worth", "text": text, "tables": [table], "prose": True}


def explained(explainer: Explainer, suggestions: list[Any]) -> list[dict[str, Any]]:
    """A section for each user, with a panel for each suggestion."""
    found = []
    for user, group in groupby(suggestions, lambda each: each.node):
        panels = [
            {
                "title": f"{each.rank}. {each.subject}",
                "header": ["because of", "change in score"],
                "rows": [
                    [cause.fact, f"{cause.importance * (1 if cause.raises else -1):+.3g}"]
                    for cause in each.causes[:ITEMS]
                    if cause.effect
                ]
                or [["what other users took", render.MISSING]],
                "remarks": [f"The score is {each.prediction}.", *each.notes],
            }
            for each in group
        ]
        found.append({"title": explainer.title(user), "panels": panels})
    return found
