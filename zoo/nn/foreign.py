"""Runs modules that were written for `forward(x, edge_index)` on the zoo's blocks."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block, Needs, Subgraph
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.nn.by_kind import ByKind, known_types, takes_dictionaries
from zoo.nn.encoder import Encoder
from zoo.nn.layer import Linear
from zoo.ops import Rows, SparseOperator, dense, first_rows

VECTOR_WIDTH = 64
M = TypeVar("M", bound=nn.Module)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def copy_of(module: M) -> M:
    """A deep copy, also of a module that keeps results of its last training step."""
    kept = (value for part in module.modules() for value in vars(part).values())
    results = [value for value in kept if isinstance(value, Tensor) and not value.is_leaf]
    return copy.deepcopy(module, {id(value): value.detach() for value in results})


def constructor_arguments(cls: type) -> dict[str, bool]:
    """Whether each argument is required, with those of the bases that `**kwargs` reaches."""
    found: dict[str, bool] = {}
    for base in cls.__mro__[: cls.__mro__.index(nn.Module)]:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            # A subclass may supply its base's required arguments itself.
            first = not found
            for each in parameters:
                if each.kind not in _VARIADIC:
                    found.setdefault(each.name, first and each.default is each.empty)
            if not any(each.kind is each.VAR_KEYWORD for each in parameters):
                break
    return found


def construct(cls: type, arguments: dict[str, Any], flag: str) -> nn.Module:
    """`flag` is where the user gives further arguments."""
    try:
        return cls(**arguments)
    except Exception as error:
        supplied = ("in_channels", "out_channels")
        options = ", ".join(name for name in constructor_arguments(cls) if name not in supplied)
        raise UsageError(
            f"{cls.__name__} cannot be built ({describe(error)}). "
            f"Check {flag} (its arguments: {options or 'none'})."
        ) from error


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".rstrip(":. ")


def try_out(module: nn.Module, run: Callable[[nn.Module], Tensor]) -> Tensor:
    """`run`'s output. It gives lazy parameters their shapes, and leaves no other trace."""

    def lazy() -> list[str]:
        return [name for name, each in module.named_parameters() if nn.parameter.is_lazy(each)]

    with torch.no_grad():
        with torch.random.fork_rng(devices=[]):
            output = run(copy_of(module).eval())
        if lazy():
            training = module.training
            run(module.eval())
            module.train(training)
    if unshaped := lazy():
        raise ValueError(f"evaluation never uses the lazy parameter {unshaped[0]}; give its size")
    return output


class GraphCall:
    """Calls a module with those parts of a graph that its `forward` names.

    Args:
        spec: Describes the graph's types, and `told` says that the module was built from that.
        is_net: Whether it reads the features themselves.
        edge_features: Whether it was built to read `edge_attr`, even if that is optional.
        featured: Whether to give it the graph's edge features, if it has a place for them.
    """

    def __init__(
        self,
        module: nn.Module,
        spec: GraphSpec,
        told: bool,
        is_net: bool,
        edge_features: bool,
        featured: bool,
    ) -> None:
        # PyG's `cached=True` would carry the first graph into every later one.
        for part in module.modules():
            forget_graph(part)
        parameters = list(inspect.signature(module.forward).parameters.values())
        self.takes_data = [each.name for each in parameters] in (["data"], ["batch"], ["graph"])
        self.named = {each.name for each in parameters[1:]}
        self.required = {
            each.name
            for each in parameters[1:]
            if each.default is each.empty and each.kind not in _VARIADIC
        }
        self.edges_by_position = "edge_index" not in self.named and any(
            each.kind is each.VAR_POSITIONAL or (place == 1 and each.name in self.required)
            for place, each in enumerate(parameters[:2])
        )
        self.edge_features = edge_features or self.takes_data or "edge_attr" in self.required
        # PyG's models all name the argument, and some then drop it.
        names_it = "edge_attr" in self.named and getattr(module, "supports_edge_attr", True)
        dictionaries = takes_dictionaries(module, self.named, spec)
        self.featured = featured and (self.takes_data or bool(names_it)) and not dictionaries
        has_a_place = (
            dictionaries or self.takes_data or bool({"edge_type", "node_type"} & self.named)
        )
        self.reads_types = has_a_place and bool(spec.relation_names)
        self.types = known_types(module, spec, told) if self.reads_types else 1
        self.drops_inverses = self.reads_types and self.types < spec.num_edge_types
        self.by_kind = ByKind(module, spec, self.types, is_net) if dictionaries else None

    def edges_of(self, block: Block) -> Block:
        """The block whose edges the module gets."""
        return ((self.featured or self.reads_types) and block.listed) or block

    def described(self, edge_width: int) -> str:
        """The call, for an error message."""
        if self.by_kind is not None:
            return "forward(x_dict, edge_index_dict)"
        if not self.featured:
            return f"forward(x, edge_index{', edge_type' * self.reads_types})"
        return f"forward(x, edge_index, edge_attr), with edge_dim = {edge_width} edge features"

    def inputs(self, x: Tensor, block: Block) -> dict[str, Tensor | None]:
        """Everything that a module can ask of a graph, by PyG's names."""
        edges = block.cached("edge_index", lambda: torch.stack([block.cols.long(), block.rows]))
        weight = None if block.weight is None else block.weight.to(x.dtype)
        if weight is None and "edge_weight" in self.required:
            weight = x.new_ones(edges.shape[1])
        edge_attr = None if block.edge_attr is None else block.edge_attr.to(x.dtype)
        if edge_attr is None and weight is not None and self.edge_features:
            edge_attr = weight[:, None]
        edge_type = block.edge_type
        if edge_type is None and "edge_type" in self.named:
            edge_type = edges.new_zeros(edges.shape[1])
        of_edges = {"edge_weight": weight, "edge_attr": edge_attr, "edge_type": edge_type}
        if self.drops_inverses and edge_type is not None:
            edges = edges[:, (keep := edge_type < self.types)]
            of_edges = {name: None if v is None else v[keep] for name, v in of_edges.items()}
        return of_edges | {
            "edge_index": edges,
            "node_type": block.node_type,
            "batch": edges.new_zeros(x.shape[0]) if block.members is None else block.members.rows,
        }

    def __call__(self, module: nn.Module, x: Tensor, block: Block, *more: Tensor) -> Tensor:
        """One row for each of the block's sources."""
        inputs = self.inputs(x, self.edges_of(block))
        if self.by_kind is not None:
            output = self.by_kind(module, x, self.edges_of(block), self.takes_data)
        elif self.takes_data:
            from torch_geometric.data import Data

            output = module(Data(x=x, **inputs))
        else:
            edges = [inputs["edge_index"]] if self.edges_by_position else []
            named = {
                name: value
                for name, value in inputs.items()
                if name in self.named and (value is not None or name in self.required)
            }
            output = module(x, *more, *edges, **named)
        if not isinstance(output, Tensor):
            raise TypeError(f"forward must return one tensor, not a {type(output).__name__}")
        if output.dim() not in (1, 2) or output.shape[0] != x.shape[0]:
            raise ValueError(
                f"forward must return one row per node, but gave the shape "
                f"{tuple(output.shape)} for {x.shape[0]} nodes"
            )
        return output if output.dim() == 2 else output[:, None]


def forget_graph(module: nn.Module) -> None:
    """Turn off the cache of one of PyG's layers, and empty it."""
    if hasattr(module, "propagate") and vars(module).get("cached") is True:
        vars(module)["cached"] = False
        vars(module).update({name: None for name in vars(module) if name.startswith("_cached_")})


class NetEncoder(Encoder):
    """A whole network, called once on all the nodes and edges of a batch."""

    layerwise = False

    def __init__(
        self, net: nn.Module, spec: GraphSpec, told: bool, edge_features: bool, edge_width: int
    ) -> None:
        super().__init__()
        self.net, self.call = net, GraphCall(net, spec, told, True, edge_features, edge_width > 0)
        self.edge_width, count = edge_width, spec.vectors.get("count")
        self.vectors = Linear(count, VECTOR_WIDTH, bias=False) if count else None
        if self.call.by_kind is not None and spec.num_node_types > 1:
            self.why_whole = "it takes the kinds of node apart, where no trial graph can follow"
        self.head: Linear | None = None
        self.needs = Needs(
            hops=1, edge_features=self.call.featured, edge_types=self.call.reads_types
        )

    def forward(self, graph: Subgraph, embed: bool = False) -> Tensor:
        block = _joined(graph, [self.call.edges_of(block) for block in graph.blocks[::-1]])
        if self.call.featured and not graph.blocks:
            block.edge_attr = torch.empty(0, self.edge_width, device=graph.nodes.device)
        output = self.call(self.net, self._inputs(self.features(graph)), block)
        output = first_rows(output, graph.blocks[-1].num_dst) if graph.blocks else output
        return output if self.head is None or embed else self.head(output)

    def _inputs(self, x: Rows) -> Tensor:
        """With each node's learned vector in place of the features that name the nodes."""
        if self.vectors is None:
            return dense(x)
        assert isinstance(x, SparseOperator) and x.values is not None
        width, pattern = x.shape[1] - len(self.vectors.weight), x.pattern
        given = x.values.new_zeros(x.shape[0], width + 1)
        given[pattern.rows, pattern.cols.clamp(max=width)] = x.values
        vectors = x @ nn.functional.pad(self.vectors.weight, (0, 0, width, 0))
        return torch.cat([given[:, :width], vectors], 1)


def input_width(spec: GraphSpec) -> int:
    """That of the `x` which a whole network gets."""
    count = spec.vectors.get("count", 0)
    return spec.num_features - count + VECTOR_WIDTH * (count > 0)


def _joined(graph: Subgraph, blocks: list[Block]) -> Block:
    """One block that holds each node's edges from the hop that first reached it."""
    size = graph.nodes.shape[0]
    if not blocks:
        return Block(graph.nodes.new_zeros(size + 1), graph.nodes.new_zeros(0), size, size)
    if all(block.scale is None for block in blocks):
        return blocks[-1]
    reached = [0, *(block.num_dst for block in blocks)]
    new = [_edges_from(block, count) for block, count in zip(blocks, reached, strict=False)]

    def join(name: str) -> Tensor:
        return torch.cat([getattr(each, name)[own] for each, own in zip(blocks, new, strict=True)])

    weight = None if blocks[0].weight is None else join("weight")
    joined = Block(None, join("cols"), size, size, weight)
    joined.rows = join("rows")
    joined.edge_attr = None if blocks[0].edge_attr is None else join("edge_attr")
    joined.edge_type = None if blocks[0].edge_type is None else join("edge_type")
    joined.node_type = blocks[-1].node_type
    return joined


def _edges_from(block: Block, destination: int) -> slice:
    """Where the edges to this destination and all later ones stand."""
    indptr = block.indptr if block.host_indptr is None else block.host_indptr
    assert indptr is not None
    return slice(int(indptr[destination]), None)
