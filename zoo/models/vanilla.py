from typing import Any

from zoo.models.stacked import StackedModel
from zoo.nn.conv import GraphConv


class VanillaGNN(StackedModel):
    """A plain sum over each node and its neighbours, so vectors grow with degree.

    Args:
        bias: Add a bias in each layer.
    """

    citation = "Labonne, 2023, chapter 5"

    def __init__(self, bias: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def build_layer(self, in_width: int, out_width: int, last: bool) -> GraphConv:
        return GraphConv(in_width, out_width, "sum", bias=self.hparams["bias"])
