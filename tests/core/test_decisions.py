"""Calibrated probabilities, the positive class, thresholds and conformal intervals."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import average_precision_score, log_loss, mean_squared_error, roc_auc_score
from torchmetrics.functional.classification import multiclass_calibration_error

import zoo
from datamodules import Synthetic
from tests.runs.support import SMALL, epochs, read, result
from zoo.tasks.calibration import error_bound, errors_needed, fit_errors, fit_temperature

# A small network that is stopped early ranks the nodes well, but is far too unsure of them.
TIMID = ["--model.lr=0.001", "--model.layers=2", "--model.hidden=64", "--model.norm=none"]
TIMID += ["--model.residual=false", "--model.head=false", "--model.degree_features=false"]
TIMID += ["--keep=last"]


def drawn(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize("temperature", [0.05, 1, 300])
def test_a_planted_temperature_is_found(temperature):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(20_000, 4))
    found = fit_temperature(logits * temperature, drawn(logits, rng))
    assert found == {"temperature": pytest.approx(temperature, rel=0.03)}


@pytest.mark.parametrize("count", [1, 3, 30])
@pytest.mark.parametrize("right", [True, False])
def test_few_nodes_all_right_or_all_wrong_give_no_certainty(count, right):
    scores = np.tile([[1.0, -1.0, -np.inf]], (count, 1))
    found = fit_temperature(scores, np.full(count, 0 if right else 1))
    confidence = softmax(scores[0] / found["temperature"])[0]
    assert 0.5 < confidence < (count + 2) / (count + 3) + 0.1 and confidence < 0.99


@given(st.integers(1, 5_000), st.floats(0.01, 0.999))
def test_the_bound_is_the_conformal_quantile(count, level):
    bound = error_bound(fit_errors(np.arange(count, 0.0, -1)), level)
    assert (bound is None) == (count < errors_needed(level))
    if bound is not None:
        assert -1e-6 <= bound - (count + 1) * level < 1 + 3 * (count > 2_000)


@pytest.fixture
def fit(cli):
    """Trains on a table with a rare class, three grades and a long-tailed amount."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=3_000)
    table = pd.DataFrame({"id": np.arange(len(x)), "x": x})
    table["rare"] = np.where(2 * x - 3.5 + rng.logistic(size=len(x)) > 0, "yes", "no")
    table["grade"] = np.array(list("abc"))[drawn(x[:, None] * [-2, 0, 2], rng)]
    table["amount"] = np.expm1(6 + x + 0.4 * rng.normal(size=len(x)))
    table["flag"], table["bit"] = table["rare"] == "yes", 1 * (table["rare"] == "yes")
    table["half"] = np.where(
        rng.random(len(x)) < 0.3, None, 1 * (rng.logistic(size=len(x)) < 4 * x)
    )
    table["size"] = np.where(rng.random(len(x)) < 0.3, np.nan, x + 0.1 * rng.normal(size=len(x)))
    table["scarce"] = table["x"].where(table["id"] < 25)
    table.to_csv("nodes.csv", index=False)
    Path("edges.csv").write_text("a,b\n0,1\n")
    files = ["--data=TableGraph", "--data.nodes=nodes.csv", "--data.edges=edges.csv"]

    def run(target, *flags, run_dir="run", expect=0):
        flags = ["--data.features=x", f"--data.target={target}", *epochs(25), *flags]
        done = cli("fit", "--model=MLP", *files, *flags, "--run_dir", run_dir, expect=expect)
        if expect:
            return done
        if "," in target:
            return predicted(cli, run_dir).join(table[target.split(",")])
        return predicted(cli, run_dir).assign(true=table[target])

    return run


def predicted(cli, run, *flags):
    cli("predict", "--ckpt_path", run, "--output", "out.csv", *flags)
    return pd.read_csv("out.csv")


def test_calibration_changes_no_class_and_lowers_the_error(fit):
    slow = [*TIMID, "--monitor=val/loss"]
    table, raw = fit("grade", *slow), fit("grade", *slow, "--calibrate=false", run_dir="raw")
    assert table["prediction"].equals(raw["prediction"])
    assert Path("run/metrics.csv").read_text() == Path("raw/metrics.csv").read_text()
    scores, before = result("run")["metrics"], result("raw")["metrics"]
    assert (scores["test/acc"], scores["test/loss"]) == (before["test/acc"], before["test/loss"])
    assert scores["test/ece"] < 0.06 and scores["test/ece"] < before["test/ece"] / 2
    test = table[table["split"] == "test"]
    chances, true = test.filter(like="prob_").to_numpy(), pd.factorize(test["true"], sort=True)[0]
    expected = multiclass_calibration_error(torch.tensor(chances), torch.tensor(true), 3)
    assert scores["test/ece"] == pytest.approx(float(expected), abs=1e-5)
    expected = roc_auc_score(true, chances, multi_class="ovr")
    assert scores["test/auroc"] == pytest.approx(expected, abs=1e-5)
    assert read("run/last.ckpt")["calibration"] == read("run/best.ckpt")["calibration"]
    assert "calibration" not in read("raw/best.ckpt")


def test_class_weights_move_the_prediction_but_not_the_probability(fit):
    flags = ["--data.class_weights=true", "--monitor=val/loss"]
    table, raw = fit("rare", *flags), fit("rare", *flags, "--calibrate=false", run_dir="raw")
    share = (table["true"] == "yes").mean()
    assert (raw["prediction"] == "yes").mean() > 2 * share
    assert raw["prob_yes"].mean() == pytest.approx(share, abs=0.015)
    assert table["prob_yes"].mean() == pytest.approx(share, abs=0.015)
    assert table["prediction"].equals(raw["prediction"])
    assert result("run")["metrics"]["test/auroc"] == result("raw")["metrics"]["test/auroc"]


@pytest.mark.parametrize(("target", "positive"), [("rare", "no"), ("grade", "b")])
def test_the_positive_class_has_the_areas_and_the_threshold(target, positive, fit, cli):
    table = fit(target, "--data.positive", positive.upper())
    test, scores = table[table["split"] == "test"], result("run")["metrics"]
    for name, area in (("ap", average_precision_score), ("auroc", roc_auc_score)):
        expected = area(test["true"] == positive, test[f"prob_{positive}"])
        assert scores[f"test/{name}"] == pytest.approx(expected, abs=1e-4)
    chances = table.filter(like="prob_").rename(columns=lambda name: name[5:])
    for cut in (0, 0.3, 0.8):
        others = chances.drop(columns=positive).idxmax(axis=1)
        expected = others.mask(chances[positive] >= cut, positive)
        assert predicted(cli, "run", "--threshold", cut)["prediction"].tolist() == expected.tolist()
    other = chances.columns[-1]
    cut = predicted(cli, "run", "--threshold=0.2", "--data.positive", other)
    assert (cut["prediction"] == other).equals(chances[other] >= 0.2)


@pytest.mark.parametrize(("target", "positive"), [("flag", "false"), ("bit", "0")])
def test_truth_values_and_numbers_name_classes(target, positive, fit):
    fit(target, "--data.positive", positive, *epochs(1))
    assert zoo.load("run").task.positive == 0


def test_python_export_and_a_resumed_run_agree_with_the_table(cli):
    flags = [*SMALL, "--data.class_weights=true", "--data.positive=2"]
    cli("fit", *flags, *epochs(8), "--run_dir=run")
    table, model = predicted(cli, "run", "--threshold=0.2"), zoo.load("run")
    data, chances = Synthetic(80, None, 6), torch.tensor(table.filter(like="prob_").values).float()
    torch.testing.assert_close(model.predict(data, probabilities=True), chances)
    assert model.predict(data, threshold=0.2).tolist() == table["prediction"].tolist()
    cli("export", "--ckpt_path=run", "--output=m.pt2")
    inputs = torch.tensor(data.graph.features), torch.tensor(data.graph.edges).long()
    torch.testing.assert_close(torch.export.load("m.pt2").module()(*inputs), chances)
    torch.testing.assert_close(model.as_module()(*inputs).softmax(1), chances)

    cli("fit", *flags, *epochs(4), "--run_dir=halves")
    cli("fit", "--ckpt_path=halves", *epochs(8))
    assert read("halves/best.ckpt")["calibration"] == read("run/best.ckpt")["calibration"]


@pytest.mark.parametrize("log", ["false", "true"])
def test_intervals_hold_their_level(log, fit, cli):
    table = fit("amount", "--data.log_target", log, "--coverage=0.8")
    for level in (0.8, 0.95):
        flags = ["--coverage", level] * (level != 0.8)
        table = predicted(cli, "run", *flags).assign(true=table["true"])
        assert table["prediction"].between(table["lower"], table["upper"]).all()
        inside = table["true"].between(table["lower"], table["upper"]).groupby(table["split"])
        assert inside.mean()["val"] == pytest.approx(level, abs=0.004)
        assert inside.mean()["test"] == pytest.approx(level, abs=0.06)
        cli("test", "--ckpt_path=run", "--output=now.json", *flags)
        scores = json.loads(Path("now.json").read_text())["metrics"]
        assert scores["test/coverage"] == pytest.approx(inside.mean()["test"])
    reach = table["upper"] - table["prediction"]
    if log == "true":
        reach = (table["upper"] ** 0.5 - table["prediction"] ** 0.5) / table["prediction"] ** 0.25
    # Only the one in ten that lie furthest from the training inputs get more.
    assert np.isclose(reach, reach.min(), rtol=1e-3).mean() == pytest.approx(0.9, abs=0.03)
    cli("report", "run")
    constant = json.loads(Path("run/diagnostics.json").read_text())["constant"]
    train, test = (table["true"][table["split"] == part] for part in ("train", "test"))
    mean = train.mean()
    assert constant["test/mse"] == pytest.approx(mean_squared_error(test, test * 0 + mean), 1e-4)


@pytest.mark.parametrize("weights", ["false", "true"])
def test_each_of_several_labels_is_calibrated_and_takes_the_threshold(weights, fit, cli):
    flags = [*TIMID, "--data.class_weights", weights]
    table, raw = (
        fit("bit,half", *flags),
        fit("bit,half", *flags, "--calibrate=false", run_dir="raw"),
    )
    assert table.filter(like="prediction").equals(raw.filter(like="prediction"))
    cut, errors = predicted(cli, "run", "--threshold=0.2"), []
    for name in ("bit", "half"):
        rows = (table["split"] == "test") & table[name].notna()
        true, chances = table[name][rows].astype(int), table[f"prob_{name}"][rows]
        assert log_loss(true, chances) < 0.9 * log_loss(true, raw[f"prob_{name}"][rows])
        both = torch.tensor(np.stack([1 - chances, chances], 1))
        errors.append(multiclass_calibration_error(both, torch.tensor(true.to_numpy()), 2))
        assert (cut[f"prediction_{name}"] == 1).equals(table[f"prob_{name}"] >= 0.2)
    assert result("run")["metrics"]["test/ece"] == pytest.approx(np.mean(errors), abs=1e-4)
    if weights == "true":
        assert table["prob_bit"].mean() == pytest.approx(table["bit"].mean(), abs=0.02)
    refused = cli("predict", "--ckpt_path=run", "--output=o.csv", "--data.positive=0", expect=2)
    assert "for one target" in refused.stderr


def test_each_of_several_amounts_has_its_own_intervals(fit, cli):
    table, shares = fit("amount,size,scarce", "--coverage=0.85"), []
    for name in ("amount", "size"):
        known = table.dropna(subset=name)
        inside = known[name].between(known[f"lower_{name}"], known[f"upper_{name}"])
        shares.append(inside.groupby(known["split"]).mean())
        assert shares[-1]["val"] == pytest.approx(0.85, abs=0.005)
    expected = np.mean([share["test"] for share in shares])
    assert result("run")["metrics"]["test/coverage"] == pytest.approx(expected)
    assert "lower_scarce" not in table and "lower_scarce" in predicted(cli, "run", "--coverage=0.5")
    refused = cli("predict", "--ckpt_path=run", "--output=o.csv", "--coverage=0.9", expect=2)
    assert "For 'scarce'" in refused.stderr
    cli("report", "run")
    constant = json.loads(Path("run/diagnostics.json").read_text())["constant"]
    train, test = (table[table["split"] == part] for part in ("train", "test"))
    errors = [(test[name] - train[name].mean()).abs().mean() for name in table.columns[-3:]]
    assert constant["test/mae"] == pytest.approx(np.mean(errors), rel=1e-4)


def test_too_few_validation_nodes_give_no_intervals_and_say_so(cli):
    flags = [*SMALL, "--data.task=regression", "--data.val_size=5", *epochs(2), "--run_dir=run"]
    assert "take 9 validation nodes" in cli("fit", *flags).stdout
    assert "lower" not in predicted(cli, "run")
    assert "lower" in predicted(cli, "run", "--coverage=0.8")
    refused = cli("predict", "--ckpt_path=run", "--output=o.csv", "--coverage=0.9", expect=2)
    assert "this model had 5" in refused.stderr


def test_the_report_shows_what_a_decision_needs(fit, cli):
    table = fit("rare")
    cli("report", "run")
    saved, test = json.loads(Path("run/diagnostics.json").read_text()), table.query("split=='test'")
    yes = test["true"] == "yes"
    expected = {"test/acc": 1 - yes.mean(), "test/auroc": 0.5, "test/ap": yes.mean()}
    assert {name: saved["constant"][name] for name in expected} == pytest.approx(expected)
    (curve,) = saved["pictures"]["precision_recall"]["curves"]
    assert curve["marks"]
    for cut, recall, precision in curve["marks"]:
        flagged = test["prob_yes"] >= cut
        assert [recall, precision] == pytest.approx([flagged[yes].mean(), yes[flagged].mean()])
    observed = yes.groupby((10 * test["prob_yes"]).astype(int)).mean()
    assert saved["pictures"]["reliability"]["observed"] == pytest.approx(observed.tolist())
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("Precision against recall", "Reliability", "<th>constant"))


def test_mistakes_are_refused(cli):
    for flags, message in [
        ("--data.positive=7", "Choose from 0, 1, 2, 3"),
        ("--data.positive=1 --data.task=regression", "needs classification"),
        ("--coverage=0.9", "regression"),
        ("--coverage=90 --data.task=regression", "below 1"),
    ]:
        assert message in cli("fit", *SMALL, *flags.split(), expect=2).stderr
    cli("fit", *SMALL, *epochs(1), "--run_dir=run")
    for flags, message in [
        ("--threshold=0.3", "--data.positive"),
        ("--threshold=nan --data.positive=1", "at most 1"),
        ("--coverage=0.5", "regression model"),
    ]:
        command = ["predict", "--ckpt_path=run", "--output=o.csv", *flags.split()]
        assert message in cli(*command, expect=2).stderr


def test_a_run_of_format_1_is_calibrated_only_on_request(cli):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", "run")
    cli("fit", "--ckpt_path=run")
    assert zoo.load("run").task.calibration == {}
    cli("fit", "--ckpt_path=run", "--calibrate=true")
    assert zoo.load("run").task.calibration["temperature"] > 0
