"""Small sets of graphs whose targets can be read off them."""

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

import zoo
from datamodules import PyGDataset


def graphs(count=60, seed=0, edge_attr=False, sizes=None):
    """A graph is of class 1 if some node of it is marked in its first feature."""
    rng, found = np.random.default_rng(seed), []
    for index, size in enumerate(rng.integers(3, 9, count) if sizes is None else sizes):
        x = rng.random((size, 3)).astype(np.float32)
        x[:, 0] = 0
        x[: min(size, index % 2), 0] = 1
        edges = torch.tensor([[n, int(rng.integers(n))] for n in range(1, size)]).reshape(-1, 2).T
        edges = torch.cat([edges, edges.flip(0)], 1).long()
        data = Data(x=torch.from_numpy(x), edge_index=edges, y=torch.tensor([index % 2]))
        if edge_attr:
            rows = torch.from_numpy(rng.normal(size=(edges.shape[1] // 2, 2))).float()
            data.edge_attr = rows.repeat(2, 1)
        found.append(data)
    return found


def untrained(name, items, data=None, **settings):
    """With shaken weights, since some start at zero."""
    torch.manual_seed(0)
    model = getattr(zoo.models, name)(**settings)
    model.attach(PyGDataset(items, **(data or {})))
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return model.eval()


def write_tables(items, local=False, folder="."):
    """As e.csv, n.csv and g.csv. With `local`, each graph numbers its nodes from 0."""
    nodes, edges, rows = [], [], []
    for index, item in enumerate(items):
        graph, prefix = f"g{index:03}", "" if local else f"n{index:03}_"
        nodes += [[graph, f"{prefix}{n}", *row] for n, row in enumerate(item.x.tolist())]
        edges += [[graph, f"{prefix}{a}", f"{prefix}{b}"] for a, b in item.edge_index.T.tolist()]
        rows.append([graph, ["no", "yes"][int(item.y)], index % 7, 10.0 * (index % 7) + 0.5])
    tables = {
        "n": pd.DataFrame(nodes, columns=["graph", "id", "mark", "a", "b"]),
        "e": pd.DataFrame(edges, columns=["graph", "u", "v"]).iloc[:, int(not local) :],
        "g": pd.DataFrame(rows, columns=["graph", "y", "dose", "amount"]),
    }
    for name, table in tables.items():
        table.to_csv(f"{folder}/{name}.csv", index=False)
    return tables


TABLES = ["--data=TableGraph", "--data.edges=e.csv", "--data.nodes=n.csv", "--data.graphs=g.csv"]
TABLES += ["--data.graph_column=graph"]
