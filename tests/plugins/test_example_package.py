"""Installs the example with pip, and uses it from other processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.forked import in_another_process

EXAMPLE = Path(__file__).parents[2] / "examples" / "zoo-example-plugin"
QUICK = ("--trainer.max_epochs", "15", "--run_dir", "run")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--disable-pip-version-check"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir", *offline]
    subprocess.run([*pip, "--target", target, EXAMPLE], check=True)
    return target


@pytest.fixture
def python(site):
    def run(*args):
        path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
        done = subprocess.run(
            [sys.executable, *args],
            env=os.environ | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def metrics(path):
    return json.loads(Path(path).read_text())["metrics"]


def test_list_names_the_provider(python):
    lines = python("-m", "zoo", "list").splitlines()
    provided = {line.split()[0] for line in lines if "zoo-example-plugin" in line}
    assert provided == {"gated", "SimpleGIN", "Cliques", "focal"}


def test_the_aggregator_trains_and_its_checkpoint_needs_the_package(site, cli):
    model = ("--model", "GraphSAGE", "--model.aggregator", "gated")
    in_another_process(["fit", *model, "--data", "KarateClub", *QUICK], path=[site])
    in_another_process(["test", "--ckpt_path", "run", "--output", "again.json"], path=[site])
    trained = metrics("run/result.json")["test/loss"]
    assert metrics("again.json")["test/loss"] == pytest.approx(trained)
    error = cli("test", "--ckpt_path", "run", expect=2).stderr
    assert "pip install zoo-example-plugin" in error


def test_the_model_learns_the_data_set(site, cli):
    fit = ["fit", "--model", "simplegin", "--data", "cliques", "--data.size", "30", *QUICK]
    in_another_process(fit, path=[site])
    assert metrics("run/result.json")["test/acc"] > 0.9
    assert "pip install zoo-example-plugin" in cli("test", "--ckpt_path", "run", expect=2).stderr


def test_the_task_ranks_a_benchmark_by_its_own_metric(site, cli):
    methods = ("--models", "MLP", "GCN", "--datasets", "Cliques", "--data.task", "focal")
    in_another_process(["bench", *methods, "--seeds", 2, *QUICK[:2], "--output=b"], path=[site])
    runs, summary = pd.read_csv("b/results.csv"), pd.read_csv("b/summary.csv")
    means = runs.groupby("model")["test/worst_recall"].mean()
    assert summary["metric"].tolist() == ["test/worst_recall"] * 2
    assert summary["method"].tolist() == ["GCN", "MLP"]
    assert summary["mean"].tolist() == pytest.approx([means["GCN"], means["MLP"]])
    error = cli("test", "--ckpt_path", Path("b", runs["run"][0]), expect=2).stderr
    assert "pip install zoo-example-plugin" in error


def test_the_package_passes_its_own_conformance_tests(python):
    tests = EXAMPLE / "test_conformance.py"
    assert "3 passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", tests)
