"""Neural Common Neighbours (Wang, Yang and Zhang, 2024)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch, Needs
from datamodules.batching.common_neighbours import CommonNeighbours, search_costs
from datamodules.batching.source import as_tensor, stretches
from datamodules.core.adjacency import Adjacency
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_range
from datamodules.examples.links import HeldOutLinks
from zoo.nn.common_neighbours import CommonNeighbourDecoder
from zoo.outputs.ranks import PairScorer
from zoo.tasks.link import Link

_FLAG = "--model.link_decoder ncn"
#: The pairs and their neighbours that prediction searches at once.
_SEARCH_SIZE = 2**22


class NCN(Link):
    """Link prediction by a network that also reads each pair's common neighbours.

    Args:
        hidden: The width of that network's hidden layers.
        dropout: The dropout rate after each.
    """

    why_not_plain = "scores links with their common neighbours, and not by its vectors alone"

    def __init__(self, spec: GraphSpec, hidden: int = 64, dropout: float = 0.1) -> None:
        super().__init__(spec)
        check_range("hidden", hidden, at_least=1, at_most=4096)
        check_range("dropout", dropout, at_least=0, below=1)
        self.hidden, self.dropout = hidden, dropout

    def meet_encoder(self, needs: Needs, width: int) -> Needs:
        if needs.walks:
            raise UsageError(f"{_FLAG} learns from links, and not from walks. Use GCN or LightGCN.")
        if self.spec.direction != "undirected":
            raise UsageError(f"{_FLAG} needs --data.direction undirected.")
        self.decoder = CommonNeighbourDecoder(width, self.hidden, self.dropout)
        examples = "datamodules.examples.links:HiddenLinks"
        return replace(needs, examples=examples, common_neighbours=True)

    def follow(self, data: GraphDataModule) -> None:
        super().follow(data)
        if data.graph.num_sources is not None:
            raise UsageError(
                f"Two nodes of different kinds have no common neighbour. Leave {_FLAG} out."
            )

    def scores(self, output: Tensor, batch: Batch) -> Tensor:
        return self.decoder(output, batch.index, batch.common).to(output.device)

    def measure_lists(
        self, embed: Callable[[], Tensor], links: HeldOutLinks, stage: str
    ) -> dict[str, float]:
        raise UsageError(
            f"{_FLAG} is too slow to rank all nodes in every epoch. For --monitor val/mrr or "
            "val/hits@100, add --data.rank_against sampled."
        )

    def scorer(self, vectors: Tensor, data: GraphDataModule) -> PairScorer:
        return partial(self._score_pairs, vectors, data.adjacency)

    @torch.no_grad()
    def _score_pairs(self, vectors: Tensor, adjacency: Adjacency, pairs: np.ndarray) -> Tensor:
        scores, nodes = vectors.new_empty(len(pairs)), np.arange(len(vectors))
        costs = search_costs(adjacency, pairs) + 1
        for rows in stretches(costs, _SEARCH_SIZE) if len(pairs) else ():
            common = CommonNeighbours.of(adjacency, pairs[rows]).block(nodes)
            scores[rows] = self.decoder(vectors, as_tensor(pairs[rows]), common).cpu()
        return scores
