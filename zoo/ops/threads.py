"""Runs a compiled kernel on as many cores as torch uses."""

import os
import threading
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.types.function_type import CompileResultWAP
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array
from torch import Tensor
from torch.overrides import has_torch_function

from datamodules.core.compiling import Function, kernel

#: For a kernel that allocates nothing. Counting references to its arrays, and checking divisors,
#: would cost as much as a short row.
BARE: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
# A further thread pays once it gets this many.
_WORK_PER_THREAD = 2**20
# numba's pool may abort if two threads use it at once, or a forked child does.
_POOL, _OWNER = threading.Lock(), os.getpid()
# numba keeps a number of threads for each thread that calls it.
_asked = threading.local()
# NumPy has no bfloat16, so `lanes` takes int16 for it.
_STORED = {
    torch.bfloat16: np.dtype("int16"),
    **{getattr(torch, n): np.dtype(n) for n in ("float32", "float64", "int32", "int64", "bool")},
}
_WORD = ir.IntType(64)
_PART = ir.FunctionType(ir.VoidType(), [_WORD, _WORD])
_FAN_OUT = ir.FunctionType(_WORD, [_WORD, _WORD, _WORD])


def suits_kernels(*tensors: Tensor) -> bool:
    """Whether these are plain float32 or bfloat16 on the CPU, and nothing traces them."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or has_torch_function(tensors):
        return False
    if torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") != torch.bfloat16:
        return False
    return all(each.is_cpu and each.dtype in (torch.float32, torch.bfloat16) for each in tensors)


def parts_for(work: int) -> int:
    """How many threads should share this many multiply-adds."""
    return max(1, min(torch.get_num_threads(), work // _WORK_PER_THREAD))


def parts_for_rows(count: int, width: int) -> int:
    """The same for one pass over rows. If all passes split alike, each core keeps its rows."""
    return parts_for(32 * count * width)


def shared(variant: tuple[int, ...] = (), **options: Any) -> Callable[[Function], Any]:
    """Compiles a `kernel` for `run`. Its first arguments are its part, and how many there are."""

    def around(inner: Any) -> Function:
        def launch(pool: int, parts: int, arguments: tuple[Any, ...]) -> bool:
            return _call_parts(inner, pool, parts, arguments)

        return launch

    return kernel(variant, around, **options)


def run(compiled: Any, parts: int, *arguments: Any) -> None:
    """Calls a `shared` kernel for each part.

    Tensors arrive as arrays, inside tuples too. Those that it writes to must be contiguous.
    """
    held: list[Tensor] = []
    described = _described(arguments, held)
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


def _described(values: tuple[Any, ...], held: list[Tensor]) -> tuple[Any, ...]:
    """Each tensor as its type, address and shape, which is much quicker to pass than an array."""
    result = []
    for value in values:
        if type(value) is tuple:
            value = _described(value, held)
        elif isinstance(value, Tensor):
            held.append(value := value.contiguous())
            value = (_STORED[value.dtype], value.data_ptr(), *value.shape)
        result.append(value)
    return tuple(result)


def _pool_for(parts: int) -> int:
    address, size = _pool()
    if getattr(_asked, "threads", 0) != (wanted := min(parts, size)):
        numba.set_num_threads(wanted)
        _asked.threads = wanted
    return address


@cache
def _pool() -> tuple[int, int]:
    """The address of `_fan_out`, and the number of its threads."""
    # Where numba and torch share OpenMP's threads, starting the pool resets their number.
    before = torch.get_num_threads()
    size = numba.get_num_threads()
    torch.set_num_threads(before)
    _fan_out(0, 0, 0)
    return CompileResultWAP(*_fan_out.overloads.values()).__wrapper_address__(), size


# A pool of Python threads would compete with torch's, which spin for a while after each operation.
# Called by address, this is the only parallel code, which is slow to compile.
@kernel(parallel=True)
def _fan_out(function: int, frame: int, parts: int) -> int:
    for part in numba.prange(parts):  # type: ignore[attr-defined]
        _call_address(function, frame, part)
    return 0


@intrinsic
def _call_address(_: Any, function: Any, frame: Any, part: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.call(builder.inttoptr(values[0], _PART.as_pointer()), values[1:])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), write


@intrinsic
def _call_parts(typing: Any, inner: Any, pool: Any, parts: Any, arguments: Any) -> Any:
    """Puts the arguments in a frame on the stack, and gives the pool a function that reads them.

    So no thread needs the GIL, which takes longer to pass on than a small product does.
    """
    called = inner.get_call_type(typing, (parts, parts, *map(_type_seen, arguments)), {})

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, address, count, given = values
        held = [count, _value_seen(context, builder, arguments, given), cgutils.false_bit]
        frame = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, held))
        result = inner.dispatcher.overloads[called.args]
        context.add_linking_libs([result.library])

        one_part = ir.Function(builder.module, _PART, builder.module.get_unique_name("part"))
        one_part.linkage, body = "internal", ir.IRBuilder(one_part.append_basic_block())
        place = body.inttoptr(one_part.args[0], frame.type)
        total, packed, _ = cgutils.unpack_tuple(body, body.load(place), 3)
        unpacked = [one_part.args[1], total, *cgutils.unpack_tuple(body, packed, len(arguments))]
        status, _ = context.call_internal_no_propagate(body, result.fndesc, called, unpacked)
        with cgutils.if_unlikely(body, status.is_error):
            body.store(cgutils.true_bit, cgutils.gep_inbounds(body, place, 0, 2))
        body.ret_void()

        function, where = (builder.ptrtoint(each, _WORD) for each in (one_part, frame))
        with builder.if_else(cgutils.is_null(builder, address)) as (alone, together):
            with alone, cgutils.for_range(builder, count) as loop:
                builder.call(one_part, [where, loop.index])
            with together:
                fan_out = builder.inttoptr(address, _FAN_OUT.as_pointer())
                builder.call(fan_out, [function, where, count])
        return builder.load(cgutils.gep_inbounds(builder, frame, 0, 2))

    return types.boolean(inner, pool, parts, arguments), write


def _type_seen(kind: Any) -> Any:
    """What a kernel gets for a `_described` value."""
    if not (isinstance(kind, types.BaseTuple) and len(kind)):
        return kind
    if isinstance(kind[0], types.DType):
        return types.Array(kind[0].dtype, len(kind) - 2, "C")
    return types.Tuple([_type_seen(each) for each in kind])


def _value_seen(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """No array counts its references, which threads would fight over. `run` keeps them alive."""
    seen = _type_seen(kind)
    if isinstance(seen, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return context.make_tuple(builder, seen, [_value_seen(context, builder, *i) for i in items])
    if not isinstance(seen, types.Array):
        return value
    if seen == kind:
        array = context.make_array(seen)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()
    array = context.make_array(seen)(context, builder)
    _, address, *shape = cgutils.unpack_tuple(builder, value, len(kind))
    size = _WORD(context.get_abi_sizeof(array.data.type.pointee))
    strides = list(accumulate(reversed(shape[1:]), builder.mul, initial=size))[::-1]
    populate_array(array, builder.inttoptr(address, array.data.type), shape, strides, size, None)
    return array._getvalue()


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
