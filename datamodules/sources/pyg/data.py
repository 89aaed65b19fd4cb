"""A PyG `Data` as a graph, which refuses whatever it holds that would not be used."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.batching.dataset import Report
from datamodules.core import drift
from datamodules.core.checks import check_unseen
from datamodules.core.graph import MAX_EDGE_FEATURES, Features, Graph
from datamodules.core.spec import GraphSpec
from datamodules.core.splits import split_from_masks
from datamodules.core.wants import Wants
from datamodules.errors import UsageError, check_range, did_you_mean
from datamodules.network import made_features
from datamodules.questions import ask
from datamodules.sources.pyg.labels import with_labels

# Below this share of non-zero entries, the sparse product beats the dense one.
_SPARSE_BELOW = 0.15
_MAX_KINDS = 256
MASKS = ("train_mask", "val_mask", "test_mask")


def read_data(
    module: GraphDataModule,
    data: Any,
    split_index: int | None,
    weight_key: str | None = None,
    edge_keys: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    published: bool = False,
    many: bool = False,
) -> Graph:
    """`data` for a data module's task. Without `x`, nodes get the features that tables would.

    What a `published` data set holds besides is not the user's, so it is only noted. Where it
    joins `many` graphs, no node has a learned vector, since held-out graphs would train none.
    """
    fitted = module.fitted
    state = fitted.preprocessing if fitted else {}
    weight_key = weight_key or str(state.get("weight_key", "")) or None
    data, wants = without(data, ignore), module._target_wants
    graph = graph_from_pyg(data, split_index, weight_key, wants, fitted, edge_keys, published)
    graph.notes.insert(0, f"Nodes: {graph.num_nodes:,}, edges: {graph.edges.shape[1]:,}")
    plan = made_features.stored_plan(state)
    if data.x is not None:
        if "structure" in state and not module.accept_drift:
            raise UsageError(
                "The model was trained without x, but this graph has one. Remove it, or pass "
                "--data.accept_drift true if it holds the features that the zoo makes."
            )
        return graph
    if fitted.vectors if fitted else graph.edge_type is not None and not many:
        graph.featureless = np.ones(graph.num_nodes, bool)
        return graph
    if fitted and not plan and drift.knows_features(fitted):
        raise UsageError("The model was trained with features, but this graph has no x. Add it.")
    if not (plan if fitted else module.adapt):
        graph.notes.append("The graph has no x, so every node has the one feature 1.")
        return graph

    count, directed = graph.num_nodes, module.direction != "undirected"
    if plan == made_features.IDS or (not plan and (module.wants.links or module.hide_links)):
        plan, made = made_features.IDS, made_features.from_ids(np.arange(count).astype(str))
    else:
        if not plan:
            split = graph.split or module.split_of(graph.labels)
            train, visible = module._fitting_nodes(split, count, graph.held_out)
            seen = made_features.degree_profile(graph.edges, count, directed, visible)
            plan = made_features.fit_degrees(seen, train if len(train) else np.arange(count))
        made = made_features.from_degrees(
            made_features.degree_profile(graph.edges, count, directed), plan
        )
    graph.features, graph.feature_sources = made.features, made.names
    graph.preprocessing["structure"] = plan
    graph.notes.append(made.note)
    return graph


def without(data: Any, keys: Sequence[str]) -> Any:
    """A `Data` that lacks these attributes."""
    from torch_geometric.data import Data, HeteroData, TemporalData

    if isinstance(data, HeteroData):
        raise UsageError(
            "Pass this HeteroData as datamodules.Database(data), which reads its times and the "
            "values on its edges."
        )
    if isinstance(data, TemporalData):
        raise UsageError(
            "A TemporalData is a table of events. Put its src, dst and t in a data frame, and "
            "pass datamodules.TableGraph(frame, time_column='t')."
        )
    if not isinstance(data, Data):
        raise UsageError(f"Expected a torch_geometric.data.Data, not {type(data).__name__}.")
    data = copy.copy(data) if keys else data
    for key in keys:
        del data[key]
    return data


def not_used(
    report: Graph | Report, advice: dict[str, str], published: bool, trained: bool
) -> None:
    """`advice` says of each attribute that no model would read where it could go."""
    for key, sentence in advice.items():
        if published or not sentence:
            continue
        if trained:
            report.warnings.append(f"The graph's {key} is not used, as it was not in training.")
        else:
            ask(f"The graph's {key} would not be used. {sentence} Or list it in --data.ignore.")
    report.notes += [f"Not used: {', '.join(advice)}"] if advice else []


def graph_from_pyg(
    data: Any,
    split_index: int | None = 0,
    weight_key: str | None = None,
    wants: Wants = Wants(),  # noqa: B008
    fitted: GraphSpec | None = None,
    edge_keys: Sequence[str] | None = None,
    published: bool = False,
) -> Graph:
    """Convert a PyG `Data` of tensors, arrays or lists. Without `x`, the one feature is 1.

    `split_index` picks a column of stacked masks, and `None` ignores the masks. `weight_key`
    names the edge weights, in place of `edge_weight`, and `edge_keys` the edge features, in
    place of `edge_attr`.
    """
    edges = as_array(data.edge_index, "edge_index")
    if edges.ndim != 2 or len(edges) != 2 or edges.dtype.kind not in "iu":
        raise UsageError(
            "The graph needs an integer edge_index of shape (2, edges). If it has a row per "
            "edge, transpose it."
        )
    features = as_matrix(np.ones((_count(data, edges), 1)) if data.x is None else data.x, "x")
    graph = Graph(edges, features, features_from_edges=data.x is None)
    if edges.size and not 0 <= edges.min() <= edges.max() < graph.num_nodes:
        raise UsageError(f"edge_index names a node outside 0 to {graph.num_nodes - 1}.")
    key = weight_key or "edge_weight"
    if key in data:
        graph.edge_weight = _weights(_one_each(data[key], edges.shape[1], key), key)
    elif weight_key:
        raise UsageError(
            f"The graph has no {key!r} for its edge weights. {did_you_mean(key, data.keys())}"
        )
    if weight_key:
        graph.preprocessing["weight_key"] = weight_key
    masks = None
    if split_index is not None and not _take_link_split(data, graph, split_index, wants):
        masks = _masks(data, graph.num_nodes, split_index)
    if data.y is not None:
        y, count = as_array(data.y, "y"), graph.num_nodes
        several = y.ndim == 2 and len(y) == count and y.shape[1] > 1
        widths = (len(fitted.targets) or 1, fitted.num_classes * several) if fitted else (1,)
        # Vectors and predictions do not need a target, and it may be one of the whole graph.
        if y.size / count in widths or not (fitted or wants.pairs):
            y, tested = (
                y if several else _one_each(y, count, "y"),
                masks[2] & ~masks[0] if masks else None,
            )
            graph = with_labels(graph, y, wants, fitted, tested)
            if masks and graph.labels and graph.labels.has_classes and not (fitted or wants.pairs):
                _check_marked(y, graph.labelled, masks)
    used = {"x", "edge_index", "y", key, *_take_edge_features(data, graph, edge_keys, key, fitted)}
    if "edge_type" in data and "edge_type" not in used and (not fitted or fitted.relation_names):
        used |= _take_types(data, graph, fitted)
    used |= {"edge_part", "non_links"}
    if split_index is None or "train_mask" in data:
        used |= set(MASKS)
    if masks:
        scored = True if graph.target is None else graph.labelled
        graph.split = split_from_masks(*(mask & scored for mask in masks))
        graph.held_out = np.flatnonzero((masks[1] | masks[2]) & ~masks[0])
    elif split_index is not None and graph.target is not None and graph.edge_part is None:
        graph.notes.append("The graph has no train_mask, so the split is random.")
    not_used(graph, dict(_unused(data, used, graph)), published, fitted is not None)
    return graph


def as_released(target: np.ndarray) -> np.ndarray:
    """Release 0.1.0 held a Data's amounts as float32, and its runs resume only on equal digests."""
    return target.astype(np.float32) if target.dtype.kind == "f" else target


def as_array(value: Any, name: str) -> np.ndarray:
    if isinstance(value, Tensor):
        # NumPy has no bfloat16.
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if scipy.sparse.issparse(value):
        return value.toarray()
    try:
        return np.asarray(value)
    except ValueError:
        raise UsageError(f"The rows of {name} have different lengths. Make them equal.") from None


def _count(data: Any, edges: np.ndarray) -> int:
    """PyG would guess from the edges alone, and so lose the last nodes if they have none."""
    if "num_nodes" in data:
        return int(data.num_nodes)
    sizes = [np.shape(data[key])[:1] for key in ("y", *MASKS) if key in data]
    return max(int(edges.max(initial=-1)) + 1, 0, *map(sum, sizes))


def _one_each(value: Any, count: int, name: str) -> np.ndarray:
    array = as_array(value, name)
    if array.shape not in ((count,), (count, 1)):
        raise UsageError(f"{name} must have the shape ({count},), not {array.shape}.")
    return array.reshape(-1)


def as_numbers(values: np.ndarray, name: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(values, np.float32)
    except (ValueError, TypeError):
        raise UsageError(f"{name} must hold numbers. TableGraph reads tables with text.") from None
    if not np.isfinite(values).all():
        raise UsageError(f"{name} holds NaN or infinite values. Replace them with numbers.")
    return values


def _weights(values: np.ndarray, name: str) -> np.ndarray:
    weights = as_numbers(values, name)
    if (weights < 0).any():
        raise UsageError(f"{name} holds the negative weight {weights.min():g}. Make all 0 or more.")
    return weights


def as_matrix(x: Any, name: str, dense_if_full: bool = False) -> Features:
    if isinstance(x, Tensor) and x.layout != torch.strided and x.ndim == 2:
        entries = x.to_sparse_coo().coalesce()
        where = tuple(as_array(entries.indices(), "x"))
        x = scipy.sparse.csr_array((as_array(entries.values().float(), "x"), where), x.shape)
    is_sparse = scipy.sparse.issparse(x)
    if not is_sparse or (dense_if_full and x.nnz >= _SPARSE_BELOW * np.prod(x.shape)):
        x = as_array(x, name)
    if x.ndim != 2 or 0 in x.shape:
        raise UsageError(f"{name} must have the shape (nodes, features), not {x.shape}.")
    if isinstance(x, np.ndarray):
        x = as_numbers(x, name)
        return scipy.sparse.csr_array(x) if np.count_nonzero(x) < _SPARSE_BELOW * x.size else x
    x = scipy.sparse.csr_array(x)
    return scipy.sparse.csr_array((as_numbers(x.data, name), x.indices, x.indptr), x.shape)


def _take_types(data: Any, graph: Graph, fitted: GraphSpec | None) -> set[str]:
    """Returns the keys that are used."""
    graph.edge_type = _one_each(data.edge_type, graph.edges.shape[1], "edge_type")
    if not (fitted.kinds if fitted else "node_type" in data):
        return {"edge_type"}
    kinds = _one_each(data.get("node_type", ()), graph.num_nodes, "node_type")
    limit = len(fitted.kinds["names"]) if fitted else _MAX_KINDS
    if kinds.dtype.kind not in "iu" or not 0 <= kinds.min() <= kinds.max() < limit:
        raise UsageError(f"node_type must hold integers from 0 to {limit - 1}.")
    graph.node_type, graph.kinds = (
        kinds.astype(np.int64),
        {"names": list(map(str, range(kinds.max() + 1)))},
    )
    return {"edge_type", "node_type"}


def _take_edge_features(
    data: Any, graph: Graph, named: Sequence[str] | None, weight_key: str, fitted: GraphSpec | None
) -> Sequence[str]:
    """Returns the keys that are used."""
    keys = named if named is not None else [key for key in ["edge_attr"] if key != weight_key]
    if fitted:
        # Without the keys of training, edge_attr holds their columns, or a table's encoded ones.
        stored = fitted.edge_columns
        own = "features" not in fitted.preprocessing and all(key in data for key in stored)
        keys = named or (stored if stored and own else keys)
        keys = keys if fitted.num_edge_features else []
    if missing := [key for key in keys if key not in data]:
        if named and not fitted:
            raise UsageError(
                f"The graph has no {missing[0]!r} for its edge features. "
                f"{did_you_mean(missing[0], data.keys())}"
            )
        return []
    try:
        parts = [_edge_rows(data[key], graph.edges.shape[1], key) for key in keys]
    except UsageError as error:
        if named or fitted:
            raise
        raise UsageError(f"{error} Or list it in --data.ignore.") from None
    # A graph without edges can be scored, but says nothing of what its features are like.
    if parts and (fitted or graph.edges.size):
        graph.edge_features = np.hstack(parts) if len(parts) > 1 else parts[0]
        graph.preprocessing["edge_features"] = [{"name": key} for key in keys]
        graph.notes.append(f"Edge features: {graph.num_edge_features:,}, from {', '.join(keys)}")
    return keys


def _edge_rows(value: Any, count: int, name: str) -> np.ndarray:
    rows = as_array(value.to_dense() if isinstance(value, Tensor) else value, name)
    rows = rows[:, None] if rows.ndim == 1 else rows
    if rows.ndim != 2 or len(rows) != count or not 0 < rows.shape[1] <= MAX_EDGE_FEATURES:
        raise UsageError(
            f"{name} must have the shape ({count}, features), with 1 to {MAX_EDGE_FEATURES:,} "
            f"features, not {rows.shape}."
        )
    return as_numbers(rows, name)


def _masks(data: Any, count: int, index: int) -> list[np.ndarray] | None:
    if "train_mask" not in data:
        return None
    masks = []
    for name in MASKS:
        mask = as_array(data[name], name) if name in data else np.zeros(count)
        if mask.ndim == 2:
            check_range("--data.split_index", index, below=mask.shape[1])
            mask = mask[:, index]
        elif index and name == "train_mask":
            raise UsageError("This data set has one split. For others, use --data.split random.")
        if not np.isin(mask, (0, 1)).all():
            raise UsageError(
                f"{name} must hold True or False for each node. To turn node numbers into that, "
                "use torch_geometric.utils.index_to_mask."
            )
        masks.append(_one_each(mask, count, name).astype(bool))
    return masks


def _take_link_split(data: Any, graph: Graph, index: int, wants: Wants) -> bool:
    """Whether the masks are the edges', and not the nodes'."""
    count = graph.edges.shape[1]
    if "edge_part" in data and "non_links" in data:
        check_range("--data.split_index", index, at_most=0)
        graph.edge_part, graph.non_links = data.edge_part.numpy(), data.non_links.numpy()
    if not (wants.links and len(data.get("train_mask", ())) == count != graph.num_nodes):
        return False
    masks = np.stack(_masks(data, count, index) or [])
    if (twice := masks.sum(axis=0) > 1).any():
        raise UsageError(f"Edge {twice.argmax()} is in two masks. Leave it in one.")
    graph.edge_part = np.where(masks.any(axis=0), masks.argmax(axis=0), -1)
    return True


def _check_marked(y: np.ndarray, labelled: np.ndarray, masks: list[np.ndarray]) -> None:
    """Nodes that a mask marks, and whose y is taken for no label."""
    if y.ndim > 1:
        return
    negative = y < 0 if y.dtype.kind in "if" else np.zeros(len(y), bool)
    if lost := int((masks[0] & negative & ~labelled).sum()):
        ask(
            f"{lost:,} of the nodes in train_mask have a negative y, which means no label. Take "
            "them out of the mask or, if that is a class, number the classes from 0."
        )
    given = masks[2] & ~negative & np.array([v is not None and v == v != "" for v in y.tolist()])
    check_unseen(int(given.sum()), int((given & labelled).sum()), "take them out of test_mask")


def _unused(data: Any, used: set[str], graph: Graph) -> Iterator[tuple[str, str]]:
    for key in sorted(set(data.keys()) - used):
        value = data[key]
        shape: Any = (
            (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        )
        length, edges = shape[0] if len(shape) else None, graph.edges.shape[1]
        if length not in (graph.num_nodes, edges) and not key.endswith(("index", "idx", "label")):
            continue  # A fact about the whole graph, such as its name.
        per_edge = length == edges and (
            length != graph.num_nodes or "edge" in key or "weight" in key
        )
        if is_name(key, value):
            advice = ""
        elif key.startswith(("train_", "val_", "valid_", "test_")):
            advice = "A split needs train_mask, with val_mask and test_mask."
        elif per_edge and np.prod(shape[1:]) == 1:
            advice = f"If it holds weights, set data.edge_weight = data.{key}."
        elif per_edge or "edge" in key:
            advice = "Edge features go in edge_attr, for a model that is trained with them."
        else:
            advice = "To use it as features, make it part of x."
        yield key, advice


def is_name(key: str, value: Any) -> bool:
    """Ids and text say what a node is called, which is no input."""
    text = isinstance(value, list | tuple | np.ndarray) and all(
        isinstance(v, str) for v in value[:9]
    )
    return bool(text) or key.rpartition("_")[2] in ("id", "ids", "name", "names")
