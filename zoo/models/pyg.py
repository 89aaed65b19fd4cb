"""Any message-passing layer of PyG, stacked."""

from typing import TYPE_CHECKING, Any, TypeAlias

from torch import Tensor
from torch_geometric.nn import conv as convs

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, did_you_mean
from zoo.models.foreign import (
    checked_arguments,
    class_name,
    fit_degrees,
    unread_inputs,
)
from zoo.models.stacked import StackedModel
from zoo.nn import Encoder, Linear, pyg
from zoo.nn.stack import ACTIVATIONS, Stack
from zoo.registry import MODULES

# The command line takes a name alone.
if TYPE_CHECKING:
    Conv: TypeAlias = str | type
else:
    Conv = str

# The weight of SuperGAT's own loss in PyG's example.
_ATTENTION_LOSS = 4.0


class PyG(StackedModel):
    """A stack of one of PyG's layers, or of any layer that is called as they are.

    Args:
        conv: A name in torch_geometric.nn, such as ChebConv, or a class path.
        conv_args: The layer's arguments, apart from its widths.
    """

    citation = "Fey and Lenssen, 2019"

    def __init__(
        self, conv: Conv | None = None, conv_args: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if conv is None:
            raise UsageError("--model PyG needs a layer, such as --model.conv ChebConv.")
        name, self._conv = _layer_named(conv if isinstance(conv, str) else class_name(conv))
        self._stock = pyg.stock_name(self._conv)
        self.remember(conv=name, conv_args=checked_arguments(pyg.FLAG, conv_args))
        if self._stock == "GPSConv":
            self.better_reader = "--model GPS"
        settings = self.hparams
        if settings["head"] is None and self._stock in pyg.WANT_A_HEAD:
            self.remember(head=True)
        if self._stock in pyg.READ_THE_START:
            lists = any(isinstance(settings[key], list | tuple) for key in ("hidden", "dropout"))
            if lists or settings["jump"] or settings["directed"] or not settings["head"]:
                raise UsageError(
                    f"{name} returns to the first layer's vectors, so it takes one --model.hidden "
                    "and one --model.dropout, needs a head, and allows no jump or directed."
                )

    @classmethod
    def method_name(cls, name: str, settings: dict[str, Any]) -> str:
        return f"{name}({settings['conv']})" if settings.get("conv") else name

    def input_width(self, spec: GraphSpec) -> int:
        return self.hparams["hidden"] if self._stock in pyg.READ_THE_START else spec.num_features

    def starts_linear(self, spec: GraphSpec) -> bool:
        return super().starts_linear(spec) and self._stock not in pyg.READ_THE_START

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        settings, self._layers_built = self.hparams, 0
        name, arguments = settings["conv"], settings["conv_args"] or {}
        reads = self._stock in pyg.NEED_EDGE_FEATURES or pyg.reads_edge_features(arguments)
        self._graph = spec
        if reads and not (spec.weighted or spec.num_edge_features):
            raise UsageError(
                f"{name} needs features on the edges here, and this graph has none. "
                "Name some with --data.edge_features. Edge weights would serve as one feature."
            )
        encoder = super().build_encoder(spec, out_width)
        if self._stock in pyg.READ_THE_START:
            assert isinstance(encoder, Stack)
            first = Linear(spec.num_features, settings["hidden"])
            activation = ACTIVATIONS[settings["activation"]]()
            encoder = pyg.FromTheStart(first, activation, settings["dropout"], encoder)
        if self._stock == "SuperGATConv":
            encoder.prunable = False  # Its own loss is over all edges.
        self.unread = unread_inputs(encoder, spec)
        return encoder

    def build_layer(self, in_width: int, out_width: int, last: bool) -> pyg.PyGLayer:
        self._layers_built += 1
        depth = {"layer": self._layers_built} if self._stock == "GCN2Conv" else {}
        arguments = depth | (self.hparams["conv_args"] or {})
        return pyg.PyGLayer(self._conv, arguments, in_width, out_width, last, self._graph)

    def attach(self, datamodule: GraphDataModule) -> GraphDataModule:
        fresh, data = self.spec is None, super().attach(datamodule)
        if fresh and self._stock == "PNAConv" and "deg" not in (self.hparams["conv_args"] or {}):
            fit_degrees(self.encoder, data)
        return data

    def loss(self, batch: Batch) -> Tensor:
        loss = super().loss(batch)
        if self._stock == "SuperGATConv":
            layers = [each for each in self.modules() if isinstance(each, convs.SuperGATConv)]
            loss = loss + _ATTENTION_LOSS * sum(layer.get_attention_loss() for layer in layers)
        return loss


def _layer_named(name: str) -> tuple[str, type]:
    """The name to store, and the class."""
    stock = {known.lower(): known for known in convs.__all__}
    if "." in name or ":" in name:
        cls = MODULES.load(name)
    elif found := stock.get(name.lower()) or stock.get(f"{name.lower()}conv"):
        cls = getattr(convs, found)
    elif isinstance(getattr(convs, name, None), type):
        cls = getattr(convs, name)  # A second name, such as ECConv.
    else:
        usable = [known for known in pyg.NAMES if known not in pyg.REFUSED]
        raise UsageError(f"PyG has no layer {name!r}. {did_you_mean(name, usable)}")
    if cls.__name__ in vars(convs) and vars(convs)[cls.__name__] is cls:
        name = cls.__name__
    if name in pyg.REFUSED:
        raise UsageError(f"{name} cannot be stacked: it {pyg.REFUSED[name]}.")
    return name, cls
