"""A whole layer as one compiled operation, against its dense formula in double precision."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from datamodules.batching.batch import Block
from tests.core.graphs import Given, built, make_graph, training_batch
from tests.core.test_kernels import assert_agree, leaves, operator_of
from zoo.aggregators.layer import SAGELayer
from zoo.nn import Linear
from zoo.nn.stack import NORMS, Stage
from zoo.ops import affine, products, rectify, threads
from zoo.ops.affine import Terms, can_fuse, fused
from zoo.ops.lanes import cpu_has
from zoo.ops.operator import mark_constant
from zoo.training.optimizers import Adam, build_optimizer

pytestmark = pytest.mark.skipif(not products.has_kernels(), reason="needs AVX2")
# Each width has a last tile that is cut short, and so they share few compiled kernels.
WIDTHS = st.sampled_from([3, 40, 71])


@pytest.fixture(autouse=True)
def always(monkeypatch):
    monkeypatch.setattr(affine, "_MIN_WORK", 0)
    monkeypatch.setattr(rectify, "_MIN_VALUES", 0)
    monkeypatch.setattr(threads, "parts_for", lambda work: 3)
    torch.manual_seed(0)


def formula(x, matrix, weight, root, bias, own):
    x = x.double()
    first = x if matrix is None else x[: len(matrix)]
    total = 0 if matrix is None else matrix.double() @ x @ weight.double()
    total = total + (0 if root is None else first @ root.double()) + (first if own else 0)
    return total if bias is None else total + bias


@settings(max_examples=120)
@given(data=st.data(), in_width=WIDTHS, out_width=WIDTHS, count=st.integers(1, 300))
def test_any_terms_give_the_formulas_values_and_gradients(data, in_width, out_width, count):
    edges, rooted, biased, own, relu = (data.draw(st.booleans()) for _ in range(5))
    rows = data.draw(st.sampled_from(["learned", "constant", "sparse"]))
    x, weight, root, bias = leaves(
        (count, in_width), (in_width, out_width), (in_width, out_width), out_width
    )
    matrix = operator = None
    if edges:
        shape = data.draw(st.integers(1, count)), count
        operator = operator_of(matrix := torch.rand(shape) * (torch.rand(shape) < 0.1))
        operator.constant = rows == "constant"
    given_rows = x = x if rows == "learned" else (x * (x > 0.5)).detach()
    if rows == "sparse":
        given_rows = operator_of(x)
    mark_constant(x)
    own = own and in_width == out_width and rows != "sparse"
    weights = weight if edges else None, root if rooted or not edges else None
    terms = Terms(operator, *weights, bias if biased else None, own)
    assert can_fuse(given_rows, terms)
    ours, reference = fused(given_rows, terms, relu), formula(x, matrix, *terms[1:])
    inputs = [each for each in (x, *terms[1:4]) if each is not None and each.requires_grad]
    assert_agree(ours, reference * (ours > 0) if relu else reference, inputs)
    assert not relu or ((ours >= 0).all() and (reference[ours == 0] < 1e-4).all())


def layer_and_formula(width=40, count=2100):
    """GraphSAGE's terms with a residual, on enough rows for a sum of several slabs."""
    matrix = (torch.rand(count - 9, count) < 0.002).float()
    x, *weights = inputs = leaves((count, width), (width, width), (width, width), width)
    return x, Terms(operator_of(matrix), *weights, True), formula(x, matrix, *weights, True), inputs


def test_dropout_is_the_same_in_both_passes_and_gradients_have_gradients():
    x, terms, reference, inputs = layer_and_formula()
    ours = fused(x, terms, True, 0.3)
    assert (ours[reference > 0.01] > 0).float().mean() == pytest.approx(0.7, abs=0.01)
    reference = reference * (ours > 0) / 0.7
    slopes = [
        torch.autograd.grad((each / 20).tanh().sum(), x, create_graph=True)[0].square().sum()
        for each in (ours, reference)
    ]
    assert_agree(slopes[0] + ours, slopes[1] + reference, inputs, 1e-4)


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    x, terms, _, inputs = layer_and_formula()
    results = []
    for parts in (1, 2, 5):
        monkeypatch.setattr(threads, "parts_for", lambda work, parts=parts: parts)
        output = fused(x, terms, True)
        results.append([output, *torch.autograd.grad(output.square().sum(), inputs)])
    assert all(all(map(torch.equal, results[0], each)) for each in results[1:])


def test_bfloat16_rounds_the_rows_and_keeps_the_weights_gradients_in_float32():
    x, terms, reference, inputs = layer_and_formula(count=2101)
    with torch.autocast("cpu", torch.bfloat16):
        ours = fused(x.bfloat16(), terms)
    assert ours.dtype == torch.bfloat16
    assert_agree(ours.float(), reference, inputs, 0.015)
    a, b = torch.randn(2, 2101, 40).bfloat16()
    torch.testing.assert_close(products.crossed(a, b), a.float().T @ b.float(), rtol=0, atol=1e-3)


def test_stored_bfloat16_is_torchs():
    special = [float("nan"), float("inf"), -float("inf"), 1 + 2**-8, 1 + 3 * 2**-8, 3.4e38]
    x = torch.cat([torch.tensor(special), torch.randn(114)]).view(-1, 3)
    out = torch.empty_like(x, dtype=torch.bfloat16)
    products.sparse(operator_of(torch.eye(40)).pattern, None, x, products.Finish(), out)
    torch.testing.assert_close(out, x.bfloat16(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.skipif(not cpu_has("avx512f"), reason="the other tests are this one")
def test_a_processor_with_only_avx2_gets_the_same_values(tmp_path):
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            __file__,
            "-k",
            "bfloat16",
        ],
        env=os.environ | older | {"NUMBA_CACHE_DIR": str(tmp_path)},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert "2 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("count", [0, 1])
def test_no_rows_or_one_and_a_nan_goes_through_relu(count):
    linear, x = Linear(3, 40), torch.full((count, 3), torch.nan, requires_grad=True)
    output = fused(x, linear.terms(), relu=True)
    assert output.shape == (count, 40) and output.isnan().all()
    output.sum().backward()
    assert count or not (linear.weight.grad.any() or linear.bias.grad.any())


def test_torchs_sparse_rows_and_function_transforms_keep_working():
    linear, x = Linear(3, 40), torch.randn(5, 3)
    expected = linear(x)
    torch.testing.assert_close(linear(x.to_sparse()), expected)
    torch.testing.assert_close(torch.vmap(linear)(x[None])[0], expected)


def test_rows_of_another_width_are_refused():
    with pytest.raises(RuntimeError, match="shapes"):
        Linear(3, 40)(torch.ones(5, 4))


@pytest.mark.parametrize("norm", [None, "batch", "layer"])
@pytest.mark.parametrize("residual", [None, nn.Identity, lambda: Linear(40, 40, False)])
def test_a_stage_gives_what_its_parts_do_and_hooks_still_run(residual, norm):
    operator = operator_of((torch.rand(50, 60) < 0.1).float())
    block = Block(operator.pattern.indptr, operator.pattern.cols, 50, 60)
    parts = SAGELayer(40, 40), residual and residual(), norm and NORMS[norm](40), nn.ReLU()
    stage, (x,) = Stage(*parts), leaves((60, 40))
    ours = stage(x, block)
    assert ours.grad_fn.name() == ("_RectifiedBackward" if norm else "_AffineBackward")
    with torch.no_grad():
        evaluated = stage.eval()(x, block)
        torch.testing.assert_close(stage.double()(x.double(), block).float(), evaluated)
    seen = []
    stage.float().train().layer.register_forward_hook(lambda *given: seen.append(given[2]))
    torch.testing.assert_close(stage(x, block), ours)
    assert seen[0].min() < 0


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GAT", "GATv2", "GIN"])
def test_bf16_mixed_runs_the_kernels_and_keeps_the_gradients(name):
    data = Given(make_graph(200, 900))
    model = built(name, data, hidden=40, norm="batch").float().eval()
    batch, sides = training_batch(model, data), []
    for half in (False, True):
        with torch.profiler.profile() as profile, torch.autocast("cpu", enabled=half):
            loss = model.loss(batch)
        assert not {event.name for event in profile.events()} & {"aten::addmm", "aten::scatter_add"}
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        sides.append(torch.cat([each.flatten() for each in gradients]))
    assert 0 < (sides[0] - sides[1]).norm() < 0.05 * sides[0].norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_our_adam_takes_torchs_steps_and_its_state(dtype):
    settings = {"optimizer": "Adam", "lr": 0.1, "weight_decay": 0.01, "optimizer_args": None}
    ours, theirs = (
        nn.ParameterList([torch.ones(500, 3), torch.ones(2)]).to(dtype) for _ in range(2)
    )
    quick = build_optimizer(settings, [{"params": list(ours)}], True)
    usual = torch.optim.Adam(theirs, 0.1, weight_decay=0.01, fused=True)
    assert type(quick) is Adam
    for step, scale in enumerate(np.random.default_rng(0).normal(size=6)):
        if step == 3:
            states = [torch.load(_saved(each.state_dict())) for each in (quick, usual)]
            quick.load_state_dict(states[1]), usual.load_state_dict(states[0])
        for weights, optimizer in ((ours, quick), (theirs, usual)):
            optimizer.zero_grad()
            sum((each * scale).sin().sum() for each in weights[: 1 + step % 2]).backward()
            optimizer.step()
    torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=1e-6)
    assert not (ours[1] == 1).any()


def _saved(state):
    torch.save(state, "state.pt")
    return "state.pt"
