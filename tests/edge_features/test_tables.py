"""Edge columns of a user's table, from the file to the predictions."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import zoo
from datamodules import TableGraph, UsageError
from tests.core.graphs import built
from tests.runs.support import epochs, result
from tests.tables.files import NODES, adopting, pairs, said, tables

EDGES = """amount,src,dst,kind,day,code
-30,a,b,card,2024-01-01,1
10,b,c,cash,2024-01-03,2
,c,d,,2024-01-05,1
20,d,a,card,2024-01-03,2
9000,e,f,wire,2030-01-01,3
"""
ALL = "amount,kind,day,code"


def test_columns_of_every_kind_are_fitted_on_the_edges_that_training_sees():
    graph = tables(EDGES, edge_features=ALL, categorical="code", inductive=True).graph
    assert pairs(graph) == [("a", "b"), ("b", "c"), ("c", "d"), ("d", "a"), ("e", "f")]
    amount = (np.array([-30, 10, 10, 20, 9000]) / np.std([-30, 10, 20])).clip(max=100)
    day = np.array([-1, 0, 1, 0, 100 / 2**0.5]) * 2**0.5
    kind = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0], [0, 0, 0]]
    code = [[1, 0], [0, 1], [1, 0], [0, 1], [0, 0]]
    expected = np.column_stack([amount, [0, 0, 1, 0, 0], kind, day, code])
    np.testing.assert_allclose(graph.edge_features, expected, rtol=1e-6)
    assert "Edge features: 8" in said(graph) and "not used" not in said(graph)


def test_held_out_links_are_not_fitted_on():
    edges = pd.DataFrame({"src": range(40), "dst": np.arange(1, 41) % 40, "amount": range(40)})
    data = TableGraph(edges, edge_features="amount", task="link")
    ids = np.array(data.graph.node_ids.to_pylist(), int)
    kept = {frozenset(pair) for pair in ids[data.examples.links]}
    seen = edges.amount[[frozenset(pair) in kept for pair in edges[["src", "dst"]].to_numpy()]]
    assert len(seen) < 40
    assert data.spec.preprocessing["edge_features"][0]["mean"] == pytest.approx(seen.mean())


def test_a_later_repeat_of_a_link_is_neither_fitted_on_nor_seen():
    ring = {"src": range(40), "dst": np.arange(1, 41) % 40, "day": range(40), "amount": range(40)}

    def seen(amount):
        edges = pd.concat([pd.DataFrame(ring), pd.DataFrame([[0, 1, 99, amount]], columns=[*ring])])
        options = {"time_column": "day", "task": "link", "scaling": "tamed"}
        data = TableGraph(edges, edge_features="amount", **options)
        view = built("GATv2", data).attach(data)
        return view.training_sampler().whole(view.needs).blocks[0].listed.edge_attr

    assert len(seen(5).unique()) > 20
    assert seen(5).equal(seen(5000))


def test_rows_stay_with_their_edges_when_others_are_dropped():
    edges = "a,b,1\n#a,c,5\nb,nobody,1\nc,d,0\nd,a,1\n"
    graph = tables(edges, edge_features="3", unknown_nodes="drop").graph
    found = dict(zip(pairs(graph), graph.edge_features[:, 0], strict=True))
    assert found == {("a", "b"): 1, ("c", "d"): 0, ("d", "a"): 1}


def test_two_kinds_of_node_take_them():
    edges = pd.DataFrame({"user": [1, 1, 2, 3] * 5, "item": range(20), "liked": [0, 1] * 10})
    data = TableGraph(edges, bipartite=True, edge_features="liked")
    assert data.graph.edge_features[:, 0].tolist() == [0, 1] * 10
    assert built("GATv2", data).embed(data).shape == (23, 8)
    edges["stars"] = 2.0 ** np.arange(20)
    data = TableGraph(edges, bipartite=True, edge_features="stars")
    view = built("GATv2", data).attach(data)
    known = {*map(tuple, view.examples.links)}
    seen = edges.stars[[tuple(pair) in known for pair in view.graph.edges.T]]
    assert len(seen) < 20
    assert view.spec.preprocessing["edge_features"][0]["mean"] == pytest.approx(seen.mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_features": "amuont"}, "no column 'amuont' for --data.edge_features.*amount"),
        ({"edge_features": "src"}, "'src' of edges.csv is an endpoint"),
        ({"edge_features": "kind,Kind"}, "names the column 'kind' twice"),
    ],
)
def test_bad_names_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        tables(EDGES, **options).setup()


def test_too_many_categories_are_refused():
    edges = "src,dst,note\n" + "".join(f"a,b,n{i}\n" for i in range(1100))
    with pytest.raises(UsageError, match="1,100 of them from column 'note', and the limit is"):
        tables(edges, edge_features="note").setup()


def test_a_new_file_is_read_as_in_training_and_checked():
    data = tables(EDGES, edge_features=ALL)
    model = built("GATv2", data)
    shuffled = pd.read_csv("edges.csv").iloc[::-1, ::-1].to_csv(index=False)
    same = adopting(data, shuffled, NODES)
    assert model.predict(same, True).equal(model.predict(data, True))
    renamed = EDGES.replace("card", "CC").replace("cash", "CA").replace("wire", "WI")
    assert "Edge column 'kind': 100% of the values were never seen" in "".join(
        adopting(data, renamed, NODES).warnings
    )
    lacking = adopting(data, EDGES.replace("kind", "sort"), NODES)
    with pytest.raises(UsageError, match=r"reads \d+ edge features, from 'amount', 'kind'"):
        model.predict(lacking)
    assert len(built("GCN", data).predict(lacking)) == 6
    with pytest.raises(UsageError, match="not trained with the edge column 'code'"):
        adopting(tables(EDGES), EDGES, NODES, edge_features="code").setup()


def test_attributes_of_graph_objects_and_files_can_be_named():
    graph = nx.MultiGraph([(0, 1, {"sign": 0}), (0, 1, {"sign": 1}), (1, 2, {"sign": 1})])
    nx.write_graphml(graph, "signs.graphml")
    edges = torch.tensor([[0, 0, 1], [1, 1, 2]])
    for source in (graph, "signs.graphml", Data(edge_index=edges, sign=torch.tensor([0, 1, 1]))):
        data = TableGraph(source, edge_features="sign", task="embedding")
        view = built("GATv2", data).attach(data)
        block = view.sampler.whole(view.needs).blocks[0].listed
        found = zip(block.rows.tolist(), block.edge_attr[:, 0].tolist(), strict=True)
        assert sorted(found) == [(0, 0), (0, 1), (1, 0), (1, 1), (1, 1), (2, 1)]
        assert not any("sign" in warning for warning in data.warnings)


def payments(seed, prefix):
    """Everyone receives four payments, and the label says whether they add up to a gain."""
    rng, count = np.random.default_rng(seed), 300
    payee, amount = np.arange(4 * count) // 4, rng.normal(0, 50, 4 * count).round(2)
    edges = {"payer": rng.permutation(payee), "payee": payee, "amount": amount}
    pd.DataFrame(edges).to_csv(f"{prefix}edges.csv", index=False)
    nodes = {"id": range(count), "gains": np.where(np.bincount(payee, amount) > 0, "yes", "no")}
    pd.DataFrame(nodes).to_csv(f"{prefix}nodes.csv", index=False)
    return ["--data.edges", f"{prefix}edges.csv", "--data.nodes", f"{prefix}nodes.csv"]


@pytest.mark.filterwarnings("default")
def test_a_target_that_only_an_edge_column_tells(cli):
    data = ["--data", "TableGraph", *payments(0, ""), "--data.target", "gains"]
    data += ["--data.direction", "forward", "--data.edge_features", "amount"]
    data += ["--model.layers", 1, *epochs(40)]
    cli("fit", "--model", "GATv2", *data, "--run_dir", "reads")
    blind = ["fit", "--model", "GAT", *data, "--run_dir", "not"]
    assert "GAT ignores the edge features" in cli(*blind, expect=2).stderr
    cli(*blind, "--data.allow_unused", "true")
    assert result("reads")["metrics"]["test/auroc"] > 0.9
    assert result("not")["metrics"]["test/auroc"] < 0.7

    cli("predict", "--ckpt_path", "reads", *payments(1, "new-"), "--output", "new.csv")
    assert (pd.read_csv("new.csv").prediction == pd.read_csv("new-nodes.csv").gains).mean() > 0.8
    cli("explain", "--ckpt_path", "reads", "--nodes", 7, "--output", "why.csv")
    cli("export", "--ckpt_path", "reads", "--output", "model.pt2")
    model = zoo.load("reads")
    view = model.attach(TableGraph("new-edges.csv", "new-nodes.csv"))
    graph = view.graph
    inputs = graph.features, graph.edges.astype(np.int64), graph.edge_features
    output = torch.export.load("model.pt2").module()(*map(torch.tensor, inputs))
    torch.testing.assert_close(output, model.predict(view, True), atol=1e-4, rtol=1e-4)
