"""A PyG `HeteroData` as a schema: a table for each kind of node."""

from typing import Any

import numpy as np
import pyarrow as pa

from datamodules.core.graph import Split
from datamodules.errors import UsageError
from datamodules.sources.database.schema import Edges, Schema, TableSchema
from datamodules.tables.columns.selection import Choice

_MASKS = [f"{part}_mask" for part in Split._fields]


def has_masks(data: Any, target: str | None) -> bool:
    kind = (target or "").rpartition(".")[0]
    return kind in getattr(data, "node_types", ()) and "train_mask" in data[kind]


def schema_from_pyg(data: Any, target: str | None) -> Schema:
    """A node's `x` is its features, and `time` the time of a node or an edge."""
    tables, edges, unused = {}, [], []
    for kind in data.node_types:
        store, count = data[kind], data[kind].num_nodes
        if not count:
            raise UsageError(f"The HeteroData does not say how many {kind} nodes it has.")
        wanted = [name for name in ("x", "time", "y") if name in store]
        if target and target.startswith(f"{kind}.") and target[len(kind) + 1 :] in store:
            wanted.append(target[len(kind) + 1 :])
        columns = {name: _column(store[name], count, f"{kind}.{name}") for name in wanted}
        if has_masks(data, f"{kind}."):
            columns["split"] = _parts(store, kind)
        # A label is no feature, unless the user has put it into x.
        tables[kind] = TableSchema(
            pa.table(columns or {"row": np.arange(count)}),
            time="time" if "time" in store else None,
            choice=Choice(["x"] * ("x" in store)),
        )
        used = {*wanted, *_MASKS, "num_nodes"} - ({"y"} if target != f"{kind}.y" else set())
        unused += [f"{kind}.{name}" for name in store if name not in used]
    for source, name, destination in data.edge_types:
        store = data[source, name, destination]
        if name.startswith("rev_") and (destination, name[4:], source) in data.edge_types:
            continue  # Every link is followed both ways already.
        ends, title = np.asarray(store.edge_index), f"{source} {name} {destination}"
        sizes = np.array([[data[kind].num_nodes] for kind in (source, destination)])
        if ends.ndim != 2 or len(ends) != 2 or ((ends < 0) | (ends >= sizes)).any():
            raise UsageError(f"The edge_index of {title} must be two rows of node numbers.")
        times = np.asarray(store.time, np.float64) if "time" in store else None
        edges.append(Edges(title, source, destination, ends, times))
        unused += [f"{title}.{key}" for key in store if key not in ("edge_index", "time")]
    warning = f"The HeteroData holds {', '.join(unused[:10])}, which the model does not use."
    return Schema(tables, tuple(edges), (warning,) * bool(unused))


def _column(values: Any, count: int, name: str) -> pa.Array:
    values = np.asarray(values.to_dense() if hasattr(values, "to_dense") else values)
    if values.shape[:1] != (count,):
        raise UsageError(
            f"{name} has the shape {values.shape}, but there are {count:,} such nodes."
        )
    values = values.reshape(count, -1)
    if name.endswith(".x") or values.shape[1] > 1:
        return pa.FixedSizeListArray.from_arrays(values.astype(float).ravel(), values.shape[1])
    # PyG marks a node without a class by -1.
    gaps = name.endswith(".y") and values.dtype.kind == "i" and (values == 0).any()
    return pa.array(values[:, 0], mask=values[:, 0] == -1 if gaps else None)


def _parts(store: Any, kind: str) -> pa.Array:
    masks = np.array([store.get(name, np.zeros(store.num_nodes)) for name in _MASKS], bool)
    if masks.ndim != 2 or (masks.sum(0) > 1).any():
        raise UsageError(f"Each {kind} node can be in only one of {', '.join(_MASKS)}.")
    return pa.array(Split._fields).take(pa.array(masks.argmax(0), mask=~masks.any(0)))
