import json
import sys
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import Callback
from lightning.pytorch.loggers import CSVLogger
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import ChebConv, GCNConv

import datamodules
import zoo

QUICK = {"trainer": {"max_epochs": 3}, "quiet": True}


class Net(torch.nn.Module):
    def __init__(self, in_channels=34, out_channels=4):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


class Counter(Callback):
    epochs = 0

    def on_train_epoch_end(self, *_):
        self.epochs += 1


class Given(datamodules.GraphDataModule):
    def __init__(self, network: nx.Graph, **kwargs):
        super().__init__(**kwargs)
        self.kept_elsewhere = network

    def read(self):
        return datamodules.KarateClub().read()


def frames():
    graph = nx.karate_club_graph()
    nodes = pd.DataFrame(
        [(node, graph.degree[node], club) for node, club in graph.nodes(data="club")],
        columns=["id", "friends", "club"],
    )
    return {"edges": pd.DataFrame(graph.edges, columns=["a", "b"]), "nodes": nodes}


def test_keywords_give_the_commands_run(cli):
    flags = "--model GCN --model.hidden [8] --data KarateClub --seed 3 --trainer.max_epochs 3"
    cli("fit", *flags.split(), "--run_dir", "command")
    model = {"class_path": "GCN", "hidden": (8,)}
    run = zoo.fit(model, "KarateClub", seed_everything=3, run_dir=Path("function"), **QUICK)
    assert run.metrics == json.loads(Path("command/result.json").read_text())["metrics"]
    assert (run.dir / "config.yaml").read_text() == Path("command/config.yaml").read_text()
    again, data = zoo.Run("command"), datamodules.KarateClub()
    assert again.metrics == run.metrics and list(again.history["epoch"]) == [0, 1, 2]
    assert torch.equal(again.model.predict(data, True), run.model.predict(data, True))


def test_instances_give_what_names_give():
    named = zoo.fit(
        {"class_path": "GCN", "hidden": 8}, {"class_path": "KarateClub", "split_seed": 2}, **QUICK
    )
    model = zoo.models.GCN(hidden=8)
    run = zoo.fit(model, datamodules.KarateClub(split_seed=2), **QUICK)
    assert run.model is model and run.metrics == named.metrics
    assert (run.dir / "config.yaml").read_text() == (named.dir / "config.yaml").read_text()
    with pytest.raises(zoo.UsageError, match="has its weights already"):
        zoo.fit({"class_path": model, "hidden": 4}, "KarateClub")


def test_a_plain_module_is_trained_in_place():
    net, data = Net(), KarateClub()[0]
    data.val_mask = ~data.train_mask
    before = net.conv.lin.weight.detach().clone()
    run = zoo.fit(net, data, calibrate=False, **QUICK)
    assert not torch.equal(before, net.conv.lin.weight)
    expected = net(data.x, data.edge_index).softmax(1)
    torch.testing.assert_close(zoo.load(run).predict(data, True), expected)


@pytest.mark.parametrize(
    "model", [Net, zoo.models.MLP, {"class_path": "PyG", "conv": ChebConv, "conv_args": {"K": 2}}]
)
def test_classes_are_stored_by_name(model):
    run = zoo.fit(model, datamodules.KarateClub, optimizer=torch.optim.AdamW, **QUICK)
    assert zoo.load(run).settings["optimizer"] == "torch.optim.adamw.AdamW"


def test_a_data_module_may_need_an_object():
    data = Given(nx.Graph())
    assert "test/acc" in zoo.fit("MLP", data, **QUICK).metrics
    assert zoo.fit("MLP", {"class_path": Given, "network": nx.Graph()}, **QUICK).metrics
    with pytest.raises(zoo.UsageError, match=r"does not keep data\.network"):
        zoo.fit("MLP", {"class_path": data, "split_seed": 1})


def test_callbacks_and_loggers_are_the_callers_own(cli):
    counter, logger = Counter(), CSVLogger("logs")
    trainer = {"max_epochs": 2, "callbacks": [counter], "logger": logger}
    run = zoo.fit("MLP", "KarateClub", trainer=trainer, quiet=True)
    assert counter.epochs == 2 and Path(logger.log_dir, "metrics.csv").exists()
    resume = ["fit", "--ckpt_path", run.dir, "--trainer.max_epochs", 3]
    assert "was a Python object" in cli(*resume, expect=2).stderr
    cli(*resume, "--trainer.callbacks=null", "--trainer.logger=false")


def test_frames_show_their_notes_and_must_be_given_again(cli, capsys):
    data = frames() | {"target": "club"}
    run = zoo.fit("GCN", data, trainer={"max_epochs": 2})
    shown = capsys.readouterr().out
    assert "Nodes: 34" in shown and "Saved in" in shown and " --" not in shown
    assert "Python object (DataFrame)" in cli("test", "--ckpt_path", run.dir, expect=2).stderr
    resumed = zoo.fit(ckpt_path=run, data=data, **QUICK)
    assert resumed.result["epochs"] == 3 and resumed.dir == run.dir


def test_a_notebook_is_refused_several_devices(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel.kernelapp", sys)
    with pytest.raises(zoo.UsageError, match="not a notebook"):
        zoo.fit("MLP", "KarateClub", trainer={"accelerator": "cpu", "devices": 2})


def test_a_notebook_gets_the_progress_bar(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel.kernelapp", sys)
    zoo.fit("MLP", "KarateClub", trainer={"max_epochs": 2})
    assert "0/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"patiense": 3}, "no argument `patiense`. Did you mean `patience`?"),
        ({"model": {"class_path": "GCN", "lr": -1}}, "model.lr must"),
        ({"model": {"class_path": "GCN", "activation": torch.nn.ReLU()}}, "not a ReLU"),
        ({"trainer": {"max_epochs": "many"}}, "trainer.max_epochs cannot be many"),
        ({"data": 3}, "`data` takes a name"),
        ({"data": None}, "Name a data set with `data`"),
        ({"data": frames() | {"target": "clubs"}}, "data.target"),
    ],
)
def test_errors_name_arguments(keywords, message):
    with pytest.raises(zoo.UsageError) as caught:
        zoo.fit(**{"model": "GCN", "data": "KarateClub"} | keywords)
    assert message in str(caught.value) and "--" not in str(caught.value)
