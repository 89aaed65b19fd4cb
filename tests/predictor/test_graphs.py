"""`zoo.Predictor` on one graph, against `zoo.predict` on the same data with the same additions."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import zoo
from datamodules.network.neighbourhood import Neighbourhoods
from datamodules.sources import network_intake
from tests.predictor.support import KNOWN, assert_rows_of, fitted, joined, tables

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ENDS = {"source_column": "src", "destination_column": "dst"}
NO_COLUMNS = "amount,age,plan,joined"
COLUMNS = {"target": "y", "ignore": "amount", **ENDS}


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """Known nodes come from their neighbourhoods, as they do on a large graph."""
    monkeypatch.setattr(network_intake, "SMALL", 370)


def model(name, **settings):
    return {"class_path": name, **settings}


CASES = {
    "directed": (model("GCN", layers=2), {"direction": "forward", "weight_column": "calls"}),
    "order": (model("GraphSAGE", layers=2, aggregator="lstm"), {"direction": "reverse"}),
    "both ways": (model("GraphSAGE", layers=2, directed=True), {"direction": "forward"}),
    "edge features": (model("GATv2", layers=2), {"edge_features": "calls,via"}),
    "typed": (model("RGCN", layers=2), {"relation_column": "via"}),
    "learned vectors": (model("HGT", layers=1), {"relation_column": "via", "ignore": NO_COLUMNS}),
    "weighted": (
        model("GCN", layers=2),
        {"weight_column": "calls", "relation_column": "via", "ignore_relations": ["mail"]},
    ),
    "ensemble of trees": (model("Trees"), {"target": "amount", "ignore": "y"}),
    "labels": (model("LabelPropagation", steps=3), {}),
    "made features": (model("GIN", layers=1), {"ignore": NO_COLUMNS}),
    "made, directed": (model("MLP"), {"ignore": NO_COLUMNS, "direction": "forward"}),
    "whole graph": (model("GPS", layers=1, hidden=8), {}),
}


@pytest.mark.parametrize("seed, case", list(enumerate(CASES)))
def test_answers_equal_the_batchs(seed, case):
    nodes, edges, new_nodes, new_edges = tables(seed)
    chosen, options = CASES[case]
    data = {"nodes": nodes, "edges": edges, "allow_unused": True, **COLUMNS, **options}
    run = fitted(chosen, data, ensemble=2 if "ensemble" in case else None)
    predictor, before = zoo.Predictor(run), zoo.predict(run)
    after = zoo.predict(run, {"nodes": joined(nodes, new_nodes), "edges": joined(edges, new_edges)})
    new = {"nodes": new_nodes, "edges": new_edges}
    assert_rows_of(after, predictor.predict(**new), new_nodes["id"])
    for ids in np.random.default_rng(seed).choice(nodes["id"], (4, 4)):
        assert_rows_of(after, predictor.predict(ids, **new), ids)
        assert_rows_of(before, predictor.predict(ids), ids)
    assert not np.allclose(*(each.select_dtypes("number")[:KNOWN] for each in (before, after)))
    example = predictor.inputs()
    assert len(predictor.predict(example.pop("ids"))) == 2
    assert predictor.predict(**example)["node_id"].tolist() == ["new-1"]
    assert ["whole graph" in note for note in predictor.notes] == [True] * (case == "whole graph")


def test_two_kinds_of_node_with_tokens_and_ids_in_common():
    users, edges, new_users, new_edges = tables(0)
    items = pd.DataFrame({"dst": edges["dst"].unique()}).assign(price=lambda f: f.index % 7 * 1.5)
    edges, new_edges = (each[each["src"].isin(users["id"])] for each in (edges, new_edges))
    new_edges = joined(new_edges, pd.DataFrame({"src": new_users["id"], "dst": "n1"}))
    new_items = pd.DataFrame({"dst": sorted({*new_edges["dst"]} - {*items["dst"]}), "price": 2.0})
    words = {f"source:{name}": [name[-1]] for name in users["id"]}
    new_words = {f"source:{name}": ["7"] for name in new_users["id"]}
    Path("words.json").write_text(json.dumps(words))
    Path("more.json").write_text(json.dumps(words | new_words))
    data = {"nodes": users, "destination_nodes": items, "edges": edges, "tokens": "words.json"}
    new = {"nodes": new_users, "destination_nodes": new_items, "edges": new_edges}
    run = fitted(model("GraphSAGE", layers=2), data | COLUMNS)
    more = {name: joined(data[name], new[name]) for name in new} | {"tokens": "more.json"}
    predictor, after = zoo.Predictor(run), zoo.predict(run, more)
    ids = [*new_users["id"], *users["id"][:9]]
    assert_rows_of(after, predictor.predict(ids, **new, tokens=new_words), ids)
    example = predictor.inputs()
    assert len(predictor.predict(**example | {"ids": None})) == 1
    with pytest.raises(zoo.UsageError, match="reads tokens"):
        predictor.predict(**new, tokens="words.json")


@pytest.mark.parametrize("has_x", [True, False])
def test_a_pyg_graph_takes_rows_of_x(has_x):
    generator = torch.Generator().manual_seed(0)
    x = (torch.rand(82, 30, generator=generator) < 0.1).float()
    edges, y = torch.randint(80, (2, 120), generator=generator), torch.arange(82) % 3
    more = torch.tensor([[80, 3, 81], [5, 81, 80]])

    def graph(count, edges):
        labels = y[:count].where(torch.arange(count) < 80, -1)
        return Data(x[:count] if has_x else None, edges, y=labels, num_nodes=count)

    run = fitted(model("GCN", layers=2), graph(80, edges))
    after = zoo.predict(run, graph(82, torch.cat([edges, more], 1))).drop(columns="split")
    predictor = zoo.Predictor(run)
    frame = pd.DataFrame(more.T.numpy(), columns=["source", "target"])
    for nodes in (x[80:], pd.DataFrame({"x": x[80:].tolist()})) if has_x else [None]:
        answer = predictor.predict([81, 3, 80], nodes=nodes, edges=frame)
        assert_rows_of(after, answer.drop(columns="split"), [81, 3, 80])
    assert len(predictor.predict(**predictor.inputs() | {"ids": None})) == 1


@pytest.mark.parametrize("name", ["HGT", "GCN"])
def test_a_hetero_data_takes_newcomers_of_each_kind(name):
    torch.manual_seed(0)
    x, places = 5 + 3 * torch.randn(62, 4), torch.randn(6, 2)
    writes, at = ("author", "writes", "paper"), ("paper", "at", "venue")
    numbers = torch.arange(60)
    old = {writes: torch.randint(40, (2, 90)), at: torch.stack([numbers, numbers % 5])}
    new = {writes: torch.tensor([[40, 3, 40], [60, 61, 7]]), at: torch.tensor([[60, 61], [5, 0]])}

    def graph(papers, authors, venues, edges):
        y = (torch.arange(papers) % 3).where(torch.arange(papers) < 60, -1)
        nodes = {"paper": {"x": x[:papers], "y": y}, "venue": {"x": places[:venues]}}
        nodes["author"] = {"num_nodes": authors}
        return HeteroData(nodes | {key: {"edge_index": each} for key, each in edges.items()})

    run = fitted(model(name, layers=2), graph(60, 40, 5, old))
    after = zoo.predict(run, graph(62, 41, 6, {k: torch.cat([old[k], new[k]], 1) for k in old}))
    predictor, ids = zoo.Predictor(run), ["61", "7", "60", "10"]
    request = {"nodes": {"paper": x[60:], "author": 1, "venue": places[5:]}, "edges": new}
    assert_rows_of(after, predictor.predict(ids, **request), ids)
    assert_rows_of(after, predictor.predict(**request), ["60", "61"])
    assert len(predictor.predict(**predictor.inputs() | {"ids": None})) == 1
    for wrong, cause in [
        ({"nodes": x[60:]}, "takes a dictionary"),
        ({"nodes": {"paper": x[60:]}}, "no author '40'"),
        ({"nodes": {"author": x}}, "how many are new"),
        ({"edges": {at: [[1, 2], [3]]}}, "two rows of node numbers"),
    ]:
        with pytest.raises(zoo.UsageError, match=cause):
            predictor.predict(**request | wrong)


def test_a_pyg_graph_with_kinds_of_node_takes_newcomers():
    torch.manual_seed(0)
    x, edges, numbers = torch.randn(42, 3), torch.randint(40, (2, 64)), torch.arange(64)
    edges[0, 60:] = torch.tensor([40, 41, 41, 40])

    def graph(count, size):
        y = (numbers[:count] % 2).where(numbers[:count] < 40, -1)
        types = {"node_type": numbers[:count] % 3, "edge_type": numbers[:size] % 2}
        return Data(x[:count], edges[:, :size], y=y, **types)

    run = fitted(model("HGT", layers=2), graph(40, 60))
    new = pd.DataFrame({"source": edges[0, 60:], "target": edges[1, 60:], "edge_type": [0, 1] * 2})
    nodes = pd.DataFrame({"x": x[40:].tolist(), "node_type": [1, 2]})
    answer = zoo.Predictor(run).predict(nodes=nodes, edges=new)
    assert_rows_of(zoo.predict(run, graph(42, 64)), answer, [40, 41])


@pytest.mark.parametrize("name", ["GraphSAGE", "DeepWalk"])
def test_an_embedding_answers_with_its_vectors(cli, name):
    nodes, edges, new_nodes, new_edges = tables(0)
    (nodes := nodes[new_nodes.columns]).to_csv("nodes.csv", index=False)
    edges.to_csv("edges.csv", index=False)
    data = {"nodes": "nodes.csv", "edges": "edges.csv", "task": "embedding", **ENDS}
    run = fitted(
        name, data | {"allow_unused": True, "walks_per_node": 1, "walk_length": 6, "window": 2}
    )
    predictor, ids = zoo.Predictor(run), nodes["id"][:3]

    def embedded():
        cli("embed", "--ckpt_path", run.dir, "--output=vectors.parquet")
        return pd.read_parquet("vectors.parquet")

    assert_rows_of(embedded(), predictor.predict(ids), ids)
    if name == "GraphSAGE":
        joined(nodes, new_nodes).to_csv("nodes.csv", index=False)
        joined(edges, new_edges).to_csv("edges.csv", index=False)
        answer = predictor.predict(nodes=new_nodes, edges=new_edges)
        assert_rows_of(embedded(), answer, new_nodes["id"])


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predictor")
    nodes, edges, new_nodes, new_edges = tables(0, prefix="0")
    nodes.to_csv(folder / "nodes.csv", index=False)
    edges.to_csv(folder / "edges.csv", index=False)
    data = {"nodes": folder / "nodes.csv", "edges": folder / "edges.csv", **COLUMNS}
    run = fitted(model("GraphSAGE", layers=2), data, run_dir=folder / "run")
    return run, new_nodes, new_edges


def test_threads_share_a_predictor_and_change_nothing(shared):
    run, nodes, edges = shared
    predictor = zoo.Predictor(run)
    ids = zoo.predict(run)["node_id"].tolist()
    requests = [{"ids": ids[start::30]} for start in range(6)]
    requests += [{"nodes": nodes, "edges": edges[start:]} for start in range(6)]
    alone = [predictor.predict(**request) for request in requests]
    with ThreadPoolExecutor(6) as pool:
        together = pool.map(lambda request: predictor.predict(**request), requests * 2)
    for one, other in zip(alone * 2, together, strict=True):
        pd.testing.assert_frame_equal(one, other, check_exact=True)
    with pytest.raises(zoo.UsageError, match="has no node"):
        predictor.predict(nodes["id"])


def test_a_request_reads_only_its_neighbourhood(shared, monkeypatch):
    run, nodes, edges = shared
    predictor, cut, sizes = zoo.Predictor(run), Neighbourhoods.cut, []

    def measured(*args):
        sizes.append((found := cut(*args)).sampler.num_rows)
        return found

    monkeypatch.setattr(Neighbourhoods, "cut", measured)
    predictor.predict(edges["dst"][-2:-1])
    predictor.predict(nodes=nodes[:1], edges=edges[:1])
    assert len(sizes) == 2 and max(sizes) < KNOWN / 5


def test_a_request_may_be_spelled_in_several_ways(shared):
    run, nodes, edges = shared
    predictor, ends = zoo.Predictor(run), edges[:1][["src", "dst"]]
    expected, row = predictor.predict(nodes=nodes[:1], edges=ends), nodes.iloc[0].to_dict()
    answer = predictor.predict({row["id"]}, nodes=row, edges=[tuple(ends.iloc[0])])
    pd.testing.assert_frame_equal(answer, expected)


def test_mistakes_name_their_cause(shared):
    run, nodes, edges = shared
    predictor, known = zoo.Predictor(run, max_rows=20, max_neighbourhood=25), edges["dst"].iloc[-2]
    assert predictor.predict(int(known))["node_id"].tolist() == [known]
    for request, cause in [
        ({"ids": [known, "nobody"]}, "no node 'nobody'"),
        ({"ids": [None]}, "text or numbers"),
        ({"ids": [known] * 21}, "21 ids, and the limit is 20"),
        ({"nodes": nodes, "edges": edges.assign(dst=[f"0{n}" for n in range(13)])}, "limit is 25"),
        ({"nodes": nodes.drop(columns="age")}, "feature column 'age'"),
        ({"nodes": nodes.drop(columns="id")}, "no column 'id'"),
        ({"nodes": nodes.assign(age=[1, "old", 3, 4])}, "row 2, column 'age': 'old' is not a num"),
        ({"nodes": nodes[:1].assign(id=known)}, "in the graph already"),
        ({"nodes": nodes, "edges": edges.drop(columns="src")}, "no column 'src'"),
        ({"nodes": nodes, "edges": edges.assign(dst="nobody")}, "'nobody' is not a node"),
        ({"edges": edges[-2:-1]}, "no newcomer"),
        ({"nodes": "nodes.csv"}, "takes a data frame"),
        ({"nodes": [known]}, "Known ones go in `ids`"),
        ({"ids": nodes}, "takes a list, not a table"),
        ({"smiles": ["CCO"]}, "takes no 'smiles'"),
        ({"ids": [known], "top_k": 3}, "needs a link model"),
        ({}, "Say what to predict"),
    ]:
        with pytest.raises(zoo.UsageError, match=cause):
            predictor.predict(**request)


def test_the_command_predicts_for_some_nodes(cli, shared):
    everyone = zoo.predict(shared[0], threshold=0.3)
    ids = everyone["node_id"][[7, 2]].tolist()
    flags = ("--ckpt_path", shared[0].dir, "--output=some.parquet", "--threshold=0.3")
    cli("predict", *flags, "--nodes", *ids)
    assert_rows_of(everyone, pd.read_parquet("some.parquet"), ids)
    assert "no node 'nobody'" in cli("predict", *flags, "--nodes=nobody", expect=2).stderr
