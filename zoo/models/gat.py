from typing import Any, ClassVar

from datamodules.errors import UsageError, check_range
from zoo.models.stacked import StackedModel
from zoo.nn import Layer
from zoo.nn.attention import GraphAttention
from zoo.values import Defaults, SearchSpace


class GAT(StackedModel):
    """Graph attention network: each node learns how much to weigh each neighbour.

    Args:
        heads: Attention heads of a hidden layer, which share its width.
        output_heads: Attention heads of the output layer, which are averaged.
        attention_dropout: The dropout rate of attention weights.
    """

    citation = "Veličković et al., 2018"
    defaults: ClassVar[Defaults] = {
        "*": {"activation": "elu", "lr": 0.005, "attention_dropout": 0.0},
        "classification": {"dropout": 0.6, "attention_dropout": 0.6},
    }
    search_space: ClassVar[SearchSpace] = StackedModel.search_space | {
        "heads": [1, 2, 4, 8],
        "attention_dropout": {"low": 0.0, "high": 0.7},
    }

    def __init__(
        self,
        heads: int = 8,
        output_heads: int = 1,
        attention_dropout: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_range("--model.heads", heads, at_least=1, at_most=256)
        check_range("--model.output_heads", output_heads, at_least=1, at_most=256)
        check_range("--model.attention_dropout", attention_dropout, at_least=0, below=1)

    def build_layer(self, in_width: int, out_width: int, last: bool) -> Layer:
        heads = self.hparams["heads"]
        if last:
            return self.attention(in_width, out_width, self.hparams["output_heads"], False)
        if out_width % heads:
            raise UsageError(f"--model.hidden {out_width} is no multiple of --model.heads {heads}.")
        return self.attention(in_width, out_width // heads, heads, True)

    def attention(self, in_width: int, head_width: int, heads: int, join: bool) -> Layer:
        return GraphAttention(in_width, head_width, heads, join, self.hparams["attention_dropout"])
