"""Typed graphs from tables, triples, a Data and a HeteroData, through training and prediction."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import zoo
from datamodules import Database, PyGDataset, TableGraph, UsageError
from tests.core.graphs import built
from tests.typed.graphs import CITES, WRITES, library, tables


def fit(model, data, epochs=15):
    return zoo.fit(model, data, quiet=True, trainer={"max_epochs": epochs})


def test_a_relation_column_tells_what_the_bare_edges_cannot(cli):
    edges, nodes = tables()
    edges.set_axis(["from", "kind", "to"], axis=1).to_csv("edges.csv", index=False)
    nodes.to_csv("nodes.csv", index=False)
    flags = "--data TableGraph --data.edges edges.csv --data.relation_column kind --data.nodes"
    flags += " nodes.csv --data.target y --data.unknown_nodes add --trainer.max_epochs 15"
    assert "Relations: 2" in cli("fit", "--model", "RGCN", *flags.split(), "--run_dir", "r").stdout
    cli("predict", "--ckpt_path", "r", "--output", "scores.csv")
    assert pd.read_csv("scores.csv")["prediction"][:120].tolist() == nodes["y"].tolist()
    with pytest.raises(UsageError, match="no function of features and edges"):
        zoo.load("r").as_module()

    # A newcomer has no vector, and is known by its relation.
    new = pd.DataFrame({"from": ["a", "b"], "kind": ["rents", "owns"], "to": "place0"})
    answer = zoo.Predictor("r").predict(nodes=pd.DataFrame({"id": ["a", "b"]}), edges=new)
    assert answer["prediction"].tolist() == ["moves", "stays"]


def test_n_triples_need_only_a_table_of_labels():
    edges, nodes = tables()
    Path("g.nt").write_text("".join(f"<x:{h}> <x:{r}> <x:{t}> .\n" for h, r, t in edges.values))
    data = TableGraph("g.nt", nodes.assign(id="x:" + nodes["id"]), "y")
    assert (data.spec.relation_names, data.spec.num_nodes) == (["x:owns", "x:rents"], 125)
    with pytest.raises(UsageError, match=r"No id of .* is in a triple"):
        _ = TableGraph("g.nt", nodes, "y").spec


def test_relations_and_vectors_are_found_by_name_in_new_data():
    edges, nodes = tables()
    model = built("RGCN", TableGraph(edges, nodes, "y"))
    assert model.spec.vectors["count"] == 5  # The places. Nobody else has two edges.

    def scores(edges, **options):
        data = TableGraph(edges, nodes, **options)
        found, ids = model.predict(data, True), data.in_use.graph.node_ids.to_pylist()
        return pd.DataFrame(found.numpy(), ids).loc[nodes["id"]]

    before = scores(edges)
    # Both sort first, so they shift the numbers of the nodes and of the relations.
    apart = pd.DataFrame({"head": ["a"], "relation": "owns", "tail": "b"})
    unknown = pd.DataFrame({"head": ["p0"], "relation": "admires", "tail": "place1"})
    pd.testing.assert_frame_equal(scores(pd.concat([apart, edges[::-1]])), before)
    with pytest.raises(UsageError, match=r"has not learnt \('admires'\)"):
        scores(pd.concat([edges, unknown]))
    ignoring = scores(pd.concat([edges, unknown]), ignore_relations="admires")
    pd.testing.assert_frame_equal(ignoring, before)
    with pytest.warns(UserWarning, match="left out"):
        pd.testing.assert_frame_equal(
            scores(pd.concat([edges, unknown]), accept_drift=True), before
        )
    assert not np.allclose(scores(edges.assign(relation="rents")), before)


def test_a_no_break_space_makes_no_other_relation():
    edges, nodes = tables()
    edges["relation"] = ["lives\N{NO-BREAK SPACE}in", *["lives in"] * (len(edges) - 1)]
    assert TableGraph(edges, nodes, "y").spec.relation_names == ["lives in"]


def test_unsigned_edge_types_are_read():
    edges, types = torch.tensor([[0, 1, 2], [1, 2, 3]]), torch.tensor([0, 255, 1]).byte()
    data = Data(torch.eye(20), edges, y=torch.arange(20) % 2, edge_type=types)
    assert len(PyGDataset(data).spec.relation_names) == 256


def test_a_relation_that_leads_to_the_class_is_refused_until_it_is_settled():
    edges, nodes = tables()
    telling = pd.DataFrame({"head": "club " + nodes["y"], "relation": "has", "tail": nodes["id"]})
    both = pd.concat([edges, telling])
    with pytest.raises(UsageError, match="the relation 'has' gives the target away"):
        _ = TableGraph(both, nodes, "y").spec
    for ignored, count in (("has", 120), ([], 240)):
        data = TableGraph(both, nodes, "y", ignore_relations=ignored)
        assert data.spec.relation_names and data.graph.edges.shape[1] == count
    with pytest.raises(UsageError, match="no relation 'hass'"):
        _ = TableGraph(both, nodes, "y", ignore_relations="hass").spec


def test_a_bare_heterodata_trains_as_one_graph_with_learned_vectors():
    data = library(200, author_width=0)
    run = fit("RGCN", data, 30)
    assert run.model.spec.shape == "network" and run.metrics["test/acc"] > 0.9
    scores = zoo.predict(run)
    assert scores["node_id"].astype(int).tolist() == list(range(200))
    assert (scores["prediction"].astype(int) == data["paper"].y.numpy()).mean() > 0.9

    reordered = HeteroData({key: data[key].to_dict() for key in (CITES, "paper", WRITES, "author")})
    torch.testing.assert_close(*(run.model.predict(each, True) for each in (data, reordered)))
    reordered[WRITES].edge_index = data[WRITES].edge_index.roll(1, 1) * torch.tensor([[0], [1]])
    del reordered[CITES]
    with pytest.warns(UserWarning, match="another graph, so its nodes have no learned vectors"):
        run.model.predict(reordered)
    reordered["author"].x = torch.ones(12, 2)
    with pytest.raises(UsageError, match=r"author.x had 0 features in training"):
        run.model.predict(reordered)


def test_times_and_models_of_linked_tables_keep_a_heterodata_relational():
    data = library()
    model = built("RGCN", tables := Database(data, until="all"))
    torch.testing.assert_close(model.predict(Database(data), True), model.predict(tables, True))
    data["paper"].time = torch.arange(90)
    assert (model.spec.shape, Database(data).spec.shape) == ("relational", "relational")


def test_graphs_that_differ_only_in_their_edge_types_are_told_apart():
    def ring(size, kind):
        edges = torch.stack([torch.arange(size), torch.arange(size).roll(1)])
        types = torch.full((size,), kind)
        return Data(torch.ones(size, 1), edges, y=torch.tensor([kind]), edge_type=types)

    graphs = [ring(size, kind) for size in range(3, 18) for kind in (0, 1)]
    assert fit("RGCN", graphs, 10).metrics["test/auroc"] == 1


@pytest.mark.parametrize(
    ("types", "message"),
    [([np.nan, 1, 1], "an integer for"), ([0, -1, 1], "outside 0 to 1"), ([0, 1], "the shape")],
)
def test_wrong_edge_types_are_named(types, message):
    edges = torch.tensor([[0, 1, 2], [1, 2, 3]])
    data = Data(torch.eye(20), edges, y=torch.arange(20) % 2, edge_type=torch.tensor(types))
    with pytest.raises(UsageError, match=message):
        _ = PyGDataset(data).spec
