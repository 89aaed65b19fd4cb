"""A run folder written by version 0.1.0. Never regenerate it: later versions must read it."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import datamodules
import zoo
from tests.runs.support import epochs, result

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"


def test_it_loads_and_predicts_the_stored_values(cli):
    expected = pd.read_csv(STORED / "predictions.csv")
    cli("predict", "--ckpt_path", STORED, "--output", "now.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), expected, atol=1e-5)
    classes = zoo.load(STORED).predict(datamodules.Synthetic(num_nodes=60, num_features=6))
    assert classes.tolist() == expected["prediction"].tolist()


def test_it_gives_the_stored_scores(cli):
    cli("test", "--ckpt_path", STORED, "--output", "now.json")
    stored = {name: value for name, value in result(STORED)["metrics"].items() if "test/" in name}
    now = json.loads(Path("now.json").read_text())["metrics"]
    assert {name: now[name] for name in stored} == pytest.approx(stored, abs=1e-5)


def test_it_resumes_and_its_config_runs(cli):
    shutil.copytree(STORED, "run")
    cli("fit", "--ckpt_path", "run", *epochs(18))
    assert result("run")["epochs"] == 18
    assert Path("run/metrics.csv").read_text().startswith((STORED / "metrics.csv").read_text())
    cli("fit", "--config", STORED / "config.yaml", "--run_dir", "again")
    assert result("again")["epochs"] == 16
