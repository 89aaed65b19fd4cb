"""Two ways to multiply by a sparse matrix: a fused kernel, or gather and scatter anywhere."""

from functools import cache

import torch
from torch import Tensor, embedding_bag

from zoo.ops.pattern import Pattern

_MODE_CODES = {"sum": 0, "max": 2}


@cache
def has_kernel(device: torch.device, dtype: torch.dtype, mode: str) -> bool:
    """Whether `embedding_bag` runs here, found by trying it once."""
    with torch.inference_mode(False), torch.enable_grad():
        try:
            table = torch.ones(1, 1, device=device, dtype=dtype, requires_grad=True)
            index = torch.arange(2, device=device, dtype=torch.int32)
            pattern = Pattern(index, index[:1], (1, 1))
            weights = None if mode == "max" else table[0] if mode == "learned" else table.data[0]
            result = fused(pattern, weights, table, "max" if mode == "max" else "sum")
            if mode != "sum":
                torch.autograd.grad(result.sum(), table)
        except RuntimeError:  # NotImplementedError is one.
            return False
    return True


def fused(pattern: Pattern, values: Tensor | None, x: Tensor, mode: str = "sum") -> Tensor:
    """Never holds a tensor of entries × width."""
    assert pattern.indptr is not None
    # The functional form's argument checks take as long as a small product.
    table, code = x.contiguous(), _MODE_CODES[mode]
    return embedding_bag(table, pattern.cols, pattern.indptr, False, code, False, values, True)[0]


def scattered(pattern: Pattern, values: Tensor | None, x: Tensor, mode: str = "sum") -> Tensor:
    """Needs only operations that every device and exporter has."""
    messages = x.index_select(0, pattern.cols)
    if values is not None:
        messages = messages * values[:, None]
    index = pattern.rows[:, None].expand_as(messages)
    zeros = x.new_zeros(pattern.shape[0], x.shape[1])
    if mode == "sum":
        return zeros.scatter_add(0, index, messages)
    lowest = torch.finfo(x.dtype).min
    greatest = (zeros + lowest).scatter_reduce(0, index, messages, "amax")
    return torch.where(greatest == lowest, zeros, greatest)
