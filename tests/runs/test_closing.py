import re

import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, mean_absolute_error

import datamodules
from tests.runs.support import SAMPLED, SMALL, epochs, result
from zoo.registry import TASKS
from zoo.runs import closing, display
from zoo.tasks import Metric


def row(output, name):
    return re.search(rf"^{name}  +(.*)", output, re.MULTILINE)[1].split()


def predicted_training_nodes(cli, **options):
    cli("predict", "--ckpt_path=run", "--output=p.csv")
    target = datamodules.Synthetic(num_nodes=80, num_features=6, **options).graph.target
    return pd.read_csv("p.csv").assign(true=target).query("split == 'train'")


@pytest.mark.parametrize(
    ("task", "flags", "name", "reference"),
    [
        ("classification", [], "acc", accuracy_score),
        ("regression", SAMPLED, "mae", mean_absolute_error),
    ],
)
def test_training_scores_are_those_of_the_kept_weights(cli, task, flags, name, reference):
    shown = cli("fit", *SMALL, "--data.task", task, *flags, *epochs(8), "--run_dir=run").stdout
    train, outcome = predicted_training_nodes(cli, task=task), result("run")
    score = outcome["metrics"][f"train/{name}"]
    assert score == pytest.approx(reference(train["true"], train["prediction"]), rel=1e-5)
    assert row(shown, name)[0] == f"{score:.4f}" and "the one with the best val/" in shown
    assert row(shown, "nodes")[:3] == ["48", "16", "16"] and len(train) == 48
    history = pd.read_csv("run/metrics.csv", index_col="epoch")
    assert list(history.filter(like="train/")) == ["train/loss"]
    kept = history["train/loss"][outcome["best_epoch"]]
    assert outcome["metrics"]["train/loss"] == pytest.approx(kept)
    assert row(cli("test", "--ckpt_path=run").stdout, "nodes")[0] == "16"


def test_many_training_nodes_are_sampled_and_the_table_says_so(cli, monkeypatch):
    monkeypatch.setattr(closing, "MAX_TRAINING_ITEMS", 7)
    shown = cli("fit", *SMALL, *epochs(2), "--keep=last", "--run_dir=run").stdout
    assert row(shown, "nodes")[0] == "7" and "a sample of the 48" in shown
    right = 7 * result("run")["metrics"]["train/acc"]
    assert right == pytest.approx(round(right), abs=1e-5) and right > 0
    assert "kept epoch 1, the last" in shown


def test_links_are_counted_as_links_and_have_no_training_scores(cli):
    sizes = ["--data.task=link", "--data.val_size=9", "--data.test_size=12"]
    shown = cli("fit", *SMALL, *sizes, *epochs(2)).stdout
    assert row(shown, "links")[:3] == row(shown, "non-links")[:3] == ["-", "9", "12"]
    assert row(shown, "auroc")[0] == "-" and "no other scores" in shown


@pytest.mark.parametrize(
    "task",
    ["classification", "regression", "multilabel", "multioutput", "embedding", "link", "ranking"],
)
def test_every_metric_says_what_it_is(task):
    assert [name for name, metric in TASKS.load(task).metrics.items() if not metric.about] == []


def test_a_metric_without_a_description_keeps_its_row(capsys):
    class Own(TASKS.load("classification")):
        luck = Metric(True)

    task = Own(datamodules.KarateClub().spec)
    display.show_metrics({"metrics": {"val/luck": 0.5, "val/ap": 0.25}, "scored": {}}, task)
    shown = capsys.readouterr().out
    assert row(shown, "luck") == ["0.5000"] and "average precision" in shown
