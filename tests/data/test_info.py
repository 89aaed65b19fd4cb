import re

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.utils import homophily

from datamodules import Graph, Synthetic
from datamodules.core.adjacency import Adjacency
from datamodules.network import statistics


def stats_of(edges, target, direction="forward"):
    graph = Graph(np.array(edges, int).reshape(-1, 2).T, np.eye(4), np.array(target))
    return statistics.graph_stats(graph, Adjacency.build(graph.edges, 4, None, direction))


def test_self_loops_and_unlabelled_nodes_are_left_out():
    edges, target = [(0, 0), (0, 1), (2, 1), (3, 1)], [0, 0, 1, -1]
    found = stats_of(edges, target)
    assert (found.messages, found.self_loops, found.degree) == (4, 1, (0, 0, 0.75, 3))
    assert (found.unreached, found.homophily) == (0.75, 0.5)
    assert stats_of(edges, target, "reverse").unreached == 0.25
    assert stats_of([], target).homophily is None


def test_homophily_matches_pyg_and_numpy_across_chunks(monkeypatch):
    monkeypatch.setattr(statistics, "_CHUNK", 77)
    data = Synthetic(200, direction="forward")
    expected = homophily(torch.tensor(data.graph.edges).long(), torch.tensor(data.graph.target))
    assert statistics.graph_stats(data.graph, data.adjacency).homophily == pytest.approx(expected)
    data = Synthetic(200, direction="forward", task="regression")
    expected = np.corrcoef(data.graph.target[data.graph.edges])[0, 1]
    assert statistics.graph_stats(data.graph, data.adjacency).homophily == pytest.approx(expected)


def test_info_describes_the_karate_club(cli):
    out = cli("info", "--data", "karateclub").stdout
    degrees = [degree for _, degree in nx.karate_club_graph().degree]
    assert f"mean {np.mean(degrees):.1f}, max {max(degrees)}" in out
    assert re.search(r"nodes +34 ", out) and re.search(r"classes +4\n +13 +38.2%", out)


def test_info_takes_a_pyg_data_set_with_arguments(cli):
    args = "{block_sizes: [6, 9], edge_probs: [[1.0, 0.0], [0.0, 1.0]]}"
    name = "StochasticBlockModelDataset"
    out = cli("info", "--data", "PyGDataset", "--data.name", name, "--data.args", args).stdout
    assert re.search(r"homophily +1.000", out) and "using structural ones" in out


def test_info_shows_what_the_direction_does_to_chameleon(cli, mirror):
    out = cli(
        "info", "--data", "Chameleon", "--data.variant", "geom-gcn", "--data.direction", "forward"
    ).stdout
    assert float(re.search(r"receive no message +([\d.]+)%", out)[1]) > 50
    assert "36,101" in out and "leak" in out


def test_info_needs_a_data_set(cli):
    assert "--data" in cli("info", expect=2).stderr
