"""A typed graph as PyG's heterogeneous modules take it: dictionaries of nodes and of edges."""

from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from datamodules.network.metadata import Relation, columns_of_kinds, metadata_of

_LAYERS = ("HeteroConv", "HGTConv", "HANConv")


def takes_dictionaries(module: nn.Module, arguments: set[str], spec: GraphSpec) -> bool:
    """`to_hetero` gives a traced module, whose arguments keep their names."""
    if "edge_index_dict" in arguments or "edge_type" in arguments:
        return "edge_index_dict" in arguments
    parts = list(module.modules())
    traced = any(isinstance(part, torch.fx.GraphModule) for part in parts)
    layers = any(base.__name__ in _LAYERS for part in parts for base in type(part).__mro__)
    return layers or (traced and bool(spec.relation_names))


class ByKind:
    """Calls a module with a block's nodes split by kind and its edges by relation.

    Args:
        types: How many types of message the module knows.
        own_columns: Whether `x` is the features, so that each kind gets only its own.
    """

    def __init__(self, module: nn.Module, spec: GraphSpec, types: int, own_columns: bool) -> None:
        self.names, relations = metadata_of(spec)
        # HGTConv mixes its weights up unless the edges come in the order of its metadata.
        maps = (vars(part).get("edge_types_map") for part in module.modules())
        order: dict[Any, int] = next(filter(None, maps), {})
        self.relations = sorted(enumerate(relations[:types]), key=lambda r: order.get(r[1], 0))
        self.columns = columns_of_kinds(spec) if own_columns else [slice(None)] * len(self.names)

    def __call__(self, module: nn.Module, x: Tensor, block: Block, as_data: bool) -> Tensor:
        """One row for each source, with zeros for a kind of which the module says nothing."""
        nodes, edges = block.cached(("by kind", *self.relations), lambda: self._split(block))
        kinds = zip(self.names, self.columns, strict=True)
        xs = {kind: x[:, columns].index_select(0, nodes[kind]) for kind, columns in kinds}
        if as_data:
            from torch_geometric.data import HeteroData

            data = HeteroData()
            data.set_value_dict("x", xs).set_value_dict("edge_index", edges)
        output: Any = module(data) if as_data else module(xs, dict(edges))
        # The kind that has the target is the first, and a lone tensor is about that.
        rows = output if isinstance(output, dict) else {self.names[0]: output}
        given = {kind: rows[kind] for kind in self.names if rows.get(kind) is not None}
        first = next(iter(given.values()))
        joined = first.new_zeros(len(x), *first.shape[1:])
        for kind, each in given.items():
            if each.shape[1:] == first.shape[1:]:
                joined = joined.index_copy(0, nodes[kind], each.to(joined.dtype))
        return joined

    def _split(self, block: Block) -> tuple[dict[str, Tensor], dict[Relation, Tensor]]:
        ends = torch.stack([block.cols.long(), block.rows])
        kinds, types = block.node_type, block.edge_type
        kinds = ends.new_zeros(block.num_src) if kinds is None or len(self.names) == 1 else kinds
        types = torch.zeros_like(ends[0]) if types is None else types
        nodes = {name: (kinds == kind).nonzero()[:, 0] for kind, name in enumerate(self.names)}
        place = torch.empty_like(kinds)
        for own in nodes.values():
            place[own] = torch.arange(len(own), device=own.device)
        edges = {}
        for number, (src, name, dst) in self.relations:
            own = ends[:, types == number]
            # A trial graph's types are drawn without regard to the kinds.
            wanted = own.new_tensor([[self.names.index(src)], [self.names.index(dst)]])
            edges[src, name, dst] = place[own[:, (kinds[own] == wanted).all(0)]]
        return nodes, edges


def type_arguments(taken: Any, spec: GraphSpec) -> dict[str, Any]:
    """Those of a constructor's arguments that describe the graph's types."""
    known = {"num_relations": spec.num_edge_types, "metadata": metadata_of(spec)}
    return {name: value for name, value in known.items() if name in taken}


def known_types(module: nn.Module, spec: GraphSpec, told: bool) -> int:
    """Unless it was `told` the types, a module gets the inverses only if it has room for them."""
    counts = [getattr(part, "num_relations", None) for part in module.modules()]
    room = min((count for count in counts if isinstance(count, int)), default=None)
    if room is not None and room < len(spec.relation_names):
        raise UsageError(
            f"{type(module).__name__} has num_relations={room}, but the graph has "
            f"{len(spec.relation_names)}, and {spec.num_edge_types} with their inverses."
        )
    with_inverses = told if room is None else room >= spec.num_edge_types
    return spec.num_edge_types if with_inverses else len(spec.relation_names) or 1
