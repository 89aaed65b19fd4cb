"""Neural Common Neighbours (Wang, Yang and Zhang, 2024)."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Block, Needs, as_tensor
from datamodules.batching.common_neighbours import CommonNeighbours, search_costs
from datamodules.batching.sampler import stretches
from datamodules.core.adjacency import Adjacency
from datamodules.core.spec import GraphSpec
from datamodules.core.wants import LINKS, Wants
from datamodules.errors import UsageError, check_range
from zoo.decoders.base import Decoder
from zoo.nn.layer import Linear
from zoo.nn.stack import Stage
from zoo.ops import propagation

#: Pairs whose hidden layers are held at once, without gradients.
CHUNK_PAIRS = 2**13
#: The pairs and their neighbours that prediction searches at once.
_SEARCH_SIZE = 2**22
_FLAG = "--model.link_decoder ncn"


class NCN(Decoder):
    """A network that also reads the two nodes' common neighbours.

    It is `MLP(f(zᵤ ⊙ zᵥ) + g(Σ z_w))`, where `w` runs over the neighbours of both `u` and `v`.

    Args:
        hidden: The width of the network's hidden layers.
        dropout: The dropout rate after each.
    """

    why_not_plain = "scores links with their common neighbours, and not by its vectors alone"
    ranks_all = False

    def __init__(self, width: int, hidden: int = 64, dropout: float = 0.1) -> None:
        super().__init__(width)
        check_range("hidden", hidden, at_least=1, at_most=4096)
        check_range("dropout", dropout, at_least=0, below=1)

        def stage(in_width: int) -> Stage:
            return Stage(
                Linear(in_width, hidden), None, nn.LayerNorm(hidden), nn.ReLU(), False, dropout
            )

        self.ends, self.common, self.joint = stage(width), stage(width), stage(hidden)
        self.head = Linear(hidden, 1)

    def meet_encoder(self, needs: Needs, spec: GraphSpec, wants: Wants) -> Needs:
        if wants.examples != LINKS.examples:
            raise UsageError(f"{_FLAG} needs --data.task link, not {spec.task}.")
        if needs.walks:
            raise UsageError(f"{_FLAG} learns from links, and not from walks. Use GCN or LightGCN.")
        if spec.direction != "undirected":
            raise UsageError(f"{_FLAG} needs --data.direction undirected.")
        examples = needs.examples or "datamodules.examples.links:HiddenLinks"
        return replace(needs, examples=examples, common_neighbours=True)

    def follow(self, data: GraphDataModule) -> None:
        if data.dataset.rows.kinds:
            raise UsageError(
                f"Two nodes of different kinds have no common neighbour. Leave {_FLAG} out."
            )

    def forward(self, vectors: Tensor, pairs: Tensor, common: Block | None = None) -> Tensor:
        """`common` leads from the rows of `vectors` to those of `pairs`."""
        assert common is not None
        weight = self.head.weight
        if len(pairs) > CHUNK_PAIRS and not torch.is_grad_enabled():
            vectors = vectors.to(weight.device)
            starts = range(0, len(pairs), CHUNK_PAIRS)
            return torch.cat(
                [self(vectors, pairs[i : i + CHUNK_PAIRS], _chunk(common, i)) for i in starts]
            )
        vectors, pairs = vectors.to(weight.device), pairs.to(weight.device)
        product = vectors.index_select(0, pairs[:, 0]) * vectors.index_select(0, pairs[:, 1])
        total = propagation(common.to(weight.device), "sum") @ vectors
        h = self.ends(product.to(weight.dtype), None) + self.common(total.to(weight.dtype), None)
        # Half precision would round many scores into ties, which cost a link its rank.
        return (self.joint(h, None).to(vectors.dtype) * weight[:, 0]).sum(1) + self.head.bias

    def of_pairs(self, vectors: Tensor, pairs: np.ndarray, graph: Adjacency) -> Tensor:
        scores, nodes = vectors.new_empty(len(pairs)), np.arange(len(vectors))
        costs = search_costs(graph, pairs) + 1
        for rows in stretches(costs, _SEARCH_SIZE) if len(pairs) else ():
            common = CommonNeighbours.of(graph, pairs[rows]).block(nodes)
            scores[rows] = self(vectors, as_tensor(pairs[rows]), common).cpu()
        return scores

    def of_candidates(
        self, vectors: Tensor, nodes: np.ndarray, candidates: range, graph: Adjacency
    ) -> Tensor:
        parts = []
        # A pair and its search take about eight times the memory of its score.
        for some in np.array_split(nodes, min(8, len(nodes))):
            pairs = np.stack(np.meshgrid(some, np.array(candidates), indexing="ij"), axis=2)
            parts.append(self.of_pairs(vectors, pairs.reshape(-1, 2), graph))
        return torch.cat(parts).view(len(nodes), -1)


def _chunk(block: Block, start: int) -> Block:
    assert block.indptr is not None
    indptr = block.indptr[start : start + CHUNK_PAIRS + 1]
    cols = block.cols[int(indptr[0]) : int(indptr[-1])]
    return Block(indptr - indptr[0], cols, len(indptr) - 1, block.num_src)
