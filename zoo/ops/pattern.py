"""Where a sparse matrix has entries, apart from their values."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.core.compiling import kernel

# Rows are cut into pieces of at least this many entries, if one may be over twice as long.
PIECE = 128
# For fewer entries, compiling a counting sort does not pay.
_MIN_COUNTED = 512


class Pieces(NamedTuple):
    """A pattern whose rows are cut short, and what puts their results together again.

    Attributes:
        cut: The same entries in the same order, with a row for each piece.
        joins: For `sum` and for `max`, the pattern that leads from the pieces to their rows.
    """

    cut: "Pattern"
    joins: dict[str, "Pattern"]


class Pattern:
    """CSR structure as plain int32 tensors. With `indptr=None`, unsorted `rows` describe it.

    `host_indptr` is a copy of `indptr` that can be read without waiting for an accelerator.
    """

    def __init__(
        self,
        indptr: Tensor | None,
        cols: Tensor,
        shape: tuple[int, int],
        rows: Tensor | None = None,
        host_indptr: Tensor | None = None,
    ) -> None:
        self.indptr, self.cols, self.shape = indptr, cols, shape
        self.host_indptr = host_indptr
        if rows is not None:
            self.rows = rows
        self._heads: dict[int, tuple[Pattern, int]] = {}

    @cached_property
    @torch.inference_mode(False)
    def rows(self) -> Tensor:
        assert self.indptr is not None
        return torch.repeat_interleave(self.indptr.diff().long(), output_size=len(self.cols))

    @cached_property
    @torch.inference_mode(False)
    def transposed(self) -> tuple["Pattern", Tensor]:
        """The transpose's pattern, and where each of its entries stands in this one."""
        assert self.indptr is not None
        height, width = self.shape
        if self.cols.is_cpu and len(self.cols) >= _MIN_COUNTED:
            turned = _count_and_place(self.indptr.numpy(), self.cols.numpy(), width)
            indptr, cols, order = map(torch.from_numpy, turned)
        else:
            indptr, cols, order = self.transposed_by_sorting()
        return Pattern(indptr, cols, (width, height)), order

    def transposed_by_sorting(self) -> tuple[Tensor, Tensor, Tensor]:
        ordered, order = self.cols.sort(stable=True)
        bounds = torch.arange(self.shape[1] + 1, dtype=ordered.dtype, device=ordered.device)
        indptr = torch.searchsorted(ordered, bounds, out_int32=True)
        return indptr, self.rows[order].int(), order.int()

    @torch.inference_mode(False)
    def head(self, height: int) -> tuple["Pattern", int]:
        """The first rows, and how many entries they hold."""
        assert self.indptr is not None
        if height not in self._heads:
            indptr, shape = self.indptr[: height + 1], (height, self.shape[1])
            on_host = None if self.host_indptr is None else self.host_indptr[: height + 1]
            size = int((indptr if on_host is None else on_host)[-1])
            self._heads[height] = Pattern(indptr, self.cols[:size], shape, None, on_host), size
        return self._heads[height]

    @cached_property
    @torch.inference_mode(False)
    def pieces(self) -> Pieces | None:
        """`None` if no row can be long.

        The cuts fall at even steps through the entries, whatever rows those belong to. So the
        number of pieces is known without reading anything from the device.
        """
        assert self.indptr is not None
        indptr, size = self.indptr, len(self.cols)
        longest = min(size, self.shape[1])
        if self.host_indptr is not None and size:
            longest = int(self.host_indptr.diff().max())
        if longest <= 2 * PIECE:
            return None
        # At the square root, a piece has as many entries as the longest row has pieces.
        step = max(PIECE, math.isqrt(longest))

        def numbers(*bounds: int) -> Tensor:
            return torch.arange(*bounds, dtype=indptr.dtype, device=indptr.device)

        bounds = torch.cat([indptr, numbers(step, max(step, size), step)]).sort().values
        count, starts = len(bounds) - 1, indptr[:-1]
        firsts = numbers(len(indptr)) + (indptr - 1).clamp(min=0) // step
        # A cut at a row's very start gives it an empty piece, whose 0 could win a maximum.
        # The row's next piece stands in for that one.
        empty = (starts % step == 0) & (starts > 0) & (indptr.diff() > 0)
        every = numbers(count)
        filled = every.scatter_add(0, firsts[:-1].long(), empty.to(every.dtype))
        shape = (self.shape[0], count)
        joins = {"sum": Pattern(firsts, every, shape), "max": Pattern(firsts, filled, shape)}
        return Pieces(Pattern(bounds, self.cols, (count, self.shape[1])), joins)


@kernel(boundscheck=True)
def _count_and_place(indptr: np.ndarray, cols: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    starts = np.zeros(width + 2, np.int32)
    for col in cols:
        starts[col + 2] += 1
    for col in range(width):
        starts[col + 2] += starts[col + 1]
    rows, order = np.empty(len(cols), np.int32), np.empty(len(cols), np.int32)
    for row in range(len(indptr) - 1):
        for e in range(indptr[row], indptr[row + 1]):
            place = starts[cols[e] + 1]
            rows[place], order[place], starts[cols[e] + 1] = row, e, place + 1
    return starts[:-1], rows, order
