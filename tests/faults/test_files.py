import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from tests.experiments.support import TINY
from tests.faults.support import disk_full_under, files_limited_to, held_open
from zoo.storage.atomic import out_of_space

FIT = ["fit", "--model", "MLP", "--data", "Synthetic", *TINY, "--run_dir", "out"]
TUNE = ["tune", "--model", "MLP", "--data", "Synthetic", *TINY, "--trials", 3, "--seeds", 1]
TUNE += ["--output", "out"]
BENCH = ["bench", "--models", "MLP", "--datasets", "Synthetic", *TINY, "--seeds", 3]
BENCH += ["--output", "out"]


def test_a_full_disk_ends_an_export_with_a_message_and_keeps_the_old_file(cli):
    cli(*FIT)
    export = ["export", "--ckpt_path", "out", "--output", "model.pt2"]
    cli(*export)
    before = Path("model.pt2").read_bytes()
    with files_limited_to(len(before) // 2):
        assert "model.pt2" in cli(*export, expect=1).stderr
    assert Path("model.pt2").read_bytes() == before and not list(Path().glob(".*partial*"))


def test_a_full_disk_stops_a_study_and_spends_no_trial(cli):
    with disk_full_under("out/trials/1"):
        assert "The disk is full" in cli(*TUNE, expect=1).stderr
    assert not Path("out/trials/2").exists()
    cli(*TUNE)
    trials = pd.read_csv("out/trials.csv")
    assert list(trials.state) == ["complete", "interrupted", "complete", "complete"]
    assert trials["model.lr"][1] == trials["model.lr"][2]


def test_a_full_disk_stops_a_benchmark_and_fails_no_run(cli):
    with disk_full_under("out/runs/mlp-synthetic/seed-1"):
        assert "The disk is full" in cli(*BENCH, expect=1).stderr
    assert list(pd.read_csv("out/results.csv").status) == ["ok"]
    assert "1 of 3 runs are done" in cli(*BENCH).stderr


@pytest.mark.parametrize("size", [0, 20_000])
@pytest.mark.parametrize("command", [BENCH, TUNE], ids=["bench", "tune"])
def test_wherever_the_disk_fills_an_experiment_can_go_on(cli, command, size):
    with files_limited_to(size):
        said = cli(*command, expect=1).stderr
    assert "The disk is full" in said
    cli(*command)
    table = pd.read_csv("out/trials.csv" if command is TUNE else "out/results.csv")
    assert table.isin(["ok", "complete"]).any(axis=1).sum() == 3 and table["error"].isna().all()


def test_sqlites_wording_of_a_full_disk_is_known():
    with closing(sqlite3.connect("small.db")) as database, pytest.raises(sqlite3.Error) as caught:
        database.execute("pragma max_page_count = 2")
        database.execute("create table t as select zeroblob(100000)")
    assert out_of_space(caught.value) and not out_of_space(PermissionError(13, "denied"))


@pytest.mark.parametrize("command, name", [(FIT, "metrics"), (BENCH, "results"), (TUNE, "trials")])
def test_a_table_that_is_open_in_a_spreadsheet_stops_nothing(cli, command, name):
    with held_open(f"{name}.csv", "summary.csv"):
        assert f"{name}.new.csv" in cli(*command).stderr
    assert len(pd.read_csv(f"out/{name}.new.csv")) == 3
    cli(*(["fit", "--ckpt_path", "out", "--trainer.max_epochs", 4] if command is FIT else command))
    assert len(pd.read_csv(f"out/{name}.csv")) >= 3 and not list(Path("out").glob("*.new.*"))


def test_an_output_that_is_open_is_named(cli):
    cli(*FIT)
    with held_open("scores.csv"):
        said = cli("predict", "--ckpt_path", "out", "--output", "scores.csv", expect=1).stderr
    assert "Cannot replace scores.csv" in said
