from typing import Any

from datamodules.errors import check_choice
from zoo.models.stacked import StackedModel
from zoo.nn.conv import GraphConv

NORMALIZATIONS = ("symmetric", "row", "column", "directed")


class GCN(StackedModel):
    """Graph convolutional network: a sum over neighbours, normalised by degree.

    Args:
        normalization: symmetric, row (rows sum to 1), column (columns sum to 1), or directed
            (the roots of the sender's outgoing and the receiver's incoming degree).
        self_loops: Let each node hear itself.
        bias: Add a bias in each layer.
    """

    citation = "Kipf and Welling, 2017"

    def __init__(
        self,
        normalization: str = "symmetric",
        self_loops: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        normalization = check_choice("--model.normalization", normalization, NORMALIZATIONS)
        self.remember(normalization=normalization)

    def build_layer(self, in_width: int, out_width: int, last: bool) -> GraphConv:
        settings = self.hparams
        return GraphConv(
            in_width, out_width, settings["normalization"], settings["self_loops"], settings["bias"]
        )
