"""Recommendation: link prediction that learns the order of each node's candidates."""

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch
from datamodules.core.wants import RANKS
from zoo.tasks.link import Link


class Ranking(Link):
    """Bayesian personalised ranking (Rendle et al., 2009): a link must outscore a non-link."""

    wants = RANKS
    # Recall is 1 from the first epoch on when there are ten candidates or fewer.
    monitor = "val/ndcg@10"
    curves = headlines = ("recall@10", "ndcg@10")
    always_ranks = True

    def count(self, data: GraphDataModule, stage: str) -> dict[str, int]:
        counts = super().count(data, stage)
        return {k: v for k, v in counts.items() if not (self.recommender and k == "non-links")}

    def scores(self, output: Tensor, batch: Batch) -> Tensor:
        """Of a pair, its score. Of a node, its link and its non-links, a row of theirs."""
        index = batch.index
        assert index is not None
        if index.shape[1] == 2:
            return super().scores(output, batch)
        others = index[:, 1:]
        pairs = torch.stack([index[:, :1].expand_as(others), others], dim=2)
        return self.decoder(output, pairs.view(-1, 2)).view(others.shape)

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        if scores.ndim == 2:
            return F.softplus(scores[:, 1:] - scores[:, :1]).mean(1)
        # Evaluation lists the held-out links, and then a non-link for each.
        links, non_links = scores.chunk(2)
        return F.softplus(non_links - links).repeat(2)
