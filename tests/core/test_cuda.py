"""CUDA against the CPU. These skip without a GPU; `python -m benchmarks.gpu` reports on them."""

import subprocess
import sys

import pandas as pd
import pytest
import torch

import zoo
from tests.core.graphs import Given, built, make_graph, training_batch
from tests.core.steps import (
    CASES,
    PRECISIONS,
    STEPS,
    WAITING,
    assert_a_step_is_the_cpus,
    error,
    run_of,
    step_of,
    table_options,
)
from tests.runs.support import SAMPLED, SMALL, epochs, result

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("fanout", [None, [3]], ids=["whole", "sampled"])
@pytest.mark.parametrize("case", STEPS)
def test_values_and_gradients_are_the_cpus(case, fanout, precision):
    assert_a_step_is_the_cpus(case, fanout, CUDA, precision)


@pytest.mark.parametrize("fanout", [None, [3]], ids=["whole", "sampled"])
@pytest.mark.parametrize(
    "case", [case for case in STEPS if case not in ("PyG", "Module", *WAITING)]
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


@pytest.mark.parametrize(
    ("fanout", "precision"), [(None, "bf16-mixed"), ([3], "16-mixed")], ids=["whole", "sampled"]
)
@pytest.mark.parametrize("case", CASES)
def test_a_run_resumes_and_answers_as_on_the_cpu(case, fanout, precision):
    data = CASES[case][2](fanout=fanout)
    run = run_of(case, data, accelerator="cuda", precision=precision)
    run = zoo.fit(data=data, ckpt_path=run.dir, trainer={"max_epochs": 2}, quiet=True)
    assert run.result["device"] == "cuda"

    def answers(accelerator, precision):
        trainer = {"accelerator": accelerator, "precision": precision}
        if (options := table_options(run.result["task"])) is None:
            values = zoo.load(run).to(accelerator, PRECISIONS[precision][0]).embed(data)
        else:
            # Of a list only the scores count, since rounding may swap its items.
            table = zoo.predict(run, data, trainer=trainer, **options).select_dtypes("floating")
            values = torch.tensor(table.fillna(0).to_numpy(float))
        return values, zoo.test(run, data, trainer=trainer)

    expected, metrics = answers("cpu", "64-true")
    exact, found = answers("cuda", "64-true")
    assert error(exact, expected) < 1e-4 and found == pytest.approx(metrics, rel=1e-3, abs=0.01)
    assert error(answers("cuda", precision)[0], expected) < 0.1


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
