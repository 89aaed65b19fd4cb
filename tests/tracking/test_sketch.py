import json
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from datamodules import Database, KarateClub, PyGDataset, TableGraph
from zoo.reports.guides import guide
from zoo.tracking import figures, sketch
from zoo.tracking.layout import layout

EXAMPLES = Path(__file__).parents[2] / "examples"


def drawn(data, tested=True):
    picture = json.loads(json.dumps(sketch.sketch(data, tested), allow_nan=False))
    assert guide(picture) and figures.draw(picture, "svg")
    return picture


def graph_of(edges, y):
    edges = torch.tensor(edges, dtype=torch.long).reshape(-1, 2).T
    return Data(x=torch.ones(len(y), 1), edge_index=edges, y=torch.as_tensor(y))


def test_a_small_graph_is_drawn_whole_and_an_untested_run_hides_test_labels():
    data = KarateClub()
    picture = drawn(data)
    assert set(map(tuple, picture["parts"][0]["edges"])) == set(nx.karate_club_graph().edges)
    assert picture["classes"] == data.graph.target.tolist()
    hidden = np.flatnonzero(np.array(drawn(data, tested=False)["classes"]) < 0)
    assert hidden.tolist() == data.parts.test.tolist()


def test_the_layout_keeps_communities_together():
    graph = nx.connected_caveman_graph(5, 8)
    points = layout(41, np.array(graph.edges))  # The last node has no edge.
    distances = np.linalg.norm(points[:40, None] - points[:40], axis=2) + 9 * np.eye(40)
    assert (distances.argmin(1) // 8 == np.arange(40) // 8).mean() > 0.9
    assert distances.min() > 0.01 and np.abs(points).max() <= 1


def test_a_large_graph_is_drawn_by_neighbourhoods_of_bounded_size_around_a_hub():
    size = 50_000
    ring = [(n, n % (size - 1) + 1) for n in range(1, size)]
    edges = [*ring, *((0, n) for n in range(1, size))]
    picture = drawn(PyGDataset(graph_of(edges, np.arange(size, dtype=np.float32))))
    graph, numbers = nx.Graph(edges), iter(picture["values"])  # A node's value is its number.
    centres = []
    for part in picture["parts"]:
        nodes = [int(next(numbers)) for _ in part["points"]]
        shown = {frozenset((nodes[a], nodes[b])) for a, b in part["edges"]}
        assert shown == {frozenset((a, b)) for a in nodes for b in nodes if graph.has_edge(a, b)}
        assert 0 in nodes and len(nodes) < 50
        assert (part["name"], part["note"]) == (f"node {nodes[0]}", "3 neighbours")
        centres.append(nodes[0])
    assert len(centres) == 6 and centres[0] < size / 6 and centres[-1] > size * 5 / 6


def test_neighbourhoods_show_a_rare_class_and_keep_ids_as_text(monkeypatch):
    monkeypatch.setattr(sketch, "MAX_NODES", 10)
    ids = [f"$\\<{n}{{$" for n in range(60)]
    graph = nx.relabel_nodes(nx.circulant_graph(60, [1, 2]), dict(enumerate(ids)))
    nx.set_node_attributes(graph, {name: "ab"[n < 3] for n, name in enumerate(ids)}, "y")
    picture = drawn(TableGraph(edges=graph, target="y"))
    names = {part["name"] for part in picture["parts"]}
    assert names >= {f"node {name}" for name in ids[:3]}
    assert b"node $\\&lt;0{$" in figures.draw(picture, "svg")


def test_many_graphs_are_shown_one_by_one_without_the_huge_ones():
    def path(size):
        graph = graph_of([(n, n + 1) for n in range(size - 1)], [0] * size)
        graph.y = torch.tensor([size % 2])
        return graph

    picture = drawn(PyGDataset([path(size) for size in (1, 3, 4, 5, 6, 1000)]))
    sizes = [len(part["points"]) for part in picture["parts"]]
    assert sorted(sizes) == [3, 4, 5, 6]
    assert picture["classes"] == [size % 2 for size in sizes for _ in range(size)]


def test_linked_rows_are_coloured_by_table_and_two_kinds_of_node_by_kind():
    picture = drawn(Database(schema=EXAMPLES / "shop/shop.yaml", target="reviews.stars"))
    tables = [picture["names"][number] for number in picture["classes"]]
    assert tables[:2] == ["reviews", "customers"] and "orders" in tables
    films = drawn(TableGraph(edges=EXAMPLES / "films/views.csv", bipartite=True, task="link"))
    assert all(films["classes"][a] != films["classes"][b] for a, b in films["parts"][0]["edges"])


@pytest.mark.parametrize("edges", [[], [(0, 0)]])
def test_a_graph_without_links_between_nodes_is_left_out(edges):
    assert sketch.sketch(PyGDataset(graph_of(edges, [0, 1] * 5)), True) is None
