"""A checkpoint that names code. The code here only notes that it was imported."""

import copy
import json
import shutil
import sys
import warnings
from pathlib import Path

import pytest
import torch

import zoo

MARKER = """
import torch
from lightning.pytorch import Callback
from torch_geometric.nn import GCNConv

import datamodules
import zoo

class Model(zoo.models.GCN): ...
class Data(datamodules.KarateClub): ...
class Thing(Callback): ...

class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)
"""
THING = {"class_path": "marker.Thing"}
SHORT = ["--data", "KarateClub", "--trainer.max_epochs", 1]


def member(model, **settings):
    return {"members": [{"model": model, "settings": settings, "weight": 1.0, "run": "r"}]}


#: Changes by their place in the checkpoint. `model` stands for a class and its arguments.
IN_THE_MODEL = [
    {"model": ("marker.Model", {})},
    {"model": ("marker.Net", {})},
    {"model": ("Module", {"net": "marker.Net"})},
    {"model": ("Module", {"net": "marker.Net@a/b c"})},
    {"model": ("PyG", {"conv": "marker.Net"})},
    {"model": ("GraphSAGE", {"aggregator": "marker.Thing"})},
    {"model": ("GIN", {"readout": "marker.Thing"})},
    {"model": ("Blend", member("PyG", conv="marker.Net"))},
    {"model": ("Blend", member("Blend", **member("Module", net="marker:Net")))},
    {"model": ("GCN", {"optimizer": "marker.Thing"})},
    {"model": ("GCN", {"lr_scheduler": "marker.Thing"})},
    {"model": ("GCN", {"optimizer_args": {"eps": THING}})},
    {"model": ("GCN", {"optimizer_args": {"eps": json.dumps(THING)}})},
    {"model": ("GCN", {"optimizer_args": '{eps: {"\\x63lass_path": "marker\\x2eThing"}}'})},
    {"model": ("GCN", {"class_path": "marker.Model"})},
    {"graph_spec/task": "marker.Thing"},
]
IN_THE_CONFIG = [
    {"providers/data/class_path": "marker.Data"},
    {"providers/data": None, "config/data/class_path": "marker.Data"},
    {"config/data.class_path": "marker.Data"},
    {"config/data/init_args/class_path": "marker.Data"},
    {"config/data/init_args/task": "marker.Thing"},
    {"providers/data/class_path": "PyGDataset", "config/data/init_args": {"name": "marker.Data"}},
    {"providers/data/class_path": "PyGDataset", "config/data/init_args": {"name": "KarateClub"}},
    {"config/optimizer": THING},
    {"config/trainer.callbacks": [THING]},
    {"config/trainer/precision": THING},
    {"config/model.optimizer_args": "settings"},
    {"config/config": "settings"},
]
IN_THE_TRAINER = [
    *({f"config/trainer/{name}": THING} for name in ["strategy", "accelerator", "plugins"]),
    {"config/trainer/callbacks": [THING]},
    {"config/trainer/callbacks": "Timer"},
    {"config/trainer/logger": "marker.Thing"},
    {"config/trainer/logger": True},
    {"config/trainer/profiler": "simple"},
    {"config/trainer/strategy": "deepspeed"},
    {"config/run_dir": "elsewhere"},
    {"config/wandb": "theirs/project"},
]


@pytest.fixture(autouse=True)
def marker(monkeypatch):
    Path("marker.py").write_text(MARKER)
    Path("settings").write_text(json.dumps({"eps": THING}))
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("marker", None)


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("honest")
    return zoo.fit("GCN", "KarateClub", trainer={"max_epochs": 1}, run_dir=folder, quiet=True)


def altered(run, changes):
    checkpoint = torch.load(run.dir / "last.ckpt")
    for place, value in copy.deepcopy(changes).items():
        if place == "model":
            checkpoint["providers"]["model"]["class_path"], checkpoint["hyper_parameters"] = value
            checkpoint["config"]["model"]["init_args"] = {}
            continue
        *parents, last = place.split("/")
        part = checkpoint
        for parent in parents:
            part = part[parent]
        part.pop(last) if value is None else part.update({last: value})
    torch.save(checkpoint, "theirs.ckpt")
    return ["--ckpt_path", "theirs.ckpt"]


@pytest.mark.parametrize("changes", IN_THE_MODEL + IN_THE_CONFIG + IN_THE_TRAINER, ids=str)
def test_safe_refuses_before_any_import(cli, honest, changes):
    theirs = altered(honest, changes)
    assert "--safe allows only" in cli("fit", *theirs, "--safe", expect=2).stderr
    tested = cli("test", "--safe", *theirs, expect=None)
    if changes not in IN_THE_TRAINER:
        assert tested.returncode == 2 and "--safe allows only" in tested.stderr
    if changes in IN_THE_MODEL:
        with pytest.raises(zoo.UsageError, match=r"^`safe` allows only"):
            zoo.load("theirs.ckpt", safe=True)
    assert "marker" not in sys.modules


@pytest.mark.parametrize(
    "command",
    ["validate", "predict --output p.csv", "embed --output z.csv", "export --output m.pt2"],
)
def test_every_command_takes_safe(cli, honest, command):
    theirs = altered(honest, IN_THE_MODEL[0])
    assert "'marker.Model' for --model" in cli(*command.split(), *theirs, "--safe", expect=2).stderr
    assert "marker" not in sys.modules


@pytest.mark.parametrize("changes", IN_THE_MODEL + IN_THE_CONFIG[:-1], ids=str)
def test_the_warning_comes_before_the_import(honest, changes):
    altered(honest, changes)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The checkpoint names code")
        with pytest.raises(UserWarning, match="will be imported"):
            zoo.predict("theirs.ckpt")
    assert "marker" not in sys.modules


def test_ones_own_module_is_named_and_may_be_vouched_for(cli):
    cli("fit", "--model", "marker.Net", *SHORT, "--run_dir", "own")
    assert "'marker.Net' for --model.net" in cli("test", "--ckpt_path", "own").stderr
    cli("test", "--ckpt_path", "own", "--safe", expect=2)
    cli("test", "--ckpt_path", "own", "--safe", "--model.net", "marker.Net")


def test_what_flags_replace_is_never_imported(cli, honest):
    theirs = altered(honest, IN_THE_CONFIG[0] | {"config/trainer/callbacks": [THING]})
    own = ["--data", "KarateClub", "--trainer.callbacks=null", "--trainer.max_epochs=2"]
    cli("fit", *theirs, "--safe", *own)
    assert "marker" not in sys.modules


def test_registered_names_and_dotted_columns_pass_in_silence(cli):
    Path("e.csv").write_text("a,b\n" + "".join(f"{n},{n + 1}\n" for n in range(29)))
    Path("n.csv").write_text("id,a.b,o.dd\n" + "".join(f"{n},{n / 7},{n % 2}\n" for n in range(30)))
    table = ["--data=TableGraph", "--data.edges=e.csv", "--data.nodes=n.csv", "--data.target=o.dd"]
    model = ["--model=GraphSAGE", "--model.aggregator=median", "--lr_scheduler=ReduceLROnPlateau"]
    limits = ["--trainer.max_epochs", 1, "--trainer.max_time", "00:01:00:00"]
    cli("fit", *table, *model, *limits, "--run_dir", "run")
    for safe in ([], ["--safe"]):
        assert "names code" not in cli("test", "--ckpt_path", "run", *safe).stderr
    cli("fit", "--ckpt_path", "run", "--safe", "--trainer.max_epochs", 2)
    assert len(zoo.predict("run", safe=True)) == 30 and zoo.load("run", safe=True).spec
    assert "needs --ckpt_path" in cli("fit", "--config=run/config.yaml", "--safe", expect=2).stderr


@pytest.mark.parametrize("changes", [IN_THE_MODEL[0], IN_THE_CONFIG[0]], ids=str)
def test_a_report_takes_safe(cli, honest, changes):
    shutil.copytree(honest.dir, "theirs")
    cli("report", "theirs", "--safe")
    shutil.copy(altered(honest, changes)[1], "theirs/best.ckpt")
    assert "--safe allows only" in cli("report", "theirs", "--safe", expect=2).stderr
    assert "marker" not in sys.modules
