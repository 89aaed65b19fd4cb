"""PyG's layers as layers of a stack: what each one needs, and why some cannot be one."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import conv as convs

from datamodules.batching.batch import Block, Subgraph
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from datamodules.network.metadata import metadata_of
from zoo.nn.by_kind import type_arguments
from zoo.nn.dropout import dropout
from zoo.nn.encoder import Encoder, State
from zoo.nn.foreign import GraphCall, construct, constructor_arguments, describe, try_out
from zoo.nn.layer import Layer, Linear
from zoo.nn.stack import Stack
from zoo.ops import Rows, dense, first_rows

FLAG = "--model.conv_args"
NAMES = [name for name in convs.__all__ if name != "MessagePassing"]

_REASONS = {
    "MessagePassing": "is only the base class of PyG's layers",
    "CuGraphSAGEConv CuGraphGATConv CuGraphRGCNConv": (
        "needs cugraph-ops and its graph format; use the layer of that name without CuGraph"
    ),
    "FusedGATConv": "needs dgNN and its graph format; use GATConv",
    "GravNetConv DynamicEdgeConv": "ignores the graph's edges, and joins nearest neighbours itself",
    "PointNetConv PPFConv PointTransformerConv PointGNNConv XConv": (
        "is for point clouds, and needs each node's position"
    ),
    "SplineConv": "needs coordinates between 0 and 1 on each edge, and a compiled extension",
    "MeshCNNConv": "is for triangle meshes, where each node has exactly four neighbours",
    "HEATConv": "needs node types, edge types and edge features; call it in a module of your own",
    "HypergraphConv": "needs hyperedges, not pairs of nodes",
    "SignedConv": "needs separate lists of positive and negative edges",
    "WLConv": "relabels whole-number colours, and has no gradient to learn from",
    "PANConv": "needs torch-sparse, and returns a matrix for pooling along with its output",
    "DNAConv": "reads the outputs of all earlier layers; call it in a module of your own",
}
REFUSED = {name: reason for names, reason in _REASONS.items() for name in names.split()}
#: These read `edge_attr` although their `forward` says that it is optional.
NEED_EDGE_FEATURES = ("GINEConv", "NNConv", "GMMConv", "PDNConv")
#: These also read `x_0`, the vectors that entered the first layer.
READ_THE_START = ("GCN2Conv", "FAConv")
#: These bound or normalise their output, or keep its width, so they give poor scores themselves.
WANT_A_HEAD: tuple[str, ...] = ("HGTConv", "HANConv", *READ_THE_START)
WANT_A_HEAD += ("GatedGraphConv", "GPSConv", "AntiSymmetricConv", "CGConv")
#: The histogram only gives PNA its shapes: `fit_degree_scalers` then measures the real graph.
PNA_DEFAULTS = {
    "aggregators": ["mean", "min", "max", "std"],
    "scalers": ["identity", "amplification", "attenuation"],
    "deg": [0, 1],
}


def _mlp(in_width: int, out_width: int) -> nn.Module:
    # The last layer may be as narrow as one value, which would starve the network.
    width = max(out_width, 32)
    return nn.Sequential(nn.Linear(in_width, width), nn.ReLU(), nn.Linear(width, out_width))


#: Arguments that a layer requires or the stack implies, from its widths and whether it is last.
_DEFAULTS: dict[str, Callable[[int, int, bool], dict[str, Any]]] = {
    "APPNP": lambda *_: {"K": 10, "alpha": 0.1},
    "ARMAConv": lambda _, __, last: {"act": None} if last else {},
    "ChebConv": lambda *_: {"K": 2},
    "DirGNNConv": lambda i, o, _: {"conv": convs.SAGEConv(i, o)},
    "EdgeConv": lambda i, o, _: {"nn": _mlp(2 * i, o)},
    "EGConv": lambda _, o, __: {"num_heads": math.gcd(o, 8)},
    "FiLMConv": lambda _, __, last: {"act": None} if last else {},
    "GatedGraphConv": lambda *_: {"num_layers": 2},
    "GCN2Conv": lambda *_: {"alpha": 0.1, "theta": 0.5},
    "GINConv": lambda i, o, _: {"nn": _mlp(i, o)},
    "GINEConv": lambda i, o, _: {"nn": _mlp(o, o), "edge_dim": 1},
    "GMMConv": lambda *_: {"dim": 1, "kernel_size": 3},
    "GPSConv": lambda _, o, __: {"conv": convs.SAGEConv(o, o)},
    "NNConv": lambda _, o, __: {"nn": _mlp(1, o * o)},
    "PDNConv": lambda *_: {"edge_dim": 1, "hidden_channels": 16},
    "PNAConv": lambda *_: PNA_DEFAULTS,
    "SSGConv": lambda *_: {"alpha": 0.1},
}
#: The argument that takes the number of edge features, where that is not `edge_dim`.
_EDGE_WIDTHS = {"CGConv": "dim", "GMMConv": "dim", "GeneralConv": "in_edge_channels"}
# These keep their input's width, or their size grows with its square. A linear map comes first.
_AT_ONE_WIDTH = "SimpleConv AGNNConv APPNP LGConv WLConvContinuous GatedGraphConv CGConv GPSConv"
_AT_ONE_WIDTH += " AntiSymmetricConv GINEConv NNConv PNAConv FAConv GCN2Conv HeteroConv"

# These propagate their whole input, each column by itself. For a bag of words, doing so a slice of
# columns at a time gives the same numbers, sooner and in far less memory.
_COLUMNWISE = ("ChebConv", "TAGConv", "SGConv", "SSGConv", "MixHopConv")
_SLICE = 64


def stock_name(cls: type) -> str:
    """The name of the layer of PyG that `cls` is or extends, if any."""
    names = (base.__name__ for base in cls.__mro__ if base.__name__ in NAMES)
    return next((name for name in names if issubclass(cls, getattr(convs, name))), "")


class PyGLayer(Layer):
    """One of PyG's layers, with a linear map before or after it if its widths call for one."""

    def __init__(
        self,
        cls: type,
        arguments: dict[str, Any],
        in_width: int,
        out_width: int,
        last: bool,
        spec: GraphSpec,
    ) -> None:
        super().__init__()
        name, taken = stock_name(cls), constructor_arguments(cls)
        edge_width = spec.num_edge_features
        own = name and cls.__init__ is getattr(convs, name).__init__  # type: ignore[misc]
        maps_width = {"in_channels", "out_channels"} <= taken.keys()
        one_width = name in _AT_ONE_WIDTH.split() if own else not maps_width
        width = out_width if one_width else in_width
        self.before = Linear(in_width, width) if one_width and name not in READ_THE_START else None
        widths = {"in_channels": width, "out_channels": out_width, "channels": width}
        if fixed := sorted(arguments.keys() & widths.keys()):
            raise UsageError(f"{FLAG} cannot set {fixed[0]}. Widths follow --model.hidden.")
        given: dict[str, Any] = {key: value for key, value in widths.items() if key in taken}
        given |= _DEFAULTS[name](width, out_width, last) if own and name in _DEFAULTS else {}
        given |= (types := type_arguments(taken, spec))
        if own and name == "HeteroConv":
            given["convs"] = {each: convs.SAGEConv(width, width) for each in metadata_of(spec)[1]}
        key = _EDGE_WIDTHS.get(name, "edge_dim")
        edge_width = edge_width_for(arguments, key, edge_width, FLAG)
        given |= {key: edge_width} if edge_width and key in taken else {}
        given |= (
            {"nn": _mlp(edge_width, out_width**2)}
            if edge_width and own and name == "NNConv"
            else {}
        )
        given, plain = with_tensors(given | arguments), GraphSpec(spec.task, 0, width)
        if isinstance(inner := given.get("conv"), str) and inner in NAMES:
            given["conv"] = PyGLayer(getattr(convs, inner), {}, width, out_width, last, plain).conv
        if "concat" in taken and "out_channels" in given and (heads := given.get("heads", 1)) != 1:
            given["out_channels"] = _head_width(
                out_width, heads, given.setdefault("concat", not last)
            )
        if own and name in _COLUMNWISE and width > 4 * _SLICE and "aggr" not in given:
            given.setdefault("decomposed_layers", len(torch.empty(width).chunk(width // _SLICE)))
        self.conv: Any = construct(cls, given, FLAG)
        edge_features = name in NEED_EDGE_FEATURES or reads_edge_features(given)
        told = bool(types) or name == "HeteroConv"
        self.call = GraphCall(self.conv, spec, told, False, edge_features, edge_width > 0)
        self.uses_edge_types = self.call.reads_types
        if self.call.by_kind is not None and not (own and name in ("HGTConv", "HeteroConv")):
            self.prunable = False  # HANConv weighs each relation by a mean over all nodes.
        self.out_width, self.uses_edge_features = out_width, self.call.featured
        if name == "FAConv" and self.conv.normalize:
            self.call.named.discard("edge_weight")  # It asserts that it gets none.
        self.after: Linear | None = None
        if (
            gives := self._measured_width(in_width, edge_width, name in READ_THE_START)
        ) != out_width:
            self.after = Linear(gives, out_width)

    def forward(self, x: Rows, block: Block, *start: Tensor) -> Tensor:
        h = dense(x) if self.before is None else self.before(x)
        h = first_rows(self.call(self.conv, h, block, *start), block.num_dst)
        return h if self.after is None else self.after(h)

    def _measured_width(self, in_width: int, edge_width: int, reads_start: bool) -> int:
        """Layers do not declare their output's width, so this runs a ring of four nodes."""
        x = torch.linspace(0.1, 1, 4 * in_width).view(4, in_width)
        ring = Block(torch.arange(5), torch.tensor([1, 2, 3, 0]), 4, 4, torch.ones(4))
        ring.edge_attr = torch.ones(4, edge_width) if self.uses_edge_features else None
        try:
            return try_out(self, lambda layer: layer(x, ring, *[x][:reads_start])).shape[1]
        except Exception as error:
            raise UsageError(
                f"{type(self.conv).__name__} fails on a small graph ({describe(error)}). It is "
                f"called as {self.call.described(edge_width)}. Check {FLAG}."
            ) from error


class FromTheStart(Encoder):
    """A linear map of the features, then a stack whose layers all read that map's output too."""

    prunable = False

    def __init__(self, first: Linear, activation: nn.Module, rate: float, stack: Stack) -> None:
        super().__init__()
        self.first, self.activation, self.rate, self.stack = first, activation, rate, stack
        self.needs, self.out_width, self.noise = stack.needs, stack.out_width, stack.noise

    def begin(self, graph: Subgraph) -> State:
        start = self.activation(self.first(self.features(graph)))
        return dropout(start, self.rate) if self.training else start, start

    def step(self, hop: int, h: Tensor, carry: Tensor | None, block: Block) -> State:
        return self.stack.stages[hop](h, block, carry), carry

    def end(self, h: Tensor, carry: Tensor | None, embed: bool) -> Tensor:
        return self.stack.end(h, None, embed)


def with_tensors(arguments: dict[str, Any]) -> dict[str, Any]:
    """PNA's histogram of degrees must be a tensor, which a config cannot hold."""
    listed = isinstance(arguments.get("deg"), list)
    return arguments | {"deg": torch.tensor(arguments["deg"])} if listed else arguments


def reads_edge_features(arguments: dict[str, Any]) -> bool:
    return any(arguments.get(name) for name in ("edge_dim", "in_edge_channels", "dim"))


def edge_width_for(arguments: dict[str, Any], key: str, count: int, flag: str) -> int:
    """How many of a graph's `count` edge features to pass: none, if the user's `key` says so."""
    if count and arguments.get(key) and arguments[key] != count:
        raise UsageError(
            f"{flag} sets {key} to {arguments[key]}, but the edges have {count} features. "
            "Leave it out."
        )
    return count if arguments.get(key, count) else 0


def fit_degree_scalers(module: nn.Module, degrees: Tensor) -> None:
    from torch_geometric.nn.aggr import DegreeScalerAggregation

    for part in module.modules():
        if isinstance(part, DegreeScalerAggregation) and degrees.any():
            part.avg_deg_lin.data.fill_(degrees.double().mean().item())
            part.avg_deg_log.data.fill_(degrees.double().log1p().mean().item())


def _head_width(width: int, heads: Any, joined: bool) -> int:
    if not isinstance(heads, int) or heads < 1:
        raise UsageError(f"In {FLAG}, heads must be a count of at least 1, not {heads}.")
    if joined and width % heads:
        raise UsageError(
            f"A layer's width, {width}, is no multiple of the {heads} heads in {FLAG}."
        )
    return width // heads if joined else width
