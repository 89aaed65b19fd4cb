"""Every way of loading goes through `upgrade`, which mends old records and refuses damaged ones."""

import io
import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch import Trainer

import datamodules
import zoo
from datamodules.errors import UsageError
from tests.compatibility.test_format_1 import FIXTURES, STORED
from zoo.config.resolved import resolve
from zoo.storage import checkpoint as checkpoints
from zoo.storage import records
from zoo.storage.json_files import read_record
from zoo.storage.upgrade import ADDED_FLAGS, FORMER_DEFAULTS, upgrade

LATER = FIXTURES / "release-0.2"
RECORDS = [
    (records.Result, STORED / "result.json", "metrics"),
    (records.Result, LATER / "auto/result.json", "epochs"),
    (records.BenchPlan, FIXTURES / "format-1-benchmark/bench.json", "entries"),
    (records.BenchPlan, LATER / "benchmark/bench.json", "count"),
    (records.AutoState, LATER / "auto/auto.json", "entrants"),
]


@pytest.mark.parametrize(("kind", "path", "key"), RECORDS)
def test_a_record_is_upgraded_once_and_refused_if_damaged(kind, path, key):
    stored = json.loads(path.read_text())
    record = upgrade(kind, stored, path)
    assert stored == json.loads(path.read_text())
    assert (stored["format_version"], record["format_version"]) == (1, 2)
    assert upgrade(kind, record, path) == record
    without = {name: value for name, value in stored.items() if name != key}
    for damaged, cause in [(without, f"{key} is missing"), (stored | {key: "?"}, ""), ([], "")]:
        Path("file.json").write_text(json.dumps(damaged))
        with pytest.raises(UsageError, match=f"file.json, which is damaged: {cause}"):
            read_record(kind, Path("file.json"))


@pytest.mark.parametrize(
    "change", [{"providers": {}}, {"hyper_parameters": None}, {"run": {}}, {"graph_spec": 3}]
)
def test_a_damaged_checkpoint_is_a_usage_error(change, cli):
    torch.save(torch.load(STORED / "best.ckpt") | change, "bad.ckpt")
    assert "which is damaged" in cli("test", "--ckpt_path=bad.ckpt", expect=2).stderr
    with pytest.raises(UsageError, match="which is damaged"):
        zoo.models.GCN.load_from_checkpoint("bad.ckpt")


@pytest.mark.parametrize(
    "path",
    [
        "datamodules.planetoid.Cora",
        "datamodules.wikipedia:Chameleon",
        "datamodules.karate.KarateClub",
        "datamodules.synthetic:Synthetic",
        "datamodules.pyg.PyGDataset",
        "datamodules.datasets.pyg:PyGDataset",
        "datamodules.tables:TableGraph",
        "datamodules.tables.module.TableGraph",
        "datamodules.tables.database.module:Database",
        "datamodules.tables.molecules.module:Molecules",
    ],
)
def test_the_path_of_a_moved_class_finds_it(path):
    expected = getattr(datamodules, path.replace(":", ".").rpartition(".")[2])
    for data in (path, {"class_path": path}):
        found = upgrade(records.ConfigFile, {"data": data}, "It")["data"]
        assert zoo.registry.DATA.load(found if data == path else found["class_path"]) is expected


def test_a_checkpoint_that_names_a_moved_class_opens_under_safe(cli):
    saved = torch.load(STORED / "best.ckpt")
    for part in (saved["providers"]["data"], saved["config"]["data"]):
        part["class_path"] = "datamodules.synthetic:Synthetic"
    torch.save(saved, "old.ckpt")
    assert "acc" in cli("test", "--ckpt_path=old.ckpt", "--safe").stdout


def test_lightnings_loader_gives_the_model_that_was_stored():
    data, file = datamodules.Synthetic(num_nodes=60, num_features=6), STORED / "best.ckpt"
    expected = zoo.load(file)
    for source in (file, io.BytesIO(file.read_bytes())):
        model = zoo.models.GCN.load_from_checkpoint(source, "cpu")
        assert model.settings == expected.settings and model.settings["degree_features"] is False
        assert torch.equal(model.predict(data, True), expected.predict(data, True))
    assert zoo.models.GCN.load_from_checkpoint(file, dropout=0.1).settings["dropout"] == 0.1


def test_a_plain_trainer_resumes_an_old_checkpoint_and_writes_todays():
    model, data = zoo.models.GCN(hidden=8), datamodules.Synthetic(num_nodes=60, num_features=6)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(max_epochs=17, accelerator="cpu", **quiet)
    trainer.fit(model, datamodule=data, ckpt_path=STORED / "last.ckpt")
    trainer.save_checkpoint("new.ckpt")
    saved = torch.load("new.ckpt")
    assert (saved["format_version"], saved["global_step"]) == (2, 17)
    assert saved["hyper_parameters"]["degree_features"] is False


def test_one_entry_keeps_a_former_default_for_stored_files(monkeypatch):
    def window(**content):
        Path("mine.yaml").write_text(yaml.safe_dump({"model": "GCN", "data": "Cora", **content}))
        return resolve(["--config=mine.yaml"]).data.arguments["window"]

    monkeypatch.setitem(FORMER_DEFAULTS[2], "data.window", 3)
    assert (window(format_version=1), window(format_version=2), window()) == (3, 3, 5)


def test_format_2_does_not_take_the_values_of_format_1():
    for version, calibrates in [(1, False), (2, True)]:
        Path("mine.yaml").write_text(f"format_version: {version}\nmodel: GCN\ndata: Cora")
        assert resolve(["--config=mine.yaml"]).calibrate is calibrates


def test_a_blends_members_get_the_flags_that_came_later(monkeypatch):
    saved = torch.load(LATER / "auto/best.ckpt")
    del saved["hyper_parameters"]["members"][1]["settings"]["edge_dropout"]
    torch.save(saved, "old.ckpt")
    monkeypatch.setitem(ADDED_FLAGS[2], "model.edge_dropout", 0.25)
    trees, sage = checkpoints.read(Path("old.ckpt"))["hyper_parameters"]["members"]
    assert "edge_dropout" not in trees["settings"] and sage["settings"]["edge_dropout"] == 0.25


def test_a_search_keeps_a_default_that_has_changed_since(monkeypatch, cli):
    shutil.copytree(LATER / "auto", "auto")
    state = json.loads(Path("auto/auto.json").read_text())
    state["settings"]["window"] = 3
    Path("auto/auto.json").write_text(json.dumps(state))
    data = [f"--data.edges={LATER}/first/edges.csv", f"--data.nodes={LATER}/first/nodes.parquet"]
    data += ["--data=TableGraph", "--data.ignore=note", "--data.target=churned"]
    search = ["auto", *data, "--run_dir=auto", "--minutes=0.08"]
    assert "--data.window has changed" in cli(*search, expect=2).stderr
    monkeypatch.setitem(FORMER_DEFAULTS[2], "data.window", 3)
    assert "Leaderboard" in cli(*search).stdout
    assert "--data.window has changed" in cli(*search, "--data.window=5", expect=2).stderr
