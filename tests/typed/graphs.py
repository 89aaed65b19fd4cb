"""Small typed graphs."""

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import HeteroData

from tests.core.graphs import make_graph

WRITES, CITES = ("author", "writes", "paper"), ("paper", "cites", "paper")


def typed_graph(nodes=30, edges=80, relations=3):
    graph = make_graph(nodes, edges)
    graph.edges = graph.edges[:, graph.edges[0] != graph.edges[1]]
    graph.edge_type = np.random.default_rng(1).integers(relations, size=graph.edges.shape[1])
    graph.relation_names = [f"r{each}" for each in range(relations)]
    return graph


def both_ways(graph):
    """The edges and their inverses, as PyG's layers take them."""
    edges, types = torch.tensor(graph.edges), torch.tensor(graph.edge_type)
    inverses = types + len(graph.relation_names)
    return torch.cat([edges, edges.flip(0)], 1), torch.cat([types, inverses])


def library(papers=90, authors=12, author_width=2):
    """A paper's class is its author's number modulo 3. Its own features are noise."""
    random, data = torch.Generator().manual_seed(0), HeteroData()
    writers = torch.randint(authors, (papers,), generator=random)
    data["author"].num_nodes = authors
    if author_width:
        data["author"].x = torch.randn(authors, author_width, generator=random)
    data["paper"].x, data["paper"].y = torch.randn(papers, 3, generator=random), writers % 3
    data[WRITES].edge_index = torch.stack([writers, torch.arange(papers)])
    data[CITES].edge_index = torch.stack([torch.arange(20), torch.arange(20) + 30])
    for index, part in enumerate(("train", "val", "test")):
        data["paper"][f"{part}_mask"] = (torch.arange(papers) % 4 - 1).clamp(min=0) == index
    return data


def tables(count=120):
    """Each person has one edge to any of five places, and its relation alone tells the label."""
    rng = np.random.default_rng(0)
    people, kinds = [f"p{each}" for each in range(count)], rng.choice(["owns", "rents"], count)
    places = [f"place{each}" for each in rng.integers(5, size=count)]
    edges = pd.DataFrame({"head": people, "relation": kinds, "tail": places})
    return edges, pd.DataFrame({"id": people, "y": np.where(kinds == "owns", "stays", "moves")})
