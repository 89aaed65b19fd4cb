"""Small made-up data in each shape but the plain graph, which is `Synthetic`."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

import datamodules
from datamodules import GraphDataModule
from zoo.registry import find_task

#: How many nodes, rows or graphs each data set has a prediction for.
ROWS = 60
SUPERVISED = ("classification", "regression")


def two_kinds(task: str) -> GraphDataModule:
    rng, users, items = np.random.default_rng(0), 2 * ROWS // 3, ROWS // 3
    edges = {"user": rng.integers(users, size=3 * ROWS), "item": rng.integers(items, size=3 * ROWS)}
    sources = _table("user", users, rng)
    target = "y" if task in SUPERVISED else None
    return datamodules.TableGraph(
        pd.DataFrame(edges).drop_duplicates(),
        sources.assign(y=_target(users, task)) if target else sources,
        destination_nodes=_table("item", items, rng),
        target=target,
        task=task,
        allow_unused=True,  # A model need not read features.
    )


def linked_tables(task: str) -> GraphDataModule:
    rng, users = np.random.default_rng(0), ROWS // 6
    orders = _table("order", ROWS, rng).assign(
        user=rng.integers(users, size=ROWS), day=np.arange(ROWS), y=_target(ROWS, task)
    )
    tables = {
        "users": {"file": _table("user", users, rng), "id": "user"},
        "orders": {"file": orders, "id": "order", "time": "day", "links": {"user": "users"}},
    }
    return datamodules.Database({"tables": tables}, "orders.y", task=task)


def many_graphs(task: str) -> GraphDataModule:
    rng, graphs = np.random.default_rng(0), []
    for target in _target(ROWS, task):
        size = int(rng.integers(3, 8))
        x = torch.from_numpy(rng.random((size, 3), dtype=np.float32))
        edges = torch.from_numpy(rng.integers(size, size=(2, size)))
        graphs.append(Data(x=x, edge_index=edges, y=torch.tensor([target])))
    return datamodules.PyGDataset(graphs, task=task)


#: What makes each shape, and the tasks that it has.
SHAPES: dict[str, tuple[Callable[[str], GraphDataModule], tuple[str, ...]]] = {
    "two kinds of node": (two_kinds, (*SUPERVISED, "embedding", "link", "ranking")),
    "linked tables": (linked_tables, SUPERVISED),
    "many graphs": (many_graphs, SUPERVISED),
}


def _table(id_column: str, rows: int, rng: np.random.Generator) -> pd.DataFrame:
    columns = {name: rng.normal(size=rows) for name in ("a", "b")}
    return pd.DataFrame({id_column: np.arange(rows), **columns})


def _target(rows: int, task: str) -> np.ndarray:
    return np.arange(rows) % 3 if find_task(task)[1].classes else np.sin(np.arange(rows))
