"""A plain `torch.nn.Module` as a model."""

import inspect
import uuid
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor, nn
from torch_geometric.nn import models as stock

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_range
from zoo.models.foreign import (
    checked_arguments,
    class_name,
    fit_degrees,
    unread_inputs,
)
from zoo.models.stacked import MAX_LAYERS, MAX_WIDTH
from zoo.module import GraphModule
from zoo.nn import Encoder, Linear, pyg
from zoo.nn.by_kind import type_arguments
from zoo.nn.foreign import (
    NetEncoder,
    construct,
    constructor_arguments,
    copy_of,
    describe,
    input_width,
    try_out,
)
from zoo.registry import MODULES
from zoo.training.locality import small_graph

# The command line takes a name alone.
if TYPE_CHECKING:
    Net: TypeAlias = str | type | nn.Module
else:
    Net = str

FLAG = "--model.net_args"
#: The constructor arguments that each shared option sets, and its value where one is required.
_SHARED = {
    "hidden": (("hidden_channels", "hidden"), 64),
    "layers": (("num_layers", "layers"), 2),
    "dropout": (("dropout",), 0.5),
}
#: Untrained copies of the instances that were given in this process, by name.
_INSTANCES: dict[str, nn.Module] = {}


def name_of(net: Net) -> str:
    """A name that a config can hold. An instance's is its class path and a tag."""
    if isinstance(net, str):
        return net
    if not isinstance(net, nn.Module):
        return class_name(net)
    name = f"{class_name(type(net))}@{uuid.uuid4().hex[:6]}"
    _INSTANCES[name] = copy_of(net)
    return name


class Module(GraphModule):
    """Your own module, or one of PyG's models, called as `forward(x, edge_index)`.

    Args:
        net: A class path, such as mine.Net or torch_geometric.nn.models.GraphSAGE.
        net_args: Its constructor's arguments, apart from in_channels and out_channels.
        hidden: Its hidden_channels, and the length of embeddings.
        layers: Its num_layers.
        dropout: Its dropout.
    """

    citation = "Your own"

    def __init__(
        self,
        net: Net | None = None,
        net_args: dict[str, Any] | None = None,
        hidden: int | None = None,
        layers: int | None = None,
        dropout: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if net is None:
            raise UsageError("--model Module needs a class, such as --model.net mine.Net.")
        check_range("--model.hidden", hidden, at_least=1, at_most=MAX_WIDTH)
        check_range("--model.layers", layers, at_least=1, at_most=MAX_LAYERS)
        check_range("--model.dropout", dropout, at_least=0, below=1)
        name = name_of(net)
        self.remember(net=name, net_args=checked_arguments(FLAG, net_args))
        path, tagged, _ = name.partition("@")
        self._class = MODULES.load(path)
        if issubclass(self._class, GraphModule):
            raise UsageError(f"{path} is a model of the zoo already. Use --model {path}.")
        instance = net if isinstance(net, nn.Module) else None
        if instance is None and name in _INSTANCES:
            instance = copy_of(_INSTANCES[name])
        # In a list, or torch would hold its weights under two names.
        self._instance = [] if instance is None else [instance]
        if self._instance and any(each is not None for each in (net_args, hidden, layers, dropout)):
            raise UsageError("An instance is built already. To give arguments, pass its class.")
        if tagged and not self._instance:
            own = list(inspect.signature(self._class.__init__).parameters)[1:]
            if own := [each for each in own if each not in ("in_channels", "out_channels")]:
                raise UsageError(
                    f"The model was trained from an instance of {path}, so its arguments "
                    f"({', '.join(own)}) are unknown. Give --model.net {path} with {FLAG}, or in "
                    "Python call zoo.models.Module.load_from_checkpoint(file, net=instance)."
                )

    @classmethod
    def method_name(cls, name: str, settings: dict[str, Any]) -> str:
        return settings.get("net") or name

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        name, given = self._class.__name__, self.hparams["net_args"] or {}
        edge_width = pyg.edge_width_for(given, "edge_dim", spec.num_edge_features, FLAG)
        net = self._instance[0] if self._instance else self._construct(spec, out_width)
        told = not self._instance and bool(type_arguments(constructor_arguments(self._class), spec))
        encoder = NetEncoder(net, spec, told, pyg.reads_edge_features(given), edge_width)
        try:
            output = _small_output(encoder, spec, None)
        except Exception as error:
            try:
                # Weights for each node fit a graph of one size only.
                output, encoder.tied_to_nodes = _small_output(encoder, spec, spec.num_nodes), True
            except Exception:
                raise UsageError(
                    f"{name} fails on a small graph with {input_width(spec)} features "
                    f"({describe(error)}). It is called as {encoder.call.described(edge_width)}."
                ) from error
        if encoder.tied_to_nodes or "num_nodes" in constructor_arguments(self._class):
            vars(self)["inductive"], encoder.tied_to_nodes = False, True
            encoder.why_whole = "it has weights for each node of one graph"
        self._squashed = _ends_in_softmax(encoder, spec, output)
        encoder.out_width = out_width or output.shape[1]
        if output.shape[1] != encoder.out_width:
            encoder.head = Linear(output.shape[1], encoder.out_width)
        if not any(weight.requires_grad for weight in encoder.parameters()):
            raise UsageError(f"{name} has no weights to learn.")
        self.unread = unread_inputs(encoder, spec)
        return encoder

    def check_can_train(self, datamodule: GraphDataModule) -> None:
        if self._squashed:
            raise UsageError(
                f"{self._class.__name__} ends in a softmax, and the loss takes raw scores. "
                "Leave that last step out of its forward()."
            )
        super().check_can_train(datamodule)

    def attach(self, datamodule: GraphDataModule) -> GraphDataModule:
        fresh, data = self.spec is None, super().attach(datamodule)
        built_here = fresh and not self._instance
        if (
            built_here
            and self._class is stock.PNA
            and "deg" not in (self.hparams["net_args"] or {})
        ):
            fit_degrees(self.encoder, data)
        return data

    def _construct(self, spec: GraphSpec, out_width: int | None) -> nn.Module:
        settings, name, taken = (
            self.hparams,
            self._class.__name__,
            constructor_arguments(self._class),
        )
        given = settings["net_args"] or {}
        if "in_channels" in given or (out_width and "out_channels" in given):
            raise UsageError(
                f"{FLAG} cannot set in_channels or out_channels: they follow the data."
            )
        sizes = {
            "in_channels": input_width(spec),
            "out_channels": out_width or settings["hidden"] or _SHARED["hidden"][1],
            "num_nodes": spec.num_nodes,
        }
        arguments = {key: value for key, value in sizes.items() if key in taken}
        arguments |= type_arguments(taken, spec)
        if "metadata" in taken and "in_channels" in taken:
            arguments["in_channels"] = -1  # Each kind of node has a width of its own.
        # PyG's models hand it on to their layers.
        takes_it = "edge_dim" in taken or getattr(self._class, "supports_edge_attr", False)
        if spec.num_edge_features and takes_it:
            arguments["edge_dim"] = spec.num_edge_features
        arguments |= pyg.PNA_DEFAULTS if self._class is stock.PNA else {}
        for option, (spellings, default) in _SHARED.items():
            key, value = next((each for each in spellings if each in taken), None), settings[option]
            sets_width = option == "hidden" and out_width is None and "out_channels" in taken
            if value is not None and key is None and not sets_width:
                raise UsageError(
                    f"{name} has no argument {spellings[0]} for --model.{option}. Use {FLAG}."
                )
            if value is not None and key in given:
                raise UsageError(f"--model.{option} and {FLAG} both set {key}. Give only one.")
            # PyG's MLP needs these too, although it calls them optional.
            required = key and (taken[key] or (self._class is stock.MLP and option != "dropout"))
            if key and (value is not None or required):
                arguments[key] = default if value is None else value
        return construct(self._class, pyg.with_tensors(arguments | given), FLAG)


def _small_output(encoder: NetEncoder, spec: GraphSpec, size: int | None) -> Tensor:
    source, _ = small_graph(spec, 1, size)
    weight = next(encoder.parameters(), torch.empty(0))
    graph = source.whole(encoder.needs).to(weight.device, weight.dtype)
    return try_out(encoder, lambda module: module(graph))


def _ends_in_softmax(encoder: NetEncoder, spec: GraphSpec, output: Tensor) -> bool:
    """Under the loss's own, a softmax gives wrong probabilities. Over one value it is constant."""
    if output.shape[1] > 1 or output.any():
        sums = output.float().sum(1)
        return bool((output >= 0).all()) and torch.allclose(sums, torch.ones_like(sums))
    # One value's log_softmax is 0 under any weights, unlike a last layer that starts at 0.
    other, random = copy_of(encoder), torch.Generator().manual_seed(0)
    for _ in range(8):
        for weight in other.parameters():
            weight.data.copy_(torch.randn(weight.shape, generator=random))
        if _small_output(other, spec, spec.num_nodes if encoder.tied_to_nodes else None).any():
            return False
    return True
