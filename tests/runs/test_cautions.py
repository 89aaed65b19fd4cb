"""A result that means nothing says so, and one that does is left in peace."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import mean_squared_error, r2_score, roc_auc_score
from torch_geometric.data import Data

import zoo
from tests.runs.support import epochs, result

TABLES = ["--data=TableGraph", "--data.edges=e.csv", "--data.nodes=n.csv", "--data.target=y"]
FIT = ["fit", *TABLES, "--run_dir=run"]


def write(target, nodes=600):
    rng = np.random.default_rng(0)
    a, noise = rng.normal(size=(2, nodes))
    edges = pd.DataFrame(rng.integers(nodes, size=(3 * nodes, 2)), columns=["source", "target"])
    edges.to_csv("e.csv", index=False)
    table = pd.DataFrame({"id": range(nodes), "a": a, "y": target(a, noise)})
    table.to_csv("n.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("target", "nodes", "words"),
    [
        (lambda a, noise: noise > 0, 600, "no better than a constant: an AUROC"),
        (lambda a, noise: noise, 600, "no better than a constant: its R²"),
        (lambda a, noise: a > 0, 60, "too few nodes (12)"),
        (lambda a, noise: a > 1.7, 600, "outside its commonest class"),
        (lambda a, noise: a > 0, 600, None),
        (lambda a, noise: a + noise, 600, None),
    ],
)
def test_fit_and_test_say_so_in_both_places(target, nodes, words, cli):
    write(target, nodes)
    fitted = cli(*FIT, "--model=MLP", *epochs(20))
    tested = cli("test", "--ckpt_path=run", "--output=again.json")
    said = result("run")["warnings"]
    assert said == json.loads(Path("again.json").read_text())["warnings"]
    assert words in " ".join(said) if words else not said
    for done in (fitted, tested):
        assert [line[14:] for line in done.stderr.splitlines() if "warning" in line] == said


def test_a_rare_class_keeps_an_epoch_that_ranks_it(cli):
    table = write(lambda a, noise: a + 1.5 * noise > 3, 4000)
    cli(*FIT, "--model=GraphSAGE", *epochs(30))
    cli("predict", "--ckpt_path=run", "--output=p.csv")
    test = pd.read_csv("p.csv").query("split == 'test'")
    possible = roc_auc_score(table.y[test.node_id], table.a[test.node_id])
    assert result("run")["metrics"]["test/auroc"] > possible - 0.04
    assert "zoo predict --threshold" in result("run")["warnings"][-1]


@pytest.mark.parametrize(
    ("signal", "options"), [(0, []), (20, []), (20, ["--data.log_target=true"])]
)
def test_scores_and_predictions_keep_a_large_targets_digits(signal, options, cli):
    table = write(lambda a, noise: 1.7e9 + signal * a + 5 * noise)
    cli(*FIT, "--model=MLP", *options, *epochs(80))
    cli("predict", "--ckpt_path=run", "--output=p.csv")
    test, metrics = pd.read_csv("p.csv").query("split == 'test'"), result("run")["metrics"]
    both = table.y[test.node_id], test.prediction
    assert metrics["test/r2"] == pytest.approx(r2_score(*both), abs=1e-4)
    assert metrics["test/mse"] == pytest.approx(mean_squared_error(*both), rel=1e-4)
    assert metrics["test/r2"] > 0.85 if signal else abs(metrics["test/r2"]) < 0.1
    cli("export", "--ckpt_path=run", "--output=m.pt2")


def test_small_scores_are_not_shown_as_zero(cli):
    write(lambda a, noise: 1e-6 * noise)
    shown = cli(*FIT, "--model=Constant").stdout
    assert f"{result('run')['metrics']['test/mse']:.3e}" in shown


def test_a_fault_of_the_data_is_said_before_training_and_recorded(cli):
    table = write(lambda a, noise: a > 0)
    cli(*FIT, "--model=MLP", *epochs(20))
    table.assign(a=1000 * table.a).to_csv("grams.csv", index=False)
    new = ["--ckpt_path=run", "--data.nodes=grams.csv"]
    assert "'a'" in cli("predict", *new, "--output=p.csv", expect=2).stderr
    cli("test", *new, "--data.accept_drift=true", "--output=again.json")
    assert "'a'" in json.loads(Path("again.json").read_text())["warnings"][0]

    graph = Data(torch.rand(40, 2), torch.tensor([[0], [1]]), y=torch.arange(40) % 2)
    graph.train_mask = graph.val_mask = graph.test_mask = torch.ones(40, dtype=torch.bool)
    with pytest.raises(zoo.UsageError, match="overlap"):
        zoo.fit("MLP", graph, trainer={"max_epochs": 1}, quiet=True)


@pytest.mark.parametrize("adapt", [False, True])
def test_huge_edge_weights_are_named_and_no_checkpoint_is_promised(adapt, cli):
    write(lambda a, noise: a > 0)
    pd.read_csv("e.csv").assign(w=1e30).to_csv("e.csv", index=False)
    flags = ["--model=VanillaGNN", "--data.weight_column=w", f"--data.adapt={adapt}"]
    said = cli(*FIT, *flags, *epochs(3), expect=1).stderr
    assert (
        "edge weights reach 1e+30" in said and "model.lr" not in said and "checkpoint" not in said
    )
