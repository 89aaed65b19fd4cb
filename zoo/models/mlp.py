from zoo.models.stacked import StackedModel
from zoo.nn import Linear


class MLP(StackedModel):
    """Features only. It shows what the graph adds."""

    citation = "Labonne, 2023, chapter 5"

    def build_layer(self, in_width: int, out_width: int, last: bool) -> Linear:
        return Linear(in_width, out_width)
