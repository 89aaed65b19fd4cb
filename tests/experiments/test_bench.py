import csv
import json
import shutil
import signal
from pathlib import Path

import filelock
import pandas as pd
import psutil
import pytest

from datamodules.examples.labelled import LabelledRows
from tests.experiments.support import TINY, mishap, once_hanging, read_csv, scores
from zoo.experiments import runner
from zoo.experiments.pools.local import places

BENCH = ["bench", "--datasets", "Synthetic", "--output", "out", *TINY]


def watch_runs(monkeypatch, before=lambda config: None):
    """The folders of the runs that start from now on."""
    from zoo.runs.run import train

    started = []

    def watched(config, **options):
        started.append("/".join(Path(config.run_dir).parts[-2:]))
        before(config)
        return train(config, **options)

    monkeypatch.setattr(runner, "train", watched)
    return started


def test_a_cell_is_the_run_that_fit_makes(cli):
    shown = cli(*BENCH, "--models", "gcn", "MLP", "--model.hidden=[8, 8]", "--seeds", 2).stdout
    cli("fit", "--model", "MLP", "--data", "Synthetic", *TINY, "--model.hidden=[8, 8]",
        "--seed_everything", 1, "--run_dir", "alone")  # fmt: skip
    runs = read_csv("out/results.csv").set_index(["model", "data", "seed"])
    assert runs.index.tolist() == [(m, "Synthetic", s) for m in ("GCN", "MLP") for s in (0, 1)]
    metrics = json.loads(Path("alone/result.json").read_text())["metrics"]
    # pandas 2 rounds a number's last digit as it reads.
    *_, last = csv.DictReader(Path("out/results.csv").read_text().splitlines())
    assert {name: float(last[name]) for name in metrics} == metrics
    assert runs["test/loss"].nunique() == 4
    accuracy = 100 * runs.loc["GCN"]["test/acc"]
    assert f"{accuracy.mean():.1f} ± {accuracy.std():.1f}" in shown
    assert len(read_csv("out/comparisons.csv")) == 1


def test_a_run_that_was_trained_further_is_not_averaged_in(cli):
    bench, run = [*BENCH, "--models", "MLP", "--seeds", 2], Path("out/runs/mlp-synthetic/seed-0")
    cli(*bench)
    before = read_csv("out/results.csv")["test/loss"].tolist()
    cli("fit", "--ckpt_path", run, "--trainer.max_epochs", 20)
    (longer,) = Path("runs").iterdir()
    shutil.rmtree(run)
    longer.rename(run)
    assert f"{run} was resumed" in cli(*bench, expect=2).stderr
    run.rename("longer")
    cli(*bench)
    assert read_csv("out/results.csv")["test/loss"].tolist() == before


def test_split_i_runs_with_seed_i(cli):
    cli(*BENCH, "--models", "MLP", "--splits", 2, "--data.task", "regression")
    runs = read_csv("out/results.csv")
    assert runs["seed"].tolist() == runs["split_index"].tolist() == [0, 1]
    assert read_csv("out/summary.csv")["metric"].tolist() == ["test/mse"]


def test_validation_only_never_asks_for_test_nodes(cli, monkeypatch):
    stages = set()
    labelled = LabelledRows._labelled
    monkeypatch.setattr(
        LabelledRows, "_labelled", lambda self, stage: stages.add(stage) or labelled(self, stage)
    )
    cli(*BENCH, "--models", "GCN", "--seeds", 1, "--validation_only")
    assert stages == {"train", "val"}
    assert not [name for name in read_csv("out/results.csv") if name.startswith("test/")]
    assert read_csv("out/summary.csv")["metric"].tolist() == ["val/acc"]


def test_an_interrupted_benchmark_resumes_and_can_grow(cli, monkeypatch):
    def interrupt(config):
        if config.seed_everything == 1:
            Path(config.run_dir).mkdir()
            Path(config.run_dir, "last.ckpt").write_text("half a file")
            raise KeyboardInterrupt

    watch_runs(monkeypatch, interrupt)
    cli(*BENCH, "--models", "MLP", "--seeds", 2, expect=130)
    assert len(read_csv("out/results.csv")) == 1
    started = watch_runs(monkeypatch)
    cli(*BENCH, "--models", "MLP", "--seeds", 3)
    assert started == ["mlp-synthetic/seed-2", "mlp-synthetic/seed-1"]
    assert read_csv("out/results.csv")["seed"].tolist() == [0, 1, 2]


def test_a_failed_cell_is_recorded_and_retried(cli, monkeypatch):
    watch_runs(monkeypatch, lambda config: 1 / config.seed_everything)
    assert "1 of 2 runs failed" in cli(*BENCH, "--models", "MLP", "--seeds", 2, expect=1).stderr
    runs = read_csv("out/results.csv")
    assert runs["status"].tolist() == ["failed", "ok"]
    assert "ZeroDivisionError" in runs["error"][0]
    assert read_csv("out/summary.csv")[["n", "failed"]].to_numpy().tolist() == [[1, 1]]
    started = watch_runs(monkeypatch)
    cli(*BENCH, "--models", "MLP", "--seeds", 2)
    assert started == ["mlp-synthetic/seed-0"]
    assert read_csv("out/results.csv")["status"].tolist() == ["ok", "ok"]


def test_a_model_that_always_fails_leaves_the_others_their_table(cli):
    done = cli(*BENCH, "--models", "DeepWalk", "MLP", "--seeds", 1, "--data.task", "classification",
               expect=2)  # fmt: skip
    assert "cannot do classification" in done.stderr
    assert read_csv("out/summary.csv")["n"].tolist() == [0, 1]
    cli("report", "out")
    assert "cannot do classification" in Path("out/report.html").read_text(encoding="utf-8")


def test_a_folder_with_other_settings_is_left_alone(cli):
    same = [*BENCH, "--models", "MLP", "--seeds", 2]
    cli(*same)
    before = Path("out/results.csv").read_bytes()
    for command, reason in [
        ([*same, "--model.lr", 0.5], "model.lr"),
        ([*same, "--validation_only"], "validation_only"),
        ([*BENCH, "--models", "GCN", "--seeds", 2], "includes mlp"),
        ([*BENCH, "--models", "MLP", "--seeds", 1], "has 2 seeds"),
        ([*BENCH, "--models", "MLP", "--splits", 2], "repeats"),
    ]:
        assert reason in cli(*command, expect=2).stderr
    with filelock.FileLock("out/.lock"):
        assert "Another command" in cli(*same, expect=2).stderr
    Path("out/bench.json").write_text('{"format_version": 3}')
    assert "Upgrade" in cli(*same, expect=2).stderr
    assert Path("out/results.csv").read_bytes() == before


def test_recipes_and_config_files_name_their_rows(cli, monkeypatch, tmp_path):
    from zoo.config import recipes

    monkeypatch.setattr(recipes, "FOLDER", tmp_path)
    for name in ("mine", "other"):
        Path(f"{name}.yaml").write_text("model: {class_path: MLP}\ndata: {class_path: Synthetic}")
    cli(
        "bench",
        "--recipes",
        "Mine",
        "--configs",
        "other.yaml",
        "--seeds",
        1,
        "--output",
        "o",
        *TINY,
    )
    assert read_csv("o/summary.csv")["method"].tolist() == ["mine", "other.yaml"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "go together"),
        ("--models GCM", "GCN"),
        ("--models GCN gcn", "twice"),
        ("--models GCN --seeds 0", "at least 1"),
        ("--models GCN --seeds 2 --splits 2", "not allowed"),
        ("--models GCN --model.hiden 3", "hidden"),
        ("--models GCN --run_dir x", "--output"),
        ("--models GCN --trainer.devices 2", "one device"),
        ("--models GCN --devices cuda:99", "lacks"),
        ("--model GCN", "--models"),
    ],
)
def test_mistakes_are_refused_before_any_run(cli, flags, message):
    assert message in cli(*BENCH, *flags.split(), expect=2).stderr
    assert not Path("out").exists()


def test_too_many_splits_are_refused_before_any_run(cli):
    cli("bench", "--models", "GCN", "--datasets", "Chameleon", "--splits", 11, "--output", "out",
        expect=2)  # fmt: skip
    assert not Path("out").exists()


def test_a_folder_of_other_files_is_refused(cli):
    Path("out").mkdir()
    Path("out/results.csv").write_text("mine")
    assert "other files" in cli(*BENCH, "--models", "MLP", expect=2).stderr


def test_workers_give_the_results_of_one_process(cli):
    cli(*BENCH, "--models", "GCN", "--seeds", 3, "--devices", "cpu", "cpu")
    Path("out").rename("spread")
    cli(*BENCH, "--models", "GCN", "--seeds", 3)
    spread_out, alone = (read_csv(f"{name}/results.csv")["test/loss"] for name in ("spread", "out"))
    assert spread_out.tolist() == pytest.approx(alone.tolist(), rel=1e-5)


@pytest.mark.parametrize("kind", ["crash", "terminate"])
def test_the_run_of_a_worker_that_dies_is_repeated(cli, warm_workers, kind):
    bench = [*BENCH, "--models", "GCN", "--seeds", 3]
    said = cli(*bench, "--workers", 2, mishap(kind, seed=1)).stderr
    assert said.count("The run is repeated") == 1 and "seed 1: The worker process died" in said
    cli(*bench, "--output", "alone")
    pd.testing.assert_frame_equal(scores("out"), scores("alone"))


def test_a_run_that_kills_every_worker_fails_alone(cli, warm_workers):
    fatal = mishap("crash", seed=1, always=True)
    said = cli(*BENCH, "--models", "MLP", "--seeds", 3, "--workers", 2, fatal, expect=1).stderr
    assert "died with status 9. It was tried 3 times" in said
    assert read_csv("out/results.csv")["status"].tolist() == ["ok", "failed", "ok"]
    assert len(set(Path("mishap.txt").read_text().split())) == 3


def test_workers_open_no_port_and_end_with_ctrl_c(cli, warm_workers):
    def interrupt(training):
        sockets.extend([*training.net_connections("inet"), *set(own.net_connections()) - before])
        own.send_signal(signal.SIGINT)

    own, sockets = psutil.Process(), []
    before = set(own.net_connections())
    with once_hanging(interrupt) as stopped:
        cli(*BENCH, "--models", "MLP", "--seeds", 2, "--workers", 2, mishap("hang"), expect=130)
    assert sockets == [] and stopped()


def test_workers_are_dealt_over_devices(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.init", lambda: None)
    assert places(["2"], 3) == ["cuda:0", "cuda:1", "cuda:0"]
    assert places(None, None) == [None]


def test_methods_scored_on_other_nodes_are_not_compared(cli):
    Path("same.yaml").write_text("{model: MLP, data: Synthetic}")
    Path("other.yaml").write_text("{model: MLP, data: {class_path: Synthetic, split_seed: 5}}")
    cli(*BENCH, "--models", "GCN", "--configs", "same.yaml", "other.yaml", "--seeds", 2)
    variants = read_csv("out/summary.csv").set_index("method")["variant"].to_dict()
    assert variants == {
        "GCN": "as in GCN",
        "same.yaml": "as in GCN",
        "other.yaml": "as in other.yaml",
    }
    assert len(read_csv("out/comparisons.csv")) == 1


def test_a_mistake_that_failed_every_run_can_be_corrected_in_place(cli):
    flags = [*BENCH, "--models", "GCN", "--seeds", 1, "--data.fanout"]
    cli(*flags, "[2,2,2,2]", expect=2)
    cli(*flags, "[2,2]")
    assert read_csv("out/results.csv")["status"].tolist() == ["ok"]


def test_a_benchmark_with_nothing_held_out_says_so(cli):
    nothing = ["--data.val_size=0", "--data.test_size=0"]
    done = cli(*BENCH, "--models", "GCN", "--seeds", 1, *nothing, expect=None)
    assert done.returncode != 0 and "nothing to compare" in done.stderr + done.stdout
