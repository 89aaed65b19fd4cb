"""How high the wanted items stand in users' lists, and which settings put them highest."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from datamodules.core.histories import Round
from zoo.outputs.ranks import Scorer, offered_scores, ranks_of, top

#: Past this many scores, a sample of the users is ranked. Validation runs every epoch.
MAX_SCORES = {"choosing": 2**26, "val": 2**30, "test": 2**33}
MIN_SAMPLE = 1000
_GAINS = 1 / np.log2(np.arange(10) + 2)

#: Besides a model's own: `trend` is the half-life of popularity, `half_life` that of a user's
#: events, and `own` the weight of the items that the user had.
Settings: TypeAlias = dict[str, float]
Grids: TypeAlias = Mapping[str, Sequence[float]]


def sampled_users(rounds: list[Round], purpose: str) -> list[np.ndarray]:
    """For each round, the users whose lists are scored."""
    rng, found = np.random.default_rng(0), []
    for moment in rounds:
        most = max(MIN_SAMPLE, MAX_SCORES[purpose] // moment.past.num_items) // len(rounds) or 1
        found.append(np.sort(rng.permutation(moment.users)[:most]))
    return found


def catalogue(rounds: list[Round]) -> np.ndarray:
    """Whether each item is on offer in any of these rounds."""
    every = np.ones(rounds[0].past.num_items, bool)
    return np.any([every if each.offered is None else each.offered for each in rounds], axis=0)


def measure(
    scorer: Callable[[Round], Scorer],
    rounds: list[Round],
    purpose: str,
    known: np.ndarray | None = None,
) -> dict[str, float]:
    """Means over all rounds' lists. With the mask `known`, also for those users and the others."""
    samples, places, sizes = sampled_users(rounds, purpose), [], []
    listed = np.zeros(rounds[0].past.num_items, bool)
    for moment, users in zip(rounds, samples, strict=True):
        assert moment.wanted is not None
        for some, scores in offered_scores(scorer(moment), moment, moment.past.take(users)):
            wanted = moment.wanted[some.users]
            sizes.append(np.diff(wanted.indptr))
            rows = np.repeat(np.arange(len(some)), sizes[-1])
            own = ranks_of(scores, rows, wanted.indices)
            own = np.where(scores[rows, wanted.indices] == -np.inf, np.inf, own)
            places.append(own[np.lexsort((own, rows))])
            best, items = top(scores, 10)
            listed[items[best > -np.inf]] = True
    ranks, size = np.concatenate(places), np.concatenate(sizes)
    starts, hit, room = size.cumsum() - size, ranks <= 10, size.clip(max=10)
    hits_so_far = np.arange(len(ranks)) - starts.repeat(size) + 1
    of_lists = {
        "recall@10": np.add.reduceat(hit, starts, dtype=float) / size,
        "ndcg@10": np.add.reduceat(hit / np.log2(ranks + 1), starts) / _GAINS.cumsum()[room - 1],
        "map@10": np.add.reduceat(hit * hits_so_far / ranks, starts) / room,
    }
    listed = listed[catalogue(rounds)]
    values = of_lists | {"mrr": 1 / ranks[starts], "hits@100": ranks <= 100, "coverage@10": listed}
    if known is not None and (old := known[np.concatenate(samples)]).any() and not old.all():
        for group, mask in (("known", old), ("newcomer", ~old)):
            values |= {f"{group}_{name}": each[mask] for name, each in of_lists.items()}
    return {name: float(each.mean()) for name, each in values.items()}


def choose(
    scorer: Callable[[Round, Settings], Scorer],
    grids: Grids,
    rounds: list[Round],
    costly: Collection[str] = (),
) -> tuple[Settings, float]:
    """The settings with the best NDCG, found one at a time, and that NDCG.

    Each starts at its first value, and has two turns to try all. A `costly` one starts in the
    middle, and moves on only while that helps.
    """
    best = {name: each[len(each) // 2 * (name in costly)] for name, each in grids.items()}
    if not rounds:
        return best, 0.0

    @cache
    def ndcg(*values: float) -> float:
        settings = dict(zip(grids, values, strict=True))
        return measure(lambda moment: scorer(moment, settings), rounds, "choosing")["ndcg@10"]

    for name in [*grids, *(name for name in grids if name not in costly)]:
        values = grids[name]
        start = values.index(best[name])
        for way in (values[start + 1 :], values[:start][::-1]):
            if name in costly and best[name] != values[start]:
                break  # Going up has helped, so going down will not.
            for value in way:
                if ndcg(*best.values()) < ndcg(*(best | {name: value}).values()):
                    best[name] = value
                elif name in costly:
                    break
    return best, ndcg(*best.values())
