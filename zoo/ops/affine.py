"""All that a layer such as GCN's, GraphSAGE's or a linear one computes, as one operation."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from zoo.ops import products, threads
from zoo.ops.lanes import cpu_has
from zoo.ops.operator import Rows, SparseOperator, first_rows, is_constant
from zoo.ops.products import Finish

# How many dense multiply-adds take the time of a sparse one, roughly.
_SPARSE_COST = 6
# The most values of features whose propagation is kept, and which may be briefly dense for that.
_MAX_KEPT = 2**24
# Below this many multiply-adds, compiling the kernels does not pay. An entry counts as some.
_MIN_WORK, _ENTRY_WORK = 2**18, 384
# Beyond this many, the weights do not stay in a cache unless BLAS packs them.
_MAX_WEIGHTS = 2**19
# Rows up to this width fill one register, so bfloat16 would save nothing on them.
_NARROW = 16


class Terms(NamedTuple):
    """`operator @ x @ weight + x @ root + x + bias`, where `own` asks for the third.

    Any may be missing, but there is a `weight` or a `root`. With an operator, `root` and `own`
    take as many of the first rows as it has.
    """

    operator: SparseOperator | None = None
    weight: Tensor | None = None
    root: Tensor | None = None
    bias: Tensor | None = None
    own: bool = False

    @property
    def width(self) -> int:
        weights: Any = self.root if self.weight is None else self.weight
        return weights.shape[1]


def affine(x: Rows, terms: Terms) -> Tensor:
    return fused(x, terms) if can_fuse(x, terms) else _by_torch(x, terms)


def can_fuse(x: Rows, terms: Terms) -> bool:
    """Whether `fused` takes these inputs, and is worth compiling for them."""
    operator, weight, root, bias, _ = terms
    learned = [each for each in (weight, root, bias) if each is not None]
    size, sparse = learned[0].numel(), [] if operator is None else [operator]
    if not isinstance(x, Tensor):
        fits, work = threads.suits_kernels(*learned), 0
        sparse.append(x)
    elif fits := threads.suits_kernels(x, *learned) and x.dim() == 2 and size <= _MAX_WEIGHTS:
        # Intel's matrix unit is far ahead of any loop, and only torch uses it.
        fits, work = not (cpu_has("amx-bf16") and torch.is_autocast_enabled("cpu")), len(x) * size
    if not (fits and products.has_kernels() and x.shape[1] == learned[0].shape[0]):
        return False
    for matrix in sparse:
        if not matrix.suits_kernels():
            return False
        work += _ENTRY_WORK * matrix.pattern.cols.shape[0]
    return work >= _MIN_WORK and all(each.dtype is torch.float32 for each in learned)


def fused(x: Rows, terms: Terms, relu: bool = False, rate: float = 0.0) -> Tensor:
    """With `relu`, that follows in the same pass, and then dropout at `rate`."""
    operator, weight, root, bias, own = terms
    plan = _Plan(operator, own, relu, rate, _order(x, terms))
    if not torch.is_grad_enabled():
        return _forward(plan, x, weight, root, bias)[0]
    return _Affine.apply(plan, x, weight, root, bias)


def _order(x: Rows, terms: Terms) -> str:
    """Which product is cheaper to take first: of the `edges`, of the `weights`, or a `kept` one."""
    operator, weight = terms.operator, terms.weight
    if operator is None or weight is None:
        return ""
    # Without dropout the features are the same in every step, and so is their propagation.
    if operator.constant and is_constant(x) and _keeping_pays(operator, x):
        return "kept"
    if not isinstance(x, Tensor):
        return "weights"
    in_width, out_width = weight.shape
    if operator.pattern.indptr is None:
        return "edges" if in_width < out_width else "weights"
    num_dst, num_src = operator.shape
    extra_sparse = _SPARSE_COST * len(operator.pattern.cols) * (in_width - out_width)
    saving = (num_src - num_dst) * in_width * out_width - extra_sparse
    # At a tie, the propagated rows would be one more thing to keep for the backward pass.
    return "edges" if saving > 0 or (saving == 0 and not x.requires_grad) else "weights"


def _keeping_pays(operator: SparseOperator, x: Rows) -> bool:
    if x.shape[0] * x.shape[1] > _MAX_KEPT:
        return False
    if isinstance(x, Tensor):
        return True
    sparse_cost = _SPARSE_COST * (x.pattern.cols.numel() + operator.pattern.cols.numel())
    return operator.shape[0] * x.shape[1] < sparse_cost


def _by_torch(x: Any, terms: Terms) -> Tensor:
    operator, weight, root, bias, own = terms
    if operator is None or weight is None:
        total = _times(x, root, bias)
    else:
        if (order := _order(x, terms)) == "weights":
            total = operator @ (x @ weight)
            total = total if bias is None else total.add_(bias)
        else:
            heard = operator.dense_product(x) if order == "kept" else operator @ x
            total = _times(heard, weight, bias)
        if root is not None or own:
            x = first_rows(x, operator.shape[0])
            total = total if root is None else total + x @ root
    return total + x if own else total


def _times(x: Rows, weight: Any, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x @ weight
    return torch.addmm(bias, x, weight) if isinstance(x, Tensor) else (x @ weight).add_(bias)


class _Plan(NamedTuple):
    operator: Any
    own: bool
    relu: bool
    rate: float
    order: str


def _product(left: Any, right: Tensor, dtype: torch.dtype, finish: Finish, spare: Any) -> Tensor:
    """`spare` is overwritten with the result, if it fits."""
    shape = left.shape[0], right.shape[1]
    fits = spare is not None and spare.shape == shape and spare.dtype is dtype
    out = spare if fits else right.new_empty(shape, dtype=dtype)
    if isinstance(left, Tensor):
        return products.dense(left, right, finish, out)
    return products.sparse(left.pattern, left.values_as(torch.float32), right, finish, out)


def _crossed(left: Rows, gradient: Tensor) -> Tensor:
    if isinstance(left, Tensor):
        return products.crossed(left, gradient)
    return _product(left.transposed, gradient, torch.float32, Finish(), None)


def _forward(plan: _Plan, x: Any, weight: Any, root: Any, bias: Any) -> tuple[Tensor, Any, Any]:
    """The result, and the rows that met `weight` and `root`."""
    operator, width = plan.operator, (root if weight is None else weight).shape[1]
    half = torch.is_autocast_enabled("cpu")
    dtype = torch.bfloat16 if half and width > _NARROW else torch.float32
    inner = torch.bfloat16 if half and x.shape[1] > _NARROW else torch.float32
    count = x.shape[0] if weight is None else operator.shape[0]
    plus = first_rows(x, count) if plan.own else None
    heard = operator.dense_product(x, inner) if plan.order == "kept" else None
    if half and isinstance(x, Tensor) and (heard is None or root is not None):
        x = x.to(inner)
    own, spare = None if root is None else first_rows(x, count), None
    if weight is None:
        left, right = x, root
    else:
        if root is not None:
            plus = spare = _product(own, root, dtype, Finish(None, plus), None)
        if plan.order == "weights":
            heard, left, right = x, operator, _product(x, weight, dtype, Finish(), None)
        else:
            heard = _product(operator, x, inner, Finish(), None) if heard is None else heard
            left, right = heard, weight
    return _product(left, right, dtype, Finish(bias, plus, plan.relu, plan.rate), spare), heard, own


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: _Plan, x: Any, weight: Any, root: Any, bias: Any) -> Tensor:
        out, heard, own = _forward(plan, x, weight, root, bias)
        rows = x, heard, own
        ctx.plan, ctx.sparse = plan, [None if isinstance(each, Tensor) else each for each in rows]
        saved = (each if isinstance(each, Tensor) else None for each in rows)
        ctx.save_for_backward(weight, root, out if plan.relu else None, *saved)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        plan, (weight, root, out, *saved) = ctx.plan, ctx.saved_tensors
        x, heard, own = (a if b is None else b for a, b in zip(saved, ctx.sparse, strict=True))
        _, needs_x, needs_weight, needs_root, needs_bias = needs = ctx.needs_input_grad
        if torch.is_grad_enabled():
            return None, *_differentiable(plan, gradient, out, (x, weight, root), needs[1:])
        gradient, of_x, of_weight, of_root, of_bias = gradient.contiguous(), None, None, None, None
        if plan.relu or needs_bias:
            gradient, sums = products.passed_back(gradient, out, plan.rate)
            of_bias = sums if needs_bias else None
        if needs_root:
            of_root = _crossed(own, gradient)
        plus, spare = gradient if plan.own else None, None
        if needs_x and root is not None:
            of_x = plus = spare = _product(gradient, root.t(), x.dtype, Finish(None, plus), None)
        if plan.order == "weights" and (needs_x or needs_weight):
            gradient = _product(plan.operator.transposed, gradient, gradient.dtype, Finish(), None)
        if needs_weight:
            of_weight = _crossed(heard, gradient)
        if needs_x and plan.order == "weights":
            of_x = _product(gradient, weight.t(), x.dtype, Finish(None, plus), spare)
        elif needs_x and weight is not None:
            of_heard = _product(gradient, weight.t(), heard.dtype, Finish(), None)
            of_x = _product(plan.operator.transposed, of_heard, x.dtype, Finish(None, plus), spare)
        return None, of_x, of_weight, of_root, of_bias


def _differentiable(
    plan: _Plan, gradient: Tensor, out: Tensor | None, inputs: tuple[Any, ...], needs: tuple
) -> list[Tensor | None]:
    """The same gradients through torch, for a loss that holds gradients itself."""
    if out is not None:
        gradient = gradient * (out != 0) / (1 - plan.rate)
    # Views of their own, or what one input owes to another would be counted twice.
    x, weight, root = views = [
        each.view_as(each) if need else each for each, need in zip(inputs, needs, strict=False)
    ]
    wanted = [each for each, need in zip(views, needs, strict=False) if need]
    rows = x.float() if isinstance(x, Tensor) else x
    total = _by_torch(rows, Terms(plan.operator, weight, root, None, plan.own))
    found = iter(wanted and torch.autograd.grad(total, wanted, gradient.float(), create_graph=True))
    of_bias = gradient.float().sum(0) if needs[3] else None
    return [*(next(found) if need else None for need in needs[:3]), of_bias]
