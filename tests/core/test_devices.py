"""Precisions and accelerators. The CUDA cases skip without a GPU."""

import pytest
import torch

import zoo
from datamodules import Synthetic
from datamodules.batching.batch import Subgraph
from tests.core.graphs import Given, built, make_graph, quiet_trainer, training_batch
from zoo.aggregators.lstm import LSTM
from zoo.nn import buckets
from zoo.ops import backends
from zoo.ops.operator import SparseOperator
from zoo.ops.pattern import Pattern

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
MODELS = [
    ("GCN", {"norm": "layer", "residual": True, "l2": True}),
    ("GraphSAGE", {"aggregator": "pool"}),
    ("GAT", {"attention_dropout": 0.0}),
    ("APPNP", {"steps": 2}),
    ("GRAND", {"steps": 2, "norm": "batch", "node_dropout": 0.0, "consistency_samples": 1}),
    ("GCNII", {"layers": 2}),
    ("AdjacencyMLP", {"norm": "batch"}),
]
every_model = pytest.mark.parametrize(("name", "options"), MODELS, ids=[name for name, _ in MODELS])
PRECISIONS = {
    "bf16-mixed": torch.float32,
    "16-mixed": torch.float32,
    "bf16-true": torch.bfloat16,
    "64-true": torch.float64,
}


@every_model
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_each_precision_learns_what_single_precision_does(
    name, options, precision, sampled, accelerator
):
    def loss(precision):
        torch.manual_seed(0)
        data = Given(make_graph(60, 200, sparse=not sampled), fanout=[4] if sampled else None)
        model = getattr(zoo.models, name)(hidden=16, dropout=0.0, **options)
        model.attach(data)
        trainer = quiet_trainer(max_epochs=3, precision=precision, accelerator=accelerator)
        trainer.fit(model, datamodule=data)
        assert next(model.parameters()).dtype == PRECISIONS.get(precision, torch.float32)
        return [trainer.callback_metrics[f"{stage}/loss"].item() for stage in ("train", "val")]

    assert loss(precision) == pytest.approx(loss("32-true"), rel=0.08)


@pytest.mark.parametrize("precision", ["64-true", "bf16-true"])
def test_label_propagation_predicts_where_new_tensors_have_another_precision(precision):
    run = zoo.fit("LabelPropagation", Synthetic(60), quiet=True)
    expected, found = (
        torch.tensor(zoo.predict(run, trainer={"precision": each}).filter(like="prob_").values)
        for each in ("32-true", precision)
    )
    torch.testing.assert_close(found, expected, atol=0.05, rtol=0, check_dtype=False)


@every_model
def test_float16_autocast(name, options):
    """Lightning turns 16-mixed into bfloat16 on a CPU, so this asks torch directly."""
    data = Given(make_graph(60, 200, sparse=True))
    model = built(name, data, **options).float()
    batch = training_batch(model, data)
    with torch.autocast("cpu", torch.float16):
        loss = model.loss(batch)
    loss.backward()
    assert loss.item() == pytest.approx(model.loss(batch).item(), rel=0.01)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_half_precision_without_a_kernel_borrows_that_of_single_precision(dtype, monkeypatch):
    """As on CUDA, whose fallback would hold edges × width and round after each term."""
    monkeypatch.setattr(backends, "has_kernel", lambda _, kind, __: kind == torch.float32)
    monkeypatch.setattr(backends, "scattered", None)
    degree = 1900
    hub = Pattern(torch.tensor([0, degree]).int(), torch.arange(degree).int(), (1, degree))
    attention = torch.full((degree,), 1 / degree, requires_grad=True)
    x = torch.ones(degree, 2, dtype=dtype, requires_grad=True)
    total = SparseOperator(hub, attention) @ x
    greatest = SparseOperator(hub).max(x * torch.arange(degree).eq(7)[:, None])
    torch.testing.assert_close([total, greatest], [torch.ones(1, 2, dtype=dtype)] * 2)
    (total + greatest).sum().backward()
    assert attention.grad.eq(2).all() and x.grad.argmax(0).tolist() == [7, 7]


def test_an_lstm_reads_a_long_sequence_in_parts(monkeypatch):
    torch.manual_seed(0)
    lstm, x, lengths = LSTM(3, 4).eval(), torch.randn(11, 3), []
    expected = lstm.lstm(x[None])[0][:, -1]
    monkeypatch.setattr(buckets, "MAX_STEPS", 4)
    lstm.lstm.register_forward_pre_hook(lambda _, given: lengths.append(given[0].shape[1]))
    torch.testing.assert_close(lstm(x, torch.zeros(11, dtype=torch.long), dim_size=1), expected)
    assert lengths == [4, 4, 3]


@every_model
def test_a_step_reads_no_value_on_the_host(name, options):
    """Tensors on the meta device have no values, so any read, or a stray CPU tensor, fails."""
    data = Synthetic(60)
    model = built(name, data, dropout=0.5, **options).float().to("meta").train()
    model.loss(training_batch(model, data)).backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


def test_the_graph_moves_to_the_device_once(monkeypatch):
    moves, move = [], Subgraph._moved
    monkeypatch.setattr(Subgraph, "_moved", lambda *args: moves.append(1) or move(*args))
    quiet_trainer(max_epochs=5).fit(zoo.models.GCN(), datamodule=Synthetic(60))
    assert len(moves) == 2  # Training and validation.
