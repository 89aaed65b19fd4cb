"""A checkpoint that names code. The code here only notes that it was imported."""

import copy
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer

import zoo
from datamodules import KarateClub

MARKER = """
import torch
from lightning.pytorch import Callback
from torch_geometric.nn import GCNConv

import datamodules
import zoo

class Model(zoo.models.GCN): ...
class Data(datamodules.KarateClub): ...
class Thing(Callback): ...
class Task(zoo.tasks.Classification): ...

class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)
"""
REFUSED = "give --safe false"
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


@pytest.fixture
def elsewhere(monkeypatch):
    """Call it to go on as another user."""
    return lambda: monkeypatch.setenv("ZOO_KEY_FILE", "another.key")


@pytest.mark.parametrize("changes", IN_THE_MODEL + IN_THE_CONFIG + IN_THE_TRAINER, ids=str)
def test_it_is_refused_before_any_import_though_it_keeps_a_signature(cli, honest, changes):
    theirs = altered(honest, changes | {"own": True})
    assert REFUSED in cli("fit", *theirs, expect=2).stderr
    tested = cli("test", *theirs, expect=None)
    if changes not in IN_THE_TRAINER:
        assert tested.returncode == 2 and REFUSED in tested.stderr
    if changes in IN_THE_MODEL:
        with pytest.raises(zoo.UsageError, match="give `safe=False`"):
            zoo.load("theirs.ckpt")
    assert "marker" not in sys.modules


@pytest.mark.parametrize(
    "command",
    ["validate", "predict --output p.csv", "embed --output z.csv", "export --output m.pt2"],
)
def test_every_command_is_safe(cli, honest, command):
    theirs = altered(honest, IN_THE_MODEL[0])
    assert "'marker.Model' for --model" in cli(*command.split(), *theirs, expect=2).stderr
    assert "marker" not in sys.modules


@pytest.mark.parametrize(
    "changes",
    [
        {"model": ("GCN", {"optimizer": "marker.Thing"})},
        {"module_arguments": {"readout": "marker.Thing"}},
        {"graph_spec/task": "marker.Thing"},
    ],
    ids=str,
)
def test_lightnings_own_loading_is_safe(honest, changes):
    altered(honest, changes)
    with pytest.raises(zoo.UsageError, match=REFUSED):
        zoo.models.GCN.load_from_checkpoint("theirs.ckpt")
    if "graph_spec/task" in changes:
        with pytest.raises(zoo.UsageError, match=REFUSED):
            trainer = Trainer(logger=False, accelerator="cpu")
            trainer.test(zoo.models.GCN(), datamodule=KarateClub(), ckpt_path="theirs.ckpt")
    assert "marker" not in sys.modules


def test_a_run_needs_no_flag_from_its_maker_and_one_from_anybody_else(cli, elsewhere):
    callback = "--trainer.callbacks=marker.Thing"
    cli("fit", "--model", "marker.Net", *SHORT, callback, "--run_dir", "run")
    cli("fit", "--ckpt_path", "run", "--trainer.max_epochs=2")
    assert not cli("predict", "--ckpt_path", "run", "--output=p.csv").stderr
    mine = zoo.predict("run")
    assert zoo.Run("run").model.spec == zoo.models.Module.load_from_checkpoint("run/last.ckpt").spec

    elsewhere()
    del sys.modules["marker"]
    for flags in ([], ["--safe"], ["--safe", "true"]):
        assert REFUSED in cli("test", *flags, "--ckpt_path", "run", expect=2).stderr
    assert REFUSED in cli("report", "--safe", "run", expect=2).stderr
    for opens in (zoo.predict, zoo.load, lambda run: zoo.Run(run).model):
        with pytest.raises(zoo.UsageError, match="safe=False"):
            opens("run")
    assert "marker" not in sys.modules
    assert os.name == "nt" or Path("another.key").stat().st_mode & 0o777 == 0o600
    assert zoo.predict("run", safe=False).equals(mine) and zoo.load("run", safe=False).spec
    cli("test", "--ckpt_path", "run", "--safe", "false")
    cli("test", "--ckpt_path", "run", "--model.net", "marker.Net")
    cli("fit", "--ckpt_path", "run", "--safe=false", "--trainer.max_epochs=3")
    cli("test", "--ckpt_path", "run")


def test_a_folders_records_run_no_code(
    cli,
):
    def rewrite(file, old, new):
        text = Path(file).read_text()
        assert old in text
        Path(file).write_text(text.replace(old, new))
        assert REFUSED in cli(*command, expect=2).stderr
        assert "marker" not in sys.modules
        Path(file).write_text(text)

    bench = ["bench", "--models=MLP", "--datasets=KarateClub", *SHORT[2:], "--output=b"]
    cli(*bench, "--seeds=1")
    command, run = [*bench, "--seeds=2"], "b/runs/mlp-karateclub/seed-0"
    rewrite("b/bench.json", '"Adam"', '"marker.Thing"')
    rewrite("b/bench.json", '"trainer": {', '"trainer": {"callbacks": "Timer", ')
    rewrite(f"{run}/config.yaml", "lr_scheduler: null", "lr_scheduler: marker.Thing")
    rewrite(f"{run}/result.json", '"classification"', '"marker.Thing"')
    command = ["report", "b"]
    rewrite("b/results.csv", "classification", "marker.Thing")

    command = ["auto", *SHORT, "--minutes=0.0001", "--run_dir=a"]
    cli(*command)
    rewrite("a/auto.json", '"settings": {}', '"settings": {"optimizer": "marker.Thing"}')


def test_ones_own_task_is_reported_without_a_flag(cli, elsewhere):
    bench = ["--models=MLP", "--datasets=KarateClub", "--data.task=marker.Task", *SHORT[2:]]
    cli("bench", *bench, "--seeds=1", "--output=b")
    cli("report", "b")
    elsewhere()
    assert REFUSED in cli("report", "b", expect=2).stderr


def test_what_flags_replace_is_never_imported(cli, honest):
    theirs = altered(honest, IN_THE_CONFIG[0] | {"config/trainer/callbacks": [THING]})
    own = ["--data", "KarateClub", "--trainer.callbacks=null", "--trainer.max_epochs=2"]
    cli("fit", *theirs, *own)
    assert "marker" not in sys.modules


def test_registered_names_and_dotted_columns_pass_in_silence(cli, elsewhere):
    Path("e.csv").write_text("a,b\n" + "".join(f"{n},{n + 1}\n" for n in range(29)))
    Path("n.csv").write_text("id,a.b,o.dd\n" + "".join(f"{n},{n / 7},{n % 2}\n" for n in range(30)))
    table = ["--data=TableGraph", "--data.edges=e.csv", "--data.nodes=n.csv", "--data.target=o.dd"]
    model = ["--model=GraphSAGE", "--model.aggregator=median", "--lr_scheduler=ReduceLROnPlateau"]
    limits = ["--trainer.max_epochs", 1, "--trainer.max_time", "00:01:00:00"]
    cli("fit", *table, *model, *limits, "--run_dir", "run")
    elsewhere()
    assert len(zoo.predict("run")) == 30 and zoo.load("run").spec
    cli("fit", "--ckpt_path", "run", "--trainer.max_epochs", 2)


@pytest.mark.parametrize("changes", [IN_THE_MODEL[0], IN_THE_CONFIG[0]], ids=str)
def test_a_report_is_safe(cli, honest, changes):
    shutil.copytree(honest.dir, "theirs")
    cli("report", "theirs")
    shutil.copy(altered(honest, changes)[1], "theirs/best.ckpt")
    assert REFUSED in cli("report", "theirs", expect=2).stderr
    assert "marker" not in sys.modules
