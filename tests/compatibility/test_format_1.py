"""What version 0.1.0 wrote. Never regenerate these fixtures: later versions must read them."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import datamodules
import zoo
from tests.runs.support import epochs, result

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED = FIXTURES / "format-1"
EXPECTED = FIXTURES / "format-1-expected"
TABLES = FIXTURES / "format-1-tables"
SMALL = ["--data.num_nodes", "60", "--data.num_features", "6", *epochs(6)]


def assert_same_table(one, other, without=()):
    """`one` may have gained columns."""
    expected = pd.read_csv(other).drop(columns=list(without))
    pd.testing.assert_frame_equal(pd.read_csv(one)[expected.columns], expected, atol=1e-4)


def tables(suffix=""):
    return [f"--data.{name}={TABLES / f'{name}{suffix}.csv'}" for name in ("edges", "nodes")]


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
    assert_same_table("again/metrics.csv", STORED / "metrics.csv")


def test_a_table_checkpoint_predicts_on_new_files(cli):
    cli("predict", "--ckpt_path", TABLES / "run", *tables("_next"), "--output", "now.csv")
    assert_same_table("now.csv", TABLES / "predictions.csv")


def test_a_table_run_repeats_and_resumes_with_its_own_settings(cli):
    cli("fit", "--config", TABLES / "run/config.yaml", *tables(), "--run_dir", "again")
    assert_same_table("again/metrics.csv", TABLES / "run/metrics.csv")
    stored, again = result(TABLES / "run"), result("again")
    assert (again["best_epoch"], again["monitor"]) == (stored["best_epoch"], stored["monitor"])
    assert again["metrics"]["test/loss"] == pytest.approx(stored["metrics"]["test/loss"], abs=1e-4)
    shutil.copytree(TABLES / "run", "run")
    cli("fit", "--ckpt_path", "run", *tables(), *epochs(14))
    assert (result("run")["epochs"], result("run")["monitor"]) == (14, stored["monitor"])


def test_a_benchmark_gains_the_run_that_its_release_would_have_made(cli):
    shutil.copytree(FIXTURES / "format-1-benchmark", "b")
    methods = ["--models", "GCN", "MLP", "--datasets", "Synthetic", "--model.hidden", "4"]
    done = cli("bench", *methods, *SMALL, "--seeds", "3", "--output", "b")
    assert "4 of 6 runs are done" in done.stderr
    assert_same_table("b/results.csv", EXPECTED / "benchmark-with-3-seeds.csv", ["seconds"])
    cli("report", "b")


def test_a_study_goes_on_and_its_best_settings_repeat(cli):
    shutil.copytree(FIXTURES / "format-1-study", "s")
    cli("fit", "--config", "s/best.yaml", "--run_dir", "best")
    assert_same_table("best/metrics.csv", EXPECTED / "study-best-metrics.csv")
    before = pd.read_csv("s/trials.csv")
    search = ["--model", "GCN", "--data", "Synthetic", "--trials", "3", "--seeds", "1"]
    cli("tune", *search, *SMALL, "--output", "s")
    after = pd.read_csv("s/trials.csv")
    assert after["state"].tolist() == ["complete"] * 3
    pd.testing.assert_frame_equal(after[:2], before)


@pytest.fixture
def released_plugin(tmp_path, monkeypatch):
    """The example plug-in as released, with the metadata that installing it would write."""
    source = FIXTURES / "format-1-plugin"
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    site = tmp_path / "site"
    shutil.copytree(source / "zoo_example_plugin", site / "zoo_example_plugin")
    info = site / "zoo_example_plugin-0.1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0.1.0\n")
    lines = [
        line
        for group, points in project["entry-points"].items()
        for line in (f"[{group}]", *(f"{name} = {target}" for name, target in points.items()))
    ]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(site)
    yield
    for name in [name for name in sys.modules if name.startswith("zoo_example_plugin")]:
        del sys.modules[name]


@pytest.mark.parametrize("name", ["gin", "gated"])
def test_a_plug_ins_run_predicts_repeats_and_resumes(name, released_plugin, cli):
    stored = FIXTURES / "format-1-plugin-runs" / name
    cli("predict", "--ckpt_path", stored, "--output", "now.csv")
    assert_same_table("now.csv", stored / "predictions.csv")
    cli("fit", "--config", stored / "config.yaml", "--run_dir", "again")
    assert_same_table("again/metrics.csv", stored / "metrics.csv")
    shutil.copytree(stored, "run")
    cli("fit", "--ckpt_path", "run", *epochs(10))
    assert result("run")["epochs"] == 10


def test_the_released_plug_in_still_conforms(released_plugin):
    zoo.testing.check_model("zoo_example_plugin.gin:GIN")
    zoo.testing.check_aggregator("gated")
    zoo.testing.check_datamodule("Cliques")


def test_its_name_is_now_a_built_ins_and_its_runs_outlive_a_new_name(released_plugin, cli):
    error = cli("fit", "--model=GIN", "--data=KarateClub", expect=2).stderr
    assert "both gnn-zoo" in error and "zoo-example-plugin" in error
    (points,) = Path("site").glob("*/entry_points.txt")
    points.write_text(points.read_text().replace("GIN =", "Renamed ="))
    zoo.registry._installed.cache_clear()
    assert zoo.registry.MODELS.load("GIN") is zoo.models.GIN
    model = zoo.load(FIXTURES / "format-1-plugin-runs" / "gin")
    assert type(model).__module__ == "zoo_example_plugin.gin"
