"""What goes out to workers that share no disk, and what comes back."""

import json
import shutil
import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import yaml

import zoo
from datamodules import TableGraph
from tests.cluster import sources
from tests.database.servers import SHOP, TABLES
from tests.experiments.support import TINY, mishap, read_csv, scores
from tests.tables.files import CHURN
from tests.tracking.test_wandb import logged, private_client  # noqa: F401
from zoo.experiments import tune
from zoo.experiments.auto import race, schedule, search
from zoo.experiments.auto.candidates import Candidate
from zoo.experiments.pools import cluster, transfer

ONE = {"seeds": 1, "trainer": {"max_epochs": 2}}
CHURNED = {"target": "churned", "ignore": ["email"]}


@pytest.fixture(scope="module")
def two(scheduler):
    for _ in range(2):
        scheduler.add_worker()
    return scheduler


@pytest.fixture
def files(monkeypatch):
    """The user's folder. While a worker trains, it is not where the client's paths say."""
    home, away = Path("mine").absolute(), Path("away").absolute()
    shutil.copytree(CHURN, home / "churn")
    shutil.copytree(SHOP, home / "shop")
    (home / "arrays/deep").mkdir(parents=True)
    np.save(home / "arrays/deep/x.npy", np.random.default_rng(0).normal(size=(90, 3)).astype("f"))
    ask = cluster._DaskWorker._ask

    def hiding(worker, method, *arguments):
        if method != "call" or b"survey" in arguments[0]:
            return ask(worker, method, *arguments)
        home.rename(away)
        try:
            return ask(worker, method, *arguments)
        finally:
            away.rename(home)

    monkeypatch.setattr(cluster._DaskWorker, "_ask", hiding)
    monkeypatch.setattr(transfer, "BATCH_BYTES", 50_000)
    return home


def assert_comes_back_as_local(servers, model, data, **settings):
    for name, where in (("out", servers.address), ("local", None)):
        zoo.bench(model, [data], output=name, cluster=where, **ONE, **settings)
    pd.testing.assert_frame_equal(scores("out"), scores("local"), check_exact=True)
    ours, local = (next(Path(name).glob("runs/*/*")) for name in ("out", "local"))
    assert {file.name for file in ours.iterdir()} == {file.name for file in local.iterdir()}
    for name in ("config.yaml", "metrics.csv"):
        assert (ours / name).read_text() == (local / name).read_text()
    one, other = (json.loads((each / "result.json").read_text()) for each in (ours, local))
    assert {key for key in one if one[key] != other[key]} <= {"run_id", "seconds"}
    for file in ours.iterdir():
        assert str(servers.folder).encode() not in file.read_bytes(), file
    return ours, local


def shop_database(path):
    """Its rows are in the log alone, for as long as the connection is open."""
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA journal_mode = WAL")
    for name, columns in TABLES.items():
        connection.execute(f"CREATE TABLE {name} ({columns})")
        pd.read_csv(SHOP / f"{name}.csv").to_sql(name, connection, if_exists="append", index=False)
    return closing(connection)


@pytest.mark.parametrize(
    "kind", ["files", "schema", "folder", "sqlite", "schema of sqlite", "plug-in", "pyg"]
)
def test_a_run_on_the_users_files_comes_back_as_if_trained_here(two, files, monkeypatch, kind):
    monkeypatch.setenv("HOME", str(files))
    monkeypatch.setenv("ZOO_TEST_SOURCE", str(files / "arrays/deep/x.npy"))
    schema = yaml.safe_load((SHOP / "shop.yaml").read_text())
    schema["tables"]["customers"]["file"] = "../shop/customers.csv"
    for name in ("products", "orders", "reviews"):
        schema["tables"][name]["file"] = str(files / f"shop/{name}.csv")
    (files / "churn/files.yaml").write_text(yaml.safe_dump(schema))
    for name, table in schema["tables"].items():
        table["table"] = name
        del table["file"]
    (files / "sql.yaml").write_text(yaml.safe_dump(schema | {"url": f"sqlite:///{files}/s.db"}))
    shop = {"target": "orders.returned"}
    data = {
        "files": {"edges": "mine/churn/edges.csv", "nodes": "~/churn/nodes.csv", **CHURNED},
        "schema": {"schema": "mine/churn/files.yaml", **shop},
        "folder": {"schema": files / "shop", **shop},
        "sqlite": {"schema": f"sqlite:///{files}/s.db", **shop},
        "schema of sqlite": {"schema": str(files / "sql.yaml"), **shop},
        "plug-in": {"class_path": sources.InFolder, "folder": str(files / "arrays")},
        "pyg": {"class_path": "PyGDataset", "name": f"{sources.__name__}.Published"},
    }[kind]
    with shop_database(files / "s.db"):
        ours, local = assert_comes_back_as_local(two, "GraphSAGE", data)
        assert zoo.predict(ours).equals(zoo.predict(local))


def test_fine_tuning_needs_no_earlier_run_on_the_worker(two, files):
    data = {"edges": files / "churn/edges.csv", "nodes": files / "churn/nodes.csv", **CHURNED}
    zoo.fit("GraphSAGE", data, run_dir=files / "earlier", trainer={"max_epochs": 2}, quiet=True)
    ours, _ = assert_comes_back_as_local(two, "GraphSAGE", data, init_from="mine/earlier")
    assert zoo.Run(ours).result["init_from"]["run"] == str(files / "earlier")


@pytest.mark.parametrize("used", [False, True])
def test_an_instance_may_hold_a_frame_and_a_path(two, files, used):
    data = TableGraph(files / "churn/edges.csv", pd.read_csv(CHURN / "nodes.csv"), **CHURNED)
    if used:
        zoo.fit("MLP", data, trainer={"max_epochs": 1}, quiet=True)
    ours, local = assert_comes_back_as_local(two, zoo.models.GCN(hidden=8), data)
    assert zoo.predict(ours, data).equals(zoo.predict(local, data))


def test_a_published_graph_is_fetched_by_the_client_alone(two, mirror):
    for name, where in (("out", two.address), ("local", None)):
        data = {"class_path": "Cora", "split": "geom-gcn"}
        zoo.bench("GCN", data, splits=2, output=name, cluster=where, trainer={"max_epochs": 2})
    pd.testing.assert_frame_equal(scores("out"), scores("local"), check_exact=True)


def test_data_goes_to_each_worker_once(two, monkeypatch):
    sent, ask = Counter(), cluster._DaskWorker._ask

    def counting(worker, method, *arguments):
        for marker in (b"caller,callee", b"user1000@example.com"):
            pieces = [each[2] for each in arguments[0]] if method == "store" else arguments[:1]
            sent[worker.address, marker] += sum(p.count(marker) for p in pieces if type(p) is bytes)
        return ask(worker, method, *arguments)

    monkeypatch.setattr(cluster._DaskWorker, "_ask", counting)
    data = TableGraph(CHURN / "edges.csv", pd.read_csv(CHURN / "nodes.csv"), **CHURNED)
    zoo.bench(["MLP", "GCN"], data, seeds=2, cluster=two.address, trainer={"max_epochs": 1})
    assert list(sent.values()) == [1] * 4


def test_a_mistake_on_a_worker_is_told_with_the_clients_path(cli, two):
    Path("edges.pq").write_text("no Parquet")
    bench = ["bench", "--models=GCN", "--datasets=TableGraph", "--seeds=1", "--data.task=link"]
    for file in ("edges.pq", "missing.pq"):
        path = str(Path(file).absolute())
        flags = [f"--data.edges={path}", f"--output={file[:-3]}", f"--cluster={two.address}"]
        said = cli(*bench, *flags, expect=2).stderr
        assert path in said and str(two.folder) not in said


@pytest.mark.parametrize(
    "logger", [["--wandb=graphs"], ["--trainer.logger=WandbLogger"]], ids=["flag", "logger"]
)
def test_offline_wandb_runs_come_back_in_their_group(cli, two, logger):
    data = [f"--data.{name}={CHURN / name}.csv" for name in ("edges", "nodes")]
    bench = ["bench", "--models=MLP", "--datasets=TableGraph", *data, "--data.target=churned"]
    bench += ["--trainer.max_epochs=1", "--seeds=2", *logger]
    said = cli(*bench, "--output=out", "--cluster", two.address).stderr
    runs = logged("out")
    assert [(run.start.run_group, run.config["seed"]) for run in runs] == [
        ("bench-out", 0),
        ("bench-out", 1),
    ]
    assert runs[0].config["method"] == runs[1].config["method"]
    assert runs[0].config["settings"]["data"]["edges"] == str(CHURN / "edges.csv")
    folders = {Path(line.split()[-1]) for line in said.splitlines() if "To upload it" in line}
    assert len(folders) == 2 and not any(run.artifacts for run in runs)
    assert all((folder / "files/model/best.ckpt").is_file() for folder in folders)


def test_a_study_prunes_by_the_trials_of_other_workers(cli, two, monkeypatch):
    monkeypatch.setattr(tune, "_STARTUP_TRIALS", 1)
    monkeypatch.setattr(tune, "_WARMUP_EPOCHS", 0)
    monkeypatch.setattr(zoo.models.GCN, "search_space", {})
    rates = iter([0.05, 1e-9, 2e-9])
    monkeypatch.setattr(optuna.samplers.TPESampler, "sample_independent", lambda *_: next(rates))
    command = ["tune", "--model=GCN", "--data=Synthetic", "--data.num_nodes=200", "--output=out"]
    command += ["--trainer.max_epochs=15", "--seeds=2", "--cluster", two.address]
    command += ["--space={lr: {low: 1e-9, high: 0.1, log: true}}"]
    cli(*command, "--trials=1")
    assert cli(*command, "--trials=3").stderr.count("pruned") == 2
    trials = read_csv("out/trials.csv")
    assert trials["state"].tolist() == ["complete", "pruned", "pruned"]
    assert len(read_csv("out/trials/2/seed-0/metrics.csv")) == 10
    assert not Path("out/trials/2/seed-1").exists()
    best = [zoo.fit(config="out/best.yaml", seed=seed, quiet=True) for seed in (0, 1)]
    assert trials["val/acc"][0] == pytest.approx(np.mean([r.metrics["val/acc"] for r in best]))


def few_candidates(monkeypatch, **pace):
    constant = Candidate("Constant", "Constant", {}, 1, 1, 1, uses_graph=False, is_random=False)
    others = [Candidate(name, name, uses_graph=name == "GCN", **pace) for name in ("GCN", "MLP")]
    monkeypatch.setattr(search, "shortlist", lambda *_: [constant, *others])


def test_a_search_that_ends_early_is_the_same_anywhere(cli, two, monkeypatch, warm_workers):
    few_candidates(monkeypatch, first_epochs=2, max_epochs=4)
    monkeypatch.setattr(schedule, "SEEDS", 2)
    auto = ["auto", "--data=TableGraph", "--data.target=churned", "--minutes=60"]
    auto += [f"--data.{name}={CHURN / name}.csv" for name in ("edges", "nodes")]
    said = cli(*auto, "--run_dir=out", "--cluster", two.address, mishap("crash", seed=1)).stderr
    assert "seed +1: The worker process died" in said
    cli(*auto, "--run_dir=pool", "--workers=2")
    cli(*auto, "--run_dir=local")
    *others, local = (read_csv(f"{name}/leaderboard.csv") for name in ("out", "pool", "local"))
    assert len(local) == 6 and local["epochs"].max() == 4
    for board in others:
        pd.testing.assert_frame_equal(board.drop(columns="seconds"), local.drop(columns="seconds"))
    assert zoo.predict("out").equals(zoo.predict("local"))


def test_the_clock_of_a_search_stops_its_workers(cli, two, monkeypatch):
    endless = 10**7
    few_candidates(monkeypatch, first_epochs=endless, max_epochs=endless, patience=0)
    monkeypatch.setattr(race, "_GRACE_SECONDS", 600)
    monkeypatch.setattr(race, "_CLOSING_SECONDS", 0)
    turns = race.Race.turns
    monkeypatch.setattr(race.Race, "turns", lambda own, _, p: turns(own, time.monotonic() + 2, p))
    cli("auto", "--data=Synthetic", *TINY[:2], "--run_dir=out", "--cluster", two.address)
    assert 0 < read_csv("out/leaderboard.csv").set_index("model")["epochs"]["GCN"] < endless
