"""Scores every candidate for a node's next link, a few nodes at a time."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from datamodules.core.adjacency import Adjacency
from datamodules.core.compiling import kernel

#: Scores held at once.
CHUNK_SCORES = 2**23


def candidate_scores(
    score: Callable[[np.ndarray], Tensor], nodes: np.ndarray, candidates: range, known: Adjacency
) -> Iterator[tuple[slice, Tensor]]:
    """Stretches of `nodes`, with their `score` for each candidate, or -inf for no new link."""
    height = max(1, CHUNK_SCORES // len(candidates))
    for start in range(0, len(nodes), height):
        some = nodes[start : start + height]
        scores = score(some)
        owners, linked = entries(known, some)
        scores.numpy()[owners, linked - candidates.start] = -np.inf
        if candidates.start == 0:
            scores.numpy()[np.arange(len(some)), some] = -np.inf
        yield slice(start, start + height), scores


def entries(adjacency: Adjacency, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each neighbour of `nodes` in turn: its node's place in `nodes`, and its own number."""
    starts = adjacency.indptr[nodes]
    sizes = adjacency.indptr[nodes + 1] - starts
    owners = np.repeat(np.arange(len(nodes)), sizes)
    shifts = starts - (np.cumsum(sizes) - sizes)
    return owners, adjacency.cols[np.arange(len(owners)) + shifts[owners]]


def ranks_of(scores: Tensor, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each entry's place in its row, from 1. Of equal scores, the earlier column comes first."""
    ranks = np.empty(len(rows), np.int64)
    _count_ahead(scores.numpy(), rows, columns.astype(np.int64), ranks)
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


def popular_for_newcomers(
    score: Callable[[np.ndarray], Tensor], degrees: np.ndarray, candidates: range
) -> Callable[[np.ndarray], Tensor]:
    """`score`, except that a node without a link scores each candidate by its number of links."""

    def scores_of(nodes: np.ndarray) -> Tensor:
        scores = score(nodes)
        if len(new := np.flatnonzero(degrees[nodes] == 0)):
            scores[new] = torch.from_numpy(degrees[candidates.start : candidates.stop]).to(scores)
        return scores

    return scores_of
