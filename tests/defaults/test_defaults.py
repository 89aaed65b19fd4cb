"""Unset settings follow from the training data, however it arrives, and from nothing else."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from sklearn.metrics import r2_score, roc_auc_score
from torch_geometric.data import Data

import datamodules
import zoo
from datamodules import PyGDataset, TableGraph
from zoo.models import APPNP, GAT, GCN, GCNII, MLP, GraphSAGE, VanillaGNN

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
SHAPE = ("layers", "hidden", "norm", "residual", "head", "degree_features")


def graph(nodes=400, share=0.1, hubs=True, seed=0):
    """The class is whether a node's degree is high, which neither a column nor a mean shows."""
    rng = np.random.default_rng(seed)
    appeal = rng.lognormal(sigma=1.5 * hubs, size=nodes)
    edges = rng.choice(nodes, (2, 4 * nodes), p=appeal / appeal.sum())
    degree = np.bincount(edges.ravel(), minlength=nodes) + rng.random(nodes)
    x = np.stack([rng.normal(2000, 5, nodes), rng.lognormal(8, 2, nodes)], 1)
    y = degree > np.quantile(degree, 1 - share)
    return Data(torch.tensor(x).float(), torch.tensor(edges), y=torch.tensor(y).long())


def tables(data):
    pd.DataFrame(data.edge_index.T.numpy(), columns=["from", "to"]).to_csv("e.csv", index=False)
    nodes = pd.DataFrame(data.x.numpy(), columns=["a", "b"]).assign(y=data.y.numpy())
    nodes.rename_axis("id").to_csv("n.csv")
    return ["--data=TableGraph", "--data.edges=e.csv", "--data.nodes=n.csv", "--data.target=y"]


def built(data, model=None, **options):
    model = model or GraphSAGE()
    return model, model.attach(PyGDataset(data, **options))


def shape(model):
    return tuple(model.settings[name] for name in SHAPE)


def fitted(model, data, epochs=3, **options):
    Trainer(max_epochs=epochs, **QUIET).fit(model, datamodule=PyGDataset(data, **options))
    return model


def test_a_plain_trainer_learns_a_rare_class_from_degrees_and_predicts_on_raw_features():
    model, unseen = fitted(GraphSAGE(), graph(), 40), graph(seed=1)
    scores = model.predict(Data(unseen.x, unseen.edge_index), probabilities=True)[:, 1]
    assert roc_auc_score(unseen.y, scores) > 0.95


def test_the_rules():
    words = graph(1500, 0.5)
    words.x = (torch.rand(1500, 200, generator=torch.manual_seed(0)) < 0.05).float()
    for data, options, expected in [
        (graph(), {}, (3, 32, "layer", True, True, True)),
        (graph(2000, 0.5), {}, (4, 32, "batch", True, True, True)),
        (graph(2000, 0.5, hubs=False), {}, (6, 32, "batch", True, True, True)),
        (graph(2000, 0.5), {"fanout": [5, 5]}, (2, 32, "layer", True, True, True)),
        (words, {}, (2, 64, "layer", True, True, True)),
        (words, {"test_size": 0.7}, (2, 64, "none", False, False, False)),
        (graph(), {"adapt": False}, (2, 64, None, False, False, False)),
        (graph(), {"task": "link"}, (2, 64, None, False, False, False)),
    ]:
        assert shape(built(data, **options)[0]) == expected, options


@pytest.mark.parametrize(
    ("sizes", "monitor"),
    [
        ([200, 200], "val/auroc"),
        ([390, 10], "val/loss"),
        ([340, 40, 20], "val/loss"),
        ([160, 120, 120], "val/acc"),
    ],
)
def test_accuracy_picks_the_epoch_only_among_several_even_classes(sizes, monitor):
    data = graph()
    data.y = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    assert built(data)[0].task.monitor == monitor
    assert built(data, adapt=False)[0].task.monitor == "val/acc"


def test_tables_and_tensors_give_the_same_inputs():
    data = graph()
    tables(data)
    parts = built(data)[1].parts
    nodes = pd.read_csv("n.csv").assign(part="train")
    nodes.loc[parts.val, "part"], nodes.loc[parts.test, "part"] = "val", "test"
    (model, view), other = built(data), GraphSAGE()
    table = other.attach(TableGraph("e.csv", nodes, "y", split_column="part"))
    assert model.settings == other.settings
    order = np.argsort(np.array(table.graph.node_ids.to_pylist(), dtype=int))
    expected = view.sampler.rows(np.arange(400), view.needs)
    torch.testing.assert_close(table.sampler.rows(order, table.needs), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("cls", [GCN, GAT, VanillaGNN, APPNP, GCNII, MLP])
def test_every_model_adapts_and_only_the_mlp_stays_blind_to_edges(cls):
    data = graph()
    model = fitted(cls(), data)
    assert (model.settings["hidden"], model.settings["degree_features"]) == (32, cls is not MLP)
    whole, bare = model.embed(data), model.embed(Data(data.x, data.edge_index[:, :0]))
    assert torch.equal(whole, bare) == (cls is MLP)
    torch.testing.assert_close(model.embed(PyGDataset(data, fanout=[2])), whole)


@pytest.mark.parametrize(
    "given",
    [{"hidden": [8, 4]}, {"hidden": [8, 4], "layers": 3}, {"dropout": [0.1]}, {"hidden": []}],
)
def test_a_list_means_what_it_means_without_adapting(given):
    on, off = (built(graph(), GCN(**given), adapt=adapt)[0] for adapt in (True, False))
    assert on.encoder.needs.hops == off.encoder.needs.hops


def test_a_run_says_and_records_its_choices_and_the_users_win(cli):
    fit = ["fit", "--model=GraphSAGE", *tables(graph()), "--trainer.max_epochs=3"]
    (line,) = (n for n in cli(*fit, "--run_dir=a").stdout.splitlines() if n.startswith("For this"))
    for words in ("layers 3", "1 skewed column", "by val/loss"):
        assert words in line
    config = yaml.safe_load(Path("a/config.yaml").read_text())
    assert [config["model"]["init_args"][name] for name in SHAPE[:3]] == [3, 32, "layer"]
    assert (config["monitor"], config["data"]["init_args"]["scaling"]) == ("val/loss", "tamed")

    off = ["--model.residual=false", "--model.norm=none", "--model.degree_features=false"]
    cli(*fit, *off, "--data.scaling=none", "--monitor=val/acc", "--run_dir=b")
    cli("fit", "--config=b/config.yaml", "--run_dir=c")
    cli("fit", "--ckpt_path=b", "--trainer.max_epochs=4")
    for model in map(zoo.load, "bc"):
        assert not [name for name in model.state_dict() if "norm" in name or "residual" in name]
        assert not model.encoder.needs.degree_inputs
        assert model.spec.scaling == {"method": "none"}
    assert json.loads(Path("c/result.json").read_text())["monitor"] == "val/acc"


def test_a_long_tailed_target_is_learnt_through_a_log_link(cli):
    data = graph()
    data.y = data.x[:, 1].clone()
    assert not built(data, log_target=False)[1].spec.log_target
    fit = ["fit", "--model=MLP", *tables(data), "--trainer.max_epochs=40", "--run_dir=r"]
    fit.append("--data.features=[a,b]")
    assert "a loss for long-tailed amounts" in cli(*fit).stdout
    assert yaml.safe_load(Path("r/config.yaml").read_text())["data"]["init_args"]["log_target"]
    cli("predict", "--ckpt_path=r", "--output=p.csv")
    test = pd.read_csv("p.csv").query("split == 'test'")
    expected = r2_score(np.log1p(data.y.numpy()[test.node_id]), np.log1p(test.prediction))
    reported = json.loads(Path("r/result.json").read_text())["metrics"]["test/r2_log"]
    assert reported == pytest.approx(expected, abs=1e-4)
    assert expected > 0.9


def test_hidden_nodes_shape_neither_the_choices_nor_the_weights():
    data = graph(2000, 0.5)
    part = torch.arange(2000) % 5
    data.train_mask, data.val_mask, data.test_mask = part < 3, part == 3, part == 4
    other, hidden = data.clone(), part >= 3
    other.x[hidden], other.y[hidden] = 1e6, 1 - data.y[hidden]
    other.edge_index = data.edge_index[:, ~hidden[data.edge_index].any(0)]
    models = []
    for each in (data, other):
        torch.manual_seed(0)
        models.append(fitted(GraphSAGE(), each, inductive=True))
    # These two only describe the files, for the checks of later ones.
    first, second = (replace(each.spec, origin=None, summaries={}) for each in models)
    assert first == second
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())


def test_degrees_count_no_held_out_link():
    data = graph()
    view = built(data, GCN(degree_features=True), task="link")[1]
    held = [view.examples.evaluation(stage) for stage in ("val", "test")]
    held = np.concatenate([items.nodes[items.target == 1] for items in held])
    joined = np.zeros((400, 400), bool)
    joined[tuple(data.edge_index)] = joined[tuple(data.edge_index.flip(0))] = True
    joined[tuple(held.T)] = joined[tuple(held.T[::-1])] = joined[np.diag_indices(400)] = False
    for loader in (view.train_dataloader(), view.val_dataloader(), view.test_dataloader()):
        seen = next(iter(loader)).graph
        np.testing.assert_allclose(seen.x[:, -1].expm1(), joined.sum(1)[seen.nodes], rtol=1e-5)


@pytest.mark.parametrize(("direction", "inputs"), [("undirected", 2), ("reverse", 4)])
def test_an_export_and_a_plain_module_take_raw_features_too(direction, inputs, cli):
    data = graph()
    data.edge_weight = 1e-4 * torch.rand(1600, generator=torch.manual_seed(0))
    model, trainer = GraphSAGE(), Trainer(max_epochs=3, **QUIET)
    trainer.fit(model, datamodule=PyGDataset(data, direction=direction))
    assert len(model.encoder.needs.degree_inputs) == inputs
    expected, tensors = model.predict(data, True), (data.x, data.edge_index, data.edge_weight)
    torch.testing.assert_close(model.as_module()(*tensors).softmax(1), expected)
    trainer.save_checkpoint("m.ckpt")
    cli("export", "--ckpt_path=m.ckpt", "--output=m.pt2")
    torch.testing.assert_close(torch.export.load("m.pt2").module()(*tensors), expected)


@pytest.mark.parametrize("adapt", [False, True])
def test_a_fresh_model_takes_the_shape_of_the_checkpoint_that_a_trainer_loads(adapt):
    model, trainer = GraphSAGE(), Trainer(max_epochs=2, **QUIET)
    trainer.fit(model, datamodule=PyGDataset(graph(), adapt=adapt))
    trainer.save_checkpoint("m.ckpt")
    other, fresh = graph(2000, 0.5), GraphSAGE()
    (got,) = Trainer(**QUIET).predict(fresh, datamodule=PyGDataset(other), ckpt_path="m.ckpt")
    torch.testing.assert_close(got, model.predict(other, probabilities=True))


def test_benchmarks_with_a_protocol_of_their_own_do_not_adapt():
    for name in ("Cora", "CiteSeer", "PubMed", "Chameleon", "Squirrel", "Synthetic", "KarateClub"):
        assert not getattr(datamodules, name)().adapt
    assert datamodules.Synthetic(adapt=True).spec.profile["labels"] == 600


@pytest.mark.parametrize(
    ("name", "size", "edges"),
    [("Minesweeper", (10_000, 7), 39_402), ("Tolokers", (11_758, 10), 519_000)],
)
def test_minesweeper_and_tolokers_are_their_files(name, size, edges, mirror):
    file = np.load(mirror / f"heterophilous-graphs/data/{name.lower()}.npz")
    data = GraphSAGE().attach(getattr(datamodules, name)(split_index=9))
    assert (data.graph.features.shape, len(data.adjacency.cols)) == (size, 2 * edges)
    np.testing.assert_array_equal(data.graph.target, file["node_labels"])
    for part, nodes in data.parts._asdict().items():
        np.testing.assert_array_equal(nodes, np.flatnonzero(file[f"{part}_masks"][9]))
    with pytest.raises(datamodules.UsageError, match="split_index"):
        getattr(datamodules, name)(split_index=10)
