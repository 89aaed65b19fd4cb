"""Ranks every entity as the answer to a query, a few queries at a time."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from datamodules.core.adjacency import Adjacency
from datamodules.core.compiling import kernel
from zoo.decoders import TripleDecoder
from zoo.outputs.ranks import CHUNK_SCORES, entries

#: Gives some queries' rows of scores, on the CPU, with a column for each entity.
Scorer = Callable[[np.ndarray], Tensor]


def scorer(decoder: TripleDecoder, vectors: Tensor) -> Scorer:
    vectors = vectors.to(decoder.relations.device)

    def score(queries: np.ndarray) -> Tensor:
        heads, _, relations = torch.from_numpy(queries).to(vectors.device).unbind(1)
        scores = decoder.score_all(decoder.ask(vectors[heads], relations), vectors)
        return scores.to("cpu", vectors.dtype)

    return score


class Answers:
    """The known answers to each query, from rows of head, tail and relation."""

    def __init__(self, known: np.ndarray, num_entities: int) -> None:
        self.num_entities = num_entities
        keys = self._keys(known)
        order = np.argsort(keys)
        self.keys, starts = np.unique(keys[order], return_index=True)
        # The last row is empty, for the queries without a known answer.
        self.rows = Adjacency(np.append(starts, [len(keys)] * 2), known[order, 1])

    def _keys(self, queries: np.ndarray) -> np.ndarray:
        return queries[:, 2] * self.num_entities + queries[:, 0]

    def blocks(self, queries: np.ndarray) -> Iterator[tuple[np.ndarray, tuple[np.ndarray, ...]]]:
        """Stretches of `queries`, each with the places of the known answers among its scores."""
        height = max(1, CHUNK_SCORES // self.num_entities)
        for start in range(0, len(queries), height):
            keys = self._keys(some := queries[start : start + height])
            rows = np.searchsorted(self.keys, keys)
            rows[self.keys.take(rows, mode="clip") != keys] = len(self.keys)
            yield some, entries(self.rows, rows)


def filtered_ranks(
    score: Scorer, queries: np.ndarray, answers: Answers
) -> tuple[np.ndarray, np.ndarray]:
    """Each answer's rank among the entities that are no other known answer, and its loss."""
    ranks, losses = [], []
    for some, known in answers.blocks(queries):
        scores = score(some)
        own = scores.numpy()[np.arange(len(some)), some[:, 1]]
        losses.append(scores.logsumexp(1).numpy() - own)
        rivals = np.ones(scores.shape, bool)
        rivals[known] = False
        ranks.append(np.empty(len(some)))
        _mean_ranks(scores.numpy(), own, rivals, ranks[-1])
    return np.concatenate(ranks), np.concatenate(losses)


@kernel()
def _mean_ranks(scores: np.ndarray, own: np.ndarray, rivals: np.ndarray, ranks: np.ndarray) -> None:
    for i in range(len(scores)):
        row, is_rival, score, halves = scores[i], rivals[i], own[i], 0
        for j in range(len(row)):
            # A rival that is ahead costs two halves, and so does any NaN. A tie costs one.
            halves += is_rival[j] * (2 - (row[j] < score) - (row[j] <= score))
        ranks[i] = 1 + halves / 2
