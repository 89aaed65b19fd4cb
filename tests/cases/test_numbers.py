"""Metrics, probabilities and rankings mean what they say, and models use what they are given."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import f1_score, roc_auc_score
from torch_geometric.data import Data

import zoo
from datamodules import Molecules, PyGDataset, TableGraph
from datamodules.core.spec import GraphSpec
from datamodules.core.tamed_scaling import apply_taming, fit_taming
from zoo.models import MLP, LightGCN, Trees, trees
from zoo.tasks.classification import Classification

SHORT = {"trainer": {"max_epochs": 2}, "quiet": True}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rare_class(count=600, seed=0, **more):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 2))
    y = (x[:, 0] + rng.normal(size=count) > 1.7).astype(int)
    edges = torch.tensor(rng.integers(count, size=(2, count)))
    return Data(x=torch.tensor(x).float(), y=torch.tensor(y), edge_index=edges, **more)


@pytest.mark.parametrize("classes", [2, 3])
def test_areas_see_the_order_of_sure_scores(classes):
    task = Classification(GraphSpec("classification", 9, 1, class_names=list("abc"[:classes])))
    target = torch.arange(12) % classes
    scores = torch.zeros(12, classes)
    scores[:, 1] = 50 + 10 * (target == 1)
    scores[:, 0] = 5 * (target == 0)
    scores[:, -1] += 5 * (target == 2)
    assert task.measure(scores, target, ["auroc", "ap"]) == {"auroc": 1, "ap": 1}


def test_f1_and_auroc_of_many_classes_match_scikit_learn():
    task = Classification(GraphSpec("classification", 9, 1, class_names=list("abcde")))
    scores = torch.randn(60, 5, generator=torch.Generator().manual_seed(0))
    target = torch.arange(60) % 5
    auroc = roc_auc_score(target, scores.softmax(1), multi_class="ovr")
    assert task.measure(scores, target, ["auroc"])["auroc"].item() == pytest.approx(auroc)
    scores[:, 4], target = -9, target % 3
    f1 = f1_score(target, scores.argmax(1), average="macro")
    assert task.measure(scores, target, ["f1_macro"])["f1_macro"].item() == pytest.approx(f1)


@pytest.mark.parametrize("several", [False, True])
def test_class_weights_leave_probabilities_true_without_calibration(several):
    data = rare_class()
    data.y = torch.stack([data.y, data.y.flip(0)], 1) if several else data.y
    run = zoo.fit("Constant", PyGDataset(data, class_weights=True), calibrate=False, **SHORT)
    chances = zoo.load(run.dir).predict(data, probabilities=True)[:, 1]
    assert chances.mean().item() == pytest.approx(data.y.float().mean().item(), abs=0.03)


def test_a_benchmark_on_a_rare_class_ranks_by_auroc():
    options = {"seeds": 1, "trainer": {"max_epochs": 2}, "output": "b"}
    zoo.bench(["Constant", "Trees"], [rare_class()], **options)
    summary = pd.read_csv("b/summary.csv")
    assert summary[["method", "metric"]].to_numpy().tolist() == [
        ["Trees", "test/auroc"],
        ["Constant", "test/auroc"],
    ]


def test_a_class_too_rare_for_auroc_ranks_by_the_loss_and_never_by_accuracy():
    options = {"seeds": 1, "trainer": {"max_epochs": 2}, "output": "b"}
    zoo.bench(["Constant"], [rare_class(200)], **options)
    assert pd.read_csv("b/summary.csv").metric.tolist() == ["test/loss"]


def test_common_words_stay_words_and_few_labels_shrink_a_column():
    rng = np.random.default_rng(0)
    words = rng.random((100, 400)) < np.r_[np.full(20, 0.8), np.full(380, 0.05)]
    features = np.hstack([rng.normal(size=(100, 1)), words / words.sum(1, keepdims=True)])
    scaling = fit_taming(features, np.arange(100))
    assert scaling["measured"] == [0]
    energy = np.square(apply_taming(scaling, features)).mean(0)
    assert (energy[0], energy[1:].sum()) == pytest.approx((100 / 2000, 1), rel=0.1)


def shop(**options):
    """The last user's links all come after training."""
    rng = np.random.default_rng(0)
    items = rng.choice(12, 200, p=np.arange(1, 13) / 78)
    views = pd.DataFrame({"user": [f"u{n}" for n in rng.integers(40, size=200)], "item": items})
    views = views.drop_duplicates().reset_index(drop=True)
    views.loc[len(views)] = ["new", 11]
    views["time"] = np.arange(len(views))
    return views, TableGraph(views, bipartite=True, time_column="time", **options)


def test_users_without_a_link_get_the_popular_items_and_are_counted():
    users = pd.DataFrame({"user": [*(f"u{n}" for n in range(40)), "new", "idle"]})
    views, data = shop(nodes=users)
    run = zoo.fit(LightGCN(hidden=4), data, **SHORT)
    assert run.result["scored"]["newcomers"]["test"] >= 1
    listed = zoo.predict(run, top_k=3).query("source == 'idle'")
    assert listed["score"].tolist() == views["item"].value_counts().head(3).tolist()


def test_a_link_has_a_score_and_no_probability():
    run = zoo.fit("GCN", PyGDataset(rare_class(60), task="link"), **SHORT)
    assert list(zoo.predict(run, top_k=1)) == ["source", "target", "rank", "score"]


@pytest.mark.parametrize(
    ("model", "inputs", "what"),
    [
        ("LightGCN", {}, "node features"),
        ("DeepWalk", {}, "node features"),
        ("GCN", {"edge_attr": torch.rand(60, 2)}, "edge features"),
        ("Trees", {"edge_attr": torch.rand(60, 2)}, "edge features"),
        ({"class_path": "GraphSAGE", "aggregator": "max"}, {"edge_weight": torch.rand(60)}, "weig"),
    ],
)
def test_an_input_that_the_model_would_ignore_is_refused(model, inputs, what):
    data = rare_class(60, **inputs)
    with pytest.raises(zoo.UsageError, match=rf"ignores the .*{what}.*allow_unused"):
        zoo.fit(model, data, **SHORT)
    assert zoo.fit(model, PyGDataset(data, allow_unused=True), **SHORT).metrics


def test_a_comparison_may_leave_inputs_unused():
    data = rare_class(60, edge_attr=torch.rand(60, 2))
    runs = zoo.bench(["MLP", "GCN"], [data], seeds=1, trainer={"max_epochs": 1})
    assert runs["status"].tolist() == ["ok", "ok"]


class Squashed(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        scores = self.linear(x)
        return scores.softmax(1) if scores.shape[1] > 1 else scores.log_softmax(1)


class StartsAtZero(Squashed):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        for weight in self.parameters():
            torch.nn.init.zeros_(weight)

    def forward(self, x, edge_index):
        return self.linear(x)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_net_that_ends_in_a_softmax_is_refused(task):
    data = PyGDataset(rare_class(60), task=task)
    with pytest.raises(zoo.UsageError, match="ends in a softmax"):
        zoo.fit(Squashed, data, **SHORT)
    assert zoo.fit(StartsAtZero, data, **SHORT).metrics


@pytest.mark.parametrize("precision", ["64-true", "bf16-true"])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_trees_work_in_any_precision(task, precision):
    data = PyGDataset(rare_class(), task=task)
    usual, other = (
        zoo.fit("Trees", data, trainer={"max_epochs": 1, "precision": each}, quiet=True).metrics
        for each in ("32-true", precision)
    )
    assert other["test/loss"] == pytest.approx(usual["test/loss"], rel=0.05)


def test_lightgbm_gets_one_thread_on_macos(monkeypatch):
    asked, predict = [], trees.lightgbm.Booster.predict

    def spy(self, rows, **options):
        asked.append(options.get("num_threads"))
        return predict(self, rows, **options)

    monkeypatch.setattr(trees, "sys", type("sys", (), {"platform": "darwin"}))
    monkeypatch.setattr(trees.lightgbm.Booster, "predict", spy)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    model = zoo.fit(Trees(hops=0), rare_class(60), **SHORT).model
    assert {*asked, model._options["num_threads"]} == {1}


def table(first):
    rng = np.random.default_rng(first)
    ids, x = first + np.arange(100), rng.normal(size=100)
    nodes = pd.DataFrame({"id": ids, "x": x, "y": 9 + x + rng.normal(size=100) / 3})
    return {"edges": pd.DataFrame({"src": ids, "dst": ids[::-1]}), "nodes": nodes, "target": "y"}


def graphs(seed):
    parts = [rare_class(4, 100 * seed + index) for index in range(50)]
    return [Data(x=each.x, edge_index=each.edge_index, y=each.x[:, 0].sum()) for each in parts]


def molecules(first):
    sizes = np.arange(40)
    smiles = [f"{'C' * (1 + n % 8)}{'ON'[first > 0]}{'C' * (n // 8)}F" for n in sizes]
    return Molecules(pd.DataFrame({"smiles": smiles, "y": sizes % 8 + 0.5}), target="y")


@pytest.mark.parametrize("make", [table, graphs, molecules])
def test_a_loaded_model_is_fine_tuned_on_other_rows(make):
    first = zoo.fit("GCN", make(0), **SHORT)
    second = zoo.fit(zoo.load(first.dir), make(1000), **SHORT)
    assert second.result["scored"] == first.result["scored"]
    assert second.model.spec.scaling == first.model.spec.scaling
    before, after = (next(zoo.load(run.dir).parameters()) for run in (first, second))
    assert 0 < (after - before).abs().max() < 0.05


def test_fine_tuning_takes_another_task_and_other_amounts():
    data = rare_class(60)
    classifier = zoo.fit(MLP(), data, **SHORT).model
    assert zoo.fit(classifier, PyGDataset(data, task="link"), **SHORT).result["task"] == "link"
    embedder = zoo.fit("GCN", PyGDataset(data, task="embedding"), **SHORT).model
    assert zoo.fit(embedder, data, **SHORT).result["task"] == "classification"
    data.y = data.x[:, 0].abs()
    regressor = zoo.fit(MLP(), data, **SHORT).model
    data.y = data.y - 0.5
    assert zoo.fit(regressor, data, **SHORT).model.task.scale.floor < 0
