"""The simplest lists: what is popular now, and what the user had before."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from datamodules.core.histories import Histories, Round
from zoo.outputs.ranks import Scorer
from zoo.tasks.list_metrics import Settings, choose

#: The most that popularity adds to a score, so that it only orders equal ones.
_TIE_BREAK = 1e-6


def half_lives(rounds: list[Round]) -> list[float]:
    """Those worth trying: none, and from half of the past's length down to a thousandth."""
    ages = rounds[0].past.ages if rounds else None
    span = 0 if ages is None else ages.max(initial=0)
    return [np.inf, *(float(f"{span / 2**step:.2g}") for step in range(1, 11) if span)]


def popularity(moment: Round, half_life: float) -> np.ndarray:
    """For each item, how many users took it. Each halves with the age of their latest time."""
    past = moment.past
    if past.ages is None or half_life == np.inf:
        return np.bincount(past.items[past.starts], minlength=past.num_items).astype(np.float32)
    ages = moment.once(_latest)
    weights = np.exp2((ages.data.min(initial=np.inf) - ages.data) / np.float32(half_life))
    return np.bincount(ages.indices, weights, past.num_items).astype(np.float32)


def _latest(moment: Round) -> csr_array:
    assert moment.past.ages is not None
    return moment.past.by_pair(moment.past.ages, np.minimum)


def popular(moment: Round, settings: Settings) -> Scorer:
    counts = moment.once(popularity, settings["trend"])
    return lambda some: np.tile(counts, (len(some), 1))


def chosen_trend(rounds: list[Round]) -> tuple[Settings, float]:
    """The half-life of popularity that suits these rounds best, as `trend`, and its NDCG."""
    return rounds[0].once(_chosen_trend, *rounds[1:]) if rounds else ({"trend": np.inf}, 0.0)


def _chosen_trend(*rounds: Round) -> tuple[Settings, float]:
    return choose(popular, {"trend": half_lives([*rounds])}, [*rounds])


def from_history(
    moment: Round,
    settings: Settings,
    spread: Callable[[csr_array, np.ndarray], None] | None = None,
) -> Scorer:
    """`own` times the strength of each item that the user had, or else the popular list.

    Args:
        spread: Adds to some users' scores what follows from their strengths.
    """
    counts = moment.once(popularity, settings["trend"])
    ties = counts * np.float32(_TIE_BREAK / max(counts.max(), 1))

    def score(some: Histories) -> np.ndarray:
        had, scores = some.strengths(settings["half_life"]), np.tile(ties, (len(some), 1))
        if spread:
            spread(had, scores)
        if own := settings["own"]:
            scores[np.arange(len(some)).repeat(np.diff(had.indptr)), had.indices] += own * had.data
        scores[some.sizes == 0] = counts
        return scores

    return score


def chosen_history(rounds: list[Round]) -> tuple[Settings, float]:
    """As `chosen_trend`, for `from_history` alone."""
    grids = {"trend": [chosen_trend(rounds)[0]["trend"]], "own": [1.0]}
    return choose(from_history, grids | {"half_life": half_lives(rounds)}, rounds)
