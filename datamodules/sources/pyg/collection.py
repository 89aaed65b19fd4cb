"""Several PyG `Data` objects, with a target for each graph or for each node."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from datamodules.base import GraphDataModule
from datamodules.batching.dataset import Dataset
from datamodules.collection import structure
from datamodules.collection.repeats import first_alike, row_hashes
from datamodules.core import drift
from datamodules.core.graph import Graph, Split
from datamodules.core.nouns import about_graphs
from datamodules.core.splits import split_by_group, split_with_repeats
from datamodules.core.target_kinds import strata
from datamodules.errors import UsageError
from datamodules.fitting import typed
from datamodules.sources.pyg.data import (
    MASKS,
    as_array,
    as_numbers,
    is_name,
    not_used,
    read_data,
    without,
)
from datamodules.sources.pyg.labels import with_labels

_OF_NODES, _OF_EDGES = ("x",), ("edge_attr", "edge_weight", "edge_type")
_OWN_COLUMNS = "graph_x"
#: The key in the preprocessing which says that the repeats of a graph stay in one part.
_GROUPED = "grouped"


def read_many(
    module: GraphDataModule,
    dataset: Sequence[Any],
    group_repeats: bool,
    ignore: Sequence[str],
    published: bool,
) -> Graph | Dataset:
    from torch_geometric.data import Data

    items = [dataset[index] for index in range(len(dataset))]
    for index, item in enumerate(items):
        if not isinstance(item, Data):
            raise UsageError(f"Graph {index} is a {type(item).__name__}, and not a PyG Data.")
    items = [without(item, ignore) for item in items]
    edges = [_edges(item, index) for index, item in enumerate(items)]
    sizes = np.array([_size(item, own) for item, own in zip(items, edges, strict=True)], np.int64)
    if not sizes.any():
        raise UsageError(f"None of the {len(items):,} graphs has a node.")
    counts = np.array([own.shape[1] for own in edges])
    joined, owners = np.hstack(edges), np.repeat(np.arange(len(items)), counts)
    if (outside := ((joined < 0) | (joined >= sizes[owners])).any(0)).any():
        index = owners[outside.argmax()]
        raise UsageError(
            f"The edge_index of graph {index} names a node outside 0 to {sizes[index] - 1}. "
            "Each graph numbers its own nodes from 0."
        )
    union = Data(edge_index=joined + (np.cumsum(sizes) - sizes)[owners], num_nodes=int(sizes.sum()))
    for keys, lengths in ((_OF_NODES, sizes), (_OF_EDGES, counts)):
        for key in keys:
            union[key] = _stacked(items, key, lengths)

    graph_of_node = np.repeat(np.arange(len(items)), sizes)
    used = {"edge_index", "num_nodes", "y", *_OF_NODES, *_OF_EDGES}
    grouped = _GROUPED in module.fitted.preprocessing if module.fitted else group_repeats
    repeats = np.arange(len(items))
    if grouped and any("y" in item for item in items):
        repeats = _repeats(union, graph_of_node, len(items), module.direction != "undirected")
    if module.wants.pairs or _is_per_node(module, items, sizes):
        found: Graph | Dataset
        found = graph = _per_node(module, union, items, sizes, graph_of_node, repeats)
        used, stored = used | set(MASKS), graph.preprocessing
    else:
        found = _per_graph(module, union, items, graph_of_node, repeats)
        used, stored = used | {_OWN_COLUMNS}, found.encoding
    stored |= {_GROUPED: True} if grouped else {}
    advice = f"Features go in x, edge_attr or {_OWN_COLUMNS}."
    unused = {
        key: "" if is_name(key, value) or key == "idx" else advice
        for item in items[:100]
        for key, value in item.items()
        if key not in used and (isinstance(value, list | tuple) or np.ndim(value))
    }
    report = found if isinstance(found, Graph) else found.report
    not_used(report, unused, published, module.fitted is not None)
    return found


def _is_per_node(module: GraphDataModule, items: list[Any], sizes: np.ndarray) -> bool:
    if module.fitted is not None:
        return not module.fitted.packed
    pairs = [(np.shape(i.y)[:1], size) for i, size in zip(items, sizes, strict=True) if "y" in i]
    return sizes.max() > 1 and all(shape == (size,) for shape, size in pairs)


def _per_node(
    module: GraphDataModule,
    union: Any,
    items: list[Any],
    sizes: np.ndarray,
    owners: np.ndarray,
    repeats: np.ndarray,
) -> Graph:
    """One ordinary graph. Without masks, whole graphs are held out."""
    for key in ("y", *(MASKS if module.split == "public" else ())):
        union[key] = _stacked(items, key, sizes)
    if union.y is not None and "train_mask" not in union and not module.wants.links:
        labelled = with_labels(
            Graph(union.edge_index, owners), union.y, module._target_wants, module.fitted
        ).labelled
        nodes = np.flatnonzero(labelled)
        split = Split(nodes[:0], nodes[:0], nodes)  # A test scores all that are new.
        if module.fitted is None or module.fine_tunes or module.fitted.num_nodes == len(owners):
            split = split_by_group(nodes, repeats[owners], module.draw_split)
        for key, nodes in zip(MASKS, split, strict=True):
            union[key] = np.bincount(nodes, minlength=len(owners)) > 0
        graph = read_data(module, union, 0, many=True)
        graph.notes.append(f"Graphs: {len(items):,}, each wholly in one part of the split")
    else:
        graph = read_data(module, union, module.split_index, many=True)
    graph.shown["graph_id"] = pa.array(owners)
    return graph


def _per_graph(
    module: GraphDataModule, union: Any, items: list[Any], owners: np.ndarray, repeats: np.ndarray
) -> Dataset:
    columns = _one_row_each(items, _OWN_COLUMNS, gaps=False)
    width = 0 if columns is None else columns.shape[1]
    rows = structure.rows_of_graphs(
        len(items),
        None if columns is None else as_numbers(columns, _OWN_COLUMNS),
        [f"{_OWN_COLUMNS}{index}" for index in range(width)],
    )
    of_columns = drift.of_inputs(rows).items() if width else ()
    rows.summaries = {name.replace(" x", f" {_OWN_COLUMNS}"): each for name, each in of_columns}
    if (y := _one_row_each(items, "y", gaps=True)) is not None:
        try:
            y = y[:, 0] if y.shape[1] == 1 else y
            rows = with_labels(rows, y, module._target_wants, module.fitted)
        except UsageError as error:
            raise UsageError(about_graphs(str(error))) from None
        said = [list(map(about_graphs, each)) for each in (rows.notes, rows.warnings)]
        rows.notes, rows.warnings = said
    if module.fitted is None:
        try:
            rows.split = _drawn(module, rows, repeats)
        except UsageError as error:
            raise UsageError(about_graphs(str(error))) from None
        # Structural features are fitted on the nodes that this mask marks.
        union.train_mask = np.isin(owners, rows.split.train)
    within = typed(read_data(module, union, 0, many=True), module, module.fitted)
    found = structure.holding(rows, replace(within, split=None), owners)
    trained = None if module.fine_tunes else module.fitted
    if trained is not None and found.fingerprint() != trained.fingerprint:
        graphs = np.flatnonzero(found.labelled)
        found.split = Split(graphs[:0], graphs[:0], graphs)  # A test scores all that are new.
    elif module.fitted is not None:
        found.split = _drawn(module, rows, repeats)
    return found


def _drawn(module: GraphDataModule, rows: Graph, repeats: np.ndarray) -> Split:
    if rows.target is None or not len(labelled := np.flatnonzero(rows.labelled)):
        return module.split_of(None)
    return split_with_repeats(labelled, repeats, strata(rows.target[labelled]), module.draw_split)


def _repeats(union: Any, owners: np.ndarray, count: int, directed: bool) -> np.ndarray:
    edges = union.edge_index
    of_edges = row_hashes(edges.shape[1], map(union.get, _OF_EDGES))
    return first_alike(count, owners, edges, row_hashes(len(owners), [union.x]), of_edges, directed)


def _edges(item: Any, index: int) -> np.ndarray:
    edges = np.zeros(0) if item.edge_index is None else as_array(item.edge_index, "edge_index")
    if edges.size and (edges.ndim != 2 or len(edges) != 2 or edges.dtype.kind not in "iu"):
        raise UsageError(f"Graph {index} needs an integer edge_index of shape (2, edges).")
    return edges.reshape(2, -1).astype(np.int64, copy=False)


def _size(item: Any, edges: np.ndarray) -> int:
    if item.x is not None:
        return np.shape(item.x)[0]
    return int(item.num_nodes) if "num_nodes" in item else int(edges.max(initial=-1)) + 1


def _stacked(items: list[Any], key: str, lengths: np.ndarray) -> Any:
    """All graphs' rows under this key. A graph with no nodes, or no edges, need not have it."""
    if not any(key in item for item in items):
        return None
    parts = []
    for index in np.flatnonzero(lengths).tolist() or range(len(items)):
        if key not in items[index]:
            raise UsageError(f"Graph {index} has no {key}, though others do. Give all or none one.")
        value = items[index][key]
        if not (key == "x" and scipy.sparse.issparse(value)):
            value = as_array(value.to_dense() if hasattr(value, "to_dense") else value, key)
        parts.append(value)
        if value.shape != (wanted := (int(lengths[index]), *parts[0].shape[1:])):
            raise UsageError(
                f"The {key} of graph {index} has the shape {value.shape}, not {wanted}."
            )
    if any(map(scipy.sparse.issparse, parts)):
        return scipy.sparse.vstack(list(map(scipy.sparse.csr_array, parts)))
    return np.concatenate(parts)


def _one_row_each(items: list[Any], key: str, gaps: bool) -> np.ndarray | None:
    found = {n: as_array(item[key], key).ravel() for n, item in enumerate(items) if key in item}
    if not found:
        return None
    first, model = next(iter(found.items()))
    for index in range(len(items)):
        if (size := len(found.get(index, model if gaps else ()))) != len(model):
            raise UsageError(
                f"The {key} of graph {index} has {size:,} values, and that of graph {first} has "
                f"{len(model):,}. Give each graph the same number{', or one for each node' * gaps}."
            )
    rows = np.stack(list(found.values()))
    if len(found) == len(items):
        return rows
    # Among whole numbers -1 may be a class, and NaN would turn them into amounts.
    gap = {"U": "", "O": None, "f": np.nan}.get(rows.dtype.kind, -1)
    if gap == -1 and rows.min() < 0:
        gap = np.nan
    filled = np.full((len(items), len(model)), gap, np.result_type(rows, np.array(gap)))
    filled[list(found)] = rows
    return filled
