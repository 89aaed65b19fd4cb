"""The heterogeneous graph transformer."""

import math
from typing import Any, ClassVar

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_range
from zoo.models.stacked import StackedModel, check_size
from zoo.nn import Encoder, Layer
from zoo.nn.typed import TypedAttention
from zoo.shapes.base import Trial
from zoo.values import Defaults, SearchSpace, Values


class HGT(StackedModel):
    """Heterogeneous graph transformer: attention with weights for each kind of node and of edge.

    Args:
        heads: Attention heads, which share a layer's width.
    """

    citation = "Hu et al., 2020"
    defaults: ClassVar[Defaults] = {"*": {"head": True, "lr": 0.005}}
    search_space: ClassVar[SearchSpace] = StackedModel.search_space | {"heads": [1, 2, 4, 8]}

    def __init__(self, heads: int = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_range("--model.heads", heads, at_least=1, at_most=256)

    @classmethod
    def trials(cls, data: GraphDataModule) -> list[Trial]:
        return [Trial("HGT", "HGT", {})] if data.spec.num_node_types > 1 else []

    def suggested(self, spec: GraphSpec) -> Values:
        settings = super().suggested(spec)
        if settings.get("norm") == "none" and spec.class_names and not self._without_norm:
            settings["norm"] = "layer"
        return settings

    def starts_linear(self, spec: GraphSpec) -> bool:
        return True

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        self._types = spec.num_edge_types if spec.relation_names else 0
        self._kinds = spec.num_node_types
        return super().build_encoder(spec, out_width)

    def build_layer(self, in_width: int, out_width: int, last: bool) -> Layer:
        heads = self.hparams["heads"]
        if out_width % heads and not last:
            raise UsageError(f"--model.hidden {out_width} is no multiple of --model.heads {heads}.")
        check_size([2 * self._types * out_width // heads, out_width])
        heads = math.gcd(heads, out_width)
        return TypedAttention(in_width, out_width, heads, self._types, self._kinds)
