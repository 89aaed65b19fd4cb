"""The arguments that models share, and the stack of layers built from them."""

import inspect
from itertools import pairwise
from typing import Any, ClassVar, Literal

from torch import nn

from datamodules.batching.batch import Needs
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_choice, check_range
from zoo.module import GraphModule
from zoo.nn import Encoder, Layer, Linear
from zoo.nn.encoder import Noise
from zoo.nn.layer import BothDirections
from zoo.nn.stack import ACTIVATIONS, NORMS, Stack, Stage
from zoo.nn.virtual import VirtualNode
from zoo.values import Defaults, SearchSpace, Values

MAX_WIDTH = 2**16
MAX_LAYERS = 1024
MAX_WALK_STEPS = 64
MAX_HIDDEN_WEIGHTS = 500_000_000
_OF_SOME_SHAPES = {"walk_encoding", "degree_features", "virtual_node", "activity"}


def _each(value: Any) -> list:
    return list(value) if isinstance(value, list | tuple) else [value]


def check_size(widths: list[int]) -> None:
    """Refuse before allocating: such weights take minutes just to initialise."""
    if (count := sum(a * b for a, b in pairwise(widths))) > MAX_HIDDEN_WEIGHTS:
        raise UsageError(
            f"The hidden layers would have {count:,} weights, and the limit is "
            f"{MAX_HIDDEN_WEIGHTS:,}. Lower --model.hidden or --model.layers."
        )


class FeatureModel(GraphModule):
    """A model that reads node features.

    Args:
        hidden: The width of all hidden layers, or a list with one for each.
        layers: How many layers, not counting a linear head. A list of widths implies it.
        dropout: The dropout rate after all hidden layers, or a list with one for each.
        input_dropout: The dropout rate of features. By default `dropout` if they are sparse.
        activation: relu, elu, gelu, silu, leaky_relu, prelu, tanh, sigmoid or none.
        edge_dropout: The share of edges left out of each training step.
        node_dropout: The share of nodes whose features are zeroed in each training step.
        degree_features: Add the logarithm of each node's degree to its features.
        walk_encoding: With a target per graph, add to each node's features its chances of being
            back after up to this many random steps, which show the cycles around it.
        activity: In a link task split by time, add to each node's features how many events it has
            had and how lately, and predict each training link from before it. By default on there.
    """

    defaults: ClassVar[Defaults] = {
        "*": {
            "hidden": 64,
            "dropout": 0.5,
            "activation": "relu",
            "edge_dropout": 0.0,
            "node_dropout": 0.0,
            "degree_features": False,
        },
        "regression": {"input_dropout": 0.0},
        "completion": {"dropout": 0.1},
        "embedding": {"hidden": 256, "dropout": 0.5},
        "link": {"dropout": 0.5, "edge_dropout": 0.3},
        "cca": {"hidden": 512, "dropout": 0.0},
        "dgi": {"hidden": 512, "dropout": 0.0},
    }
    #: Not among `defaults`, since a list of widths or a fan-out comes first.
    default_layers: ClassVar[int] = 2
    search_space: ClassVar[SearchSpace] = GraphModule.search_space | {
        "hidden": [16, 32, 64, 128, 256],
        "layers": [1, 2, 3, 4],
        "dropout": {"low": 0.0, "high": 0.8},
    }

    def __init__(
        self,
        hidden: int | list[int] | None = None,
        layers: int | None = None,
        dropout: float | list[float] | None = None,
        input_dropout: float | None = None,
        activation: str | None = None,
        edge_dropout: float | None = None,
        node_dropout: float | None = None,
        degree_features: bool | None = None,
        walk_encoding: int = 0,
        activity: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        for width in _each(hidden):
            check_range("--model.hidden", width, at_least=1, at_most=MAX_WIDTH)
        check_range("--model.layers", layers, at_least=1, at_most=MAX_LAYERS)
        check_range("--model.walk_encoding", walk_encoding, at_least=0, at_most=MAX_WALK_STEPS)
        self._walk_steps, self._activity = walk_encoding, activity
        self.note_shape_options(walk_encoding=walk_encoding, degree_features=degree_features)
        rates = {
            "dropout": dropout,
            "input_dropout": input_dropout,
            "edge_dropout": edge_dropout,
            "node_dropout": node_dropout,
        }
        for name, value in rates.items():
            for rate in _each(value):
                check_range(f"--model.{name}", rate, at_least=0, below=1)
        if activation is not None:
            self.remember(activation=check_choice("--model.activation", activation, ACTIVATIONS))

    def suggested(self, spec: GraphSpec) -> Values:
        settings = self.data_shape.suggested(self.task.wants.values) if spec.profile else {}
        if any(isinstance(self.hparams[name], list | tuple) for name in ("hidden", "dropout")):
            # A list counts the hidden layers, which these two would change.
            settings = {name: settings[name] for name in settings.keys() - {"layers", "head"}}
        if self.hparams["lr_scheduler"] is not None:
            settings.pop("lr_scheduler_args", None)
        return settings

    def run_default(self, name: str) -> Any:
        return self.data_shape.run_defaults.get(name) or super().run_default(name)

    def walk_steps(self, spec: GraphSpec) -> int:
        return self._walk_steps

    def reads_activity(self, spec: GraphSpec) -> bool:
        if self._activity and not spec.forecasts_links:
            raise UsageError(
                "--model.activity needs --data.task link and --data.time_column, with the split "
                "by time and without --data.pairs."
            )
        return spec.forecasts_links and self._activity is not False

    def degree_inputs(self, spec: GraphSpec) -> tuple[tuple[float, ...], ...]:
        if not self.hparams["degree_features"]:
            return ()
        sides = 1 if spec.direction == "undirected" else 2
        plain = [[side, 0.0, 1.0, 0.0, 1.0] for side in range(sides)]
        return tuple(map(tuple, spec.profile.get("degree_inputs", plain)))

    def noise(self, spec: GraphSpec) -> Noise:
        settings = self.hparams
        if settings["input_dropout"] is None:
            # Bags of words are redundant enough to lose entries; a few measured columns are not.
            first = next(iter(_each(settings["dropout"])), 0.0)
            self.remember(input_dropout=first if spec.sparse_features else 0.0)
        return Noise(settings["input_dropout"], settings["node_dropout"], settings["edge_dropout"])

    def _widths(self, last_width: int | None) -> list[int]:
        """Each layer's output width. Without `last_width`, `hidden` gives all of them."""
        fixed = [] if last_width is None else [last_width]
        hidden = self.hparams["hidden"]
        if self.hparams["layers"] is None:
            listed = isinstance(hidden, list | tuple)
            layers = max(1, len(hidden) + len(fixed)) if listed else self.default_layers
            self.remember(layers=layers)
        return self.per_layer("hidden", self.hparams["layers"] - len(fixed)) + fixed

    def per_layer(self, name: str, count: int) -> list:
        """A setting's value for each of `count` hidden layers."""
        value = self.hparams[name]
        if not isinstance(value, list | tuple):
            return [value] * count
        if len(value) != count:
            raise UsageError(
                f"--model.{name} lists {len(value)} values, but --model.layers "
                f"{self.hparams['layers']} makes {count} hidden layers here."
            )
        return list(value)


class StackedModel(FeatureModel):
    """A stack of one kind of layer. A subclass only has to implement `build_layer`.

    Args:
        residual: Add each hidden layer's input to its output, through a linear map where the
            widths differ, or always with `linear`.
        norm: Normalise hidden layers: batch, layer or none. By default none.
        head: End with a linear layer, so that every graph layer is a hidden one.
        l2: Scale each hidden layer's rows to length 1.
        jump: Jumping knowledge: a head over the max or the cat of all hidden layers.
        directed: Separate weights for messages along and against the edges (Dir-GNN).
        virtual_node: With a target per graph, let each node hear a summary of its whole graph
            between the layers.
    """

    defaults: ClassVar[Defaults] = {
        "*": {"head": False, "residual": False},
        "regression": {"head": True},
        "completion": {"residual": True, "norm": "layer"},
    }

    def __init__(
        self,
        residual: bool | Literal["linear"] | None = None,
        norm: str | None = None,
        head: bool | None = None,
        l2: bool = False,
        jump: str | None = None,
        directed: bool = False,
        virtual_node: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._virtual_node = virtual_node
        self.note_shape_options(virtual_node=virtual_node)
        self._without_norm = norm is not None and norm.lower() == "none"
        norm, jump = (None if str(value).lower() == "none" else value for value in (norm, jump))
        self.remember(
            norm=norm and check_choice("--model.norm", norm, NORMS),
            jump=jump and check_choice("--model.jump", jump, ("max", "cat")),
        )

    def suggested(self, spec: GraphSpec) -> Values:
        settings = super().suggested(spec)
        # Stored as a word, since an unset norm would be chosen again when the run is repeated.
        refused = self._without_norm and (settings or "norm" in self._inherited("defaults"))
        if refused or (settings and "norm" not in settings):
            settings["norm"] = "none"
        return settings

    def build_layer(self, in_width: int, out_width: int, last: bool) -> nn.Module:
        """A `zoo.nn.Layer`, or any other module for a layer that sees no neighbours."""
        raise NotImplementedError(f"{type(self).__name__} must implement build_layer().")

    def input_width(self, spec: GraphSpec) -> int:
        return spec.num_features

    def starts_linear(self, spec: GraphSpec) -> bool:
        """Whether a linear map comes before the first layer. Learned vectors are rows of it."""
        return bool(spec.vectors)

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        return self.data_shape.stack(self, spec, out_width)

    def stack_settings(self) -> dict[str, Any]:
        """The settings that arrange the layers, which a shape of data must use or refuse."""
        signatures = (inspect.signature(cls).parameters for cls in (FeatureModel, StackedModel))
        names = {name for each in signatures for name in each} - {"kwargs"}
        return {name: self.hparams[name] for name in sorted(names - _OF_SOME_SHAPES)}

    def build_stack(self, spec: GraphSpec, out_width: int | None, pooled: bool = False) -> Encoder:
        """A `pooled` one has hidden layers only, since a readout brings its own head."""
        settings = self.hparams
        has_head = settings["head"] or settings["jump"] is not None or pooled
        widths = self._widths(None if has_head else out_width)
        check_size(widths)
        rates = self.per_layer("dropout", len(widths) - (not has_head))
        stages, start, first = [], None, self.input_width(spec)
        if self.starts_linear(spec):
            width = next(iter(_each(settings["hidden"])), widths[0])
            start, first = Stage(Linear(first, width), dropout=next(iter(rates), 0.0)), width
        for index, width in enumerate(widths):
            in_width = widths[index - 1] if index else first
            last = index == len(rates)
            layer = self.build_layer(in_width, width, last)
            if settings["directed"]:
                self._check_directions(layer, spec)
                layer = BothDirections(layer, self.build_layer(in_width, width, last))
            if last:
                stages.append(Stage(layer, l2=settings["l2"] and out_width is None))
            else:
                reads_features = index == 0 and start is None
                stages.append(
                    self._hidden_stage(layer, in_width, width, rates[index], reads_features)
                )
        if settings["jump"] == "max" and len(set(widths)) > 1:
            raise UsageError("--model.jump max needs one width for all layers. Use cat.")
        joined = sum(widths) if settings["jump"] == "cat" else widths[-1]
        final = out_width or widths[-1]
        layers = [part for stage in stages for part in stage.modules() if isinstance(part, Layer)]
        needs = Needs(
            hops=len(stages) if layers else 0,
            degrees=any(layer.uses_degrees for layer in layers),
            both_directions=settings["directed"],
            batch_statistics=settings["norm"] == "batch",
            edge_features=any(layer.uses_edge_features for layer in layers),
            edge_types=any(layer.uses_edge_types for layer in layers),
        )
        if self._virtual_node:
            if needs.hops < 2:
                raise UsageError("--model.virtual_node needs two layers that pass messages.")
            for stage, width in zip(stages[1:], widths, strict=False):
                stage.virtual_node = VirtualNode(width)
        final = joined if pooled else final
        head = Linear(joined, final) if has_head and not pooled else None
        stack = Stack(stages, head, settings["jump"], needs, final, out_width is not None, start)
        stack.noise = self.noise(spec)
        return stack

    def _hidden_stage(
        self, layer: nn.Module, in_width: int, width: int, rate: float, first: bool
    ) -> Stage:
        settings = self.hparams
        residual: nn.Module | None = None
        if settings["residual"]:
            # The first layer's input may be sparse, which only a linear map takes.
            same = in_width == width and settings["residual"] != "linear" and not first
            residual = nn.Identity() if same else Linear(in_width, width, bias=False)
        norm = NORMS[settings["norm"]](width) if settings["norm"] in NORMS else None
        activation = ACTIVATIONS[settings["activation"]]()
        return Stage(layer, residual, norm, activation, settings["l2"], rate)

    def _check_directions(self, layer: nn.Module, spec: GraphSpec) -> None:
        if not isinstance(layer, Layer):
            raise UsageError(f"{type(self).__name__} has no edge weights to split by direction.")
        if spec.direction == "undirected":
            raise UsageError(
                "--model.directed needs a directed graph: add --data.direction forward."
            )
