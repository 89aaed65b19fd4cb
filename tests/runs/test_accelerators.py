"""What a run says about its device, and about faults that only a GPU machine has."""

import gc

import pytest
import torch

from datamodules.batching.batch import Subgraph
from tests.runs.support import SMALL, epochs
from zoo.module import GraphModule


@pytest.fixture
def old_driver(monkeypatch):
    def refuse():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", refuse)


def test_an_old_driver_gives_a_run_on_the_cpu_and_a_hint(cli, old_driver):
    done = cli("fit", *SMALL, *epochs(1), "--run_dir", "run")
    assert "in run, using CPU" in done.stdout
    assert (
        done.stderr.count("The CPU is used") == 1 and "too old (found version 11040)" in done.stderr
    )


def test_an_old_driver_is_refused_if_a_gpu_was_asked_for(cli, old_driver):
    done = cli("fit", *SMALL, "--trainer.accelerator", "gpu", expect=2)
    assert "Update the driver" in done.stderr


def test_an_error_of_nccl_keeps_its_cause(cli, monkeypatch):
    def fail(*_):
        raise RuntimeError(
            "NCCL error in: NCCLUtils.cpp\nLast error:\nCuda failure 'out of memory'"
        )

    monkeypatch.setattr(GraphModule, "on_train_start", fail)
    done = cli("fit", *SMALL, expect=1)
    assert "out of memory" in done.stderr and "has ended" not in done.stderr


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
