from datamodules.core.spec import GraphSpec
from zoo.models.stacked import StackedModel
from zoo.nn import Linear
from zoo.values import Values


class MLP(StackedModel):
    """Features only. It shows what the graph adds."""

    is_baseline = True
    citation = "Labonne, 2023, chapter 5"
    _blind_to_edges = True

    def suggested(self, spec: GraphSpec) -> Values:
        settings = super().suggested(spec)
        if self._blind_to_edges:
            settings.pop("degree_features", None)
        return settings

    def build_layer(self, in_width: int, out_width: int, last: bool) -> Linear:
        return Linear(in_width, out_width)
