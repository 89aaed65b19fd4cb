"""`zoo fit --refit`. The matrix tests it for each shape of data."""

import pandas as pd
import pytest

import zoo
from tests.test_matrix import SHAPES, TABLES

GCN = ["fit", "--model=GCN", "--data=KarateClub", "--trainer.max_epochs=3", "--run_dir=run"]


def test_a_refit_is_a_new_run_on_all_labels_for_the_kept_epochs():
    nodes = pd.read_parquet(TABLES / "nodes.parquet").drop(columns="note")
    data = {"edges": pd.read_csv(TABLES / "edges.csv"), "nodes": nodes, "target": "churned"}
    run = zoo.fit("GCN", data | {"inductive": True}, patience=2, quiet=True)
    whole = zoo.fit(refit=run, quiet=True)
    assert whole.dir != run.dir and whole.result["refit"] == str(run.dir)
    assert len(whole.history) == run.result["best_epoch"] + 1 < run.result["epochs"]
    assert whole.result["scored"] == {"nodes": {"train": nodes["churned"].notna().sum()}}


def test_only_new_rows_test_a_refit(cli):
    shape = SHAPES["many graphs"]
    shape.rows[:-8].to_csv("early.csv", index=False)
    flags = ["--model=Trees", *shape.flags, "--data.file=early.csv", "--trainer.max_epochs=1"]
    cli("fit", *flags, "--run_dir=run")
    cli("fit", "--refit=run", "--run_dir=all")
    assert "refitted" in cli("test", "--ckpt_path=all", "--data.all_new=true", expect=2).stderr
    cli("test", "--ckpt_path=all", f"--data.file={TABLES / shape.table}", "--output=result.json")
    assert 0 < zoo.Run(".").result["scored"]["graphs"]["test"] <= 8


@pytest.mark.parametrize("task", ["link", "embedding"])
def test_tasks_without_labels_hold_nothing_out_either(cli, task):
    cli(*GCN, f"--data.task={task}")
    cli("fit", "--refit=run", "--run_dir=all")
    assert list(zoo.Run("all").metrics) == ["train/loss"]
    assert "refitted" in cli("test", "--ckpt_path=all", expect=2).stderr
    cli("embed", "--ckpt_path=all", "--output=vectors.csv")
    assert len(pd.read_csv("vectors.csv")) == 34


def test_a_refit_resumes_and_repeats_as_a_refit(cli):
    cli(*GCN)
    cli("fit", "--refit=run", "--trainer.max_epochs=2", "--run_dir=parts")
    cli("fit", "--config=parts/config.yaml", "--trainer.max_epochs=4", "--run_dir=whole")
    cli("fit", "--ckpt_path=parts", "--trainer.max_epochs=4")
    assert zoo.Run("parts").metrics == zoo.Run("whole").metrics
    assert zoo.load("parts").task.calibration == zoo.load("run").task.calibration != {}
    cli("report", "parts")


@pytest.mark.parametrize("flag", ["--model.hidden=4", "--data.scaling=l2", "--ckpt_path=run"])
def test_a_refit_keeps_the_chosen_settings(cli, flag):
    cli(*GCN)
    assert flag.partition("=")[0] in cli("fit", "--refit=run", flag, expect=2).stderr


def test_a_schedule_that_needs_validation_is_refused(cli):
    cli(*GCN, "--lr_scheduler=ReduceLROnPlateau")
    assert "another --lr_scheduler" in cli("fit", "--refit=run", expect=2).stderr
