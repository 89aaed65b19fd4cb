"""What release 0.2 wrote. Never regenerate these fixtures: later versions must read them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import zoo

STORED = Path(__file__).parents[1] / "fixtures" / "release-0.2"
EXPECTED = STORED / "expected"
#: The folder that the stored settings name. The README beside the fixtures has the commands.
MADE_IN = "/data/release-0.2"
MODELS = {
    "node-table": "GATv2",
    "regression": "GCN",
    "trees": "Trees",
    "stock-layer": "PyG",
    "link": "GCN",
    "lightgcn": "LightGCN",
    "two-kinds": "GraphSAGE",
    "database": "GraphSAGE",
    "database-trees": "Trees",
    "molecules": "GIN",
    "auto": "Blend",
}
# Other rows show that the stored encoding is used, and not fitted again. LightGCN takes no others.
SCORED = [(run, "first") for run in MODELS] + [(run, "next") for run in MODELS if run != "lightgcn"]
FITTED = [run for run in MODELS if run != "auto"]
SMALL = ["--model.hidden=4", "--model.layers=2", "--trainer.max_epochs=3"]


def files(run, tables="first"):
    """The flags that give a run its files where they lie now."""
    if run == "molecules":
        pytest.importorskip("rdkit")
    settings = yaml.safe_load((STORED / run / "config.yaml").read_text())["data"]["init_args"]
    return [
        f"--data.{name}={STORED / tables / Path(value).name}"
        for name, value in settings.items()
        if str(value).startswith(MADE_IN)
    ]


def assert_same_table(now, then, without=()):
    """`now` may have gained columns."""
    expected = pd.read_csv(then).drop(columns=list(without))
    found = pd.read_csv(now)[expected.columns]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-4)


def read_json(*path):
    return json.loads(Path(*path).read_text())


@pytest.mark.parametrize(("run", "model"), MODELS.items())
def test_a_run_opens_without_its_data(run, model):
    assert type(zoo.load(STORED / run)) is getattr(zoo.models, model)


@pytest.mark.parametrize(("run", "tables"), SCORED)
def test_a_run_predicts_the_same(run, tables, cli):
    top = ["--top_k=2"] if run in ("link", "lightgcn") else []
    cli("predict", "--ckpt_path", STORED / run, *files(run, tables), *top, "--output=now.csv")
    assert_same_table(
        "now.csv", EXPECTED / run / f"{tables}.csv", ["probability"] * (run == "link")
    )


@pytest.mark.parametrize(("run", "tables"), SCORED)
def test_a_run_tests_the_same(run, tables, cli):
    test = ["test", "--ckpt_path", STORED / run, *files(run, tables), "--output=now.json"]
    if tables == "next":
        # That release did not record what a model had learnt from.
        assert "--data.all_new true" in cli(*test, expect=2).stderr
        test.append("--data.all_new=true")
    cli(*test)
    then, now = read_json(EXPECTED, run, f"{tables}.json"), read_json("now.json")["metrics"]
    assert {name: now[name] for name in then} == pytest.approx(then, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("run", FITTED)
def test_a_run_resumes_as_its_release_would_have(run, cli):
    shutil.copytree(STORED / run, "run")
    cli("fit", "--ckpt_path=run", *files(run), "--trainer.max_epochs=5")
    assert read_json("run/result.json")["resumed"]
    assert_same_table("run/metrics.csv", EXPECTED / run / "resumed.csv")


@pytest.mark.parametrize("run", FITTED)
def test_a_runs_config_repeats_it(run, cli):
    cli("fit", "--config", STORED / run / "config.yaml", *files(run), "--run_dir=again")
    # That release scored negative predictions of an amount that is never negative.
    improved = ["val/mse"] * (run == "regression")
    assert_same_table("again/metrics.csv", STORED / run / "metrics.csv", without=improved)
    now, then = (pd.read_csv(each / "metrics.csv") for each in (Path("again"), STORED / run))
    assert (now[improved] < then[improved]).all(axis=None)


def test_a_search_stays_finished_and_goes_on_with_more_minutes(cli):
    shutil.copytree(STORED / "auto", "auto")
    data = ["--data=TableGraph", *files("auto"), "--data.ignore=note", "--data.target=churned"]
    search = ["auto", *data, "--trainer.max_epochs=2", "--run_dir=auto"]
    verdict = read_json("auto/result.json")["graph_gain"]["sentence"]
    assert verdict.split() == cli(*search, "--minutes=0.08").stdout.split("\n\n")[-2].split()
    assert_same_table("auto/leaderboard.csv", STORED / "auto/leaderboard.csv")

    cli(*search, "--minutes=10")
    then, now = (
        pd.read_csv(folder / "auto/leaderboard.csv", index_col="model")
        for folder in (STORED, Path())
    )
    tried = then.index[then["epochs"] > 0].drop("Blend", errors="ignore")
    assert (now["epochs"] > 0).sum() > (then["epochs"] > 0).sum()
    # The seconds show that the earlier candidates were kept, and not trained again.
    kept = ["val/loss", "epochs", "seconds"]
    pd.testing.assert_frame_equal(now.loc[tried, kept], then.loc[tried, kept], check_dtype=False)
    cli("predict", "--ckpt_path=auto", "--output=now.csv")
    assert len(pd.read_csv("now.csv")) == 60


def test_a_benchmark_gains_the_runs_that_its_release_would_have_made(cli):
    shutil.copytree(STORED / "benchmark", "b")
    shutil.copytree(STORED / "first", "first")  # A benchmark knows its tables by their paths.
    data = ["--datasets=TableGraph", "--data.target=churned"]
    data += ["--data.edges=first/edges.csv", "--data.nodes=first/nodes.parquet"]
    done = cli("bench", "--models", "GraphSAGE", "MLP", *data, *SMALL, "--seeds=3", "--output=b")
    assert "4 of 6 runs are done" in done.stderr
    assert_same_table("b/results.csv", EXPECTED / "benchmark.csv", without=["seconds"])


def test_a_study_gains_a_trial_and_its_best_settings_repeat(cli):
    shutil.copytree(STORED / "study", "s")
    cli("fit", "--config=s/best.yaml", "--run_dir=best")
    assert_same_table("best/metrics.csv", EXPECTED / "study-best.csv")
    data = ["--data=Synthetic", "--data.num_nodes=60", "--data.num_features=6"]
    cli("tune", "--model=GCN", *data, *SMALL, "--seeds=1", "--trials=3", "--output=s")
    then, now = pd.read_csv(STORED / "study/trials.csv"), pd.read_csv("s/trials.csv")
    assert now["state"].tolist() == ["complete"] * 3
    pd.testing.assert_frame_equal(now.loc[:1, then.columns], then)
