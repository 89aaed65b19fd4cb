"""GraphSAGE, with any aggregator."""

from typing import Any, ClassVar

from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.aggregators.layer import SAGELayer
from zoo.models.stacked import StackedModel
from zoo.nn import Encoder, Layer
from zoo.registry import AGGREGATORS
from zoo.values import Defaults


class GraphSAGE(StackedModel):
    """Each layer joins a node's own vector to an aggregate of its neighbours' vectors.

    Args:
        aggregator: mean, sum, max, pool, lstm, another name from `zoo list aggregators`, or a
            class path.
        aggregator_args: Arguments for the aggregator's constructor.
        aggregator_width: The width at which the aggregator works: by default the hidden width,
            or -1 for each layer's input width. mean and sum ignore it.
    """

    citation = "Hamilton, Ying and Leskovec, 2017"
    defaults: ClassVar[Defaults] = {"classification": {"dropout": 0.7}}

    def __init__(
        self,
        aggregator: str = "mean",
        aggregator_args: dict[str, Any] | None = None,
        aggregator_width: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(aggregator, str):
            raise UsageError(
                "The aggregator must be a name or a class path, so that a checkpoint can hold it. "
                'Name a class with zoo.register("aggregator", name).'
            )
        if aggregator_width is not None and aggregator_width < 1 and aggregator_width != -1:
            raise UsageError(
                f"--model.aggregator_width must be positive or -1, not {aggregator_width}."
            )
        self._aggregator = AGGREGATORS.load(aggregator)
        self.remember(aggregator=AGGREGATORS.find(aggregator).name)

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        encoder = super().build_encoder(spec, out_width)
        layers = [module for module in encoder.modules() if isinstance(module, SAGELayer)]
        if spec.weighted and not all(layer.aggregate.uses_edge_weights for layer in layers):
            self.unread = ("edge weights",)
        return encoder

    def build_layer(self, in_width: int, out_width: int, last: bool) -> Layer:
        hidden, width = self.settings["hidden"], self.settings["aggregator_width"]
        if width is None:
            # The last layer may be as narrow as one value, which would starve the aggregator.
            last_hidden = hidden if isinstance(hidden, int) else [in_width, *hidden][-1]
            width = last_hidden if last else out_width
        args = self.settings["aggregator_args"]
        return SAGELayer(
            in_width, out_width, self._aggregator, args, in_width if width == -1 else width
        )
