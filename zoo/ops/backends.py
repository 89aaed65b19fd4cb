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
    return (_whole_rows if x.is_cpu else in_pieces)(pattern, values, x, mode)


def in_pieces(pattern: Pattern, values: Tensor | None, x: Tensor, mode: str = "sum") -> Tensor:
    """A GPU walks a row on one thread per column, so one long row would hold up all others."""
    if (pieces := pattern.pieces) is None:
        return _whole_rows(pattern, values, x, mode)
    return _whole_rows(pieces.joins[mode], None, _whole_rows(pieces.cut, values, x, mode), mode)


def _whole_rows(pattern: Pattern, values: Tensor | None, x: Tensor, mode: str) -> Tensor:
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


def widened(x: Tensor) -> Tensor:
    """`x` in at least single precision.

    A GPU rounds a scattered sum after every term, so in bfloat16 a sum of ones stops at 256.
    """
    return x.to(torch.promote_types(x.dtype, torch.float32))


def gather(x: Tensor, index: Tensor) -> Tensor:
    """These rows of `x`. The backward pass is a scatter, and so needs `widened` too."""
    return (widened(x) if x.requires_grad else x).index_select(0, index).to(x.dtype)
