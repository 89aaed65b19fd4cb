import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block, Needs, Subgraph
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_range
from zoo.models.stacked import FeatureModel, check_size
from zoo.nn import Linear
from zoo.nn.dropout import dropout
from zoo.nn.encoder import Encoder, State
from zoo.nn.stack import ACTIVATIONS
from zoo.ops import propagation
from zoo.values import Defaults, SearchSpace, Values


class InitialResidualStack(Encoder):
    """`s = (1 − α) Â h + α h₀`, then `h ← σ((1 − β) s + β s W)` with `β = log(θ / layer + 1)`."""

    def __init__(self, in_width: int, out_width: int | None, settings: dict[str, Any]) -> None:
        super().__init__()
        width, layers = settings["hidden"], settings["layers"]
        self.alpha, self.theta, self.rate = (settings[key] for key in ("alpha", "theta", "dropout"))
        self.out_width, self.scores_last = out_width or width, out_width is not None
        self.needs = Needs(hops=layers, degrees=True)
        self.activation = ACTIVATIONS[settings["activation"]]()
        self.first, self.head = Linear(in_width, width), Linear(width, self.out_width)
        self.mixes = nn.ModuleList(Linear(width, width, bias=False) for _ in range(layers))

    def begin(self, graph: Subgraph) -> State:
        start = self.activation(self.first(self.features(graph)))
        return start, start

    def step(self, hop: int, h: Tensor, carry: Tensor | None, block: Block) -> State:
        assert carry is not None
        spread = propagation(block, "symmetric", self_loops=True) @ self._dropped(h)
        mixed = torch.lerp(spread, carry.to(spread.dtype), self.alpha)
        beta = math.log(self.theta / (hop + 1) + 1)
        weight = self.mixes[hop].get_parameter("weight")
        return self.activation(torch.addmm(mixed, mixed, weight, beta=1 - beta, alpha=beta)), carry

    def end(self, h: Tensor, carry: Tensor | None, embed: bool) -> Tensor:
        return h if embed and self.scores_last else self.head(self._dropped(h))

    def _dropped(self, h: Tensor) -> Tensor:
        return dropout(h, self.rate) if self.training else h


class GCNII(FeatureModel):
    """A GCN that can go deep: each layer returns to the first one and stays near the identity.

    Args:
        alpha: The share of the first layer's vectors in each layer's input.
        theta: How far layers may depart from the identity; later ones depart less.
        layer_weight_decay: Weight decay of the graph layers. `weight_decay` is for the others.
    """

    citation = "Chen et al., 2020"
    defaults: ClassVar[Defaults] = {
        "*": {"layers": 8, "layer_weight_decay": 0.0},
        "classification": {"dropout": 0.6, "layer_weight_decay": 0.01},
    }
    search_space: ClassVar[SearchSpace] = FeatureModel.search_space | {
        "layers": [4, 8, 16, 32],
        "alpha": {"low": 0.05, "high": 0.5},
        "theta": {"low": 0.3, "high": 1.5},
    }

    def __init__(
        self,
        alpha: float = 0.1,
        theta: float = 0.5,
        layer_weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_range("--model.alpha", alpha, at_least=0, at_most=1)
        check_range("--model.theta", theta, above=0)
        check_range("--model.layer_weight_decay", layer_weight_decay, at_least=0)
        for name in ("hidden", "dropout"):
            if isinstance(self.hparams[name], list | tuple):
                raise UsageError(f"GCNII takes one --model.{name} for all layers, not a list.")

    def suggested(self, spec: GraphSpec) -> Values:
        settings = super().suggested(spec)
        settings.pop("layers", None)
        return settings | ({"layer_weight_decay": 5e-4} if "dropout" in settings else {})

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        check_size([self.hparams["hidden"]] * (self.hparams["layers"] + 1))
        encoder = InitialResidualStack(spec.num_features, out_width, self.settings)
        encoder.noise = self.noise(spec)
        return encoder

    def parameter_groups(self) -> list[dict[str, Any]]:
        named = list(self.named_parameters())
        mixes = [value for name, value in named if ".mixes." in name]
        others = [value for name, value in named if ".mixes." not in name]
        decay = self.hparams["layer_weight_decay"]
        return [{"params": others}, {"params": mixes, "weight_decay": decay}]
