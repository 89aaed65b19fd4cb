"""A graph's types in the terms of PyG's heterogeneous modules."""

from itertools import accumulate

from datamodules.core.spec import GraphSpec

Relation = tuple[str, str, str]


def metadata_of(spec: GraphSpec) -> tuple[list[str], list[Relation]]:
    """The kinds of node and the types of message. Only a `HeteroData` has several kinds here."""
    if "relations" not in spec.kinds:
        return ["node"], [("node", f"r{each}", "node") for each in range(spec.num_edge_types)]
    types = [(src, name, dst) for src, name, dst in spec.kinds["relations"]]
    for inverse in spec.inverse_types[len(types) : spec.num_edge_types]:
        src, name, dst = types[inverse]
        while (dst, name := f"rev_{name}", src) in types:
            pass
        types.append((dst, name, src))
    if spec.direction == "reverse":
        types = [(dst, f"rev_{name}", src) for src, name, dst in types]
    return spec.kinds["names"], types


def columns_of_kinds(spec: GraphSpec) -> list[slice]:
    """Each kind's features. One without any has those that follow: its mark, and its vectors."""
    widths = spec.kinds.get("widths", [0])
    ends = zip(widths, accumulate(widths), strict=True)
    return [slice(end - width, end) if width else slice(sum(widths), None) for width, end in ends]
