"""Runs a compiled kernel on as many cores as torch uses."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary

from datamodules.core.compiling import kernel

# A further thread pays once it gets this many.
_WORK_PER_THREAD = 2**20
# numba's pool may abort if two threads use it at once, or a forked child does.
_POOL, _OWNER = threading.Lock(), os.getpid()
# What the pool is running.
_job: dict[str, Any] = {}


def suits_kernels(*tensors: Tensor) -> bool:
    """Whether these are plain float32 on the CPU, and nothing traces or recasts them."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"):
        return False
    return all(
        each.is_cpu and each.dtype == torch.float32 and not has_torch_function_unary(each)
        for each in tensors
    )


def parts_for(work: int) -> int:
    """How many threads should share this many multiply-adds."""
    return max(1, min(torch.get_num_threads(), work // _WORK_PER_THREAD))


def run(compiled: Callable[..., None], parts: int, *arguments: Any) -> None:
    """Calls `compiled(part, parts, *arguments)` for each part.

    Tensors arrive as arrays, inside tuples too. Those that it writes to must be contiguous.
    """
    arrays, waiting = _as_arrays(arguments), set(range(parts))
    if parts > 1 and os.getpid() == _OWNER:
        with _POOL:
            numba.set_num_threads(min(parts, _pool_size()))
            _job.update(compiled=compiled, arguments=(parts, *arrays), waiting=waiting)
            try:
                _fan_out(_run_part, parts)
                if "interrupt" in _job:
                    raise _job["interrupt"]
            finally:
                _job.clear()
    for part in waiting:
        compiled(part, parts, *arrays)


# One for all calls: only the garbage collector frees a callback, and with it what it refers to.
@ctypes.CFUNCTYPE(None, ctypes.c_int64)
def _run_part(part: int) -> None:
    try:
        _job["compiled"](part, *_job["arguments"])
        _job["waiting"].remove(part)
    except BaseException as error:  # ctypes would print it and carry on.
        _job["interrupt"] = error


def joined(partial: Tensor) -> Tensor:
    """The sum of each part's own result."""
    return partial[0] if len(partial) == 1 else partial.sum(0)


def draw_seed(rate: float) -> int:
    """A kernel's seed for dropout, from torch's generator."""
    return int(torch.randint(2**62, (), device="cpu")) if rate else 0


def check_shape(rows: Tensor, *shape: int) -> None:
    """A kernel would read past the end."""
    if rows.shape != shape:
        raise RuntimeError(f"Expected rows of shape {shape}, not {tuple(rows.shape)}.")


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.contiguous().numpy(force=True)
    return tuple(map(_as_arrays, value)) if isinstance(value, tuple) else value


@cache
def _pool_size() -> int:
    # Where numba and torch share OpenMP's threads, starting the pool resets their number.
    before = torch.get_num_threads()
    size = numba.get_num_threads()
    torch.set_num_threads(before)
    return size


# A pool of Python threads would compete with torch's, which spin for a while after each operation.
# Through a callback, this is the only parallel code, which is slow to compile.
@kernel(parallel=True)
def _fan_out(callback: Any, parts: int) -> None:
    for part in numba.prange(parts):  # type: ignore[attr-defined]
        callback(part)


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
