"""Ordinary inputs that once gave a wrong result in silence, each with the right one.

Short years and the zoo's own CSV as `--pairs` are in `tests/tables/test_dialects.py`.
"""

import json
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import torch
from torch_geometric.utils import from_networkx

import zoo
from datamodules import PyGDataset, TableGraph
from tests.tables.files import CHURN, dense, pairs, write

RING = [(node, (node + step) % 30) for node in range(30) for step in (1, 7)]
FIT = ("fit", "--model", "GraphSAGE", "--data", "TableGraph", "--trainer.max_epochs", 1)


def rows(form, edges=RING):
    return "".join(form.format(u=u, v=v, row=row) + "\n" for row, (u, v) in enumerate(edges))


def info(cli, *flags, expect=0):
    return cli("info", "--data", "TableGraph", "--data.edges", *flags, expect=expect)


@pytest.mark.parametrize("separator", ["\t", ";"])
def test_quoted_ids_cost_no_digit_of_a_weight(separator):
    pd.read_csv(CHURN / "edges.csv").to_csv("e.txt", sep=separator, quoting=2, index=False)
    weights = TableGraph("e.txt", weight_column="minutes").graph.edge_weight
    assert weights.tolist() == pd.read_csv(CHURN / "edges.csv").minutes.tolist()


RINGS = {
    "float ids": "source,target\n" + rows("{u},{v}.0"),
    "joined": "".join("source,target\n" + rows("{u},{v}", half) for half in (RING[:30], RING[30:])),
    "index column": "index,source,target\n" + rows("{row},{u},{v}"),
    "pipes": rows("{u},{v},Action|Comedy|Drama|War"),
}


@pytest.mark.parametrize("name", RINGS)
def test_a_ring_stays_a_ring(name):
    data = TableGraph(write("e.csv", RINGS[name]), task="link")
    assert pairs(data.graph) == [(str(u), str(v)) for u, v in RING]
    assert (data.graph.num_nodes, data.warnings) == (30, [])


def test_a_node_file_without_a_header(cli):
    write("pages.cites", rows("p{u}\tp{v}"))
    write(
        "pages.content",
        "".join(f"p{n}\t{n % 2}\t{'red' if n % 3 else 'blue'}\n" for n in range(30)),
    )
    flags = ("pages.cites", "--data.nodes", "pages.content", "--data.target", 3)
    assert "--data.node_header false" in info(cli, *flags, expect=2).stderr
    assert "Nodes: 30," in info(cli, *flags, "--data.node_header", "false").stdout


def test_both_files_may_be_laid_out_with_spaces():
    labels = write("labels.txt", "node label\n" + "".join(f"{n} {n % 2}\n" for n in range(30)))
    graph = TableGraph(write("edges.txt", rows("{u} {v}")), labels, "label").graph
    assert (len(pairs(graph)), graph.target[graph.input_order].tolist()) == (60, [0, 1] * 15)


@pytest.mark.parametrize("name", ["g.gml", "g.mtx", "g.npz"])
def test_graph_files(cli, name):
    graph = nx.Graph(RING)
    nx.write_gml(graph, "g.gml")
    scipy.io.mmwrite("g.mtx", nx.to_scipy_sparse_array(graph))
    scipy.sparse.save_npz("g.npz", nx.to_scipy_sparse_array(graph))
    assert re.search("Nodes: 30,.*60 pairs", info(cli, name, "--data.task", "link").stdout, re.S)


@pytest.mark.parametrize("source", ["tables", "Data"])
def test_held_out_nodes_without_a_label_are_hidden(source):
    part, y = np.array(["train", "val", "test"] * 10), np.arange(30) % 2
    if source == "tables":
        nodes = pd.DataFrame(
            {"id": range(30), "y": np.where(part == "test", None, y), "part": part}
        )
        data = TableGraph(pd.DataFrame(RING), nodes, "y", split_column="part", inductive=True)
    else:
        graph = from_networkx(nx.circulant_graph(30, [1, 7]))
        graph.update({f"{name}_mask": part == name for name in set(part)})
        graph.y = np.where(part == "test", -1, y)
        data = PyGDataset(graph, inductive=True)
    ids = data.graph.node_ids.to_pylist() if source == "tables" else range(30)
    assert sorted(int(ids[node]) for node in data.visible_nodes) == [*range(0, 30, 3)]


def test_users_and_items_that_are_both_numbered_from_1(cli):
    ratings = [(user, (user * step) % 10 + 1) for user in range(1, 21) for step in (1, 3)]
    edges = write("e.csv", "user_id,item_id\n" + rows("{u},{v}", ratings))
    done = cli(*FIT, "--data.edges", edges, "--data.task", "link", expect=2)
    assert "look like different kinds of node" in done.stderr
    apart = TableGraph(write("e.csv", "user_id,item_id\n" + rows("{u},b{v}", ratings)), task="link")
    assert (apart.graph.num_nodes, apart.warnings) == (30, [])


def test_forgotten_tokens(cli):
    write("t.json", json.dumps({node: [node % 4] for node in range(30)}))
    for name, step in (("old", 2), ("new", 3)):
        write(
            f"{name}-e.csv",
            "from,to\n" + rows("{u},{v}", [(n, (n + step) % 30) for n in range(30)]),
        )
        write(f"{name}-n.csv", "id,y\n" + "".join(f"{n},{n // step % 2}\n" for n in range(30)))
    old, new = (
        ("--data.edges", f"{n}-e.csv", "--data.nodes", f"{n}-n.csv") for n in ("old", "new")
    )
    cli(*FIT, *old, "--data.tokens", "t.json", "--data.target", "y", "--run_dir", "run")
    predict = ("predict", "--ckpt_path", "run", "--output", "out.csv")
    assert "--data.tokens" not in cli(*predict).stderr
    assert "--data.tokens is the same as in training" in cli(*predict, *new, expect=2).stderr


def test_one_number_per_edge_in_edge_attr():
    graph = from_networkx(nx.Graph(RING))
    graph.edge_attr = torch.arange(120.0)[:, None]
    assert TableGraph(graph, task="link").spec.num_edge_features == 1
    weighted = TableGraph(graph, task="link", weight_column="edge_attr")
    later = PyGDataset(graph).view(fitted=weighted.spec)
    for data in (weighted, later):
        assert (data.graph.edge_weight.tolist(), data.warnings) == ([*range(120)], [])


def test_links_of_a_data_without_x_are_as_good_as_from_networkx():
    graph = nx.Graph(nx.planted_partition_graph(6, 25, 0.5, 0.005, seed=0).edges)
    graph = nx.convert_node_labels_to_integers(graph)
    from_pyg, from_nx = (
        PyGDataset(from_networkx(graph), task="link"),
        TableGraph(graph, task="link"),
    )
    np.testing.assert_array_equal(
        from_pyg.graph.features, dense(from_nx.graph)[from_nx.graph.input_order]
    )
    run = zoo.fit(model="GCN", data=from_pyg, trainer={"max_epochs": 20}, run_dir="run")
    assert run.metrics["test/auroc"] > 0.85


def test_a_vector_per_node_in_networkx():
    graph = nx.Graph(RING)
    nx.set_node_attributes(
        graph, {node: np.array([node % 2, node % 3 == 0]) for node in graph}, "v"
    )
    read = TableGraph(graph, task="link").graph
    assert dense(read)[read.input_order].tolist() == [graph.nodes[n]["v"].tolist() for n in graph]
