import csv
import json
import math
import resource
import shutil
import signal
import warnings
from pathlib import Path

import pytest
import torch
import yaml

from tests.runs.support import (
    NO_CALLBACKS,
    SAMPLED,
    SMALL,
    assert_same_run,
    callback,
    epochs,
    read,
    result,
)
from tests.tables.files import EDGES, NODES, write
from zoo.config.resolved import resolve
from zoo.runs import checkpointing, signals
from zoo.runs.folder import RunFolder
from zoo.runs.run import train

FILES = ["best.ckpt", "config.yaml", "last.ckpt", "metrics.csv", "result.json"]
PLATEAU = ["--lr_scheduler", "ReduceLROnPlateau", "--lr_scheduler.patience", "0"]
PLATEAU += ["--lr_scheduler.factor", "0.8"]


def history(folder):
    with Path(folder, "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_run_stops_early_and_tests_its_best_epoch(cli):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        done = cli("fit", *SMALL, "--data.num_nodes=200", "--patience=5", "--run_dir=run")
    assert done.stderr == "" and not shown
    assert sorted(contents("run")) == FILES and [p.name for p in Path().iterdir()] == ["run"]
    outcome, scores = result("run"), [float(row["val/acc"]) for row in history("run")]
    best = scores.index(max(scores))
    assert (outcome["best_epoch"], outcome["epochs"], len(scores)) == (best, best + 6, best + 6)
    assert outcome["metrics"]["val/loss"] == float(history("run")[best]["val/loss"])
    assert f"{outcome['metrics']['test/acc']:.4f}" in done.stdout
    assert (read("run/best.ckpt")["epoch"], read("run/last.ckpt")["epoch"]) == (best, best + 5)


def test_keep_last_and_no_patience(cli):
    cli("fit", *SMALL, *epochs(30), "--patience", "0", "--keep", "last", "--run_dir", "run")
    assert (result("run")["epochs"], result("run")["best_epoch"]) == (30, 29)
    assert result("run")["metrics"]["val/loss"] == float(history("run")[-1]["val/loss"])


def test_without_validation_the_last_epoch_is_kept(cli):
    cli("fit", *SMALL, *epochs(3), "--data.val_size", "0", "--run_dir", "run")
    assert result("run")["best_epoch"] == 2 and "val/acc" not in result("run")["metrics"]
    assert "empty" in cli("validate", "--ckpt_path", "run", expect=2).stderr


def test_epochs_without_validation_repeat_no_score(cli):
    cli("fit", *SMALL, *epochs(4), "--trainer.check_val_every_n_epoch", "2", "--run_dir", "run")
    assert [bool(row["val/acc"]) for row in history("run")] == [False, True, False, True]


def test_the_seed_decides_the_result_and_test_nodes_can_stay_unseen():
    config = resolve([*SMALL, *epochs(3)])
    first, again, other = (
        train(config.derive({"seed_everything": seed}), test=False, quiet=True).metrics
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert not any(name.startswith("test/") for name in first)


@pytest.mark.parametrize(
    "flags",
    [
        "--trainer.fast_dev_run true",
        "--trainer.max_steps 3",
        "--trainer.max_epochs 2 --trainer.logger true --trainer.gradient_clip_val 1",
        "--trainer.max_epochs 2 --trainer.callbacks+ TQDMProgressBar",
        "--trainer.max_epochs 2 --trainer.precision bf16-true",
        "--trainer.max_epochs 2 --trainer.precision bf16-mixed --trainer.num_sanity_val_steps 1",
    ],
)
def test_trainer_flags(cli, flags):
    cli("fit", *SMALL, *flags.split(), "--run_dir", "run")
    assert 1 <= result("run")["epochs"] <= 3
    cli("test", "--ckpt_path", "run", "--output", "test.json")
    assert json.loads(Path("test.json").read_text())["metrics"]["test/loss"] > 0


def test_a_users_logger_and_checkpoints(cli):
    flags = (
        "--trainer.logger.save_dir logs --trainer.logger CSVLogger --trainer.callbacks+ "
        "ModelCheckpoint --trainer.callbacks.dirpath own --trainer.callbacks.filename mine"
    )
    cli("fit", *SMALL, *epochs(3), *flags.split(), "--run_dir", "run")
    assert "val/acc" in next(Path("logs").rglob("metrics.csv")).read_text()
    cli("fit", "--ckpt_path", "own/mine.ckpt", *epochs(5), "--run_dir", "more")
    assert [row["epoch"] for row in history("more")] == ["3", "4"]


@pytest.mark.parametrize(
    ("flags", "name", "status"),
    [
        (PLATEAU, "SIGINT", 130),
        ([*SAMPLED, "--lr_scheduler", "StepLR", "--lr_scheduler.step_size", "2"], "SIGTERM", 143),
        (["--trainer.precision", "64-true", "--model.norm", "batch"], "SIGTERM", 143),
        ([*SAMPLED, "--trainer.max_steps", "20", "--keep", "last"], "SIGINT", 130),
        (["--data.task", "link"], "SIGINT", 130),
    ],
)
def test_an_interrupted_run_resumes_exactly(cli, flags, name, status):
    flags = [*SMALL, *flags, *epochs(25), "--patience", "6"]
    handler = signal.getsignal(signal.SIGINT)
    cli("fit", *flags, "--run_dir", "whole")
    stop = callback("Signal", name=name, epoch=4)
    error = cli("fit", *flags, *stop, "--run_dir", "parts", expect=status).stderr
    assert "zoo fit --ckpt_path parts/last.ckpt" in error
    assert len(history("parts")) == 5 and not Path("parts/result.json").exists()
    assert signal.getsignal(signal.SIGINT) is handler
    cli("fit", "--ckpt_path", "parts", *NO_CALLBACKS)
    assert_same_run("whole", "parts")


def test_a_long_epoch_is_abandoned(cli, monkeypatch):
    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.01)
    monkeypatch.setattr(checkpointing, "SNAPSHOT_SECONDS", 0)
    flags = [*SMALL, *SAMPLED, *epochs(5)]
    stop = callback("Signal", name="SIGTERM", epoch=2, linger=30)
    cli("fit", *flags, *stop, "--run_dir", "parts", expect=143)
    assert len(history("parts")) == 2
    cli("fit", "--ckpt_path", "parts", *NO_CALLBACKS)
    cli("fit", *flags, "--run_dir", "whole")
    assert_same_run("whole", "parts")


@pytest.mark.parametrize("name", ["best.ckpt", "last.ckpt"])
def test_either_checkpoint_alone_resumes(cli, name):
    flags = [*SMALL, *PLATEAU, "--patience", "8"]
    cli("fit", *flags, "--run_dir", "whole")
    cli("fit", *flags, *epochs(result("whole")["best_epoch"] + 4), "--run_dir", "start")
    shutil.move(Path("start", name), "alone.ckpt")
    shutil.rmtree("start")
    cli("fit", "--ckpt_path", "alone.ckpt", *epochs(500), "--run_dir", "rest")
    assert_same_run("whole", "rest")
    # It has stopped early, so there is nothing left to do.
    cli("fit", "--ckpt_path", "rest")
    assert_same_run("whole", "rest")


def test_flags_beat_the_checkpoint(cli):
    cli("fit", *SMALL, *epochs(2), "--run_dir", "run")
    cli("fit", "--ckpt_path", "run", *epochs(4), "--model.lr", "0.125")
    saved = read("run/last.ckpt")["optimizer_states"][0]
    assert (saved["param_groups"][0]["lr"], saved["state"][0]["step"]) == (0.125, 4)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["trainer"]["max_epochs"] == 4
    before = contents("run")
    for flags in ("--model.hidden 9", "--model MLP", "--data.seed 5", "--data.split_seed 1"):
        cli("fit", "--ckpt_path", "run", *epochs(6), *flags.split(), expect=2)
    assert contents("run") == before


@pytest.mark.parametrize(
    ("begun", "changed", "message"),
    [
        ("", "--model.activation sigmoid", "--model.activation has changed"),
        ("", "--model.normalization row", "--model.normalization has changed"),
        ("--model GraphSAGE", "--model.aggregator sum", "--model.aggregator has changed"),
        ("--data.task embedding", "--data.negatives 3", "--data.negatives has changed"),
        ("", "--trainer.val_check_interval 50", "val_check_interval"),
        ("", "--lr_scheduler StepLR --lr_scheduler.step_size 0", "scheduler StepLR"),
    ],
)
def test_a_refused_resume_changes_nothing(cli, begun, changed, message):
    cli("fit", *SMALL, *begun.split(), *epochs(2), "--run_dir", "run")
    before = contents("run")
    for where in ([], ["--run_dir", "copy"]):
        resume = ["fit", "--ckpt_path", "run", *epochs(6), *changed.split(), *where]
        assert message in cli(*resume, expect=2).stderr
    assert contents("run") == before and not Path("copy").exists()


def test_a_resume_may_change_how_training_goes(cli):
    cli("fit", *SMALL, *epochs(2), "--run_dir", "run")
    assert not result("run")["resumed"]
    flags = "--model.dropout 0.1 --model.edge_dropout 0.2 --model.consistency 1 --optimizer SGD"
    cli("fit", "--ckpt_path", "run", *epochs(4), *flags.split(), *SAMPLED)
    assert (result("run")["epochs"], result("run")["resumed"]) == (4, True)


@pytest.mark.parametrize(
    ("flags", "old", "new"),
    [
        ("--data.split_column part", "20,plus,yes,train", "20,plus,yes,test"),
        ("--data.split_column part", "val\nf,1000,basic,yes,test", "test\nf,1000,basic,yes,val"),
        ("--data.split_column part", "gold,no", "gold,yes"),
        ("--data.ignore part", "60,basic,no", "60,basic,yes"),
    ],
)
def test_a_resume_refuses_files_with_another_split_or_other_labels(cli, flags, old, new):
    files = ["--data.edges", write("edges.csv", EDGES), "--data.nodes", write("nodes.csv", NODES)]
    data = ["--data", "TableGraph", *files, "--data.target", "y", *flags.split()]
    cli("fit", "--model", "GCN", *data, *epochs(1), "--run_dir", "run")
    cli("fit", "--ckpt_path", "run", *epochs(2))
    before = contents("run")
    write("nodes.csv", NODES.replace(old, new))
    assert "the split or a label" in cli("fit", "--ckpt_path", "run", *epochs(3), expect=2).stderr
    assert contents("run") == before


def test_no_run_overwrites_another(cli):
    for seed, folder in enumerate(("one", "two")):
        cli("fit", *SMALL, *epochs(2), "--seed_everything", seed, "--run_dir", folder)
    before = contents("one")
    assert "holds a run" in cli("fit", *SMALL, "--run_dir", "one", expect=2).stderr
    cli("fit", "--ckpt_path", "two", "--run_dir", "one", expect=2)
    cli("fit", "--ckpt_path", "one/best.ckpt", *epochs(3))
    assert contents("one") == before
    shutil.copy("two/last.ckpt", "one/last.ckpt")
    cli("fit", "--ckpt_path", "one", *epochs(3))
    assert contents("one") == before | {"last.ckpt": contents("two")["last.ckpt"]}
    live = RunFolder(Path("two"), resumed=True)
    assert "Another command is using" in cli("fit", "--ckpt_path", "two", expect=2).stderr
    live.release()


@pytest.mark.parametrize("flags", [[], ["--data.val_size", "0"]])
def test_nan_stops_the_run_and_is_not_saved(cli, flags):
    poison = callback("Poison", epoch=3)
    error = cli("fit", *SMALL, *flags, *epochs(4), *poison, "--run_dir", "run", expect=1).stderr
    assert "nan" in error.lower() and "epoch 3" in error and error.count("\n") == 1
    assert not Path("run/result.json").exists()
    for path in Path("run").glob("*.ckpt"):
        assert all(torch.isfinite(w).all() for w in read(path)["state_dict"].values())
    assert all(math.isfinite(float(row["train/loss"])) for row in history("run"))


def test_a_full_disk_spoils_nothing(cli):
    cli("fit", *SMALL, *epochs(2), "--run_dir", "run")
    before, limits = contents("run"), resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        done = cli("fit", "--ckpt_path", "run", *epochs(4), *callback("FullDisk"), expect=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write to run" in done.stderr
    assert contents("run") == before


@pytest.mark.parametrize("task", ["classification", "link"])
def test_scoring_the_same_graph_under_another_split_leaves_out_what_was_learnt(cli, task):
    cli("fit", *SMALL, *epochs(1), "--data.task", task, "--run_dir", "run")
    test = ["test", "--ckpt_path", "run"]
    assert "test leaves out" in cli(*test, "--data.split_index", 1).stderr
    for another_graph in ([], ["--data.seed=1", "--data.split_seed=1", "--data.all_new=true"]):
        assert "test leaves out" not in cli(*test, *another_graph).stderr


def test_scoring_refuses_other_classes_and_spares_the_runs_files(cli):
    cli("fit", *SMALL, *epochs(1), "--run_dir", "run")
    run = ["--ckpt_path", "run"]
    assert "4 classes" in cli("test", *run, "--data.num_classes", 6, expect=2).stderr
    for command, name in (("test", "result.json"), ("predict", "metrics.csv")):
        assert "overwrite" in cli(command, *run, "--output", f"run/{name}", expect=2).stderr


def test_schedulers_follow_rare_validation_and_their_mistakes_get_one_line(cli):
    plateau = ["--lr_scheduler", "ReduceLROnPlateau", "--trainer.check_val_every_n_epoch", 2]
    cli("fit", *SMALL, *epochs(4), *plateau, "--keep", "last", "--run_dir", "run")
    assert read("run/last.ckpt")["lr_schedulers"][0]["last_epoch"] == 2
    cycle = [
        "--lr_scheduler=OneCycleLR",
        "--lr_scheduler.max_lr=0.1",
        "--lr_scheduler.total_steps=2",
    ]
    assert "Tried to step" in cli("fit", *SMALL, *epochs(4), *cycle, expect=2).stderr
