"""Tasks as registered objects, any metric as the one that chooses, and untouched data modules."""

import copy
import re
from pathlib import Path

import pandas as pd
import pytest
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from sklearn.metrics import mean_pinball_loss

import zoo
from datamodules import Synthetic
from tests.core.graphs import quiet_trainer
from tests.runs.support import DATA, SMALL, epochs, result
from zoo.registry import TASKS
from zoo.tasks import Link, Metric, Regression

EVERY_METRIC = [
    (entry.name, name)
    for entry in TASKS.entries()
    for name, metric in TASKS.load(entry.name).metrics.items()
    if entry.provider == "gnn-zoo" and name not in ("probe_mse", "probe_r2", "r2_log", "d2")
    if not TASKS.load(entry.name).wants.several
]


class Upper(Regression):
    monitor = "val/pinball"
    headlines = ("pinball",)

    def losses(self, scores, target):
        gap = target - self.predictions(scores)
        return (0.9 * gap).maximum(-0.1 * gap)

    @Metric(higher_is_better=False)
    def pinball(self, scores, target):
        return float(mean_pinball_loss(target, self.predictions(scores), alpha=0.9))


class OwnLink(Link):
    pass


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(TASKS, "_registered", {})
    zoo.register("task", "upper")(Upper)
    zoo.register("task", "own_link")(OwnLink)


@pytest.mark.parametrize(("task", "name"), EVERY_METRIC)
def test_any_metric_picks_the_kept_epoch(task, name, cli):
    flags = ["--data.task", task, "--model.lr", "0.3", "--monitor", f"val/{name}"]
    flags += ["--data.hide_links=true"] if name == "link_auroc" else []
    cli("fit", *SMALL, *flags, *epochs(6), "--run_dir", "run")
    curve, outcome = pd.read_csv("run/metrics.csv")[f"val/{name}"], result("run")
    rises = name.endswith(("acc", "f1_macro", "auroc", "ap", "r2", "mrr")) or "@" in name
    assert outcome["best_epoch"] == (curve.idxmax() if rises else curve.idxmin())
    assert outcome["monitor"] == f"val/{name}"
    assert outcome["metrics"][f"val/{name}"] == pytest.approx(curve[outcome["best_epoch"]])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--monitor val/aurok", "Did you mean val/auroc"),
        ("--monitor test/acc", "would choose on the test split"),
        ("--monitor val/auroc --data.val_size 1", "has no val/auroc"),
    ],
)
def test_a_monitor_that_cannot_choose_is_refused(flags, message, cli):
    assert message in cli("fit", *SMALL, *flags.split(), expect=2).stderr


def test_a_run_resumes_with_its_own_monitor_only(cli):
    cli("fit", *SMALL, "--monitor", "ap", *epochs(2), "--run_dir", "run")
    cli("fit", "--ckpt_path", "run", *epochs(3))
    assert result("run")["monitor"] == "val/ap"
    refused = cli("fit", "--ckpt_path", "run", "--monitor", "val/loss", expect=2)
    assert "--monitor has changed" in refused.stderr


def test_lightnings_callbacks_watch_any_metric():
    stopping = EarlyStopping("val/f1_macro", mode="max", patience=100)
    saving = ModelCheckpoint(".", monitor="val/auroc", mode="max")
    trainer = quiet_trainer(callbacks=[stopping, saving], enable_checkpointing=True)
    trainer.fit(zoo.models.GCN(), datamodule=Synthetic(60))
    assert 0 < stopping.best_score <= 1 and 0.5 < saving.best_model_score <= 1
    assert "val/ap" not in trainer.callback_metrics


def test_bench_ranks_by_the_chosen_metric(cli):
    bench = ["bench", "--models", "MLP", "GCN", "--datasets", *DATA[1:], "--seeds", 2, *epochs(3)]
    bench += ["--output", "b"]
    assert "test/auroc" in cli(*bench, "--metric", "test/aurok", expect=2).stderr
    for metric, ascending in (("test/auroc", False), ("val/loss", True)):
        cli(*bench, "--metric", metric)
        means = pd.read_csv("b/results.csv").groupby("model")[metric].mean()
        summary = pd.read_csv("b/summary.csv")
        assert summary["mean"].tolist() == pytest.approx(means.sort_values(ascending=ascending))
    cli("report", "b")
    assert "val/loss" in Path("b/report.html").read_text()
    assert "No run has test/mse" in cli(*bench, "--metric", "test/mse", expect=2).stderr


def test_a_registered_task_brings_its_loss_metric_and_output(registered, cli):
    cli("fit", *SMALL, "--data.task", "UPPER", *epochs(60), "--run_dir", "run")
    cli("predict", "--ckpt_path", "run", "--output", "out.csv")
    cli("report", "run")
    table, truth = pd.read_csv("out.csv"), Synthetic(80, None, 6, task="regression").graph.target
    test = table["split"] == "test"
    expected = mean_pinball_loss(truth[test], table["prediction"][test], alpha=0.9)
    assert result("run")["metrics"]["test/pinball"] == pytest.approx(expected, rel=1e-4)
    assert (table["prediction"] > truth).mean() > 0.75
    assert zoo.load("run").settings["head"]  # The defaults of the task that it extends.


def test_a_task_that_extends_link_gets_held_out_links(registered, cli):
    for task in ("link", "own_link"):
        cli("fit", "--model", "DeepWalk", *DATA, "--data.task", task, *epochs(2), "--run_dir", task)
    assert result("own_link")["metrics"] == result("link")["metrics"]


def test_data_learns_what_a_registered_task_wants_from_its_model(registered):
    data, built_in = Synthetic(60, task="OWN_LINK"), Synthetic(60, task="link")
    with pytest.raises(zoo.UsageError, match="no built-in task 'OWN_LINK'"):
        _ = data.graph
    quiet_trainer().fit(model := zoo.models.GCN(), datamodule=data)
    assert (type(model.task), model.spec.task) == (OwnLink, "own_link")
    assert (data.val_size, data.split_key) == (built_in.val_size, built_in.split_key)
    with pytest.raises(zoo.UsageError, match="Did you mean own_link"):
        zoo.models.GCN().attach(Synthetic(60, task="own_lnik"))


def test_a_loss_under_the_wrong_name_is_refused():
    with pytest.raises(TypeError, match="losses"):
        type("Misnamed", (Regression,), {"loss": lambda self, scores, target: 0})


def test_no_model_changes_its_data_module():
    def options(data):
        given = {name: value for name, value in vars(data).items() if name in before}
        return given | {"trainer": None}

    data = Synthetic(40)
    before = copy.deepcopy(vars(data))
    linker = zoo.models.GCN()
    linker.attach(Synthetic(40, task="link", direction="reverse", scaling="l2"))
    linker.predict(data)
    for model in (zoo.models.DeepWalk(), zoo.models.GCN()):
        quiet_trainer().fit(model, datamodule=data)
        assert options(data) == before
    assert (model.spec.task, data.task, data.fitted) == ("classification", None, None)


def test_no_source_compares_task_names():
    names = "classification|regression|embedding|link"
    compared = re.compile(rf'(==|!=| in \(?) ?"({names})"')
    root = Path(zoo.__file__).parents[1]
    files = [file for package in ("zoo", "datamodules") for file in (root / package).rglob("*.py")]
    assert [file.name for file in files if compared.search(file.read_text("utf-8"))] == []
