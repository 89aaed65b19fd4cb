"""The real client, online, with a server of the test's own."""

import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import wandb

from tests.faults.test_files import BENCH, FIT, TUNE
from tests.faults.wandb_server import Server
from zoo.module import GraphModule
from zoo.tracking import wandb_run


@pytest.fixture
def server(tmp_path, monkeypatch):
    server = Server()
    chosen = {"MODE": "online", "BASE_URL": server.url, "API_KEY": "0" * 40, "HTTP_TIMEOUT": "2"}
    chosen |= dict.fromkeys(["CONFIG_DIR", "CACHE_DIR", "DATA_DIR"], str(tmp_path / "home"))
    for name, value in (chosen | {"ERROR_REPORTING": "false"}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("WANDB_IDENTITY_TOKEN_FILE", "WANDB_ENTITY", "WANDB_FINISH_TIMEOUT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    wandb.teardown()
    yield server
    wandb.teardown()
    server.stop()


def test_a_refused_entity_is_said_before_training_and_spends_no_trial(cli, server):
    for status in (200, 403):
        server.refused["upsertbucket"] = status
        assert "permission denied" in cli(*FIT, "--wandb", "other/graphs", expect=2).stderr
        assert not Path("out").exists()
    assert "W&B refused" in cli(*TUNE, "--wandb", "other/graphs", expect=2).stderr
    server.refused.clear()
    cli(*TUNE, "--wandb", "other/graphs", "--trials", 1)
    assert list(pd.read_csv("out/trials.csv").state) == ["interrupted", "complete"]
    assert "best.ckpt" in server.files


@pytest.mark.parametrize("status", [200, 403])
def test_a_refused_dashboard_is_a_message(cli, server, status):
    assert "Saved " in cli("dashboard", "--wandb", "other/graphs").stdout
    server.refused["upsertview2"] = status
    assert "permission denied" in cli("dashboard", "--wandb", "other/graphs", expect=1).stderr


def test_a_server_that_cannot_open_the_run_leaves_it_offline(cli, server):
    wandb.setup().settings.init_timeout = 1
    server.refused["upsertbucket"] = 503
    assert "saved offline" in cli(*FIT, "--wandb", "graphs").stderr


def test_a_run_outlives_its_server_and_the_printed_command_uploads_it(cli, server, monkeypatch):
    open_run = wandb_run.open_run
    monkeypatch.setattr(wandb_run, "open_run", lambda logger: (open_run(logger), server.stop()))
    monkeypatch.setattr(wandb_run, "FINISH_SECONDS", 1)
    said = cli(*FIT, "--wandb", "graphs").stderr
    assert Path("out/result.json").exists() and not server.history
    wandb.teardown()
    server.start()
    command = shlex.split(said.partition("To upload the rest: ")[2].splitlines()[0])
    subprocess.run([sys.executable, "-m", *command], check=True, timeout=120)
    assert [row["epoch"] for row in server.history if "train/loss" in row] == [0, 1, 2]
    assert server.files["model/best.ckpt"] == Path("out/best.ckpt").read_bytes()


def test_a_benchmark_waits_once_for_a_server_that_leaves_in_training(cli, server, monkeypatch):
    def leave(module):
        if module.current_epoch == 1 and not gone:
            gone.append(server.stop())

    gone = []
    monkeypatch.setattr(GraphModule, "on_train_epoch_start", leave)
    monkeypatch.setattr(wandb_run, "FINISH_SECONDS", 1)
    said = cli(*BENCH, "--seeds", 2, "--wandb", "graphs").stderr
    assert said.count("To upload the rest") == said.count("saved offline") == 1
    assert list(pd.read_csv("out/results.csv").status) == ["ok", "ok"]
