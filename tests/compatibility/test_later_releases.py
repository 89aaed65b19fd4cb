"""Stored work outlives new flags, new defaults and new built-in names."""

import json
import shutil
from pathlib import Path
from typing import Any

import pandas as pd
import pytest
import torch
import yaml

import zoo
from datamodules.errors import UsageError, check_version
from tests.compatibility.test_format_1 import EXPECTED, FIXTURES, SMALL, STORED, assert_same_table
from tests.runs.support import epochs, read, result
from zoo.config.lightning_cli import cli_for
from zoo.config.resolved import resolve
from zoo.config.settings import by_flag
from zoo.models.stacked import FeatureModel
from zoo.registry import MODELS, OWN, TASKS, Entry
from zoo.storage.upgrade import ADDED_FLAGS
from zoo.tracking.labels import labels_of

BENCH = ["bench", "--models", "GCN", "MLP", "--datasets", "Synthetic", *SMALL, "--output", "b"]
TUNE = ["tune", "--model", "GCN", "--data", "Synthetic", *SMALL, "--seeds", 1, "--output", "s"]
GCN = zoo.models.GCN


@pytest.fixture
def later_release(monkeypatch):
    """GCN gains a harmless flag and one that changes results, and `bias` changes its default."""

    def init(
        self,
        normalization: str = "symmetric",
        self_loops: bool = True,
        bias: bool = False,
        gain: float = 3.0,
        label: str = "plain",
        **kwargs: Any,
    ):
        super(GCN, self).__init__(**kwargs)
        self.remember(normalization=normalization, self_loops=self_loops, bias=bias)
        self.remember(gain=gain, label=label)

    def forward(self, *args):
        return self.hparams["gain"] * super(GCN, self).forward(*args)

    monkeypatch.setattr(GCN, "__init__", init)
    monkeypatch.setattr(GCN, "forward", forward)
    monkeypatch.setitem(ADDED_FLAGS[2], "model.gain", 1.0)
    cli_for.cache_clear()
    yield
    cli_for.cache_clear()


@pytest.fixture
def later_defaults(monkeypatch):
    monkeypatch.setitem(FeatureModel.defaults["*"], "activation", "tanh")
    monkeypatch.setitem(zoo.GraphModule.defaults["*"], "lr", 0.2)


def test_only_newer_formats_are_refused():
    for version in (1, 2, 3):
        check_version({"format_version": version}, "It", newest=3)
    for version in (4, "one", None):
        with pytest.raises(UsageError, match="Upgrade"):
            check_version({"format_version": version}, "It", newest=3)


def test_a_run_repeats_resumes_and_loads_as_it_was_made(later_release, later_defaults, cli):
    cli("fit", "--config", STORED / "config.yaml", "--run_dir", "again")
    assert_same_table("again/metrics.csv", STORED / "metrics.csv")
    shutil.copytree(STORED, "run")
    cli("fit", "--ckpt_path", "run", *epochs(17))
    assert read("run/last.ckpt")["hyper_parameters"]["gain"] == 1
    assert zoo.load(STORED).settings["gain"] == 1


def test_a_file_without_a_version_takes_todays_defaults(later_release):
    def gain(*flags):
        return resolve(list(flags)).model.arguments["gain"]

    Path("mine.yaml").write_text("model: GCN\ndata: Synthetic")
    assert (gain("--config=mine.yaml"), gain("--recipe=textbook/gcn-cora")) == (3, 1)
    assert gain("--recipe=textbook/gcn-cora", "--model.gain=2") == 2
    Path("new.yaml").write_text(yaml.safe_dump(resolve(["--config=mine.yaml"]).stored()))
    assert gain("--config=new.yaml") == 3


def test_a_benchmark_goes_on_as_it_began(later_release, later_defaults, cli):
    shutil.copytree(FIXTURES / "format-1-benchmark", "b")
    for flags, change in [
        ([], "model.hidden was 4"),
        (["--model.hidden=4", "--model.label=other"], "no flag --model.label"),
        (["--model.hidden=4", "--monitor=val/loss"], "monitor was None"),
    ]:
        assert change in cli(*BENCH, *flags, "--seeds", 3, expect=2).stderr
    assert "model.bias True" in cli(*BENCH, "--model.hidden=4", "--seeds", 3).stderr
    assert_same_table("b/results.csv", EXPECTED / "benchmark-with-3-seeds.csv", ["seconds"])
    cli(*BENCH, "--model.hidden=4", "--seeds", 4)
    first, last = (by_flag(settings_in(f"b/runs/gcn-synthetic/seed-{n}")) for n in (0, 3))
    assert {flag for flag in first if first[flag] != last[flag]} == {"seed_everything"}


def settings_in(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def test_a_study_goes_on_as_it_began_and_writes_settled_settings(
    later_release, later_defaults, cli
):
    shutil.copytree(FIXTURES / "format-1-study", "s")
    assert "model.gain was 1" in cli(*TUNE, "--model.gain=3", expect=2).stderr
    cli(*TUNE, "--trials", 3)
    model = settings_in("s/trials/2/seed-0")["model"]["init_args"]
    assert (model["gain"], model["bias"], model["activation"]) == (1, True, "relu")
    assert model["lr"] == pytest.approx(pd.read_csv("s/trials.csv")["model.lr"][2])
    cli("fit", "--config", "s/best.yaml", "--run_dir", "best")
    assert_same_table("best/metrics.csv", EXPECTED / "study-best-metrics.csv")


def test_unset_settings_of_format_1_come_out_as_they_did():
    """A best.yaml of 0.1.0 holds nulls. To change one's value, add a flag to ADDED_FLAGS."""
    data = {"class_path": "Synthetic", "num_nodes": 60, "num_features": 6}
    for case, expected in json.loads((EXPECTED / "unset-settings.json").read_text()).items():
        name, task = case.split()
        stored = {"format_version": 1, "model": name, "data": data | {"task": task}}
        Path("old.yaml").write_text(json.dumps(stored))
        config = resolve(["--config=old.yaml"])
        model = config.build("model")
        now = by_flag(config.as_run(model, model.attach(config.build("data"))))
        assert {flag: now[flag] for flag in expected} == expected, case


def test_old_settings_keep_their_digest_in_wandb():
    """It fails when a new flag of GCN, of a data set or of the run is not in ADDED_FLAGS."""
    config = resolve([f"--config={STORED / 'config.yaml'}"])
    model = config.build("model")
    settled = config.as_run(model, model.attach(config.build("data")))
    assert labels_of(settled, "GCN", None)["method"] == "GCN 01d07a"


class Newcomer(zoo.models.MLP):
    """Stands for a model that a later release builds in."""


class Namesake(GCN):
    """Stands for a plug-in that had the name first."""


class Later(zoo.tasks.Classification):
    """Stands for a task that a later release builds in."""


class Earlier(zoo.tasks.Classification):
    """Stands for a plug-in's task that had the name first."""


def test_a_later_name_is_refused_as_ambiguous_and_each_run_keeps_its_class(cli, monkeypatch):
    fit = ["fit", "--model", "newcomer", "--data", "Synthetic", *SMALL, "--run_dir"]
    registries = {MODELS: (Newcomer, Namesake), TASKS: (Later, Earlier)}
    for registry, (_, theirs) in registries.items():
        monkeypatch.setattr(registry, "_registered", {})
        registry.add("Newcomer", theirs)
    cli(*fit, "theirs")
    cli(*fit, "their-task", "--data.task=newcomer")
    for registry, (ours, _) in registries.items():
        entry = Entry("Newcomer", f"{__name__}:{ours.__name__}", OWN)
        monkeypatch.setattr(registry, "built_in", [*registry.built_in, entry])
    assert "provided by both" in cli(*fit, "ours", expect=2).stderr
    cli("fit", f"--model={__name__}:Newcomer", *fit[3:], "ours")
    assert type(zoo.load("their-task").task) is Earlier
    cli("fit", "--ckpt_path=their-task", "--trainer.max_epochs=30")
    cli("test", "--ckpt_path=their-task")
    assert (type(zoo.load("ours")), type(zoo.load("theirs"))) == (Newcomer, Namesake)
    for folder in ("ours", "theirs"):
        cli("fit", "--config", f"{folder}/config.yaml", "--run_dir", f"{folder}-again")
        assert result(f"{folder}-again")["metrics"] == result(folder)["metrics"]
    assert torch.load("ours-again/best.ckpt")["providers"]["model"]["provider"] == OWN
    MODELS._registered.clear()
    assert type(zoo.load("ours-again")) is Newcomer
    for command in (["test", "--ckpt_path=theirs"], ["fit", "--config=theirs/config.yaml"]):
        assert "which is not here" in cli(*command, expect=2).stderr
