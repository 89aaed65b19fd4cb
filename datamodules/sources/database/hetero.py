"""A PyG `HeteroData` as a schema: a table for each kind of node."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from datamodules.core.graph import Split
from datamodules.core.spec import RelationalSpec
from datamodules.errors import UsageError
from datamodules.sources.database.schema import Edges, Schema, TableSchema
from datamodules.sources.pyg.hetero import EDGE_VALUES, check_used, count_of, ends_of
from datamodules.tables.columns.selection import Choice

_MASKS = [f"{part}_mask" for part in Split._fields]


def has_masks(data: Any, target: str | None) -> bool:
    kind = (target or "").rpartition(".")[0]
    return kind in getattr(data, "node_types", ()) and "train_mask" in data[kind]


def has_classes(data: Any, target: str | None) -> bool:
    """As in a `Data`, integers are classes however many there are."""
    kind, _, name = (target or "").rpartition(".")
    if kind not in getattr(data, "node_types", ()) or name not in data[kind]:
        return False
    return np.asarray(data[kind][name]).dtype.kind in "biu"


def schema_from_pyg(data: Any, target: str | None, trained: RelationalSpec | None) -> Schema:
    """A node's `x` is its features, and `time` the time of a node or an edge.

    A `trained` model gets the kinds of edge that it was trained on, in the same form.
    """
    tables, edges = {}, []
    for kind in data.node_types:
        store, count = data[kind], count_of(data, kind)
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
            static=True,
        )
    for source, name, destination in data.edge_types:
        store, title = data[source, name, destination], f"{source} {name} {destination}"
        ends = ends_of(data, (source, name, destination))
        values = [key for key in EDGE_VALUES if key in store]
        if trained is not None:
            values *= any(table["name"] == title for table in trained["tables"])
        if name.startswith("rev_") and (twin := (destination, name[4:], source)) in data.edge_types:
            learnt = trained and (values or any(r["name"] == title for r in trained["relations"]))
            if not learnt if trained else _is_copy(store, data[twin]):
                continue  # Every link is followed both ways already.
        if values:
            tables[title] = _edge_table(store, title, values, source, destination)
            tables |= {kind: _numbered(tables[kind]) for kind in (source, destination)}
        else:
            times = np.asarray(store.time, np.float64) if "time" in store else None
            edges.append(Edges(title, source, destination, ends, times))
    check_used(data, target, trained is not None)
    return Schema(tables, tuple(edges))


def _is_copy(reverse: Any, original: Any) -> bool:
    def rows(store: Any, ends: np.ndarray) -> np.ndarray:
        more = (np.asarray(store[key]) for key in ("time", *EDGE_VALUES) if key in reverse)
        return np.unique(np.column_stack([ends.T, *more]).astype(np.float64), axis=0)

    if any(key in reverse and key not in original for key in ("time", *EDGE_VALUES)):
        return False
    turned = rows(reverse, np.asarray(reverse.edge_index)[::-1])
    return np.array_equal(turned, rows(original, np.asarray(original.edge_index)))


def _edge_table(
    store: Any, title: str, values: list[str], source: str, destination: str
) -> TableSchema:
    """Edges that hold values are rows between their ends."""
    ends, keys = np.asarray(store.edge_index), values + ["time"] * ("time" in store)
    columns = {key: _column(store[key], ends.shape[1], f"{title}.{key}") for key in keys}
    return TableSchema(
        pa.table({"source": ends[0], "destination": ends[1]} | columns),
        time="time" if "time" in store else None,
        links={"source": source, "destination": destination},
        choice=Choice(values),
        joins=True,
        static=True,
    )


def _numbered(table: TableSchema) -> TableSchema:
    if table.id is not None:
        return table
    numbers = pa.array(np.arange(table.source.num_rows))
    return replace(table, source=table.source.append_column("(id)", numbers), id="(id)")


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
