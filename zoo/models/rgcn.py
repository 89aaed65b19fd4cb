"""The relational graph convolutional network."""

from typing import Any, ClassVar

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_range
from zoo.aggregators import Mean, Sum
from zoo.aggregators.adapter import Adapter, build
from zoo.models.stacked import StackedModel, check_size
from zoo.nn import Encoder, Layer
from zoo.nn.typed import RelationalConv
from zoo.registry import AGGREGATORS
from zoo.shapes.base import Trial
from zoo.values import SearchSpace


class RGCN(StackedModel):
    """Relational GCN: each relation, in each direction, has weights of its own.

    Args:
        bases: Make each relation's weights a mix of this many shared matrices. 0 shares none.
        aggregator: What sums up a node's neighbours of one relation: mean, another name from
            `zoo list aggregators`, or a class path.
        aggregator_args: Arguments for the aggregator's constructor.
    """

    citation = "Schlichtkrull et al., 2018"
    search_space: ClassVar[SearchSpace] = StackedModel.search_space | {"bases": [0, 4, 16]}

    def __init__(
        self,
        bases: int = 0,
        aggregator: str = "mean",
        aggregator_args: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_range("--model.bases", bases, at_least=0, at_most=1024)
        if not isinstance(aggregator, str):
            raise UsageError("The aggregator must be a name or a class path.")
        self._aggregator = AGGREGATORS.load(aggregator)
        self.remember(aggregator=AGGREGATORS.find(aggregator).name)

    @classmethod
    def trials(cls, data: GraphDataModule) -> list[Trial]:
        return [Trial("RGCN", "RGCN", {})] if data.spec.relation_names else []

    def starts_linear(self, spec: GraphSpec) -> bool:
        return spec.sparse_features

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        self._types = spec.num_edge_types if spec.relation_names else 0
        encoder = super().build_encoder(spec, out_width)
        adapters = (each for each in encoder.modules() if isinstance(each, Adapter))
        if spec.weighted and not all(each.uses_edge_weights for each in adapters):
            self.unread = ("edge weights",)
        return encoder

    def build_layer(self, in_width: int, out_width: int, last: bool) -> Layer:
        args = self.settings["aggregator_args"] or {}
        aggregate = Adapter(build(self._aggregator, in_width, in_width, args))
        width, bases = aggregate.measure_width(in_width), self.settings["bases"]
        check_size([max(self._types, bases) * width, out_width])
        reduction = {Mean: "mean", Sum: "sum"}.get(self._aggregator)
        return RelationalConv(in_width, out_width, self._types, bases, aggregate, width, reduction)
