"""How a kernel's arguments reach its threads, with no Python in between."""

from itertools import accumulate
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.types.function_type import CompileResultWAP
from numba.np.arrayobj import populate_array
from torch import Tensor

from datamodules.core.compiling import Function, kernel
from zoo.ops.lanes import compiled_in

# NumPy has no bfloat16, so `lanes` takes int16 for it.
_STORED = {
    torch.bfloat16: np.dtype("int16"),
    **{getattr(torch, n): np.dtype(n) for n in ("float32", "float64", "int32", "int64", "bool")},
}
#: Empty tensors, as `described`.
NO_VALUES, NO_ROWS = (np.dtype("float32"), 0, 0), (np.dtype("float32"), 0, 0, 0)
_WORD = ir.IntType(64)
_PART = ir.FunctionType(ir.VoidType(), [_WORD, _WORD])
_FAN_OUT = ir.FunctionType(_WORD, [_WORD, _WORD, _WORD])


def described(values: tuple[Any, ...], held: list[Tensor]) -> tuple[Any, ...]:
    """Each tensor as its type, address and shape, which is much quicker to pass than an array."""
    result = []
    for value in values:
        if (kind := type(value)) is int or kind is float or value is None:
            pass
        elif kind is tuple:
            value = value if value is NO_VALUES or value is NO_ROWS else described(value, held)
        elif isinstance(value, Tensor):
            held.append(value := value.contiguous())
            value = (_STORED[value.dtype], value.data_ptr(), *value.shape)
        result.append(value)
    return tuple(result)


def launcher(inner: Any) -> Function:
    """Calls `inner` for each part, through the pool at an address or in turn, given 0."""

    def launch(pool: int, parts: int, arguments: tuple[Any, ...]) -> bool:
        return _call_parts(inner, pool, parts, arguments)

    return launch


def pool_address() -> int:
    _fan_out(0, 0, 0)
    return CompileResultWAP(*_fan_out.overloads.values()).__wrapper_address__()


# A pool of Python threads would compete with torch's, which spin for a while after each operation.
# Called by address, this is the only parallel code, which is slow to compile.
@kernel(parallel=True, no_cfunc_wrapper=False)
def _fan_out(function: int, frame: int, parts: int) -> int:
    for part in numba.prange(parts):  # type: ignore[attr-defined]
        _call_address(function, frame, part)
    return 0


@compiled_in
def _call_address(_: Any, function: Any, frame: Any, part: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.call(builder.inttoptr(values[0], _PART.as_pointer()), values[1:])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), write


@compiled_in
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
    """What a kernel gets for a `described` value."""
    items: Any = getattr(kind, "types", ())
    if not items:
        return kind
    if isinstance(items[0], types.DType):
        return types.Array(items[0].dtype, len(items) - 2, "C")
    return types.Tuple([_type_seen(each) for each in items])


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
