from typing import Any

from datamodules.core.spec import GraphSpec
from zoo.models.gat import GAT
from zoo.nn import Encoder, Layer
from zoo.nn.attention import DynamicAttention


class GATv2(GAT):
    """GAT whose attention depends on both nodes together, and on the edge's features.

    Args:
        edge_messages: Add an edge's features to its message too. Without this they only weigh
            neighbours, as in PyG, which tells nothing where the neighbours are alike.
    """

    citation = "Brody et al., 2022"

    def __init__(self, edge_messages: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        self._edge_width = spec.num_edge_features
        return super().build_encoder(spec, out_width)

    def attention(self, in_width: int, head_width: int, heads: int, join: bool) -> Layer:
        rate, in_messages = self.hparams["attention_dropout"], self.hparams["edge_messages"]
        return DynamicAttention(
            in_width, head_width, heads, join, rate, self._edge_width, in_messages
        )
