"""Adam's step on a CPU in one call. torch's kernel wakes every thread for each weight."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter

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
def _begin(table: ndarray) -> bool:
    """Counts the step, unless the sizes do not match."""
    for sizes in table[1]:
        if not (sizes[0] == sizes[1] == sizes[2] == sizes[3] and sizes[4] == 1):
            return False
    for addresses in table[0]:
        floats_at(addresses[4])[0] += 1
    return True


@threads.shared(**threads.BARE)
def _move(part: int, parts: int, table: ndarray, settings: tuple[float, ...]) -> None:
    lr, beta1, beta2, eps, decay = settings
    for index in range(table.shape[1]):
        at, size = table[0, index], table[1, index, 0]
        weight, gradient = floats_at(at[0]), floats_at(at[1])
        mean, square, steps = floats_at(at[2]), floats_at(at[3]), np.float64(floats_at(at[4])[0])
        length, bias = float32(lr / (1 - beta1**steps)), float32(np.sqrt(1 - beta2**steps))
        for n in range(uintp(size * part // parts), uintp(size * (part + 1) // parts)):
            slope = gradient[n] + float32(decay) * weight[n]
            mean[n] = new_mean = mean[n] + float32(1 - beta1) * (slope - mean[n])
            square[n] = new_square = float32(beta2) * square[n] + float32(1 - beta2) * slope * slope
            weight[n] -= length * new_mean / (np.sqrt(new_square) / bias + float32(eps))


def step(states: Sequence[State], *settings: float) -> bool:
    """`settings` are the rate, both betas, epsilon and the decay. False if it took no step."""
    tensors = list(chain.from_iterable(states))
    sizes = list(map(Tensor.numel, tensors))
    if (total := sum(sizes[::5])) < _MIN_VALUES or not all(map(Tensor.is_contiguous, tensors)):
        return False
    if set(map(attrgetter("dtype"), tensors)) != {torch.float32}:
        return False
    # The states' addresses, and then their sizes.
    table = np.array([*map(Tensor.data_ptr, tensors), *sizes], np.int64).reshape(2, -1, 5)
    if not _begin(table):
        return False
    threads.run(_move, threads.parts_for(16 * total), table, tuple(map(float, settings)))
    torch.autograd.graph.increment_version([state[0] for state in states])
    return True
