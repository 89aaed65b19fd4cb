"""Predicted amounts are expected values."""

import numpy as np
import pytest
import torch
from sklearn.metrics import d2_tweedie_score, mean_tweedie_deviance
from torch_geometric.data import Data

import zoo
from datamodules import PyGDataset
from zoo.models import MLP, Blend, Trees
from zoo.tasks.amounts import balance

COUNT = 3000
PART = torch.arange(COUNT) % 4


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def spending():
    """Mostly zeros and a long tail, and each node's true expected value."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(COUNT, 2))
    rate = 0.2 * np.exp(x[:, 0])
    y = rng.gamma(2.0 * rng.poisson(rate), 50)
    data = Data(x=torch.tensor(x).float(), y=torch.tensor(y), edge_index=torch.tensor([[0], [1]]))
    data.train_mask, data.val_mask, data.test_mask = PART < 2, PART == 2, PART == 3
    return data, 100 * rate


def fit(model, data, epochs=30, **options):
    data = PyGDataset(data, **options)
    return zoo.fit(model, data, trainer={"max_epochs": epochs}, quiet=True)


@pytest.mark.parametrize("log", [None, True, False])
@pytest.mark.parametrize("model", [lambda: Trees(hops=0), MLP], ids=["trees", "network"])
def test_predictions_add_up_and_are_never_negative(model, log):
    data, expected = spending()
    run = fit(model(), data, log_target=log)
    predicted, true = run.model.predict(data).double().numpy(), data.y[data.test_mask].numpy()
    assert predicted.min() >= 0
    assert predicted.sum() == pytest.approx(expected.sum(), rel=0.1)
    predicted = predicted[data.test_mask.numpy()]
    assert run.metrics["test/predicted_total"] == pytest.approx(predicted.sum(), rel=1e-4)
    assert run.metrics["test/real_total"] == pytest.approx(true.sum(), rel=1e-4)
    if log is not False:
        unit = data.y[data.train_mask].mean().item()
        raw = predicted / run.model.task.calibration["balance"]
        loss = mean_tweedie_deviance(true / unit, raw / unit, power=1.5)
        assert run.metrics["test/loss"] == pytest.approx(loss, rel=1e-4)
        explained = d2_tweedie_score(true, predicted, power=1.5)
        assert run.metrics["test/d2"] == pytest.approx(explained, rel=1e-4)


def test_without_validation_the_training_total_is_met():
    data, _ = spending()
    data.val_mask = torch.zeros(COUNT, dtype=torch.bool)
    predicted = zoo.load(fit(Trees(hops=0), data, epochs=5).dir).predict(data)
    assert predicted[PART < 2].sum().item() == pytest.approx(data.y[PART < 2].sum().item(), 1e-4)


def test_a_blend_adds_up():
    data, expected = spending()
    members = [
        {"model": name, "settings": {}, "weight": 0.5, "run": str(fit(kind(), data).dir)}
        for name, kind in {"MLP": MLP, "Trees": Trees}.items()
    ]
    run = fit(Blend(members), data, epochs=1)
    assert run.model.predict(data).sum() == pytest.approx(expected.sum(), rel=0.1)
    assert run.metrics["test/coverage"] == pytest.approx(0.9, abs=0.04)


def test_each_of_several_amounts_gets_the_loss_that_suits_it():
    data, expected = spending()
    data.y = torch.stack([data.y, data.x[:, 1].double()], 1)
    run = fit(Trees(hops=0), data)
    assert [each["log_target"] for each in run.model.spec.targets] == [True, False]
    spent, signed = zoo.load(run.dir).predict(data).T
    assert spent.sum() == pytest.approx(expected.sum(), rel=0.1)
    assert spent.min() >= 0 > signed.min()
    name, true = run.model.spec.targets[0]["name"], data.y[data.test_mask, 0]
    assert run.metrics[f"test/real_total_{name}"] == pytest.approx(float(true.sum()), rel=1e-4)


def test_a_negative_test_amount_changes_no_prediction():
    data, _ = spending()
    before = fit(Trees(hops=0), data, epochs=2).model.predict(data)
    data.y[3] = -0.01
    assert torch.equal(fit(Trees(hops=0), data, epochs=2).model.predict(data), before)


def test_totals_follow_validation_only_beyond_luck():
    true = torch.tensor([0.0, 4.0]).repeat(5000)
    assert balance(torch.full((10_000,), 4.0), true) == pytest.approx(0.5, abs=0.001)
    assert balance(torch.full((4,), 4.0), true[:4]) == 1
