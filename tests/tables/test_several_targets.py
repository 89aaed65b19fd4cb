"""Several target columns, against scikit-learn and through the commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics as reference
from torch_geometric.data import Data

import zoo
from datamodules import PyGDataset, TableGraph
from datamodules.core.graph import Graph
from datamodules.core.target_kinds import TargetKind
from datamodules.errors import UsageError
from zoo.tracking import figures
from zoo.tracking.diagnostics import diagnose

NODES = 200
LABELS, AMOUNTS = "rock,jazz,plan", "price,share"
FILES = ("--data.edges", "edges.csv", "--data.nodes", "nodes.csv")
EDGES = pd.DataFrame({"src": np.arange(NODES), "dst": (np.arange(NODES) + 1) % NODES})


@pytest.fixture
def nodes():
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(2, NODES))
    targets = pd.DataFrame(
        {
            "rock": np.where(u + rng.normal(0, 0.4, NODES) > -0.5, "Yes", "no"),
            "jazz": (v + rng.normal(0, 0.4, NODES) > 0.8).astype(int),
            "plan": np.where(u - v > 1, "basic", "plus"),
            "price": 1e5 + 2e4 * u,
            "share": 0.01 + 0.001 * v,
            "rooms": rng.integers(1, 5, NODES),
        }
    )
    frame = pd.DataFrame({"id": np.arange(NODES), "u": u, "v": v})
    frame = frame.join(targets.mask(rng.random(targets.shape) < 0.25))
    frame.to_csv("nodes.csv", index=False)
    EDGES.to_csv("edges.csv", index=False)
    return frame


def fit(cli, target, *flags, epochs=40):
    data = ("--data", "TableGraph", *FILES, "--data.target", target, "--data.features", "u,v")
    run = ("--run_dir", "run", "--trainer.max_epochs", epochs)
    cli("fit", "--model", "GraphSAGE", *data, *run, *flags)
    return json.loads(Path("run/result.json").read_text())


def predict(cli, *flags):
    cli("predict", "--ckpt_path", "run", *flags, "--output", "out.csv")
    return pd.read_csv("out.csv")


def held_out(out, nodes, name):
    return (out.split == "test") & nodes[name].notna()


@pytest.mark.parametrize("flags", [(), ("--data.task", "classification", "--data.fanout", "[2,2]")])
def test_labels_are_measured_as_scikit_learn_does(cli, nodes, flags):
    result, out = fit(cli, LABELS, "--calibrate=false", *flags), predict(cli)
    assert result["task"] == "multilabel"
    assert list(out) == [
        *("node_id", "prediction_rock", "prob_rock", "prediction_jazz", "prob_jazz"),
        *("prediction_plan", "prob_plan=basic", "split"),
    ]
    labels = []
    for name, positive, prob in zip(
        LABELS.split(","), ("Yes", 1, "basic"), out.columns[2::2], strict=True
    ):
        rows = held_out(out, nodes, name)
        decided = out[f"prediction_{name}"] == positive
        labels.append((nodes[name][rows] == positive, decided[rows], out[prob][rows]))
    true, decided, probability = map(np.concatenate, zip(*labels, strict=True))
    expected = {
        "acc": np.mean([reference.accuracy_score(y, d) for y, d, _ in labels]),
        "f1_macro": np.mean([reference.f1_score(y, d) for y, d, _ in labels]),
        "auroc": np.mean([reference.roc_auc_score(y, p) for y, _, p in labels]),
        "ap": np.mean([reference.average_precision_score(y, p) for y, _, p in labels]),
        "f1_micro": reference.f1_score(true, decided),
        "loss": reference.log_loss(true, probability),
    }
    for name, value in expected.items():
        assert result["metrics"][f"test/{name}"] == pytest.approx(value, abs=1e-4), name
    assert expected["auroc"] > 0.85


@pytest.mark.parametrize("flags", [(), ("--data.task", "regression", "--data.log_target", "true")])
def test_amounts_of_any_size_are_all_learnt(cli, nodes, flags):
    quick = ("--model.layers=2", "--model.norm=none", "--model.dropout=0", "--calibrate=false")
    result, out = fit(cli, AMOUNTS, *quick, *flags), predict(cli)
    assert result["task"] == "multioutput"
    assert list(out) == ["node_id", "prediction_price", "prediction_share", "split"]
    rows = {name: held_out(out, nodes, name) for name in AMOUNTS.split(",")}
    pairs = [(nodes[name][at], out[f"prediction_{name}"][at]) for name, at in rows.items()]
    for name, measure in {
        "mse": reference.mean_squared_error,
        "rmse": reference.root_mean_squared_error,
        "mae": reference.mean_absolute_error,
        "r2": reference.r2_score,
    }.items():
        expected = np.mean([measure(*pair) for pair in pairs])
        assert result["metrics"][f"test/{name}"] == pytest.approx(expected, rel=1e-3)
    assert min(reference.r2_score(*pair) for pair in pairs) > 0.8


@pytest.mark.parametrize("target", [LABELS, AMOUNTS])
def test_new_files_exports_and_pictures(cli, nodes, target):
    result, out = fit(cli, target, epochs=3), predict(cli)
    names = target.split(",")
    cli("test", "--ckpt_path", "run", "--data.target", ",".join(names[::-1]), "--output", "t.json")
    for key, value in json.loads(Path("t.json").read_text())["metrics"].items():
        assert value == pytest.approx(result["metrics"][key])
    for absent in (names[:1], names):
        nodes.drop(columns=absent).to_csv("new.csv", index=False)
        new = predict(cli, "--data.nodes", "new.csv")
        pd.testing.assert_frame_equal(new.drop(columns="split"), out.drop(columns="split"))
    assert (
        f"{names[0]!r}: "
        in cli(
            "info", "--data", "TableGraph", *FILES, "--data.target", target, "--data.features=u,v"
        ).stdout
    )

    cli("export", "--ckpt_path", "run", "--output", "model.pt2")
    model = zoo.load("run")
    data = model.attach(TableGraph("edges.csv", "nodes.csv"))
    inputs = torch.tensor(data.graph.features), torch.tensor(data.graph.edges).long()
    exported = torch.export.load("model.pt2").module()(*inputs)
    torch.testing.assert_close(exported, model.predict(data, probabilities=True))
    picture = diagnose(model, data, tested=True)["predictions"]
    assert sorted(picture["names"]) == sorted(names)
    key = "test/auroc" if target == LABELS else "test/r2"
    assert np.mean(picture["values"]) == pytest.approx(result["metrics"][key], abs=1e-5)
    assert names[0].encode() in figures.draw(picture, "svg")


def test_no_target_is_a_feature(nodes):
    data = TableGraph(EDGES, nodes, LABELS)
    used = [plan["name"] for plan in data.graph.preprocessing["features"]["columns"]]
    assert used == ["price", "rooms", "share", "u", "v"]
    assert sum(map(len, data.parts)) == nodes[LABELS.split(",")].notna().any(axis=1).sum()
    with pytest.raises(UsageError, match="'jazz' is the target"):
        TableGraph(EDGES, nodes, LABELS, features="u,jazz").setup()


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("rock,price", {}, r"mix classes \('rock'\) and amounts \('price'\)"),
        ("rooms,price", {}, "use --data.task regression"),
        ("rock,rooms", {}, "'rooms' has 4 classes"),
        ("rock,Rock", {}, "names the column 'Rock' twice"),
        ("rock,jaz", {}, "no column 'jaz'"),
        ("rock,jazz", {"task": "regression"}, "is not a number"),
        ("rock", {"task": "multilabel"}, "suits classification, not multilabel"),
        ("price,u", {"log_target": True}, "a training value of 'u' is -"),
    ],
)
def test_unsuitable_targets_are_refused(nodes, target, options, message):
    with pytest.raises(UsageError, match=message):
        TableGraph(EDGES, nodes, target, **options).setup()


def test_a_name_may_hold_a_comma(nodes):
    nodes = nodes.rename(columns={"price": "rock,jazz"})
    assert TableGraph(EDGES, nodes, "rock,jazz", features="u,v").spec.task == "regression"
    both = TableGraph(EDGES, nodes, ["rock,jazz", "share"], features="u,v").spec.targets
    assert [target["name"] for target in both] == ["rock,jazz", "share"]


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_label_and_a_scarce_amount_reach_every_part(nodes, seed):
    nodes["rare"] = (nodes.id < 5).astype(int)
    nodes["scarce"] = nodes.u.where(nodes.id < 5)
    for target in ("rock,rare", "price,scarce"):
        data = TableGraph(EDGES, nodes, target, features="u,v", split_seed=seed)
        ids = np.array(data.graph.node_ids.to_pylist(), int)
        assert [(ids[part] < 5).sum() for part in data.parts] == [3, 1, 1]


def test_class_weights_balance_each_label(nodes):
    model = zoo.models.MLP()
    data = model.attach(TableGraph(EDGES, nodes, LABELS, class_weights=True))
    items = data.examples.training(0, 0, 0)
    scores = torch.zeros(items.target.shape, requires_grad=True)
    losses = model.task.losses(scores, torch.tensor(items.target))
    (losses * torch.tensor(items.weight)).sum().backward()
    assert scores.grad.sum(0).abs().max() < 1e-4
    assert ((scores.grad == 0).numpy() == (items.target < 0)).all()


@pytest.mark.parametrize(
    ("y", "task", "expected"),
    [
        ([[0, 1], [1, -1]], None, "multilabel"),
        ([[True, True], [False, True]], None, "multilabel"),
        ([[0.0, 1.0], [1.0, float("nan")]], None, "multilabel"),
        ([[0.5, 1.0], [1.0, float("nan")]], None, "multioutput"),
        ([[3, 1], [1, -4]], "regression", "multioutput"),
    ],
)
def test_a_data_object_with_several_columns(y, task, expected):
    graph = Data(torch.randn(20, 3), torch.tensor([[0], [1]]), y=torch.tensor(y * 10))
    model = zoo.models.GCN()
    data = model.attach(PyGDataset(graph, task=task))
    assert data.spec.task == expected
    assert model.predict(graph).shape == (20, 2)
    assert len(model.attach(PyGDataset(graph)).examples.evaluation("test").nodes) == 4


def test_a_graph_may_state_its_kind():
    arrays = np.zeros((2, 0), int), np.ones((2, 1)), np.array([7, -3])
    assert Graph(*arrays).labels.kind is TargetKind.CLASSES
    counts = Graph(*arrays, target_kind=TargetKind.VALUES).labels
    assert (counts.kind, counts.labelled.all()) == (TargetKind.VALUES, True)


def test_vectors_are_probed_for_each_target(cli, nodes):
    result = fit(cli, LABELS, "--data.task", "embedding", epochs=1)
    assert 0.5 < result["metrics"]["test/probe_acc"] <= 1
