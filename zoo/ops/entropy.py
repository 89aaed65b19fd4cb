"""A batch's cross entropy and its gradient on a CPU, in one pass where torch takes ten."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import cross_entropy

from zoo.ops import threads

# Wider rows fill torch's vector registers, and for fewer rows compiling does not pay.
_MAX_CLASSES, _MIN_ROWS = 15, 48


@threads.shared(**threads.BARE)
def _entropy(part: int, parts: int, inputs: Any, slopes: ndarray, totals: ndarray) -> None:
    (scores, target, scale), (count, classes) = inputs, slopes.shape
    total = 0.0
    for row in range(count * part // parts, count * (part + 1) // parts):
        peak, mass, own = scores[row, 0], np.float32(0), np.float32(np.nan)
        for k in range(1, classes):
            peak = max(peak, scores[row, k])
        for k in range(classes):
            slopes[row, k] = np.exp(scores[row, k] - peak)
            mass += slopes[row, k]
        for k in range(classes):
            slopes[row, k] = (slopes[row, k] / mass - (k == target[row])) * scale
            own = scores[row, k] - peak if k == target[row] else own
        total += np.log(mass) - own
    totals[part] = total * scale


class _Entropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, target: Tensor, scale: float) -> Tensor:
        parts = threads.parts_for(128 * scores.numel())
        slopes, totals = scores.new_empty(scores.shape), np.empty(parts)
        threads.run(_entropy, parts, (scores, target, scale), slopes, totals)
        ctx.save_for_backward(slopes, scores, target)
        ctx.scale = scale
        return scores.new_full((), sum(totals.tolist()))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        slopes, scores, target = ctx.saved_tensors
        if torch.is_grad_enabled():  # The loss holds gradients itself.
            loss = cross_entropy(scores, target, reduction="sum") * ctx.scale
            (slopes,) = torch.autograd.grad(loss, scores, create_graph=True)
        return slopes * gradient, None, None


def suits(scores: Tensor, target: Tensor) -> bool:
    return (
        threads.suits_kernels(scores)
        and (scores.dtype, scores.dim(), target.dtype) == (torch.float32, 2, torch.int64)
        and target.is_cpu
        and target.shape == scores.shape[:1]
        and scores.shape[0] >= _MIN_ROWS
        and 0 < scores.shape[1] <= _MAX_CLASSES
    )


def total(scores: Tensor, target: Tensor, scale: float) -> Tensor:
    """The sum of the rows' losses, times `scale`."""
    return _Entropy.apply(scores, target, float(scale))
