"""What a step asks of an accelerator, seen on the CPU and on torch's meta device.

Meta tensors have shapes but no values, so reading one on the host fails.
`Simulated` gives them values.
"""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from datamodules import Synthetic
from datamodules.batching.batch import Batch, Block, Needs
from tests.core.graphs import Given, built, make_graph, training_batch
from tests.core.simulated import META, Simulated
from tests.core.steps import (
    CASES,
    OTHERS,
    STEPS,
    WAITING,
    assert_a_step_is_the_cpus,
    error,
    run_of,
    step_of,
    table_options,
)
from zoo.nn.buckets import degree_buckets
from zoo.ops import backends, dots, pattern, propagation
from zoo.ops.operator import SparseOperator
from zoo.ops.pattern import Pattern
from zoo.predictor import Predictor
from zoo.registry import DECODERS, MODELS, OBJECTIVES, TASKS


class Watch(TorchDispatchMode):
    """Notes each operation's name, arguments and result."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.calls.append((func.overloadpacket.__name__, args, result))
        return result

    def arguments(self, *starts):
        return [args for name, args, _ in self.calls if name.startswith(starts)]


def with_lengths(lengths, width, device="cpu"):
    indptr = torch.tensor([0, *np.cumsum(lengths)], dtype=torch.int32)
    cols = torch.arange(sum(lengths), dtype=torch.int32) * 7 % width
    return Pattern(indptr.to(device), cols.to(device), (len(lengths), width))


@pytest.mark.parametrize("mode", ["sum", "max"])
@given(st.lists(st.integers(0, 12), min_size=1, max_size=8))
@example([0, 4, 0, 0, 4, 8, 0, 12, 0])  # Every cut falls between rows.
@example([0])
def test_rows_in_pieces_give_the_dense_values_and_gradients(mode, lengths):
    torch.manual_seed(0)
    rows = with_lengths(lengths, 17)
    x = (torch.rand(17, 3).double() - 2).requires_grad_()  # An empty piece's 0 would win.
    values = torch.randn(sum(lengths)).double().requires_grad_()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pattern, "PIECE", 2)
        ours = backends.in_pieces(rows, values if mode == "sum" else None, x, mode)
    assert (rows.pieces is None) == (sum(lengths) <= 4)
    matrix = SparseOperator(rows, values).to_dense()
    greatest = torch.where(matrix[:, :, None] != 0, x, -torch.inf).amax(1).nan_to_num(neginf=0)
    expected, inputs = (matrix @ x, [x, values]) if mode == "sum" else (greatest, [x])
    torch.testing.assert_close(ours, expected)
    probe = torch.randn_like(ours)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, inputs, probe) for each in (ours, expected))
    )


def test_no_thread_walks_far_along_a_hub():
    hub = with_lengths([3, 250_000, 0, 5], 250_000)
    with Watch() as watch:
        total = backends.in_pieces(hub, None, torch.ones(250_000, 1))
    assert total.flatten().tolist() == [3, 250_000, 0, 5]
    assert max(args[2].diff().max() for args in watch.arguments("_embedding_bag")) <= 502


@pytest.mark.parametrize(("longest", "passes"), [(10, [1, 2]), (1000, [2, 2])])
def test_an_accelerator_cuts_the_rows_that_may_be_long_without_waiting(longest, passes):
    """The host knows a batch's own rows, but not those of the transpose."""
    rows = with_lengths([longest] + [10] * 999, 1000)
    block = Block(rows.indptr, rows.cols, 1000, 1000, degrees=torch.ones(1000, 3)).to(META)
    x = torch.ones(1000, 4, device=META, requires_grad=True)
    assert backends.has_kernel(META, x.dtype, "sum")
    for operator in (propagation(block, "mean"), propagation(block, "symmetric", True)):
        with Watch() as forward:
            total = (operator @ x).sum()
        with Watch() as backward:
            total.backward()
        assert [len(each.arguments("_embedding_bag")) for each in (forward, backward)] == passes


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("path", ["whole rows", "pieces", "scatter"])
@pytest.mark.parametrize("learned", [False, True])
def test_a_half_precision_sum_over_a_hub_keeps_its_small_terms(dtype, path, learned, monkeypatch):
    if path == "pieces":
        monkeypatch.setattr(backends, "fused", backends.in_pieces)
    if path == "scatter":
        monkeypatch.setattr(backends, "has_kernel", lambda *_: False)
    hub = SparseOperator(with_lengths([8192], 8192), torch.ones(8192, requires_grad=learned))
    assert (hub @ torch.ones(8192, 2, dtype=dtype)).eq(8192).all()
    source = torch.ones(1, 2, dtype=dtype, requires_grad=True)
    (SparseOperator(hub.pattern).transposed @ source).sum().backward()
    assert source.grad.eq(8192).all()


@pytest.mark.parametrize("case", STEPS)
def test_a_sampled_step_never_waits_nor_scatters_in_half_precision(case):
    """A GPU's scatter rounds after each term. A CPU's does not, so the values would not tell."""
    model, data = step_of(case, fanout=[3])
    with Simulated() if case in WAITING else nullcontext(), Watch() as watch:
        model.to(META, torch.bfloat16).train()
        model.loss(training_batch(model, data)).backward()
    assert any(each.grad is not None and each.grad.is_meta for each in model.parameters())
    sums = watch.arguments("scatter_add", "index_add")
    if STEPS[case][0] not in ("PyG", "Module"):  # Their sums are not the zoo's.
        assert torch.bfloat16 not in {args[0].dtype for args in sums}


@pytest.mark.parametrize("case", STEPS)
def test_a_step_on_a_simulated_device_has_the_cpus_values_and_gradients(case):
    assert_a_step_is_the_cpus(case, [3], META, "64-true")


@pytest.mark.parametrize("case", CASES)
def test_a_model_on_a_simulated_device_predicts_as_on_the_cpu(case):
    data = CASES[case][2](fanout=[3])
    model = run_of(case, data, accelerator="cpu").model if case in OTHERS else step_of(case)[0]
    predictor = Predictor.of(model.double(), data)

    def answers():
        if (options := table_options(model.spec.task)) is None:
            return predictor.vectors()
        table = predictor.table(**options).to_pandas().select_dtypes("floating")
        return torch.tensor(table.fillna(0).to_numpy(float))

    expected = answers()
    with Simulated():
        assert model.to(META).device == META and error(answers(), expected) < 1e-5


def test_every_registered_model_decoder_objective_and_task_has_a_case():
    """The tests above and those of `test_cuda.py` run these cases."""
    assert {name for name, *_ in CASES.values()} == {entry.name for entry in MODELS.built_in}
    tasks = [step_of(case)[0].task for case in STEPS]
    used = {type(each) for task in tasks for each in (task, getattr(task, "decoder", None))}
    for registry in (DECODERS, OBJECTIVES, TASKS):
        assert not [each.name for each in registry.built_in if registry.load(each.name) not in used]


def test_the_simulated_device_refuses_a_tensor_of_the_host():
    with Simulated(), pytest.raises(AssertionError, match="two devices"):
        torch.ones(2, 2, device=META) @ torch.ones(2, 2)


def test_degree_buckets_need_no_value_from_the_device():
    rows = with_lengths([3, 0, 9, 4, 3], 11)
    block = Block(rows.indptr, rows.cols, 5, 11)
    shapes = [
        [bucket.neighbours.shape for bucket in degree_buckets(each, padded=True)]
        for each in (block, block.to(META))
    ]
    assert shapes == [[(1, 9), (3, 4)]] * 2


def test_pairs_are_scored_a_few_at_a_time(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(dots, "CHUNK_VALUES", 60)
    vectors, pairs = torch.randn(5, 8).double().requires_grad_(), torch.randint(5, (30, 2))
    torch.testing.assert_close(
        dots.ChunkedDots.apply(vectors, pairs), vectors[pairs].prod(1).sum(1)
    )
    assert torch.autograd.gradcheck(dots.ChunkedDots.apply, (vectors, pairs))
    assert dots.ChunkedDots.apply(vectors, pairs[:0]).shape == (0,)
    with Watch() as watch:
        dots.pair_dots(vectors.detach().to(META).requires_grad_(), pairs.to(META)).sum().backward()
    assert max(made.numel() for *_, made in watch.calls if isinstance(made, torch.Tensor)) <= 60


def batches_for(device, fanout):
    data = Synthetic(60, task="link", fanout=fanout, batch_size=32)
    built("GCN", data)
    loader = data.train_dataloader()
    loader.trainer = SimpleNamespace(
        strategy=SimpleNamespace(root_device=device),
        lightning_module=SimpleNamespace(current_epoch=0, steps_done=lambda: 0),
    )
    return list(loader)


@pytest.mark.parametrize(("device", "fanout"), [("cuda", [3]), ("cuda", None), ("cpu", [3])])
def test_what_moves_to_cuda_in_each_step_is_pinned(device, fanout, monkeypatch):
    pinned, chosen = [], set()
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda self: pinned.append(self.clone()) or pinned[-1]
    )
    monkeypatch.setattr(torch.cuda, "set_device", chosen.add)
    batches = batches_for(torch.device(device, 1), fanout)
    places, on_cuda = {id(tensor) for tensor in pinned}, device == "cuda"
    assert len(batches) > 1 and chosen == ({torch.device("cuda:1")} if on_cuda else set())
    for batch in batches:
        assert (id(batch.index) in places) == (id(batch.target) in places) == on_cuda
        # The whole graph moves once.
        for tensor in (batch.graph.x, batch.graph.blocks[0].cols):
            assert (id(tensor) in places) == (on_cuda and fanout is not None)


def test_training_goes_on_where_memory_cannot_be_pinned(monkeypatch):
    refuse = Mock(side_effect=RuntimeError("CUDA error: out of memory"))
    monkeypatch.setattr(torch.Tensor, "pin_memory", refuse)
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    assert len(batches_for(torch.device("cuda:0"), [3])) > 1 and refuse.call_count == 1


def test_mps_gets_no_doubles(monkeypatch):
    data = Given(make_graph(9, 20))
    built("GCN", data)
    graph = data.in_use.sampler.whole(Needs(1))
    batch = Batch(graph, None, torch.ones(9).double(), torch.ones(9).double())
    monkeypatch.setattr(torch.Tensor, "to", lambda self, **_: self)
    moved = batch.to(torch.device("mps"))
    assert graph.x.dtype == torch.float64
    assert {each.dtype for each in (moved.graph.x, moved.target, moved.weight)} == {torch.float32}
