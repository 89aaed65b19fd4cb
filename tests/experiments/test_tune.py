import json
from pathlib import Path

import optuna
import pytest
import yaml

from datamodules.examples.labelled import LabelledRows
from tests.core.graphs import REQUIRED
from tests.experiments.support import TINY, mishap, read_csv
from tests.tables.files import CHURN
from zoo import registry
from zoo.experiments import runner, space, tune

TUNE = ["tune", "--model", "MLP", "--data", "Synthetic", "--output", "out", *TINY]


def study():
    return optuna.load_study(study_name="zoo", storage=f"sqlite:///{Path.cwd()}/out/study.db")


def test_the_best_config_repeats_its_validation_mean_without_test_nodes(cli, monkeypatch):
    stages = set()
    labelled = LabelledRows._labelled
    monkeypatch.setattr(
        LabelledRows, "_labelled", lambda self, stage: stages.add(stage) or labelled(self, stage)
    )
    cli(*TUNE, "--trials", 3, "--seeds", 2, "--data.task", "regression", "--model.layers", 1,
        "--space", "{hidden: [[8], [12]], dropout: null, lr: {low: 1e-3, high: 0.1}}")  # fmt: skip
    assert stages == {"train", "val"}
    trials = read_csv("out/trials.csv")
    assert set(trials["model.hidden"]) <= {"[8]", "[12]"}
    assert not {"model.dropout", "model.layers"} & set(trials)
    scores = []
    for seed in (0, 1):
        cli("fit", "--config", "out/best.yaml", "--seed_everything", seed, "--run_dir", seed)
        scores.append(json.loads(Path(f"{seed}/result.json").read_text())["metrics"]["val/mse"])
    assert trials["val/mse"].nunique() == 3
    assert trials["val/mse"].min() == pytest.approx(sum(scores) / 2)


def test_a_stopped_study_resumes_with_the_trial_it_lost(cli, monkeypatch):
    train = runner.train

    def interrupt(config, **options):
        if Path(config.run_dir).parent.name == "1":
            Path(config.run_dir).mkdir(parents=True)
            raise KeyboardInterrupt
        return train(config, **options)

    monkeypatch.setattr(runner, "train", interrupt)
    cli(*TUNE, "--trials", 3, "--seeds", 1, expect=130)
    assert yaml.safe_load(Path("out/best.yaml").read_text())["format_version"] == 2
    for _ in range(2):
        cli(*TUNE, "--trials", 3, "--seeds", 1)
    trials = read_csv("out/trials.csv")
    assert trials["state"].tolist() == ["complete", "interrupted", "complete", "complete"]
    assert trials["model.lr"][1] == trials["model.lr"][2]
    assert trials["model.lr"].nunique() == 3
    assert "seeds was 1" in cli(*TUNE, "--trials", 3, "--seeds", 2, expect=2).stderr
    study().set_user_attr("format_version", 3)
    assert "Upgrade" in cli(*TUNE, "--trials", 3, "--seeds", 1, expect=2).stderr


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_hopeless_trial_is_pruned_early(cli, monkeypatch, task):
    monkeypatch.setattr(tune, "_STARTUP_TRIALS", 1)
    monkeypatch.setattr(tune, "_WARMUP_EPOCHS", 0)
    command = ["tune", "--model", "GCN", "--data", "Synthetic", "--data.num_nodes", 200,
               "--output", "out", "--trainer.max_epochs", 15, "--data.task", task, "--seeds", 1,
               "--space", "{lr: {low: 1e-9, high: 0.1, log: true}}"]  # fmt: skip
    monkeypatch.setattr(registry.MODELS.load("GCN"), "search_space", {})
    rates = iter([0.05, 1e-9])
    monkeypatch.setattr(optuna.samplers.TPESampler, "sample_independent", lambda *_: next(rates))
    cli(*command, "--trials", 2)
    assert read_csv("out/trials.csv")["state"].tolist() == ["complete", "pruned"]
    assert len(read_csv("out/trials/1/seed-0/metrics.csv")) == 10


def test_workers_share_one_study(cli, warm_workers):
    cli(*TUNE, "--trials", 4, "--seeds", 1, "--workers", 2)
    trials = read_csv("out/trials.csv")
    assert trials["state"].tolist() == ["complete"] * 4
    assert trials["model.lr"].nunique() == 4


def test_a_death_costs_a_trial_only_that_seed(cli, warm_workers):
    tune = [*TUNE, "--trials", 1, "--seeds", 3]
    said = cli(*tune, "--workers", 2, mishap("crash", seed=1)).stderr
    assert said.count("is repeated") == 1 and "Trial 0, seed 1: The worker process died" in said
    cli(*tune, "--output", "alone")
    one, other = (read_csv(f"{name}/trials.csv") for name in ("out", "alone"))
    assert one.drop(columns="seconds").equals(other.drop(columns="seconds"))


def test_failed_trials_are_recorded(cli, monkeypatch):
    monkeypatch.setattr(runner, "train", lambda config, **options: 1 / 0)
    assert "ZeroDivisionError" in cli(*TUNE, "--trials", 2, expect=1).stderr
    assert read_csv("out/trials.csv")["state"].tolist() == ["fail", "fail"]
    assert not Path("out/best.yaml").exists()


def test_a_damaged_study_is_refused(cli):
    Path("out").mkdir()
    Path("out/study.db").write_text("not a database" * 100)
    assert "Cannot open" in cli(*TUNE, expect=2).stderr


@pytest.mark.parametrize(
    "name", [e.name for e in registry.MODELS.entries() if e.provider == "gnn-zoo"]
)
def test_every_declared_space_holds_only_valid_settings(name):
    model = registry.MODELS.load(name)
    required = [f"--model.{key}={value}" for key, value in REQUIRED.get(name, {}).items()]
    searched = space.merge(model.search_space, {"patience": [5]}, [])
    for point in space.extremes(searched):
        runner.configure(["--model", name, *required, "--data", "Synthetic"]).derive(point)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--space", "{hiden: [8]}"], "hidden"),
        (["--space", "{hidden: [8, 0]}"], "hidden"),
        (["--space", "{hidden: []}"], "list of choices"),
        (["--space", "{lr: {low: 1, high: 0.1}}"], "low below high"),
        (["--space", "{data.split_seed: [0, 1]}"], "one validation set"),
        (["--space", "{lr: [0.1]}", "--model.lr", "0.2"], "only one"),
        (["--space", "missing.yaml"], "Cannot read"),
        (["--metric", "test/acc"], "val/acc"),
        (["--data.val_size", "0"], "nothing to tune on"),
        (["--trials", "0"], "at least 1"),
    ],
)
def test_mistakes_are_refused_before_any_trial(cli, flags, message):
    assert message in cli(*TUNE, *flags, expect=2).stderr
    assert not Path("out").exists()


def test_settings_stay_fixed_under_any_spelling_and_best_runs_from_anywhere(cli):
    Path("edges.csv").write_bytes((CHURN / "edges.csv").read_bytes())
    tune = ["tune", "--model=MLP", "--data=TableGraph", "--data.edges=edges.csv", "--output=out"]
    tune += ["--data.task=link", "--trials=1", "--seeds=1", "--trainer.max_epochs=1"]
    leaking = cli(*tune, "--space", "{data.init_args.split_seed: [0, 1]}", expect=2)
    assert "one validation set" in leaking.stderr
    cli(*tune, "--optimizer.lr", 0.05, "--model.init_args.hidden", "[6,5]")
    assert not {"model.lr", "model.hidden", "model.layers"} & set(read_csv("out/trials.csv"))
    best = yaml.safe_load(Path("out/best.yaml").read_text())
    assert best["data"]["init_args"]["edges"] == str(Path("edges.csv").absolute())
