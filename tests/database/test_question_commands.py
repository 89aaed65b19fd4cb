"""A question through every command, with its baseline and its refit."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import zoo
from tests.forked import in_two_processes
from tests.tracking.test_wandb import private_client, read_back  # noqa: F401

RULE = "the same as the last window"
TARGETS = {"buys": "count(orders) > 0", "spends": "sum(orders.amount)"}
START, WINDOW = pd.Timestamp("2024-01-01"), pd.Timedelta(days=30)
TEST_FROM = START + 6 * WINDOW
TREES = ["--model=Trees", "--trainer.max_epochs=3"]
both = pytest.mark.parametrize("kind", TARGETS)


def orders(days=210):
    """Each customer buys at a rate of their own. A longer history begins as a shorter one."""
    rng = np.random.default_rng(0)
    rates, prices = rng.gamma(0.8, 0.05, 80), rng.lognormal(3, 0.8, 80)
    day, customer = np.nonzero(rng.random((300, 80)) < rates)
    amount = (prices[customer] * rng.lognormal(0, 0.3, len(day))).round(2)
    date = START + pd.to_timedelta(day, "D")
    return pd.DataFrame({"customer": customer, "date": date, "amount": amount})[day < days]


def shop(kind, days=210, target=None):
    orders(days).to_csv("orders.csv", index=False)
    Path("shop.yaml").write_text("tables: {orders: {file: orders.csv, time: date}}")
    flags = ["--data=Database", "--data.schema=shop.yaml", "--data.for_each=customer"]
    flags += [f"--data.target={target or TARGETS[kind]}", "--data.within=30d"]
    return [*flags, "--data.val_from=2024-05-30", "--data.test_from=2024-06-29"]


def in_window(start, how="sum"):
    """For each customer known when the test begins, from the orders of the window."""
    table = orders()
    known = table[table["date"] < TEST_FROM]["customer"].unique()
    inside = table[(table["date"] >= start) & (table["date"] < start + WINDOW)]
    return inside.groupby("customer")["amount"].agg(how).reindex(known)


def expected(kind):
    true, last = (in_window(start).fillna(0) for start in (TEST_FROM, TEST_FROM - WINDOW))
    if kind == "spends":
        return {
            "test/r2": metrics.r2_score(true, last),
            "test/mae": metrics.mean_absolute_error(true, last),
            "test/predicted_total": last.sum(),
        }
    return {
        "test/auroc": metrics.roc_auc_score(true > 0, last > 0),
        "test/ap": metrics.average_precision_score(true > 0, last > 0),
        "test/acc": metrics.accuracy_score(true > 0, last > 0),
    }


def assert_baseline(kind, scores, prefix=""):
    wanted = expected(kind)
    assert {name: scores[prefix + name] for name in wanted} == pytest.approx(wanted, rel=1e-4)


@both
def test_fit_and_test_show_the_last_window(cli, kind):
    shown = cli("fit", *TREES, *shop(kind), "--run_dir=run").stdout
    assert_baseline(kind, zoo.Run("run").result["baselines"][RULE])
    again = cli("test", "--ckpt_path=run", "--output=scores.json").stdout
    assert_baseline(kind, json.loads(Path("scores.json").read_text())["baselines"][RULE])
    first = f"{next(iter(expected(kind).values())):.4f}"
    assert all(RULE in text and first in text for text in (shown, again))


def test_an_example_without_a_last_window_gets_the_constant(cli):
    cli("fit", "--model=Constant", *shop("", target="avg(orders.amount)"), "--run_dir=run")
    true, last = (in_window(start, "mean") for start in (TEST_FROM, TEST_FROM - WINDOW))
    true, last, run = true.dropna(), last[true.notna()], zoo.Run("run")
    assert last.isna().any()
    mae = metrics.mean_absolute_error(true, last.fillna(run.model.spec.target_mean))
    assert run.result["baselines"][RULE]["test/mae"] == pytest.approx(mae, rel=1e-4)


@both
def test_auto_meets_the_best_simple_rival_and_its_blend_refits(cli, kind):
    metric = "auroc" if kind == "buys" else "mae"
    flags = ["--trainer.max_epochs=1", "--minutes=10", f"--metric={metric}", "--run_dir=auto"]
    cli("auto", *shop(kind), *flags)
    board = pd.read_csv("auto/leaderboard.csv", index_col="model")
    assert board["error"].isna().all()
    rule, constant = board.loc[[RULE, "Constant"], f"val/{metric}"]
    assert rule > constant if kind == "buys" else rule < constant
    gain = zoo.Run("auto").result["graph_gain"]
    assert gain["rival"] == RULE and RULE in gain["sentence"]
    assert gain["without"] == pytest.approx(expected(kind)[f"test/{metric}"], rel=1e-4)

    cli("fit", "--refit=auto", "--run_dir=all")
    before, after = (zoo.predict(run).iloc[:, -1] for run in ("auto", "all"))
    assert not before.equals(after) and before.corr(after) > 0.7


@both
def test_bench_ranks_the_last_window_with_the_models(cli, kind):
    flags = ["--models", "Trees", "GraphSAGE", "--seeds=2", "--trainer.max_epochs=1"]
    question = shop(kind)[1:]
    assert RULE in cli("bench", *flags, "--datasets=Database", *question, "--output=b").stdout
    runs, summary = pd.read_csv("b/results.csv"), pd.read_csv("b/summary.csv", index_col="method")
    assert runs["status"].tolist() == ["ok"] * 4
    assert_baseline(kind, runs.iloc[0], f"{RULE}/")
    row = summary.loc[RULE]
    assert row["n"] == 1 and row["mean"] == pytest.approx(runs[f"{RULE}/{row['metric']}"][0])


@both
def test_tune_gives_settings_to_fit_and_refit(cli, kind):
    cli("tune", *TREES, *shop(kind), "--trials=2", "--output=study")
    assert pd.read_csv("study/trials.csv").filter(like="val/").iloc[:, 0].count() == 2
    assert "--config study/best.yaml" in cli("fit", "--refit=study", expect=2).stderr
    cli("fit", "--config=study/best.yaml", "--run_dir=best")
    cli("fit", "--refit=best", "--run_dir=all")
    assert zoo.load("all").settings == zoo.load("best").settings


@both
def test_wandb_gets_the_baseline(cli, kind, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    cli("fit", *TREES, *shop(kind), "--wandb=shop", "--run_dir=run")
    (file,) = Path().rglob("*.wandb")
    assert_baseline(kind, read_back(file).summary, f"{RULE}/")


def test_two_processes_answer_as_one_does(cli):
    net = ["--model=GraphSAGE", "--model.hidden=8", "--model.dropout=0", "--model.norm=layer"]
    net += ["--trainer.max_epochs=2", "--trainer.accelerator=cpu"]
    cli("fit", *net, *shop("buys"), "--run_dir=buys")
    for name, flags in {"spends": [*net, *shop("spends")], "refit": ["--refit=buys"]}.items():
        cli("fit", *flags, f"--run_dir={name}-1")
        in_two_processes(["fit", *flags, f"--run_dir={name}-2"])
        one, two = (zoo.Run(f"{name}-{count}") for count in (1, 2))
        assert two.result["processes"] == 2
        assert two.metrics == pytest.approx(one.metrics, rel=1e-2, abs=1e-2)
    assert_baseline("spends", zoo.Run("spends-2").result["baselines"][RULE])


@both
def test_a_refit_learns_up_to_the_last_window_and_is_tested_only_after_it(cli, kind):
    cli("fit", *TREES, *shop(kind, days=220), "--run_dir=run")
    shown = cli("fit", "--refit=run", "--run_dir=all").stdout
    table, run = orders(220), zoo.Run("all")
    times = START + pd.to_timedelta([40, 70, 100, 130, 160, 190], "D")
    count = sum(table[table["date"] < time]["customer"].nunique() for time in times)
    assert run.result["scored"] == {"rows": {"train": count}} and "to 2024-07-09" in shown
    assert run.model.task.calibration == zoo.load("run").task.calibration != {}
    assert len(zoo.predict(run)) == table["customer"].nunique()
    for days in (220, 245):
        shop(kind, days)
        assert "refitted" in cli("test", "--ckpt_path=all", expect=2).stderr
    shop(kind, days=250)
    cli("test", "--ckpt_path=all", "--output=later.json")
    scored = json.loads(Path("later.json").read_text())["scored"]
    assert scored == {"rows": {"test": table["customer"].nunique()}}
