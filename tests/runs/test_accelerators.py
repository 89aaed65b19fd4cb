"""What a run says about its device, and about faults that only a GPU machine has."""

import gc
import math
import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import MPSAccelerator

import zoo
from datamodules import GraphDataModule
from datamodules.batching.batch import Subgraph
from tests.runs.support import SMALL, epochs, read
from zoo.experiments.pools.local import places
from zoo.module import GraphModule
from zoo.runs import assembly, checkpointing, devices, processes
from zoo.runs import run as runs


@pytest.fixture
def old_driver(monkeypatch):
    """A CUDA build of torch. The machine lists a GPU, which the driver cannot start."""

    def refuse(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch._C, "_accelerator_getAccelerator", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: 0, raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", refuse)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", refuse)
    monkeypatch.setattr(torch.accelerator, "current_stream", refuse)


@pytest.fixture
def mps(monkeypatch):
    """A Mac, whose Trainers note what they were asked for and then use the CPU."""
    asked = []

    def trainer(accelerator, **options):
        asked.append((accelerator, options["precision"]))
        return Trainer(accelerator="cpu", **options)

    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(assembly, "Trainer", trainer)
    return asked


@pytest.fixture
def copies(monkeypatch, request):
    """Weak references to a copy of each batch's graph on a device. Cycles are not collected."""
    made, transfer = [], GraphDataModule.transfer_batch_to_device

    def also_to_meta(self, batch, *args):
        made.append(weakref.ref(batch.to(torch.device("meta")).graph))
        return transfer(self, batch, *args)

    monkeypatch.setattr(GraphDataModule, "transfer_batch_to_device", also_to_meta)
    gc.disable()
    request.addfinalizer(gc.enable)
    return made


def test_gpus_are_named_and_counted(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: f"Card {device.index}")
    strategy = SimpleNamespace(root_device=torch.device("cuda:1"))
    jobs = [SimpleNamespace(strategy=strategy, world_size=count) for count in (1, 4)]
    assert [devices.described(job) for job in jobs] == ["Card 1", "4 × Card 1"]


def test_an_old_driver_gives_a_run_on_the_cpu_and_a_hint(cli, old_driver):
    done = cli("fit", *SMALL, *epochs(1), "--run_dir", "run")
    assert "in run, using CPU" in done.stdout
    assert (
        done.stderr.count("The CPU is used") == 1 and "too old (found version 11040)" in done.stderr
    )


def test_an_old_driver_is_refused_if_a_gpu_was_asked_for(cli, old_driver):
    done = cli("fit", *SMALL, "--trainer.accelerator", "gpu", expect=2)
    assert "Update the driver" in done.stderr


def test_an_old_driver_does_not_matter_to_a_run_on_the_cpu(cli, old_driver):
    done = cli("fit", *SMALL, *epochs(1), "--trainer.accelerator", "cpu")
    assert "using CPU" in done.stdout and "driver" not in done.stderr


def test_an_old_driver_leaves_a_count_of_devices_to_the_cpu(old_driver):
    with pytest.warns(match="The CPU is used"):
        assert places(2, None) == ["cpu", "cpu"]


def test_double_precision_on_a_mac(cli, mps):
    double = ["--trainer.precision", "64-true"]
    done = cli("fit", *SMALL, *epochs(1), *double, "--run_dir", "run")
    assert "The CPU is used, since Apple's GPU (MPS) has no double" in done.stderr
    done = cli("predict", "--ckpt_path", "run", "--output", "single.csv")
    assert "runs in single precision" in done.stderr
    cli("predict", "--ckpt_path", "run", "--output", "double.csv", *double)
    assert mps == [("cpu", "64-true"), ("auto", "32-true"), ("cpu", "64-true")]
    pd.testing.assert_frame_equal(pd.read_csv("single.csv"), pd.read_csv("double.csv"), atol=1e-5)
    done = cli("fit", "--ckpt_path", "run", *epochs(2), "--trainer.accelerator", "mps", expect=2)
    assert "give --trainer.precision 32-true" in done.stderr
    cli("fit", "--ckpt_path", "run", *epochs(2), "--trainer.precision", "32-true")


def test_a_run_that_is_kept_leaves_no_graph_on_the_device(copies):
    run = zoo.fit("GCN", "KarateClub", trainer={"max_epochs": 1}, quiet=True)
    assert copies and not any(each() for each in copies)
    copies.clear()
    assert len(zoo.predict(run, "KarateClub")) == 34
    assert copies and not any(each() for each in copies)


@pytest.mark.parametrize(
    "command",
    ["auto --minutes 0.001 --run_dir run", "tune --model GCN --trials 3 --output study"],
    ids=["auto", "tune"],
)
def test_a_search_leaves_no_candidates_graph_on_the_device(command, cli, copies, monkeypatch):
    alive, assemble = [], runs.assemble

    def counting(*args, **kwargs):
        alive.append(sum(each() is not None for each in copies))
        return assemble(*args, **kwargs)

    monkeypatch.setattr(runs, "assemble", counting)
    cli(*command.split(), "--data", "KarateClub", *epochs(1))
    assert copies and len(alive) > 2 and not any(alive)


@pytest.mark.parametrize("has_nccl", [True, False])
def test_gpus_talk_over_gloo_where_torch_has_no_nccl(has_nccl, monkeypatch):
    chosen = []
    strategy = Trainer(accelerator="cpu", devices=2, logger=False).strategy
    strategy.parallel_devices = [torch.device("cuda", index) for index in range(2)]
    strategy.setup_environment = lambda: chosen.append(strategy._get_process_group_backend())
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    processes.join(SimpleNamespace(strategy=strategy, num_devices=2, num_nodes=1))
    assert chosen == ["nccl" if has_nccl else "gloo"]


def test_an_error_of_nccl_keeps_its_cause(cli, monkeypatch):
    def fail(*_):
        raise RuntimeError(
            "NCCL error in: NCCLUtils.cpp\nLast error:\nCuda failure 'out of memory'"
        )

    monkeypatch.setattr(GraphModule, "on_train_start", fail)
    done = cli("fit", *SMALL, expect=1)
    assert "out of memory" in done.stderr and "has ended" not in done.stderr


def test_a_first_process_that_nccl_blocks_saves_and_ends_the_job(cli, monkeypatch):
    seen, last = [], Path("run/last.ckpt")

    def block(module, *_):
        if module.current_epoch == 3:
            seen.append(read(last)["epoch"])
            dead = subprocess.Popen([sys.executable, "-c", "raise SystemExit(9)"])
            watcher = threading.Thread(target=processes._watch, args=([dead],))
            watcher.start()
            watcher.join()

    monkeypatch.setattr(GraphModule, "on_train_batch_start", block)
    monkeypatch.setattr(checkpointing, "SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(checkpointing, "WRITE_SECONDS", math.inf)
    monkeypatch.setattr(processes, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(os, "_exit", lambda status: seen.extend([read(last)["epoch"], status]))
    done = cli("fit", *SMALL, *epochs(4), "--run_dir", "run")
    assert seen == [-1, 2, 1] and "A process ended with status 9" in done.stderr


def test_a_benchmark_lets_go_of_finished_runs_graphs(cli, monkeypatch, request):
    def graphs_alive():
        return sum(type(each) is Subgraph for each in gc.get_objects())

    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    gc.collect()
    gc.disable()
    request.addfinalizer(gc.enable)
    before = graphs_alive()
    cli("bench", "--models=GCN", "--datasets=KarateClub", "--seeds=3", "--output=b", *epochs(1))
    assert graphs_alive() - before <= 2  # The last run's, for training and validation.
