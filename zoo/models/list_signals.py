"""What the trees of `Reranker` know of a user, an item and the two together."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array, diags_array

from datamodules.core.graph import Features
from datamodules.core.histories import Histories, Round
from zoo.outputs.ranks import Scorer
from zoo.tasks.list_rules import popularity

#: How many of the users' features the trees see, and as many of the items'.
MAX_COLUMNS = 24


def useful_columns(columns: Features | None) -> list[int]:
    """The densest of those that vary."""
    if columns is None:
        return []
    sample = csr_array(columns[:: 1 + columns.shape[0] // 10_000]).tocsc()
    varied = np.flatnonzero(sample.max(axis=0).toarray() > sample.min(axis=0).toarray())
    return varied[np.argsort(-np.diff(sample.indptr)[varied], kind="stable")[:MAX_COLUMNS]].tolist()


def _picked(columns: Features | None, chosen: list[int], count: int) -> np.ndarray:
    if columns is None or not chosen:
        return np.full((len(chosen), count), np.nan)
    return csr_array(columns[:, chosen]).toarray().T


def of_items(moment: Round, trend: float, columns: list[int]) -> Iterator[np.ndarray]:
    """Amounts are shares, since later rounds have more events than those that were learnt from."""
    past = moment.past

    def share(weights: np.ndarray | None) -> np.ndarray:
        totals = np.bincount(past.items, weights, past.num_items)
        return totals / (totals.sum() or 1)

    takers, lengths = popularity(moment, np.inf), past.sizes.repeat(past.sizes)
    yield takers / takers.sum()
    yield np.bincount(past.items, np.log(lengths), past.num_items) / (share(None) * len(lengths))
    if past.ages is not None and moment.now is not None:
        span = past.ages.max() or 1
        trend, ages = min(trend, span / 4), past.ages - past.ages.min()
        recent = [popularity(moment, trend * times) for times in (0.25, 1, 4)]
        recent = [each / each.sum() for each in recent]
        yield from (*recent, recent[0] / recent[1], recent[1] / recent[2], recent[1] / share(None))
        yield share(None) * len(ages) / takers
        # What users take first is what suits a newcomer.
        firsts = past.ages > past.by_row(past.ages, np.maximum).repeat(past.sizes) - span / 1000
        decay = np.exp2(-ages / (2 * trend))
        yield from (share(decay * firsts), share(decay / lengths**0.5))
        first = np.zeros(past.num_items)
        np.maximum.at(first, past.items, ages)
        yield first / span
        # Times are days, unless they are as large as seconds or milliseconds since 1970.
        day = 86400e3 if moment.now > 1e11 else 86400 if moment.now > 1e8 else 1
        before, after = (share(abs(ages / day - middle) < 20) for middle in (385, 345))
        yield np.where(after.any(), after, np.nan)
        yield np.where(before.any(), (after + 1e-4) / (before + 1e-4), np.nan)
    yield from _picked(moment.item_columns, columns, past.num_items)


def of_users(some: Histories, columns: list[int]) -> Iterator[np.ndarray]:
    yield (distinct := np.diff(some.taken.indptr))
    if some.ages is not None:
        yield some.sizes / distinct
        yield from (some.by_row(some.ages, each) for each in (np.minimum, np.maximum))
    yield from _picked(some.columns, columns, len(some))


def of_pairs(some: Histories, rows: np.ndarray, items: np.ndarray) -> Iterator[np.ndarray]:
    """How often and when each of these rows has had its item."""
    assert some.ages is not None
    count = some.by_pair(np.ones(len(some.items)))[rows, items]
    last, first = (some.by_pair(some.ages, each)[rows, items] for each in (np.minimum, np.maximum))
    last[count == 0] = np.nan
    yield from (count, count / some.sizes[rows], last, last * (count - 1) / (first - last))
    yield last - some.by_row(some.ages, np.minimum)[rows]


def by_content(moment: Round, half_life: float) -> Scorer:
    """The sum of each item's cosines with those that the user had. Rare features count more."""
    columns = csr_array(moment.item_columns)
    holders = np.bincount(columns.indices, minlength=columns.shape[1])
    columns = columns @ diags_array(np.log((columns.shape[0] + 1) / holders.clip(1)) + 0.1)
    lengths = np.sqrt(columns.multiply(columns).sum(axis=1))
    columns = (diags_array(1 / lengths.clip(1e-9)) @ columns).astype(np.float32)
    return lambda some: (columns @ (some.strengths(half_life) @ columns).toarray().T).T.copy()


def by_peers(moment: Round, trend: float, columns: list[int]) -> Scorer:
    """What users with such columns took lately: a ridge regression of each item on those."""
    past = moment.past

    def inputs(some: Histories) -> np.ndarray:
        own = np.nan_to_num(_picked(some.columns, columns, len(some)))
        return np.vstack([own, np.ones(len(some))], dtype=np.float32).T

    known = inputs(past) * (past.sizes > 0)[:, None]
    ages = np.zeros(len(past.items)) if past.ages is None else past.ages
    taken = past.by_pair(np.exp2((ages.min() - ages) / (2 * trend)), np.maximum)
    penalty = np.diag([20.0] * len(columns) + [1e-3])
    weights = np.linalg.solve(known.T @ known + penalty, (taken.T @ known).T).astype(np.float32)
    return lambda some: inputs(some) @ weights
