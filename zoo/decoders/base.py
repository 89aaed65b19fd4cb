"""The interface between the link tasks and a decoder."""

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Block, Needs
from datamodules.core.adjacency import Adjacency
from datamodules.core.spec import GraphSpec
from datamodules.core.wants import Wants

#: How many numbers are gathered at once for each end of the pairs, outside training.
CHUNK_VALUES = 2**22


class Decoder(nn.Module):
    """Scores links from vectors of `width` numbers. A subclass implements `score_pairs`."""

    #: Why the vectors alone would mislead outside the zoo, if they would.
    why_not_plain = "scores links with its decoder, and not by its vectors alone"
    #: Whether it is quick enough to score every candidate of every node.
    ranks_all = True

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def score_pairs(self, sources: Tensor, destinations: Tensor) -> Tensor:
        """One logit for each row of the two, which both have the shape (pairs, width)."""
        raise NotImplementedError(f"{type(self).__name__} must implement score_pairs().")

    def score_all(self, sources: Tensor, destinations: Tensor) -> Tensor:
        """Each source's logit with each destination. Override it if there is a quicker way."""
        count = len(destinations)
        parts = [
            self.score_pairs(some.repeat_interleave(count, 0), destinations.repeat(len(some), 1))
            for some in sources.split(max(1, CHUNK_VALUES // destinations.numel()))
        ]
        return torch.cat(parts).view(len(sources), count)

    def meet_encoder(self, needs: Needs, spec: GraphSpec, wants: Wants) -> Needs:
        """Refuse a model or a task that it cannot serve, and add to what batches must hold."""
        return needs

    def follow(self, data: GraphDataModule) -> None:
        """Refuse data that it cannot serve."""

    def forward(self, vectors: Tensor, pairs: Tensor, common: Block | None = None) -> Tensor:
        """The logits of `pairs` of rows. `common` holds their common neighbours, if asked for."""
        own = self._like_weights(vectors)
        size = len(pairs) if torch.is_grad_enabled() else CHUNK_VALUES // self.width
        parts = [
            self.score_pairs(*(own.index_select(0, end) for end in some.unbind(1))).view(len(some))
            for some in pairs.to(own.device).split(max(1, size))
        ]
        return torch.cat(parts).to(vectors)

    def of_pairs(self, vectors: Tensor, pairs: np.ndarray, graph: Adjacency) -> Tensor:
        """As `forward`, from the vectors of all of the graph's nodes."""
        return self(vectors, torch.from_numpy(pairs))

    def of_candidates(
        self, vectors: Tensor, nodes: np.ndarray, candidates: range, graph: Adjacency
    ) -> Tensor:
        """For each of `nodes`, a row of its logits with all candidates."""
        ends = vectors[nodes], vectors[candidates.start : candidates.stop]
        return self.score_all(*map(self._like_weights, ends)).to(vectors).contiguous()

    def _like_weights(self, vectors: Tensor) -> Tensor:
        return vectors.to(next(self.parameters(), vectors))
