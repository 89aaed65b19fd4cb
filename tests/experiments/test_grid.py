from pathlib import Path

import pytest
import yaml

import zoo
from datamodules import UsageError
from tests.experiments.support import TINY, read_csv

BENCH = ["bench", "--datasets", "Synthetic", "--output", "out", "--seeds", 1, *TINY]


def test_a_grid_names_its_rows_by_what_differs_and_may_grow(cli):
    command = [*BENCH, "--models", "GraphSAGE", "GCN", "--grid"]
    cli(*command, "{model.aggregator: [mean], hidden: [7]}")
    assert read_csv("out/results.csv")["model"].tolist() == ["GraphSAGE", "GCN"]
    done = cli(*command, "{model.aggregator: [mean, max], hidden: [7]}")
    assert "2 of 3 runs are done" in done.stderr
    runs = read_csv("out/results.csv")
    names = ["GraphSAGE (aggregator=mean)", "GraphSAGE (aggregator=max)", "GCN"]
    assert runs["model"].tolist() == names
    assert runs["grid.model.aggregator"].tolist()[:2] == ["mean", "max"]
    used = [yaml.safe_load(Path("out", run, "config.yaml").read_text()) for run in runs["run"]]
    used = [config["model"]["init_args"] for config in used]
    assert [each.get("aggregator") for each in used] == ["mean", "max", None]
    assert {each["hidden"] for each in used} == {7}
    assert sorted(read_csv("out/summary.csv")["method"]) == sorted(names)


def test_python_crosses_options_that_a_model_cannot_do_without():
    grid = {"model.conv": ["SAGEConv"], "data.fanout": [[1], [-1]]}
    data = {"class_path": "Synthetic", "num_nodes": 60}
    runs = zoo.bench("PyG", data, grid=grid, seeds=1, trainer={"max_epochs": 1})
    assert [name.rpartition("(")[2] for name in runs["model"]] == ["fanout=[1])", "fanout=[-1])"]
    assert runs["test/loss"].nunique() == 2
    with pytest.raises(UsageError, match="list of values"):
        zoo.bench("GCN", data, grid={"hidden": 8})


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("{model.hiden: [1, 2]}", "model.hidden"),
        ("{hidden: [8, 0]}", "at least 1"),
        ("{hidden: [8, 8]}", "twice"),
        ("{model: [GCN, MLP]}", "--models"),
        ("{seed: [1, 2]}", "--seeds"),
        ("{trainer.max_epochs: [1, 2]}", "Give only one"),
        ("[1, 2]", "a mapping"),
        (f"{{hidden: {[*range(1, 41)]}, layers: {[*range(1, 41)]}}}", "limit is 1,000"),
    ],
)
def test_a_wrong_grid_is_refused_before_any_run(cli, grid, message):
    assert message in cli(*BENCH, "--models", "GCN", "--grid", grid, expect=2).stderr
    assert not Path("out").exists()
