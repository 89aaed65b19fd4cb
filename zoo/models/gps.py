from typing import Any, ClassVar

from torch import nn

from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_choice, check_range
from zoo.models.stacked import FeatureModel, check_size
from zoo.nn.isomorphism import GINLayer
from zoo.nn.stack import ACTIVATIONS, NORMS
from zoo.nn.transformer import GPSLayer, GraphAttention, Transformer
from zoo.values import Defaults, SearchSpace, Values


class GPS(FeatureModel):
    """A graph transformer: GIN's messages along the edges, beside attention within each graph.

    It reads edge features. With a target per graph, random walks tell each node its position.
    Attention takes time by the square of a graph's nodes, of which there may be 50,000.

    Args:
        heads: Attention heads. They must divide `hidden`.
        attention_dropout: The dropout rate of the attention weights.
        norm: batch, layer or none.
        walk_encoding: With a target per graph, the steps of the random walks. By default 12.
    """

    citation = "Rampášek et al., 2022"
    defaults: ClassVar[Defaults] = {"*": {"layers": 2, "lr": 0.003, "norm": "layer"}}
    search_space: ClassVar[SearchSpace] = FeatureModel.search_space | {"heads": [1, 2, 4, 8]}

    def __init__(
        self,
        heads: int = 4,
        attention_dropout: float = 0.0,
        norm: str | None = None,
        walk_encoding: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(walk_encoding=walk_encoding or 0, **kwargs)
        check_range("--model.heads", heads, at_least=1)
        check_range("--model.attention_dropout", attention_dropout, at_least=0, below=1)
        norm = norm and check_choice("--model.norm", norm, [*NORMS, "none"])
        self.remember(norm=norm, walk_encoding=walk_encoding)
        for name in ("hidden", "dropout"):
            if isinstance(self.hparams[name], list | tuple):
                raise UsageError(f"GPS takes one --model.{name} for all layers, not a list.")

    def suggested(self, spec: GraphSpec) -> Values:
        settings = super().suggested(spec)
        layers = settings.get("layers")
        return settings | {"layers": min(layers, 4)} if isinstance(layers, int) else settings

    def walk_steps(self, spec: GraphSpec) -> int:
        if self.hparams["walk_encoding"] is None:
            self.remember(walk_encoding=self.data_shape.position_steps)
        return self.hparams["walk_encoding"]

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Transformer:
        settings = self.hparams
        width, heads, activation = settings["hidden"], settings["heads"], settings["activation"]
        if width % heads:
            raise UsageError(f"--model.heads {heads} must divide --model.hidden {width}.")
        check_size([width] * (10 * settings["layers"] + 1))
        layers = [
            GPSLayer(
                GINLayer(width, width, width, ACTIVATIONS[activation](), spec.num_edge_features),
                GraphAttention(width, heads, settings["attention_dropout"]),
                width,
                NORMS.get(settings["norm"], nn.Identity),
                ACTIVATIONS[activation](),
                settings["dropout"],
            )
            for _ in range(settings["layers"])
        ]
        encoder = Transformer(spec.num_features, width, out_width, layers)
        encoder.noise = self.noise(spec)
        return encoder
