import json
import shutil
from fractions import Fraction
from pathlib import Path
from random import random

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer

import datamodules
import zoo
from tests.runs.support import DATA, SMALL, epochs, read, result
from zoo.cli import main


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    assert main(["fit", *SMALL, *epochs(6), "--data.split_seed=3", f"--run_dir={folder}"]) == 0
    return folder


def graph(**options):
    return datamodules.Synthetic(**{"num_nodes": 80, "num_features": 6} | options)


@pytest.mark.parametrize(("command", "stage"), [("validate", "val/"), ("test", "test/")])
def test_a_checkpoint_alone_gives_the_runs_scores(cli, trained, command, stage):
    shutil.copy(trained / "best.ckpt", "alone.ckpt")
    cli(command, "--ckpt_path", "alone.ckpt", "--output", "scores/out.json")
    scored, expected = json.loads(Path("scores/out.json").read_text()), result(trained)
    assert scored["metrics"] == {k: v for k, v in expected["metrics"].items() if stage in k}
    assert scored.keys() == expected.keys() - {"seconds", "trained_on"}
    assert sorted(path.name for path in Path().iterdir()) == ["alone.ckpt", "scores"]


def test_predictions_match_the_model_on_this_graph_and_another(cli, trained):
    model = zoo.load(trained)
    assert not model.training
    for flags, data in (([], graph()), (["--data.num_nodes", "50"], graph(num_nodes=50))):
        cli("predict", "--ckpt_path", trained, *flags, "--output", "out.parquet")
        table = pd.read_parquet("out.parquet")
        expected = model.predict(data, probabilities=True)
        np.testing.assert_allclose(table.filter(like="prob_"), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("predict --output out.txt", ".csv or .parquet"),
        ("predict --output out.csv --top_k 3", "link model"),
        ("predict --output out.csv --data.num_features 9", "6 features"),
        ("test --data.task link", "trained with --data.task classification"),
        ("test --data.direction reverse", "trained with --data.direction"),
        ("test --ouput out.json", "Did you mean --output?"),
        ("test --output out.csv", ".json"),
        ("test --patience 3", "only for `zoo fit`"),
    ],
)
def test_impossible_requests(cli, trained, flags, message):
    assert message in cli(*flags.split(), "--ckpt_path", trained, expect=2).stderr


def test_data_paths_are_stored_absolute(cli, monkeypatch):
    Path("edges.csv").write_text("a,b\n" + "".join(f"{i},{(i + 2) % 30}\n" for i in range(30)))
    rows = "".join(f"{i},{i % 2 + i / 50},{'xy'[i % 2]}\n" for i in range(30))
    Path("nodes.csv").write_text(f"id,size,kind\n{rows}")
    tables = "--data TableGraph --data.edges edges.csv --data.nodes nodes.csv --data.target kind"
    done = cli("fit", "--model", "GCN", *tables.split(), *epochs(2), "--run_dir", "run")
    assert "Nodes: 30" in done.stdout
    monkeypatch.chdir("run")
    cli("test", "--ckpt_path", ".")
    cli("fit", "--ckpt_path", ".", *epochs(3))
    cli("fit", "--config", "config.yaml")
    error = cli("predict", "--ckpt_path", ".", "--output", "../nodes.csv", expect=2).stderr
    assert "overwrite" in error


def flipped(data, weights):
    at = data.index(next(iter(weights.values())).numpy().tobytes())
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data, saved: b"", "not a checkpoint"),
        (lambda data, saved: b"node,score\n", "not a checkpoint"),
        (lambda data, saved: data[: len(data) // 2], "cut short"),
        (lambda data, saved: flipped(data, saved["state_dict"]), "damaged"),
        (lambda data, saved: saved | {"format_version": 3}, "version 3"),
        (lambda data, saved: saved | {"extra": Fraction(1, 2)}, "could run code"),
        (lambda data, saved: saved["state_dict"], "not the checkpoint of a zoo model"),
        (lambda data, saved: torch.zeros(2), "not the checkpoint of a zoo model"),
    ],
)
def test_bad_files(cli, trained, spoil, message):
    good = trained / "best.ckpt"
    spoilt = spoil(good.read_bytes(), read(good))
    if isinstance(spoilt, bytes):
        Path("bad.ckpt").write_bytes(spoilt)
    else:
        torch.save(spoilt, "bad.ckpt")
    assert message in cli("test", "--ckpt_path", "bad.ckpt", expect=2).stderr
    with pytest.raises(zoo.UsageError, match=message):
        zoo.load("bad.ckpt")


@pytest.mark.parametrize("kind", ["model", "data", "aggregator"])
def test_a_missing_plug_in_is_named(cli, trained, kind):
    saved = read(trained / "best.ckpt")
    saved["providers"][kind] = {"class_path": "Exotic", "provider": "zoo-exotic"}
    torch.save(saved, "plugged.ckpt")
    assert "pip install zoo-exotic" in cli("test", "--ckpt_path", "plugged.ckpt", expect=2).stderr
    if kind == "data":
        cli("test", "--ckpt_path", "plugged.ckpt", *DATA)


def test_checkpoints_pass_to_and_from_a_plain_trainer(cli, trained):
    plain = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    model, trainer = zoo.models.GCN(hidden=8), Trainer(max_epochs=8, accelerator="cpu", **plain)
    data = graph(split_seed=3)
    trainer.fit(model, datamodule=data, ckpt_path=trained / "last.ckpt", weights_only=True)
    assert trainer.global_step == 8
    trainer.save_checkpoint("plain.ckpt")
    assert torch.equal(zoo.load("plain.ckpt").embed(graph()), model.embed(graph()))
    assert "--data" in cli("test", "--ckpt_path", "plain.ckpt", expect=2).stderr
    cli("test", "--ckpt_path", "plain.ckpt", *DATA)


def test_a_resumed_run_goes_on_with_pythons_random_numbers(cli, monkeypatch):
    drawn = []
    monkeypatch.setattr(zoo.GraphModule, "on_train_epoch_start", lambda _: drawn.append(random()))
    cli("fit", *SMALL, *epochs(2), "--run_dir=whole")
    cli("fit", *SMALL, *epochs(1), "--run_dir=parts")
    cli("fit", "--ckpt_path=parts", *epochs(2))
    assert drawn[2:] == drawn[:2] and drawn[0] != drawn[1]
