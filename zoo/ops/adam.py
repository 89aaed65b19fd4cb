"""Adam's step on a CPU in one call. torch's kernel wakes every thread for each weight."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy import float32, ndarray, uintp
from torch import Tensor

from datamodules.core.compiling import kernel
from zoo.ops import threads
from zoo.ops.tree_rows import floats_at

# For fewer, compiling the kernel does not pay.
_MIN_VALUES = 2**10
#: A weight, its gradient, its two moments, and its count of steps.
State = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


@kernel()
def _count(table: ndarray) -> None:
    for row in table:
        floats_at(row[5])[0] += 1


@threads.shared(**threads.BARE)
def _move(part: int, parts: int, table: ndarray, settings: tuple[float, ...]) -> None:
    """A row of the table has a `State`'s size, and then its addresses."""
    lr, beta1, beta2, eps, decay = settings
    for row in table:
        weight, gradient = floats_at(row[1]), floats_at(row[2])
        mean, square, steps = floats_at(row[3]), floats_at(row[4]), np.float64(floats_at(row[5])[0])
        length, bias = float32(lr / (1 - beta1**steps)), float32(np.sqrt(1 - beta2**steps))
        for n in range(uintp(row[0] * part // parts), uintp(row[0] * (part + 1) // parts)):
            slope = gradient[n] + float32(decay) * weight[n]
            mean[n] = new_mean = mean[n] + float32(1 - beta1) * (slope - mean[n])
            square[n] = new_square = float32(beta2) * square[n] + float32(1 - beta2) * slope * slope
            weight[n] -= length * new_mean / (np.sqrt(new_square) / bias + float32(eps))


def step(states: Sequence[State], *settings: float) -> bool:
    """`settings` are the rate, both betas, epsilon and the decay. False if it took no step."""
    rows, total = [], 0
    for weight, gradient, mean, square, steps in states:
        size = weight.numel()
        if not (
            weight.dtype is gradient.dtype is mean.dtype is square.dtype is torch.float32
            and size == mean.numel() == square.numel()
            and gradient.layout is torch.strided
            and weight.is_contiguous()
            and gradient.is_contiguous()
            and mean.is_contiguous()
            and square.is_contiguous()
            and steps.dtype is torch.float32
            and steps.dim() == 0
        ):
            return False
        rows.append((size, *map(Tensor.data_ptr, (weight, gradient, mean, square, steps))))
        total += size
    if total < _MIN_VALUES:
        return False
    _count(table := np.array(rows))
    threads.run(_move, threads.parts_for_rows(total, 1), table, tuple(map(float, settings)))
    torch.autograd.graph.increment_version([state[0] for state in states])
    return True
