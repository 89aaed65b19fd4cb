"""`zoo.Predictor` on one graph, against `zoo.predict` on the same data with the same additions."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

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
    assert predictor.predict(**example)["node_id"].tolist() == ["newcomer"]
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
