import json

import numpy as np
import pytest
from lightning.pytorch import Trainer, seed_everything
from sklearn.metrics import confusion_matrix, roc_auc_score

from datamodules.datasets.synthetic import Synthetic
from zoo.models.gcn import GCN
from zoo.outputs.pictures import by_degree, confusion, misranked
from zoo.tracking import diagnostics, figures


def scored(task, **options):
    seed_everything(0)
    model, data = GCN(), Synthetic(num_nodes=150, task=task, **options)
    trainer = Trainer(max_epochs=2, logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(model, datamodule=data)
    return model, data, trainer.test(model, datamodule=data)[0]


@pytest.mark.parametrize(
    ("task", "error"),
    [
        ("classification", lambda metrics: 1 - metrics["test/acc"]),
        ("regression", lambda metrics: metrics["test/mae"]),
        # Held-out links that passed messages would make this error too low.
        ("link", lambda metrics: 1 - metrics["test/auroc"]),
    ],
)
def test_errors_by_degree_add_up_to_the_test_metric(task, error):
    model, data, metrics = scored(task)
    picture = diagnostics.diagnose(model, data, tested=True)["error_by_degree"]
    mean = np.average(picture["errors"], weights=picture["counts"])
    assert mean == pytest.approx(error(metrics), abs=1e-3)


@pytest.mark.parametrize("task", ["classification", "regression", "link", "embedding"])
def test_every_task_has_all_pictures_within_the_limits(task, monkeypatch):
    monkeypatch.setattr(diagnostics, "MAX_ITEMS", 20)
    monkeypatch.setattr(diagnostics, "MAX_POINTS", 10)
    model, data, _ = scored(task, fanout=[3, 3])
    pictures = json.loads(json.dumps(diagnostics.diagnose(model, data, True), allow_nan=False))
    own = ("precision_recall", "reliability") if task == "classification" else ()
    assert tuple(pictures) == diagnostics.NAMES + own
    assert pictures["predictions"]["scope"].startswith("20 of ")
    assert len(pictures["embedding"]["points"]) == 10
    assert b"<svg" in figures.draw(pictures["predictions"], "svg")


def test_an_untested_run_shows_no_test_node():
    model, data, _ = scored("classification")
    pictures = diagnostics.diagnose(model, data, tested=False)
    target, val = data.graph.target, data.parts.val
    expected = confusion_matrix(target[val], model.predict(data)[val], labels=range(4))
    assert pictures["predictions"]["counts"] == expected.tolist()
    assert pictures["embedding"]["classes"] == np.delete(target, data.parts.test).tolist()


def test_rare_classes_are_merged():
    true = np.array([*range(50), 40, 40])
    picture = confusion(true, true, [f"c{n}" for n in range(50)])
    assert picture["names"][-2:] == ["c40", "(31 others)"]
    assert np.diag(picture["counts"]).tolist() == [1] * 18 + [3, 31]


def test_degrees_fall_into_powers_of_two():
    picture = by_degree(np.array([0, 1, 2, 3, 8, 15]), np.arange(6.0), "error")
    assert picture["bins"] == ["0", "1", "2–3", "8–15"]
    assert picture["errors"] == [0, 1, 2.5, 4.5]


def test_tied_scores_count_half():
    rng = np.random.default_rng(0)
    scores, positive = rng.integers(4, size=50), rng.random(50) < 0.4
    errors = misranked(scores, positive)
    assert errors.mean() == pytest.approx(1 - roc_auc_score(positive, scores))
