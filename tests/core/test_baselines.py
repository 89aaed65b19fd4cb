"""Constant, LabelPropagation, Trees and Blend, against independent references."""

from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.nn import LabelPropagation as Reference

import zoo
from datamodules import Graph, Synthetic, UsageError
from tests.core.graphs import Given, dense_adjacency, make_graph, quiet_trainer
from tests.runs.support import DATA, epochs, result
from zoo.models import Constant, LabelPropagation, Trees

CHURN = Path(__file__).parents[2] / "examples" / "churn"
TABLES = ["--data", "TableGraph", "--data.target", "churned"]
TABLES += [f"--data.{name}={CHURN / name}.csv" for name in ("edges", "nodes")]


def fitted(model, data, max_epochs=1):
    quiet_trainer(max_epochs=max_epochs).fit(model, datamodule=data)
    return model


def test_constant_gives_the_training_shares_or_mean():
    graph = make_graph(60, 100)
    graph.target = np.random.default_rng(0).choice(3, 60, p=[0.6, 0.3, 0.1])
    shares = np.bincount(graph.target[graph.split.train], minlength=3) / len(graph.split.train)
    found = fitted(Constant(), Given(graph)).predict(Given(graph), probabilities=True)
    np.testing.assert_allclose(found, np.tile(shares, (60, 1)), atol=1e-3)
    data = Synthetic(60, task="regression", scale_target=False)
    mean = data.graph.target[data.parts.train].mean()
    np.testing.assert_allclose(fitted(Constant(), data).predict(data), mean, rtol=1e-4)


def test_label_propagation_is_pygs_and_reads_training_labels_only():
    data = Synthetic(90, num_edges=100)
    found = fitted(LabelPropagation(steps=5, alpha=0.8), data).predict(data, probabilities=True)
    edges, train = torch.tensor(data.adjacency.edges()).long(), torch.tensor(data.parts.train)
    spread = Reference(5, 0.8)(torch.tensor(data.graph.target), edges, train, post_step=lambda x: x)
    reached = spread.sum(1) > 0
    expected = spread / spread.sum(1, keepdim=True)
    torch.testing.assert_close(found[reached], expected[reached], atol=4e-3, rtol=0)
    assert 60 < reached.sum() < 90 and found[~reached].std() < 0.05


def test_label_propagation_of_amounts_is_a_weighted_mean():
    graph = make_graph(30, 200)
    graph.target = np.random.default_rng(0).normal(5, 2, 30).astype(np.float32)
    data = Given(graph, "undirected")
    edges = torch.tensor(data.adjacency.matrix().toarray()).double()
    step = edges / (edges.sum(0)[None] * edges.sum(1)[:, None]).sqrt()
    train = graph.split.train
    weights = (0.25 * step @ step + 0.25 * step + 0.5 * torch.eye(30))[:, train]
    expected = weights @ torch.tensor(graph.target[train]).double() / weights.sum(1)
    found = fitted(LabelPropagation(steps=2, alpha=0.5), data).predict(data)
    torch.testing.assert_close(found, expected.float(), atol=1e-3, rtol=0)


def test_label_propagation_finds_its_nodes_by_id_in_new_files(cli):
    cli("fit", "--model", "LabelPropagation", *TABLES, "--run_dir", "run")
    cli("predict", "--ckpt_path", "run", "--output", "before.csv")
    nodes = pd.read_csv(CHURN / "nodes.csv").drop(columns="churned")
    pd.concat([nodes[:1].assign(customer="A0"), nodes]).to_csv("nodes.csv", index=False)
    cli("predict", "--ckpt_path", "run", "--data.nodes", "nodes.csv", "--output", "now.csv")
    np.testing.assert_allclose(
        pd.read_csv("now.csv")["prob_yes"][1:], pd.read_csv("before.csv")["prob_yes"], atol=1e-5
    )
    with pytest.raises(UsageError, match="another graph"):
        fitted(LabelPropagation(), Synthetic(40)).predict(Synthetic(40, seed=1))


@pytest.mark.parametrize("sparse", [False, True])
def test_the_table_of_trees_holds_columns_degrees_and_neighbours_summaries(sparse):
    graph = make_graph(30, [(u, v) for u in range(30) for v in range(u % 4, u, 5)], sparse=sparse)
    model, edges = Trees(), dense_adjacency(graph)
    model.attach(Given(graph))
    x, degree = (
        torch.tensor(scipy.sparse.csr_array(graph.features).toarray()),
        edges.sum(1)[:, None],
    )
    most = torch.where(edges[:, :, None] > 0, x, -torch.inf).amax(1).nan_to_num(neginf=0)
    near = torch.cat([edges @ x / degree.clamp(min=1), degree.log1p()], 1)
    expected = torch.cat([x, most, near, edges @ near / degree.clamp(min=1)], 1)
    torch.testing.assert_close(model.embed(Given(graph)), expected.float())


def test_trees_without_the_graph_are_lightgbms_own():
    data = Synthetic(400, num_classes=2, num_features=4)
    model = fitted(Trees(hops=0, leaves=5, min_leaf=1, column_share=1), data, max_epochs=2)
    x, y, train = data.graph.features, data.graph.target, data.parts.train
    options = {"objective": "binary", "learning_rate": 0.05, "num_leaves": 5, "lambda_l2": 1}
    options |= {"min_data_in_leaf": 1, "min_data_in_bin": 1, "verbosity": -1}
    expected = lightgbm.train(options, lightgbm.Dataset(x[train], y[train]), 20).predict(x)
    np.testing.assert_allclose(model.predict(data, probabilities=True)[:, 1], expected, atol=2e-3)


def test_trees_find_a_rare_word_among_many_and_a_cause_next_door():
    rng = np.random.default_rng(0)
    words = (rng.random((600, 900)) < 0.02).astype(np.float32)
    words[:, 850] = rng.random(600) < 0.2
    edges = np.stack([np.roll(np.arange(600), 1), np.arange(600)])
    graph = Graph(edges, scipy.sparse.csr_array(words), np.roll(words[:, 850], 1).astype(int))
    for hops, low, high in ((0, 0.3, 0.7), (2, 0.9, 1)):
        data = Given(graph)
        found = fitted(Trees(hops=hops), data, 3).predict(data, probabilities=True)[:, 1]
        assert low < roc_auc_score(graph.target[data.parts.test], found[data.parts.test]) <= high


def test_trees_resume_exactly_and_keep_no_pickled_object(cli):
    for name, count in (("whole", 5), ("cut", 2)):
        cli("fit", "--model", "Trees", *DATA, *epochs(count), "--run_dir", name)
    cli("fit", "--ckpt_path", "cut", *epochs(5))
    assert result("cut")["metrics"] == result("whole")["metrics"]
    assert Path("cut/metrics.csv").read_text() == Path("whole/metrics.csv").read_text()
    assert torch.serialization.get_unsafe_globals_in_checkpoint("cut/best.ckpt") == []


def test_baselines_are_compared_reported_and_predict_like_any_model(cli):
    models = ["Constant", "LabelPropagation", "Trees"]
    cli("bench", "--models", *models, "--datasets", *TABLES[1:], "--seeds", 1, "--output", "b")
    runs = pd.read_csv("b/results.csv").set_index("model")
    assert runs["test/auroc"]["Constant"] == 0.5 and runs["test/auroc"]["Trees"] > 0.8
    for folder in runs["run"]:
        cli("report", f"b/{folder}")
        cli("predict", "--ckpt_path", f"b/{folder}", "--output", "out.csv")
        table = pd.read_csv("out.csv").query("split == 'test'")
        truth = pd.read_csv(CHURN / "nodes.csv")["churned"][table.index]
        assert (table["prediction"] == truth).mean() == pytest.approx(
            result(f"b/{folder}")["metrics"]["test/acc"]
        )
    with pytest.raises(UsageError, match="no torch function"):
        zoo.load(f"b/{folder}").as_module()


@pytest.mark.parametrize("discrete", [True, False], ids=["labels", "amounts"])
def test_baselines_learn_several_targets_with_gaps(discrete):
    plain = Synthetic(400, homophily=1).graph
    truth = np.stack([plain.target % 2, plain.target > 1], 1).astype(int if discrete else float)
    gaps = np.random.default_rng(0).random(truth.shape) < 0.3
    data = Given(
        Graph(plain.edges, plain.features, np.where(gaps, -1 if discrete else np.nan, truth))
    )
    for model in (Trees(), LabelPropagation()):
        found = fitted(model, data, 3).predict(data, probabilities=True)[data.parts.test]
        assert roc_auc_score(truth[data.parts.test], found) > 0.9


@pytest.mark.parametrize("fanout", [None, [2]], ids=["whole", "layer-wise"])
def test_a_blend_is_the_weighted_sum_of_its_members_scores(fanout, cli):
    members, logs = [], []
    data = Synthetic(80, num_features=6, fanout=fanout)
    for name, weight in (("Trees", 0.5), ("MLP", 0.2), ("APPNP", 0.3)):
        cli("fit", "--model", name, *DATA, *epochs(3), "--run_dir", name)
        model = zoo.load(name)
        model.task.calibration = {}
        logs.append(weight * model.predict(data, probabilities=True).log())
        settings = model.constructor_arguments
        members.append({"model": name, "settings": settings, "weight": weight, "run": name})
    blend = fitted(zoo.models.Blend(members), data)
    expected = sum(logs).softmax(1)
    torch.testing.assert_close(blend.predict(data, probabilities=True), expected)
    (batch,) = data.val_dataloader()
    torch.testing.assert_close(blend.eval()(batch).softmax(1), expected[data.parts.val])
    with pytest.raises(UsageError, match="another graph or split"):
        fitted(zoo.models.Blend(members), Synthetic(80, num_features=6, split_seed=1))
