"""Runs a compiled kernel on as many cores as torch uses."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.overrides import has_torch_function

from datamodules.core.compiling import Function, kernel
from zoo.ops import launch

#: For a kernel that allocates nothing. Counting references to its arrays, and checking divisors,
#: would cost as much as a short row.
BARE: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_FLOATS = (torch.float32, torch.bfloat16)
# A further thread pays once it gets this many.
_WORK_PER_THREAD = 2**20
# numba's pool may abort if two threads use it at once, or a forked child does.
_POOL, _OWNER = threading.Lock(), os.getpid()
# numba keeps a number of threads for each thread that calls it.
_asked = threading.local()


def suits_kernels(*tensors: Tensor) -> bool:
    """Whether these are plain float32 or bfloat16 on the CPU, and nothing traces them."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or has_torch_function(tensors):
        return False
    if torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") != torch.bfloat16:
        return False
    for each in tensors:
        if not (each.is_cpu and each.dtype in _FLOATS and each.layout is torch.strided):
            return False
    return not torch._C._are_functorch_transforms_active()


def parts_for(work: int) -> int:
    """How many threads should share this many multiply-adds."""
    return max(1, min(torch.get_num_threads(), work // _WORK_PER_THREAD))


def parts_for_rows(count: int, width: int) -> int:
    """The same for one pass over rows. If all passes split alike, each core keeps its rows."""
    return parts_for(32 * count * width)


def shared(variant: tuple[int, ...] = (), **options: Any) -> Callable[[Function], Any]:
    """Compiles a `kernel` for `run`. Its first arguments are its part, and how many there are."""

    return kernel(variant, launch.launcher, **options)


def run(compiled: Any, parts: int, *arguments: Any) -> None:
    """Calls a `shared` kernel for each part.

    Tensors arrive as arrays, inside tuples too. Those that it writes to must be contiguous.
    """
    held: list[Tensor] = []
    described = launch.described(arguments, held)
    if parts > 1 and os.getpid() == _OWNER:
        with _POOL:
            failed = compiled(_pool_for(parts), parts, described)
    else:
        failed = compiled(0, parts, described)
    if failed:
        raise RuntimeError("A compiled kernel has failed, most likely for lack of memory.")


def joined(partial: Tensor) -> Tensor:
    """The sum of each part's own result."""
    return partial[0] if partial.shape[0] == 1 else partial.sum(0)


def draw_seed(rate: float) -> int:
    """A kernel's seed for dropout, from torch's generator."""
    return int(torch.randint(2**62, (), device="cpu")) if rate else 0


def check_shape(rows: Tensor, *shape: int) -> None:
    """A kernel would read past the end."""
    if rows.shape != shape:
        raise RuntimeError(f"Expected rows of shape {shape}, not {tuple(rows.shape)}.")


def _pool_for(parts: int) -> int:
    address, size = _pool()
    if getattr(_asked, "threads", 0) != (wanted := min(parts, size)):
        numba.set_num_threads(wanted)
        _asked.threads = wanted
    return address


@cache
def _pool() -> tuple[int, int]:
    """The address of the pool, and the number of its threads."""
    # Where numba and torch share OpenMP's threads, starting the pool resets their number.
    before = torch.get_num_threads()
    size = numba.get_num_threads()
    torch.set_num_threads(before)
    return launch.pool_address(), size


@kernel()
def share(indptr: np.ndarray, part: int, parts: int) -> tuple[int, int]:
    """The first row of this part and of the next, so that parts take about as long."""
    return _boundary(indptr, part, parts), _boundary(indptr, part + 1, parts)


@kernel()
def _boundary(indptr: np.ndarray, part: int, parts: int) -> int:
    low, high = 0, len(indptr) - 1
    # A row costs about as much as four entries.
    wanted = (indptr[high] + 4 * high) * part // parts
    while low < high:
        middle = (low + high) // 2
        if indptr[middle] + 4 * middle < wanted:
            low = middle + 1
        else:
            high = middle
    return low
