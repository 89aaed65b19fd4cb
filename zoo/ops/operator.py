"""A sparse matrix whose backward pass is one more forward product, with its transpose."""

from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor

from datamodules.batching.batch import SparseRows
from zoo.ops import backends, maximum, products, threads
from zoo.ops.pattern import Pattern

# Where these lack a kernel, single precision may have one, and its sums keep a hub's small terms.
_HALVES = (torch.bfloat16, torch.float16)
# For fewer, compiling a kernel does not pay.
_MIN_ENTRIES = 1024


class SparseOperator:
    """`values` holds one number per entry of `pattern`, or is `None` for all ones.

    A `constant` operator serves many steps unchanged, so its products are worth keeping.
    """

    def __init__(
        self, pattern: Pattern, values: Tensor | None = None, constant: bool = False
    ) -> None:
        self.pattern, self.values, self.constant = pattern, values, constant
        self._product: tuple[Rows, Any, Tensor] | None = None
        self._cast: dict[torch.dtype, Tensor] = {}
        self._heads: dict[int, SparseOperator] = {}

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    def with_values(self, values: Tensor) -> "SparseOperator":
        """The same entries with other values, which may need gradients."""
        return SparseOperator(self.pattern, values)

    @cached_property
    def transposed(self) -> "SparseOperator":
        pattern, order = self.pattern.transposed
        values = None if self.values is None else self.values.index_select(0, order)
        return SparseOperator(pattern, values)

    def __matmul__(self, x: Tensor) -> Tensor:
        learned = self.values is not None and self.values.requires_grad
        if not self._has_kernel(x, "learned" if learned else "sum"):
            if x.dtype in _HALVES:
                return (self @ x.float()).to(x.dtype)
            return backends.scattered(self.pattern, self.values_as(x.dtype), x)
        if x.requires_grad and not learned and torch.is_grad_enabled():
            return _Product.apply(x, self)
        if threads.suits_kernels(x) and self.suits_kernels() and self._is_large(x):
            threads.check_shape(x, len(x), x.shape[1])
            out, values = x.new_empty(self.shape[0], x.shape[1]), self.values_as(torch.float32)
            return products.sparse(self.pattern, values, x, products.Finish(), out)
        # Given a table that needs gradients, the kernel prepares for a backward pass of its own.
        return backends.fused(self.pattern, self.values_as(x.dtype), x if learned else x.detach())

    def suits_kernels(self) -> bool:
        """Whether the compiled products take it."""
        values = () if self.values is None else (self.values,)
        if self.pattern.indptr is None or any(each.requires_grad for each in values):
            return False
        return self.pattern.cols.is_cpu and threads.suits_kernels(*values)

    def dense_product(self, other: "Rows", dtype: torch.dtype | None = None) -> Tensor:
        """`self @ other` for constant rows, computed once for as long as they stay the same."""
        state = other._version if isinstance(other, Tensor) else 0, dtype
        if self._product is None or self._product[0] is not other or self._product[1] != state:
            with torch.inference_mode(False):
                self._product = other, state, (self @ dense(other)).to(dtype=dtype)
        return self._product[2]

    def max(self, x: Tensor) -> Tensor:
        """Each row's element-wise maximum over its columns' rows of `x`, and 0 for an empty row."""
        if self.pattern.indptr is not None and x.is_cpu and x.dtype == torch.float32:
            return maximum.row_maximum(self.pattern, x)
        if self._has_kernel(x, "max"):
            return backends.fused(self.pattern, None, x, "max")
        if x.dtype in _HALVES:
            return self.max(x.float()).to(x.dtype)
        return backends.scattered(self.pattern, None, x, "max")

    def head(self, height: int) -> "SparseOperator":
        """The first `height` rows."""
        if height == self.shape[0]:
            return self
        if height not in self._heads:
            pattern, size = self.pattern.head(height)
            values = None if self.values is None else self.values[:size]
            self._heads[height] = SparseOperator(pattern, values)
        return self._heads[height]

    def to_dense(self) -> Tensor:
        pattern = self.pattern
        values = self.values
        if values is None:
            values = torch.ones(len(pattern.cols), device=pattern.cols.device)
        index = (pattern.rows, pattern.cols.long())
        return values.new_zeros(self.shape).index_put_(index, values, accumulate=True)

    def _is_large(self, x: Tensor) -> bool:
        return len(self.pattern.cols) >= _MIN_ENTRIES and x.shape[1] > 0 and products.has_kernels()

    def _has_kernel(self, x: Tensor, mode: str) -> bool:
        if self.pattern.indptr is None or self.pattern.cols.numel() == 0:
            return False
        return backends.has_kernel(x.device, x.dtype, mode)

    def values_as(self, dtype: torch.dtype) -> Tensor | None:
        if self.values is None or self.values.dtype == dtype:
            return self.values
        if self.values.requires_grad or torch.is_inference_mode_enabled():
            return self.values.to(dtype)
        if dtype not in self._cast:
            self._cast[dtype] = self.values.to(dtype)
        return self._cast[dtype]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, operator: SparseOperator) -> Tensor:
        ctx.operator = operator
        return operator @ x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.operator.transposed @ gradient, None


#: One row per node: dense, or sparse as bag-of-words features are.
Rows: TypeAlias = Tensor | SparseOperator


def as_rows(x: Tensor | SparseRows) -> Rows:
    if isinstance(x, Tensor):
        return x

    def build() -> SparseOperator:
        pattern = Pattern(x.indptr, x.cols, (len(x.indptr) - 1, x.width), None, x.host_indptr)
        return SparseOperator(pattern, x.values, constant=True)

    return x.cached("operator", build)


def mark_constant(x: Rows) -> None:
    """Declare that later steps bring these same rows again."""
    if isinstance(x, Tensor) and not (x.requires_grad or x.is_inference()):
        x.constant = True  # type: ignore[attr-defined]


def is_constant(x: Rows) -> bool:
    return getattr(x, "constant", False) and not getattr(x, "requires_grad", False)


def first_rows(x: Any, count: int) -> Any:
    """The first `count` rows of dense or sparse `x`, as the same type."""
    if isinstance(x, SparseOperator):
        return x.head(count)
    # A slice of everything would still cost a copy in the backward pass.
    return x if isinstance(count, int) and count == x.shape[0] else x[:count]


def dense(x: Rows) -> Tensor:
    return x if isinstance(x, Tensor) else x.to_dense()
