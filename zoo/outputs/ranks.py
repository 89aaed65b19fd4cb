"""Scores every item for some users, a few users at a time."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import torch

from datamodules.core.adjacency import Adjacency
from datamodules.core.compiling import kernel
from datamodules.core.histories import Histories, Round
from zoo.ops import threads

#: Gives a new array, with a row of all items' scores for each history.
Scorer: TypeAlias = Callable[[Histories], np.ndarray]
#: Scores held at once.
CHUNK_SCORES = 2**22


def stretches(asked: Histories) -> Iterator[Histories]:
    """At least one, and none with too many users to score at once."""
    height = max(1, CHUNK_SCORES // asked.num_items)
    for start in range(0, max(len(asked), 1), height):
        yield asked.take(np.arange(start, min(start + height, len(asked))))


def offered_scores(
    score: Scorer, moment: Round, asked: Histories
) -> Iterator[tuple[Histories, np.ndarray]]:
    """Stretches of `asked`, with their scores, which are -inf for what their lists leave out."""
    return ((some, moment.bar(score(some), some)) for some in stretches(asked))


def best_items(
    score: Scorer, moment: Round, asked: Histories, count: int, by_torch: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """As `top`, for each of these histories. `by_torch` leaves the order of ties to `topk`."""
    parts = [
        torch.from_numpy(scores).topk(count) if by_torch else top(scores, count)
        for _, scores in offered_scores(score, moment, asked)
    ]
    best, items = map(np.concatenate, zip(*parts, strict=True))
    return best, items


def top(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best scores and their columns, in the order of `ranks_of`, padded with -inf."""
    best = np.full((len(scores), min(count, scores.shape[1])), -np.inf, scores.dtype)
    columns = np.zeros(best.shape, np.int32)
    threads.run(_top, threads.parts_for(scores.size), scores, best, columns)
    return best, columns


@threads.shared()
def _top(part: int, parts: int, scores: np.ndarray, best: np.ndarray, columns: np.ndarray) -> None:
    for r in range(part, len(scores), parts):
        keep_best(scores[r], best[r], columns[r])


@kernel()
def keep_best(row: np.ndarray, best: np.ndarray, columns: np.ndarray) -> None:
    """Inserts the entries of `row` that exceed the last of the falling `best`."""
    for start in range(0, len(row), 64):
        block, least, above = row[start : start + 64], best[-1], 0
        # Most blocks hold nothing, which this loop finds with vector instructions.
        for j in range(len(block)):
            above += block[j] > least
        for j in range(len(block) if above else 0):
            if block[j] > best[-1]:
                place = len(best) - 1
                while place > 0 and best[place - 1] < block[j]:
                    best[place], columns[place] = best[place - 1], columns[place - 1]
                    place -= 1
                best[place], columns[place] = block[j], start + j


def entries(adjacency: Adjacency, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each neighbour of `nodes` in turn: its node's place in `nodes`, and its own number."""
    starts = adjacency.indptr[nodes]
    sizes = adjacency.indptr[nodes + 1] - starts
    owners = np.repeat(np.arange(len(nodes)), sizes)
    shifts = starts - (np.cumsum(sizes) - sizes)
    return owners, adjacency.cols[np.arange(len(owners)) + shifts[owners]]


def ranks_of(scores: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each entry's place in its row, from 1. Of equal scores, the earlier column comes first."""
    ranks = np.empty(len(rows), np.int64)
    _count_ahead(scores, rows, columns.astype(np.int64), ranks)
    return ranks


@kernel()
def _count_ahead(
    scores: np.ndarray, rows: np.ndarray, columns: np.ndarray, ranks: np.ndarray
) -> None:
    for i in range(len(rows)):
        row, column = scores[rows[i]], columns[i]
        own, earlier, later = row[column], row[:column], row[column + 1 :]
        # Counting those behind puts a score of NaN last, and not first.
        behind = 0
        for j in range(len(earlier)):
            behind += earlier[j] < own
        for j in range(len(later)):
            behind += later[j] <= own
        ranks[i] = len(row) - behind
