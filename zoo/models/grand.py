"""GRAND: random propagation of the features, then an MLP."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block, Needs, Subgraph
from datamodules.core.spec import GraphSpec
from datamodules.errors import check_choice, check_range
from zoo.models.stacked import MAX_LAYERS, FeatureModel, check_size
from zoo.nn import Encoder, Linear
from zoo.nn.dropout import drop_nodes, dropout
from zoo.nn.encoder import State
from zoo.nn.stack import ACTIVATIONS
from zoo.ops import as_rows, dense, first_rows, propagation, strips
from zoo.values import Defaults, SearchSpace, Values

#: A strip of this many columns stays in a CPU's cache from the first hop to the linear map.
_STRIP = 32


class _Stage(nn.Module):
    """Batch norm, dropout and a linear map. The first two treat each column on its own."""

    def __init__(self, in_width: int, out_width: int, rate: float, normed: bool) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(in_width) if normed else None
        self.rate, self.linear = rate, Linear(in_width, out_width)

    def forward(self, x: Tensor, columns: slice = slice(None)) -> Tensor:
        """What these columns of the input add to the output, without the bias."""
        if (norm := self.norm) is not None:
            parts: Any = (norm.running_mean, norm.running_var, norm.weight, norm.bias)
            mean, variance, weight, bias = (part[columns] for part in parts)
            measures = self.training and len(x) > 1  # One node has no variance.
            if measures and x.shape[1] <= _STRIP and strips.suits(x):
                mean, variance = torch.batch_norm_update_stats(x, mean, variance, 0.1)
                factor = weight * (variance + norm.eps).rsqrt()
                x = strips.scale_and_drop(x, mean, factor, bias, self.rate)
                return x @ self.linear.weight[columns]
            x = nn.functional.batch_norm(x, mean, variance, weight, bias, measures)
        return dropout(x, self.rate if self.training else 0) @ self.linear.weight[columns]


class RandomPropagation(Encoder):
    """An MLP over `(X + Â X + ... + Âᴷ X) / (K + 1)`, where whole rows of `X` are dropped."""

    def __init__(
        self, stages: Sequence[_Stage], activation: str, steps: int, scores_last: bool
    ) -> None:
        super().__init__()
        self.stages, self.scores_last = nn.ModuleList(stages), scores_last
        self.activations = nn.ModuleList(ACTIVATIONS[activation]() for _ in stages[1:])
        first = stages[0]
        self.needs = Needs(hops=steps, degrees=True, batch_statistics=first.norm is not None)
        self.out_width = stages[-1].linear.weight.shape[1]
        #: With nothing between them, the first weights go before the hops, which are then narrow.
        self.maps_first = first.norm is None and not first.rate
        self.hop_width = first.linear.weight.shape[self.maps_first]

    @property
    def _scale(self) -> float:
        """As published, the nodes that remain are not scaled up."""
        return (1 - self.noise.nodes) / (self.needs.hops + 1)

    def begin(self, graph: Subgraph) -> State:
        first: Any = self.stages[0]
        x = as_rows(graph.x)
        h = x @ first.linear.weight if self.maps_first else x
        h = dense(drop_nodes(h, self.noise.nodes if self.training else 0)) * self._scale
        return h, h

    def step(self, hop: int, h: Tensor, carry: Tensor | None, block: Block) -> State:
        assert carry is not None
        h = propagation(block, "symmetric", self_loops=True) @ h
        return h, h + carry

    def end(self, h: Tensor, carry: Tensor | None, embed: bool) -> Tensor:
        return self._rest(carry if self.maps_first else self.stages[0](carry), embed)

    def forward(self, graph: Subgraph, embed: bool = False) -> Tensor:
        """Wide hops on a graph that serves many steps have two shortcuts."""
        if self.maps_first or not (graph.blocks and graph.blocks[0].reused):
            return super().forward(graph, embed)
        if not self.training and not torch.is_grad_enabled():
            key = ("sum of hops", self._scale)
            mean = graph.cached(key, lambda: self._summed(self.begin(graph)[0], graph.blocks))
            return self.end(mean, mean, embed)
        if not self.training or self.noise.edges or not graph.nodes.is_cpu:
            return super().forward(graph, embed)
        cut = graph.cached(
            "strips", lambda: [x.contiguous() for x in dense(as_rows(graph.x)).split(_STRIP, 1)]
        )
        kept = drop_nodes(torch.full_like(cut[0][:, :1], self._scale), self.noise.nodes)
        h: Any = 0
        for index, strip in enumerate(cut):
            columns = slice(index * _STRIP, (index + 1) * _STRIP)
            h = h + self.stages[0](self._summed(strip * kept, graph.blocks), columns).to(kept)
        return self._rest(h, embed)

    def _summed(self, h: Tensor, blocks: list[Block]) -> Tensor:
        whole = all(block.num_dst == len(h) for block in blocks)
        if whole and h.shape[1] <= _STRIP and strips.suits(h):
            operator = propagation(blocks[0], "symmetric", self_loops=True)
            return strips.sum_of_hops(operator, h, len(blocks))
        total: Any = h
        for hop, block in enumerate(blocks):
            h, total = self.step(hop, h, first_rows(total, block.num_dst), block)
        return total

    def _rest(self, h: Any, embed: bool) -> Tensor:
        """The MLP, from the first product on. With one layer, embeddings are the outputs."""
        stages: Any = self.stages
        h = h + stages[0].linear.bias
        for index, activation in enumerate(self.activations, 1):
            h = activation(h)
            if embed and self.scores_last and index == len(self.activations):
                break
            h = stages[index](h) + stages[index].linear.bias
        return h


class GRAND(FeatureModel):
    """Average the features over several hops, with nodes dropped at random, then apply an MLP.

    `layers` counts the MLP's layers, and `input_dropout` acts on the averaged features. Either
    that or batch norm makes the hops dense and as wide as the features, which is much slower.

    Args:
        steps: The furthest hop.
        norm: batch, for a batch norm before each dropout (the input's too), or none.
        node_dropout: The share of nodes whose features are zeroed in each training pass.
        consistency: Weight of the loss that makes noisy passes agree on all nodes. By default 1
            in classification, and otherwise 0.
        consistency_samples: Noisy passes in a step, when consistency is on.
    """

    citation = "Feng et al., 2020"
    defaults: ClassVar[Defaults] = {
        "*": {"hidden": 32, "input_dropout": 0.0, "consistency": 0.0},
        "classification": {"consistency": 1.0},
    }
    run_defaults: ClassVar[Defaults] = {"classification": {"max_epochs": 5000, "patience": 200}}
    search_space: ClassVar[SearchSpace] = FeatureModel.search_space | {
        "layers": [1, 2],
        "steps": [2, 4, 8],
        "consistency": {"low": 0.3, "high": 1.5},
        "consistency_temperature": {"low": 0.1, "high": 0.6},
    }

    def __init__(
        self,
        steps: int = 8,
        norm: str = "none",
        node_dropout: float = 0.5,
        consistency: float | None = None,
        consistency_samples: int = 4,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"consistency": consistency, "consistency_samples": consistency_samples}
        super().__init__(node_dropout=node_dropout, **kwargs)
        check_range("--model.steps", steps, at_least=1, at_most=MAX_LAYERS)
        self.remember(norm=check_choice("--model.norm", norm, ("batch", "none")))

    def suggested(self, spec: GraphSpec) -> Values:
        """The others are for stacks of graph layers."""
        return {k: v for k, v in super().suggested(spec).items() if k == "degree_features"}

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        settings, noise = self.hparams, self.noise(spec)
        if self.task.monitor == "val/acc":
            self.task.monitor, self.task.also_resets_patience = "val/loss", ("val/acc",)
        widths = [spec.num_features, *self._widths(out_width)]
        check_size(widths[1:])
        rates = [noise.entries, *self.per_layer("dropout", len(widths) - 2)]
        stages = [
            _Stage(*sides, rate, settings["norm"] == "batch")
            for sides, rate in zip(pairwise(widths), rates, strict=True)
        ]
        scores_last = out_width is not None
        encoder = RandomPropagation(stages, settings["activation"], settings["steps"], scores_last)
        encoder.noise = noise
        return encoder
