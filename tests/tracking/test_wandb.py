"""The real client, offline. Where it may go online, its server is a port of the test's own."""

import json
import socket
import struct
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import wandb
import yaml
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from tests.experiments.support import TINY
from zoo.tracking import wandb_run

FIT = ["fit", "--model", "GCN", "--data", "Synthetic", "--run_dir", "run", *TINY]
SWEEP = Path(__file__).parents[2] / "configs" / "wandb" / "sweep.yaml"


@pytest.fixture(scope="module", autouse=True)
def private_client(tmp_path_factory):
    home = tmp_path_factory.mktemp("wandb")
    with pytest.MonkeyPatch.context() as patch, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        patch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(home))
        patch.setenv("NETRC", str(home / "netrc"))
        for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_ENTITY"):
            patch.delenv(name, raising=False)
        wandb.teardown()
        yield
        wandb.teardown()


def records(path):
    """A .wandb file is a 7-byte header and a LevelDB log: 32 KiB blocks of record fragments."""
    content, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (left := -at % 32768) in range(1, 7):
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", content, at)
        pending += content[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def read_back(path):
    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    run = SimpleNamespace(config={}, history=[], summary={}, artifacts=[])
    for record in records(path):
        match record.WhichOneof("record_type"):
            case "run":
                run.start = record.run
                run.config |= values(record.run.config.update)
            case "config":
                run.config |= values(record.config.update)
            case "history":
                run.history.append(values(record.history.item))
            case "summary":
                run.summary |= values(record.summary.update)
            case "artifact":
                run.artifacts.append(record.artifact)
            case "exit":
                run.exit_code = record.exit.exit_code
    return run


def logged(folder="."):
    return [read_back(path) for path in sorted(Path(folder).rglob("offline-run-*/*.wandb"))]


@pytest.mark.parametrize("task", ["classification", "regression", "link", "embedding"])
def test_a_run_logs_everything_that_its_dashboard_shows(cli, task):
    done = cli(*FIT, "--data.task", task, "--wandb", "team/graphs", "--seed_everything", 7)
    (run,) = logged()
    assert f"wandb sync {Path.cwd()}/run/wandb/offline-run-" in done.stderr
    assert (run.start.entity, run.start.project, run.exit_code) == ("team", "graphs", 0)
    assert [run.config[key] for key in ("model", "data", "seed")] == ["GCN", "Synthetic", 7]
    assert run.config["settings"]["data"]["num_nodes"] == 80
    assert run.config["settings"]["model"]["lr"] > 0
    assert json.loads(Path("run/result.json").read_text())["metrics"].items() <= run.summary.items()
    assert [row["epoch"] for row in run.history if "train/loss" in row] == [0, 1, 2]
    (artifact,) = run.artifacts
    assert {file.path for file in artifact.manifest.contents} == {"best.ckpt", "config.yaml"}

    cli("dashboard", "--wandb", "graphs", "--task", task, "--output", "workspace.json")
    workspace = json.loads(Path("workspace.json").read_text())["section"]
    sections = workspace["panelBankConfig"]["sections"]
    assert [len(section["panels"]) >= 2 for section in sections] == [True] * 3
    for panel in (panel for section in sections for panel in section["panels"]):
        shown = panel["config"]
        if panel["viewType"] == "Run History Line Plot":
            assert sum({shown["xAxis"], *shown["metrics"]} <= set(r) for r in run.history) >= 3
        elif panel["viewType"] == "Media Browser":
            assert any(set(shown["mediaKeys"]) <= set(row) for row in run.history)
        else:
            names = shown.get("metrics") or [shown["xAxis"], shown["yAxis"]]
            assert {name.removeprefix("summary:") for name in names} <= set(run.summary)
    (runset,) = workspace["runSets"]
    assert {key["name"].removesuffix(".value") for key in runset["grouping"]} <= set(run.config)
    assert run.config["task"] == task
    images = list(Path("run/wandb").glob("offline-run-*/files/media/images/**/*.png"))
    assert len(images) == {"classification": 5, "regression": 4}.get(task, 3)


def test_lightnings_own_logger_works_offline_with_log_model(cli, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")  # Lightning overwrites it.
    cli(*FIT, "--trainer.logger", "WandbLogger", "--trainer.logger.project", "own",
        "--trainer.logger.offline", "true", "--trainer.logger.log_model", "true")  # fmt: skip
    (run,) = logged()
    assert (run.start.project, run.config["model"], len(run.artifacts)) == ("own", "GCN", 1)


def test_a_resumed_run_keeps_its_id(cli):
    cli(*FIT, "--wandb", "graphs")
    cli("fit", "--ckpt_path", "run", "--trainer.max_epochs", 5)
    first, second = logged()
    assert first.start.run_id == second.start.run_id
    assert second.summary["epochs"] == 5


def test_experiments_are_grouped_and_a_failure_does_not_leak_into_the_next_run(cli, monkeypatch):
    diagnose, outcomes = wandb_run.diagnose, iter([0, 1, 1])
    monkeypatch.setattr(wandb_run, "diagnose", lambda *args: 1 / next(outcomes) and diagnose(*args))
    common = [*TINY, "--wandb", "graphs", "--output"]
    cli("bench", "--models", "MLP", "--datasets", "Synthetic", "--seeds", 2, *common, "b", expect=1)
    runs = [(run.start.run_group, run.config["seed"], run.exit_code) for run in logged("b")]
    assert runs == [("bench-b", 0, 1), ("bench-b", 1, 0)]
    cli("tune", "--model", "MLP", "--data", "Synthetic", "--trials", 1, "--seeds", 1, *common, "t")
    (trial,) = logged("t")
    assert (trial.start.run_group, trial.config["job"]) == ("tune-t", "tune")
    assert "val/acc" in trial.summary and "test/acc" not in trial.summary


def test_lightnings_logger_is_grouped_too_and_only_seeds_share_a_method(cli):
    Path("wide.yaml").write_text("{model: {class_path: MLP, hidden: 9}, data: Synthetic}")
    logger = ["--trainer.logger", "WandbLogger", "--trainer.logger.project", "graphs"]
    methods = ["--models", "MLP", "--datasets", "Synthetic", "--configs", "wide.yaml"]
    cli("bench", *methods, *TINY, *logger, "--seeds", 2, "--output", "b")
    runs = logged(".")
    assert {run.start.run_group for run in runs} == {"bench-b"}
    counts = Counter(run.config["method"] for run in runs)
    assert {name.split()[0]: count for name, count in counts.items()} == {"MLP": 2, "wide.yaml": 2}


@pytest.mark.parametrize(("key", "reason"), [(None, "no W&B API key"), ("0" * 40, "be reached")])
def test_without_a_key_or_a_server_training_goes_on_offline(cli, monkeypatch, key, reason):
    wandb.teardown()
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_HTTP_TIMEOUT", "1")
    if key:
        monkeypatch.setenv("WANDB_API_KEY", key)
    try:
        assert reason in cli("dashboard", "--wandb", "graphs", expect=2).stderr
        said = cli(*FIT, "--wandb", "graphs").stderr
    finally:
        wandb.teardown()
    assert reason in said and "wandb sync" in said
    assert "test/acc" in logged()[0].summary


def test_the_sweeps_command_runs(cli):
    sweep = yaml.safe_load(SWEEP.read_text())
    chosen = {name: p.get("max") or p["values"][0] for name, p in sweep["parameters"].items()}
    flags = create_sweep_command_args({"args": {k: {"value": v} for k, v in chosen.items()}})
    macros = {"${env}": [], "${program}": [sweep["program"]], "${args}": flags["args"]}
    program, *command = (word for part in sweep["command"] for word in macros.get(part, [part]))
    assert program == "zoo" and "--data=Cora" in command
    cli(*(word.replace("=Cora", "=Synthetic") for word in command), *TINY)
    (run,) = logged()
    assert run.start.project == sweep["project"]
    assert sweep["metric"]["name"] in run.summary
    assert {name: run.config["settings"]["model"][name[6:]] for name in chosen} == chosen


def test_the_dashboard_is_saved_under_the_default_entity(cli, monkeypatch):
    sent = []

    def execute_graphql(query, variables):
        sent.append(variables)
        return {"upsertView": {"view": {"id": "1", "name": variables["name"]}}}

    service = SimpleNamespace(execute_graphql=execute_graphql, app_url="http://mock.invalid/")
    monkeypatch.setattr(
        wandb, "Api", lambda: SimpleNamespace(_service_api=service, default_entity="me")
    )
    monkeypatch.setattr(wandb_run, "obstacle", lambda: None)
    assert "mock.invalid/me/graphs" in cli("dashboard", "--wandb", "graphs").stdout
    (view,) = sent
    assert (view["entityName"], view["projectName"]) == ("me", "graphs")
    assert "diagnostics/error_by_degree" in view["spec"]


def test_a_bad_project_name_is_refused(cli):
    assert "--wandb takes" in cli(*FIT, "--wandb", "a:b", expect=2).stderr
