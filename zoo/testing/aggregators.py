"""What an aggregator must satisfy. It is built and run the way GraphSAGE does it."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from zoo.aggregators.adapter import Adapter, build, is_order_invariant
from zoo.nn.buckets import block_of_messages
from zoo.registry import AGGREGATORS
from zoo.testing.checks import require, require_close, run_checks

Make = Callable[[], Adapter]
IN_WIDTH, OUT_WIDTH = 4, 6
DEGREES = [3, 1, 5, 2, 3, 4]


def check_aggregator(aggregator: type | str, /, **args: Any) -> None:
    """Raises `ConformanceError` unless the class, or the registered name, passes every check.

    `args` are its `aggregator_args`.
    """
    cls = AGGREGATORS.load(aggregator) if isinstance(aggregator, str) else aggregator

    def make() -> Adapter:
        adapter = Adapter(build(cls, IN_WIDTH, OUT_WIDTH, args))
        adapter.measure_width(IN_WIDTH)
        return adapter.eval()

    run_checks(cls.__name__, {name: partial(check, make) for name, check in CHECKS.items()})


def _messages(degrees: list[int]) -> tuple[Tensor, Tensor]:
    index = torch.repeat_interleave(torch.tensor(degrees))
    return torch.randn(len(index), IN_WIDTH), index


def _run(adapter: Adapter, x: Tensor, index: Tensor, nodes: int = len(DEGREES)) -> Tensor:
    return adapter(x, block_of_messages(index, nodes))


def _shapes(make: Make) -> None:
    adapter = make()
    width = adapter.measure_width(IN_WIDTH)
    for dtype in (torch.float32, torch.float64):
        for degrees in ([1], [2, 1, 0], DEGREES):
            x, index = _messages(degrees)
            out = _run(adapter.to(dtype), x.to(dtype), index, len(degrees))
            shape = (len(degrees), width)
            require(out.shape == shape, f"expected {shape}, got {tuple(out.shape)}; use dim_size")
            require(out.dtype == dtype, f"{dtype} went in and {out.dtype} came out")


def _empty_neighbourhoods(make: Make) -> None:
    adapter = make()
    for degrees in ([0, 2, 0, 3, 0], [0, 0]):
        x, index = _messages(degrees)
        out = _run(adapter, x.requires_grad_(), index, len(degrees))
        require(len(out) == len(degrees), "a node with no neighbours has no row; use dim_size")
        require(out.isfinite().all(), "a node with no neighbours gets NaN or infinity")
        out.sum().backward()
        require(
            all(t.grad is None or t.grad.isfinite().all() for t in (x, *adapter.parameters())),
            "a node with no neighbours makes a gradient NaN or infinite",
        )


def _independence(make: Make) -> None:
    adapter = make()
    x, index = _messages([*DEGREES, 40])
    together = _run(adapter, x, index, len(DEGREES) + 1)
    for node, degree in enumerate(DEGREES):
        alone = _run(adapter, x[index == node], index.new_zeros(degree), 1)
        require_close(together[node], alone[0], "a node's output depends on unrelated nodes")
    # Training may be random, so there the gradient shows what a node reads.
    row = _run(adapter.train(), x.requires_grad_(), index, len(DEGREES) + 1)[0]
    (gradient,) = torch.autograd.grad(row, x, torch.randn_like(row))
    require(
        gradient[index != 0].abs().max() < 1e-6,
        "in training, a node reads other nodes' neighbours, as batch norm does",
    )


def _order_invariance(make: Make) -> None:
    adapter = make()
    if not is_order_invariant(adapter):
        return
    x, index = _messages(DEGREES)
    expected = _run(adapter, x, index)
    for order in (torch.arange(len(x)).flip(0), torch.randperm(len(x))):
        require_close(
            _run(adapter, x[order], index[order]),
            expected,
            "the neighbours' order matters; if that is intended, set order_invariant = False",
        )


def _repeatability(make: Make) -> None:
    adapter = make()
    x, index = _messages(DEGREES)
    before = x.clone()
    first = _run(adapter, x, index)
    require(torch.equal(x, before), "it changes its input in place")
    with torch.inference_mode():
        require_close(_run(adapter, x, index), first, "two evaluations differ")


def _gradients(make: Make) -> None:
    adapter = make().double()
    x, index = _messages(DEGREES)
    x = x.double().requires_grad_()
    run = partial(_run, adapter, index=index)
    require(run(x).requires_grad, "no gradient reaches the neighbours")
    require(
        torch.autograd.gradcheck(run, x, fast_mode=True, raise_exception=False),
        "the gradient differs from finite differences",
    )
    adapter.train()
    run(x).square().sum().backward()
    for name, parameter in adapter.aggregator.named_parameters():
        if parameter.requires_grad:
            gradient = parameter.grad
            require(gradient is not None and gradient.isfinite().all(), f"{name} cannot be trained")


def _fast_path(make: Make) -> None:
    adapter = make()
    if adapter.fast:
        x, index = _messages([0, *DEGREES, 0])
        order = torch.randperm(len(x))
        x, index, nodes = x[order], index[order], len(DEGREES) + 2
        require_close(
            _run(adapter, x, index, nodes),
            adapter.aggregator(x, index, dim_size=nodes),
            "over_block and forward disagree",
        )


def _checkpoint(make: Make) -> None:
    trained = make().train()
    x, index = _messages(DEGREES)
    _run(trained, x.requires_grad_(), index).square().mean().backward()
    with torch.no_grad():
        for parameter in trained.parameters():
            if parameter.grad is not None:
                parameter.sub_(0.05 * parameter.grad.sign())
    file = io.BytesIO()
    torch.save(trained.state_dict(), file)
    file.seek(0)
    restored = make()
    restored.load_state_dict(torch.load(file, weights_only=True))
    require_close(
        _run(restored, x, index),
        _run(trained.eval(), x, index),
        "a restored copy gives other outputs; keep all state in parameters or buffers",
    )


CHECKS = {
    "shapes": _shapes,
    "empty neighbourhoods": _empty_neighbourhoods,
    "independence": _independence,
    "order invariance": _order_invariance,
    "repeatability": _repeatability,
    "gradients": _gradients,
    "fast path": _fast_path,
    "checkpoint": _checkpoint,
}
