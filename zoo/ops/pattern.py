"""Where a sparse matrix has entries, apart from their values."""

from functools import cached_property

import numpy as np
import scipy.sparse
import torch
from torch import Tensor


class Pattern:
    """CSR structure as plain int32 tensors. With `indptr=None`, unsorted `rows` describe it."""

    def __init__(
        self,
        indptr: Tensor | None,
        cols: Tensor,
        shape: tuple[int, int],
        rows: Tensor | None = None,
    ) -> None:
        self.indptr, self.cols, self.shape = indptr, cols, shape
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
        if self.cols.device.type == "cpu":
            # scipy's counting sort is several times quicker than torch's general sort.
            places = np.arange(len(self.cols), dtype=np.int32)
            arrays = (places, self.cols.numpy(), self.indptr.numpy())
            flipped = scipy.sparse.csr_array(arrays, self.shape).tocsc()
            indptr, cols, order = (
                torch.from_numpy(array).int()
                for array in (flipped.indptr, flipped.indices, flipped.data)
            )
        else:
            indptr, cols, order = self.transposed_by_sorting()
        return Pattern(indptr, cols, (width, height)), order

    def transposed_by_sorting(self) -> tuple[Tensor, Tensor, Tensor]:
        ordered, order = self.cols.sort(stable=True)
        bounds = torch.arange(self.shape[1] + 1, dtype=ordered.dtype, device=ordered.device)
        return torch.searchsorted(ordered, bounds, out_int32=True), self.rows[order].int(), order

    @torch.inference_mode(False)
    def head(self, height: int) -> tuple["Pattern", int]:
        """The first rows, and how many entries they hold."""
        assert self.indptr is not None
        if height not in self._heads:
            size = int(self.indptr[height])
            pattern = Pattern(self.indptr[: height + 1], self.cols[:size], (height, self.shape[1]))
            self._heads[height] = pattern, size
        return self._heads[height]
