"""Experiments on workers that die, come late or are unfit, and under clients that end early."""

import os
import pickle
import signal
import socket
import sys
import threading
from pathlib import Path

import dask
import pandas as pd
import pytest
from distributed import Client, Scheduler, SpecCluster

import zoo
from tests import forked
from tests.cluster.servers import LOOPBACK, Servers
from tests.experiments.support import TINY, eventually, mishap, once_hanging, read_csv, scores
from zoo import registry
from zoo.cli import main
from zoo.experiments.pools import cluster, remote
from zoo.experiments.pools.needs import Need

BENCH = ["bench", "--models", "GCN", "--datasets", "Synthetic", *TINY, "--seeds", 3]


def on(servers):
    return ["--cluster", servers.address, "--output", "out"]


def assert_as_local(cli):
    cli(*BENCH, "--output", "local")
    pd.testing.assert_frame_equal(scores("out"), scores("local"), check_exact=True)


def test_a_benchmark_on_two_workers_equals_the_local_one_when_one_is_killed(cli, servers):
    # Lightning would take these for a job of several ranks.
    workers = [servers.add_worker(SLURM_NTASKS="2", SLURM_PROCID=rank) for rank in "01"]
    said = cli(*BENCH, *on(servers), mishap("kill", seed=1)).stderr
    assert sorted(servers.processes[each].is_alive() for each in workers) == [False, True]
    assert said.count("The run is repeated") == 1 and said.count("Using the worker") == 2
    assert all(f"[{count}/3] GCN on Synthetic" in said for count in (1, 2, 3))
    assert_as_local(cli)


def test_a_run_that_always_crashes_fails_and_the_worker_goes_on(cli, servers):
    servers.add_worker()
    said = cli(*BENCH, *on(servers), mishap("crash", always=True), expect=1).stderr
    assert "died with status 9. It was tried 3 times" in said
    assert read_csv("out/results.csv")["status"].tolist() == ["failed", "ok", "ok"]


def test_the_loss_of_all_workers_ends_the_command_and_keeps_its_runs(cli, servers, monkeypatch):
    monkeypatch.setenv("ZOO_CLUSTER_WAIT", "0.1")
    assert "has no workers after 0.1 seconds" in cli(*BENCH, *on(servers), expect=2).stderr
    assert not Path("out").exists()
    servers.add_worker()
    said = cli(*BENCH, *on(servers), mishap("kill", seed=1, always=True), expect=1).stderr
    assert "no workers left" in said and read_csv("out/results.csv")["seed"].tolist() == [0]


def test_late_workers_are_checked_and_used_even_at_a_dead_ones_address(cli, servers):
    def replace_worker(_):
        servers.add_worker(version="0.2.0")
        servers.stop(first)
        servers.add_worker(port=int(first.rpartition(":")[2]))

    first = servers.add_worker()
    with once_hanging(replace_worker) as stopped:
        said = cli(*BENCH, *on(servers), mishap("hang", seed=1)).stderr
    assert "has version 0.2.0 of the zoo" in said and "It gets no run" in said
    assert said.count(f"Using the worker {first}") == said.count("Using the worker") == 2
    assert stopped()
    assert_as_local(cli)


def test_ctrl_c_stops_the_run_on_a_worker_that_takes_one_at_a_time(cli, servers):
    servers.add_worker(threads=4)
    with once_hanging(lambda _: os.kill(os.getpid(), signal.SIGINT)) as stopped:
        cli(*BENCH, *on(servers), mishap("hang"), expect=130)
    assert not list(Path("out").rglob("result.json"))
    assert stopped() and eventually(lambda: not servers.left_on_workers())


def test_a_killed_client_leaves_nothing_running_and_resumes(cli, servers):
    servers.add_worker()
    command = [*BENCH, *on(servers), mishap("hang", seed=1)]
    client = forked.context().Process(target=main, args=([str(word) for word in command],))
    with once_hanging(lambda _: client.kill()) as stopped:
        client.start()
        client.join()
    assert stopped() and eventually(lambda: not servers.left_on_workers())
    assert "1 of 3 runs are done" in cli(*command).stderr
    assert_as_local(cli)


def test_the_loss_of_the_scheduler_ends_the_command_and_the_run(cli, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 1)
    monkeypatch.setitem(dask.config.get("distributed.comm.timeouts"), "connect", "1s")
    servers = Servers(tmp_path_factory.mktemp("own"))
    try:
        servers.add_worker()
        with once_hanging(lambda _: servers.stop(servers.address)) as stopped:
            said = cli(*BENCH, *on(servers), mishap("hang", seed=1), expect=1).stderr
        assert "scheduler no longer answers" in said and stopped()
        assert read_csv("out/results.csv")["seed"].tolist() == [0]
    finally:
        servers.stop()


def test_one_worker_with_another_version_is_refused_before_any_work(cli, servers):
    servers.add_worker()
    old = servers.add_worker(version="0.2.0")
    said = cli(*BENCH, *on(servers), expect=2).stderr
    assert f"{old} has version 0.2.0 of the zoo, and this machine {zoo.__version__}" in said
    assert not Path("out").exists()


PLUGIN = """
import zoo
from torch_geometric.nn.aggr import MeanAggregation

@zoo.register("aggregator", "homely")
class Homely(MeanAggregation): ...

class Own(zoo.models.GCN): ...
"""


def test_a_worker_needs_each_plugin_and_what_it_trains_is_the_users_own(cli, servers, monkeypatch):
    bare = servers.add_worker()
    Path("homely.py").write_text(PLUGIN)
    monkeypatch.setattr(registry.AGGREGATORS, "_registered", {})
    data = ["--data.num_nodes=80", "--trainer.max_epochs=1", "--seeds=1", *on(servers)]
    bench = ["bench", "--models", "homely.Own", "--datasets", "Synthetic", *data]
    tune = ["tune", "--model=GraphSAGE", "--data=Synthetic", "--trials=1", *data]
    assert f"{bare} lacks homely" in cli(*bench, expect=2).stderr
    said = cli(*tune, "--space={aggregator: [mean, homely]}", expect=2).stderr
    assert "lacks the plug-in aggregator 'homely'" in said and not Path("out").exists()

    (servers.homes[bare] / "homely.py").write_text(PLUGIN)
    cli(*bench)
    predict = ["predict", "--ckpt_path", next(Path("out").glob("runs/*/*")), "--output", "p.csv"]
    cli(*predict)
    monkeypatch.setenv("ZOO_KEY_FILE", "a-strangers.key")
    assert "--safe false" in cli(*predict, expect=2).stderr
    del sys.modules["homely"]


def test_a_plugin_of_another_version_or_provider_is_a_fault():
    own = Need("zoo.models.gcn:GCN", "model", "GCN", "dask", dask.__version__)
    assert own.fault() is None
    assert f"dask {dask.__version__}, and this machine 0.1" in own._replace(version="0.1").fault()
    assert "has zoo.models.mlp:MLP in place of" in own._replace(name="MLP").fault()


def test_workers_name_a_gpu_alike_whichever_others_they_see(monkeypatch):
    def gpus(visible, count):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        monkeypatch.setattr("torch.cuda.device_count", lambda: count)
        return pickle.loads(remote.survey([])).gpus

    monkeypatch.setattr("torch.cuda.init", lambda: None)
    assert gpus("2,3", 2)[1:] == gpus("3", 1) != gpus("2", 1)
    assert gpus("", 0) == []


def test_workers_that_see_the_same_gpus_take_one_each(monkeypatch, servers):
    seen = iter([["a 0", "a 1"], ["a 0", "a 1"], ["a 1"], ["b 0", "b 1"], []])
    pool = cluster.Cluster(servers.address)
    with Client(servers.address, set_as_default=False) as client:
        for number, gpus in enumerate(seen):
            worker = pool._known[number] = cluster._DaskWorker(client, str(number), None)
            pool._admit(worker, remote.Survey(None, gpus))
    assert [each.device for each in pool.workers] == ["cuda:0", "cuda:1", "cuda:0", "cuda:0", None]


def test_python_takes_a_client_or_a_cluster_whose_workers_are_queued(servers, monkeypatch):
    settings = {"seeds": 1, "trainer": {"max_epochs": 1}}
    worker = servers.add_worker()
    with Client(servers.address, set_as_default=False) as client:
        one = zoo.bench("MLP", "KarateClub", cluster=client, **settings)
        assert list(client.nthreads()) == [worker]
        assert eventually(lambda: not servers.left_on_workers())

    monkeypatch.setenv("ZOO_CLUSTER_WAIT", "0")
    monkeypatch.setattr(SpecCluster, "requested", {"a job in the queue"})

    with SpecCluster(scheduler={"cls": Scheduler, "options": {"port": 0, **LOOPBACK}}) as queue:
        late = threading.Timer(0.5, servers.add_worker, [], {"scheduler": queue.scheduler_address})
        late.start()
        other = zoo.bench("MLP", "KarateClub", cluster=queue, **settings)
        late.join()
    assert one["test/loss"].equals(other["test/loss"])


def test_mistakes_are_named(cli, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        bench = [*BENCH, "--output=out", f"--cluster={address}"]
        assert f"No Dask scheduler answers at {address}" in cli(*bench, expect=2).stderr
        for flags in (["--workers=2"], ["--devices=cpu"]):
            assert "Leave them out" in cli(*bench, *flags, expect=2).stderr
        for wrong in ("", "nonsense://127.0.0.1:1", "127.0.0.1:port"):
            assert "--cluster" in cli(*bench, f"--cluster={wrong}", expect=2).stderr
        with pytest.raises(zoo.UsageError, match="a Dask cluster or client"):
            zoo.auto("KarateClub", cluster=4)
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "gnn-zoo[cluster]" in cli(*bench, expect=2).stderr
    assert not Path("out").exists()
