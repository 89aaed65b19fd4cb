from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from datamodules.batching.batch import Block, Subgraph
from datamodules.core.spec import GraphSpec
from datamodules.errors import check_range
from zoo.models.mlp import MLP
from zoo.models.stacked import MAX_LAYERS
from zoo.nn.encoder import Encoder, State
from zoo.ops import propagation
from zoo.values import SearchSpace


class PersonalisedPageRank(Encoder):
    """`h ← (1 − α) Â h + α h₀`, where `h₀` is an MLP's output. Embeddings are the outputs."""

    def __init__(self, mlp: Encoder, steps: int, alpha: float) -> None:
        super().__init__()
        self.mlp, self.alpha = mlp, alpha
        self.needs = replace(mlp.needs, hops=steps, degrees=True)
        self.out_width, self.noise = mlp.out_width, mlp.noise

    def begin(self, graph: Subgraph) -> State:
        start = self.mlp.end(*self.mlp.begin(graph), embed=False)
        return start, start

    def step(self, hop: int, h: Tensor, carry: Tensor | None, block: Block) -> State:
        assert carry is not None
        spread = propagation(block, "symmetric", self_loops=True) @ h
        return torch.lerp(spread, carry, self.alpha), carry


class APPNP(MLP):
    """Predict with an MLP, then spread the predictions by personalised PageRank.

    Args:
        steps: Rounds of propagation.
        alpha: The share of its own prediction that a node keeps in each round.
    """

    citation = "Gasteiger, Bojchevski and Günnemann, 2019"
    _blind_to_edges = is_baseline = False
    search_space: ClassVar[SearchSpace] = MLP.search_space | {
        "steps": [2, 5, 10, 20],
        "alpha": {"low": 0.05, "high": 0.5},
    }

    def __init__(self, steps: int = 10, alpha: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_range("--model.steps", steps, at_least=1, at_most=MAX_LAYERS)
        check_range("--model.alpha", alpha, at_least=0, at_most=1)

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        mlp = super().build_encoder(spec, out_width)
        return PersonalisedPageRank(mlp, self.hparams["steps"], self.hparams["alpha"])
