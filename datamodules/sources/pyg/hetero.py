"""A PyG `HeteroData` as one typed graph, in which each kind of node has features of its own."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from datamodules.base import GraphDataModule
from datamodules.core.graph import Features, Graph
from datamodules.core.scaling import apply_scaling, fit_scaling
from datamodules.core.spec import Kinds, Scaling
from datamodules.errors import UsageError, did_you_mean
from datamodules.questions import ask
from datamodules.sources.pyg.data import MASKS, as_array, as_matrix, graph_from_pyg

EDGE_VALUES = ("edge_attr", "edge_weight")
_BOOKKEEPING = re.compile(r"(^|_)(ids?|idx|index|mask|y|labels?)(_|$)")


def is_one_graph(data: Any) -> bool:
    """Whether it is a `HeteroData` without the times or edge values that need linked tables."""
    if not hasattr(data, "node_types"):
        return False
    timed = any("time" in store for store in data.stores)
    return not timed and not any(key in s for s in data.edge_stores for key in EDGE_VALUES)


def usual_target(data: Any) -> str | None:
    """The `y` of the only kind that has one, or of the only one with a `train_mask` too."""
    labelled = [kind for kind in data.node_types if "y" in data[kind]]
    kinds = [kind for kind in labelled if "train_mask" in data[kind]] or labelled
    return f"{kinds[0]}.y" if len(kinds) == 1 else None


def read_hetero(
    module: GraphDataModule, data: Any, target: str | None, split_index: int | None
) -> Graph:
    """The kind that has the target comes first, so its nodes keep their numbers."""
    from torch_geometric.data import Data

    fitted = module.fitted
    if fitted and "widths" not in fitted.kinds:
        raise UsageError("The model was not trained on a HeteroData. Give it data like its own.")
    state: dict[str, Any] = fitted.preprocessing if fitted else {}
    target = state["target"] if fitted else target or usual_target(data)
    kind, _, name = (target or "").rpartition(".")
    names = fitted.kinds["names"] if fitted else _kinds(module, data, target)
    if set(names) != set(data.node_types):
        raise UsageError(
            f"The model was trained on the kinds of node {', '.join(names)}, but this HeteroData "
            f"has {', '.join(data.node_types)}."
        )
    counts = [count_of(data, each) for each in names]
    # The target and the split are read from the first kind, as if it were a graph without edges.
    first, own = data[names[0]], Data(edge_index=np.zeros((2, 0), np.int64), num_nodes=counts[0])
    own.update({key: first[key] for key in MASKS if key in first} | {"y": first.get(name)})
    graph = graph_from_pyg(own, split_index, None, module._target_wants, fitted, published=True)
    split = graph.split or module.split_of(graph.labels)
    train = module._fitting_nodes(split, counts[0], graph.held_out)[0]

    given = {each: _x(data, each) for each in names if "x" in data[each]}
    widths = [given[each].shape[1] if each in given else 0 for each in names]
    sizes = list(zip(names, counts, widths, strict=True))
    for number, (each, _, width) in enumerate(sizes):
        if fitted and width != (then := fitted.kinds["widths"][number]):
            raise UsageError(f"{each}.x had {then} features in training, and here has {width}.")
    scalings: dict[str, Scaling] = state.get("scalings") or {
        each: fit_scaling(module.scaling, x, train if each == kind else train[:0])
        for each, x in given.items()
    }
    blocks = [
        apply_scaling(scalings[each], given[each]) if each in given else np.zeros((count, 0))
        for each, count, _ in sizes
    ]
    node_type = np.repeat(np.arange(len(names)), counts)
    of_kind = scipy.sparse.eye_array(len(names), format="csr")[node_type]
    features = scipy.sparse.block_diag(list(map(scipy.sparse.csr_array, blocks)))

    relations = sorted(data.edge_types)
    start = dict(zip(names, np.cumsum(counts) - counts, strict=True))
    edges = [ends_of(data, r) + np.array([[start[r[0]]], [start[r[2]]]]) for r in relations]
    check_used(data, target, fitted is not None)
    if graph.target is not None:
        gap = -1 if graph.target.dtype.kind == "i" else np.nan
        rest = np.full((sum(counts[1:]), *graph.target.shape[1:]), gap, graph.target.dtype)
        graph.target = np.concatenate([graph.target, rest])
    shown = (f"{count:,} {each} ({width or 'no'} features)" for each, count, width in sizes)
    sources = [f"{each}.x{i}" for each, _, width in sizes for i in range(width)]
    triples = list(map(list, relations))
    measured = sum(len(each.get("measured", ())) for each in scalings.values())
    stored = {"target": target, "target_kind": kind or None, "scalings": scalings}
    return replace(
        graph,
        edges=np.hstack([graph.edges, *edges]),
        edge_type=np.repeat(np.arange(len(edges)), [each.shape[1] for each in edges]),
        relation_names=[" ".join(each) for each in relations],
        features=as_matrix(scipy.sparse.hstack([features, of_kind]), "x", dense_if_full=True),
        feature_sources=sources + ["kind of node"] * len(names),
        features_from_edges=not given,
        featureless=np.repeat(np.equal(widths, 0), counts),
        node_type=node_type,
        kinds=Kinds(names=names, widths=widths, relations=triples, measured=measured),
        node_ids=pa.array(f"{each}:{i}" for each, count, _ in sizes for i in range(count)),
        preprocessing=graph.preprocessing | stored,
        notes=[f"Nodes: {', '.join(shown)}", *graph.notes],
    )


def _kinds(module: GraphDataModule, data: Any, target: str | None) -> list[str]:
    kind, _, name = (target or "").rpartition(".")
    if not data.edge_types:
        raise UsageError("The HeteroData has no edges. Give it an edge_index.")
    if module.wants.links and len(data.node_types) > 1:
        raise UsageError(
            "Links between the kinds of a HeteroData cannot be predicted. Put one relation's edges "
            "in a data frame, and pass datamodules.TableGraph(frame, bipartite=True)."
        )
    if target is None and not module.wants.pairs:
        raise UsageError(
            "Give one kind of node of the HeteroData a y, or name the target as in "
            "datamodules.Database(data, 'paper.y')."
        )
    if target is not None and (kind not in data.node_types or name not in data[kind]):
        held = [f"{each}.{key}" for each in data.node_types for key in data[each].keys()]  # noqa: SIM118
        raise UsageError(f"The HeteroData has no {target}. {did_you_mean(target, held)}")
    return sorted(data.node_types, key=lambda each: (each != kind, each))


def _x(data: Any, kind: str) -> Features:
    x = data[kind].x
    x = as_matrix(x[:, None] if getattr(x, "ndim", 0) == 1 else x, f"{kind}.x")
    if x.shape[0] != data[kind].num_nodes:
        raise UsageError(f"{kind}.x has {x.shape[0]:,} rows for {data[kind].num_nodes:,} nodes.")
    return x


def count_of(data: Any, kind: str) -> int:
    if kind not in data.node_types or not (count := data[kind].num_nodes):
        raise UsageError(f"The HeteroData does not say how many {kind} nodes it has.")
    return int(count)


def ends_of(data: Any, relation: tuple[str, str, str]) -> np.ndarray:
    ends = as_array(data[relation].get("edge_index"), "edge_index")
    sizes = np.array([[count_of(data, kind)] for kind in relation[::2]])
    fits = ends.ndim == 2 and len(ends) == 2 and (ends.dtype.kind in "iu" or not ends.size)
    if not fits or ((ends < 0) | (ends >= sizes)).any():
        raise UsageError(
            f"The edge_index of {' '.join(relation)} must be two rows of node numbers."
        )
    return ends.astype(np.int64)


def check_used(data: Any, target: str | None, trained: bool) -> None:
    """Refuse attributes of nodes or edges that no model would read, other than ids and labels."""
    counts = {each: count_of(data, each) for each in data.node_types}
    counts |= {each: np.shape(data[each].edge_index)[1] for each in data.edge_types}
    unused = [
        f"{each if isinstance(each, str) else ' '.join(each)}.{key}"
        for each, count in counts.items()
        for key, value in sorted(data[each].items())
        if key not in ("x", "time", *EDGE_VALUES) and f"{each}.{key}" != target
        if not _BOOKKEEPING.search(key) and getattr(value, "shape", ())[:1] == (count,)
    ]
    if unused and not trained:
        ask(
            f"The HeteroData holds {', '.join(unused[:10])}, which no model would use. Make that "
            "part of x or edge_attr, or delete it."
        )
