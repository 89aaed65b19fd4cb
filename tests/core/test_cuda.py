"""CUDA against the CPU. These skip without a GPU; `python -m benchmarks.gpu` reports on them."""

import copy
import subprocess
import sys

import pandas as pd
import pytest
import torch

import zoo
from tests.core.graphs import Given, built, make_graph, training_batch
from tests.core.steps import DROP_EDGES, STEPS, step_of
from tests.runs.support import DATA, SAMPLED, SMALL, epochs, result

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = torch.device("cuda", 0)
#: The weights' type, autocast's type, and the error allowed, as a share of the CPU's result.
PRECISIONS = {
    "64-true": (torch.float64, None, 1e-6),
    "32-true": (torch.float32, None, 1e-3),
    "16-mixed": (torch.float32, torch.float16, 0.03),
    "bf16-mixed": (torch.float32, torch.bfloat16, 0.1),
    "bf16-true": (torch.bfloat16, None, 0.1),
}


def error(found, expected):
    return ((found.cpu().double() - expected).norm() / expected.norm()).item()


def outputs_and_gradients(model, batch, autocast=None):
    batch = batch.to(model.device, model.dtype)
    with torch.autocast(model.device.type, autocast, enabled=autocast is not None):
        outputs, loss = model(batch), model.loss(batch)
    # Lightning scales a float16 loss too, lest small gradients vanish.
    gradients = torch.autograd.grad(256 * loss, list(model.parameters()), allow_unused=True)
    dense = [each.to_dense().flatten() for each in gradients if each is not None]
    return outputs.detach(), torch.cat(dense)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("fanout", [None, [3]], ids=["whole", "sampled"])
@pytest.mark.parametrize("case", STEPS)
def test_values_and_gradients_are_the_cpus(case, fanout, precision):
    dtype, autocast, allowed = PRECISIONS[precision]
    model, data = step_of(case, fanout=fanout)
    batch = next(iter(data.train_dataloader()))
    found = outputs_and_gradients(copy.deepcopy(model).to(CUDA, dtype), batch, autocast)
    expected = outputs_and_gradients(model, batch)
    assert error(found[0], expected[0]) < allowed
    assert error(found[0][0], expected[0][0]) < allowed  # The hub, which the others would hide.
    assert error(found[1], expected[1]) < allowed


@pytest.mark.parametrize("fanout", [None, [3]], ids=["whole", "sampled"])
@pytest.mark.parametrize(
    "case", [case for case in STEPS if case not in ("PyG", "Module", *DROP_EDGES)]
)
def test_a_step_never_waits(case, fanout):
    model, data = step_of(case, fanout=fanout)
    model.to(CUDA, torch.float32).train()
    model.loss(training_batch(model, data)).backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        batch = data.train_dataloader().batch(1, 0).pin().to(CUDA, torch.float32)
        loss = model.loss(batch)
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_an_lstm_reads_more_neighbours_than_cudnn_takes():
    data = Given(make_graph(9, [(node % 9, 0) for node in range(70_000)]))
    model = built("GraphSAGE", data, aggregator="lstm", layers=1).float()
    expected = model.predict(data, probabilities=True).double()
    assert error(model.to(CUDA).predict(data, probabilities=True), expected) < 0.01


@pytest.mark.parametrize("name", ["GCN", "GAT", "GATv2", "Constant", "LabelPropagation", "Trees"])
def test_a_bf16_run_resumes_and_predicts_as_on_the_cpu(name, cli):
    gpu = ["--trainer.accelerator", "cuda", "--trainer.precision", "bf16-mixed"]
    cli("fit", "--model", name, *DATA, *gpu, *epochs(3), "--run_dir", "run")
    cli("fit", "--ckpt_path", "run", *epochs(5))
    assert result("run")["device"] == "cuda"
    cpu = ["--trainer.accelerator", "cpu", "--trainer.precision", "32-true"]
    cli("predict", "--ckpt_path", "run", "--output", "cpu.csv", *cpu)
    cli("predict", "--ckpt_path", "run", "--output", "gpu.csv", *gpu)
    tables = (pd.read_csv(file).filter(like="prob_") for file in ("cpu.csv", "gpu.csv"))
    pd.testing.assert_frame_equal(*tables, atol=0.05)


def test_finished_runs_hold_no_memory():
    data = {"class_path": "Synthetic", "num_nodes": 5000, "num_features": 256}
    trainer, runs, held = {"accelerator": "cuda", "max_epochs": 1}, [], []
    for _ in range(3):
        runs.append(zoo.fit("GCN", data, trainer=trainer, quiet=True))
        held.append(torch.cuda.memory_allocated())
    assert held[-1] - held[0] < 5000 * 256  # A quarter of one copy of the features.


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_give_the_results_of_one(cli):
    def on_two(*args):
        command = [sys.executable, "-m", "zoo", *args, "--trainer.devices", "2"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr

    flags = [*SMALL, *SAMPLED, *epochs(3), "--model.dropout", "0", "--model.input_dropout", "0"]
    cli("fit", *flags, "--run_dir", "one")
    on_two("fit", *flags, "--run_dir", "two")
    assert result("two")["metrics"] == pytest.approx(result("one")["metrics"], abs=1e-3)
    cli("embed", "--ckpt_path", "two", "--output", "one.csv")
    on_two("embed", "--ckpt_path", "two", "--output", "two.csv")
    pd.testing.assert_frame_equal(pd.read_csv("one.csv"), pd.read_csv("two.csv"), atol=1e-4)
