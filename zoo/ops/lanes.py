"""A vector of float32 for compiled kernels, whose length is known when they are compiled.

numba vectorises a loop over a row only through memory, and not at all if the row is short. A value
of this type stays in registers, and LLVM maps it onto whatever vector unit the processor has.
It takes `+ - * / >` with another vector or a number, where `>` gives ones and zeros. An array of
int16 holds bfloat16, which is widened as it is loaded and rounded as it is stored.

numba's cache watches only a kernel's own file, so delete `__pycache__` after changing this one.
"""

import math
import operator
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

_FLOAT, _INT, _HALF = ir.FloatType(), ir.IntType(32), ir.IntType(16)
_STORED = (types.float32, types.int16)
_UPPER_HALF = -(2**16)
#: Marks a function that types its arguments and writes its own LLVM code.
compiled_in: Any = intrinsic(prefer_literal=True)


@cache
def cpu_has(feature: str) -> bool:
    """Whether kernels are compiled for a processor with this feature, in LLVM's spelling."""
    chosen = vars(config)["CPU_FEATURES"]
    features = get_host_cpu_features() if chosen is None else chosen
    return f"+{feature}" in features.split(",")


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        super().__init__(f"Lanes{count}")
        self.count = count


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(_FLOAT, lanes.count))


def _operation(result: Callable[..., Any], *kinds: Any, names: Iterable[Any] = ()) -> Any:
    """Makes a function that writes LLVM code callable in kernels, by its own name or by `names`.

    It is given numbers as float32, whole numbers as int64 or, if `kinds` asks for a literal, as
    Python's, and arrays as pointers. `result` gives the type, from the arguments' types.
    """

    def plain(context: Any, builder: Any, kind: Any, given: Any, value: Any) -> Any:
        if kind is types.IntegerLiteral:
            return given.literal_value
        if kind is types.Array:
            return context.make_array(given)(context, builder, value).data
        wanted = {types.Number: types.float32, types.Integer: types.int64}.get(kind, given)
        return context.cast(builder, value, given, wanted)

    def typer(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Any:
        given = [each for each in (a, b, c, d) if each is not None]
        fits = len(given) == len(kinds) and all(map(isinstance, given, kinds))
        arrays = (each for each in given if isinstance(each, types.Array))
        flat = all(each.dtype in _STORED and each.layout == "C" for each in arrays)
        return result(*given) if fits and flat else None

    def define(write: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = zip(kinds, signature.args, values, strict=True)
            return write(builder, *(plain(context, builder, *each) for each in arguments))

        for name in names or [write]:
            type_callable(name)(lambda _: typer)
            lower_builtin(name, *kinds)(lower)
        return write

    return define


def _shuffled(builder: Any, value: Any, places: Iterable[int]) -> Any:
    order = list(places)
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT, len(order)), order))


def _spread(builder: Any, value: Any, count: int) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    single = ir.Constant(ir.VectorType(value.type, 1), ir.Undefined)
    return _shuffled(builder, builder.insert_element(single, value, _INT(0)), [0] * count)


def _same(like: Any, number: float) -> Any:
    return ir.Constant(like.type, [number] * like.type.count)


def _place(builder: Any, array: Any, at: Any, count: int) -> Any:
    stored = ir.VectorType(array.type.pointee, count)
    return builder.bitcast(builder.gep(array, [at]), stored.as_pointer())


def _cast(builder: Any, value: Any, element: Any) -> Any:
    return builder.bitcast(value, ir.VectorType(element, value.type.count))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _widened(builder: Any, stored: Any) -> Any:
    if stored.type.element == _FLOAT:
        return stored
    bits = builder.zext(stored, ir.VectorType(_INT, stored.type.count))
    return _cast(builder, builder.shl(bits, _same(bits, 16)), _FLOAT)


def _rounded(builder: Any, value: Any, place: Any) -> Any:
    """To the nearest value that `place` can hold, with ties to even."""
    stored = place.type.pointee
    if stored.element == _FLOAT:
        return value
    if cpu_has("avx512bf16") and stored.count % 16 == 0:
        name, half = "llvm.x86.avx512bf16.cvtneps2bf16.512", ir.VectorType(_HALF, 16)
        return _by_register(builder, lambda each: _call(builder, name, half, each), value)
    bits = _cast(builder, value, _INT)
    odd = builder.and_(builder.lshr(bits, _same(bits, 16)), _same(bits, 1))
    raised = builder.add(builder.add(bits, odd), _same(bits, 0x7FFF))
    is_nan = builder.fcmp_unordered("uno", value, value)
    bits = builder.select(is_nan, _same(bits, 0x7FC00000), raised)
    return builder.trunc(builder.lshr(bits, _same(bits, 16)), stored)


def _by_register(builder: Any, write: Callable[..., Any], *values: Any) -> Any:
    """For an instruction of 16 lanes. The length must be 16 times a power of two."""
    count = values[0].type.count
    if count == 16:
        return write(*values)
    low, high = (
        _by_register(builder, write, *(_shuffled(builder, each, half) for each in values))
        for half in (range(count // 2), range(count // 2, count))
    )
    return builder.shuffle_vector(low, high, _numbers(count))


def _numbers(count: int) -> Any:
    return ir.Constant(ir.VectorType(_INT, count), list(range(count)))


def _masked(builder: Any, verb: str, place: Any, valid: Any) -> tuple[str, Any]:
    """The name of LLVM's masked `load` or `store`, and the mask of the first `valid` lanes."""
    stored = place.type.pointee
    name = f"llvm.masked.{verb}.v{stored.count}{stored.element.intrinsic_name}.p0"
    limit = _spread(builder, builder.trunc(valid, _INT), stored.count)
    return name, builder.icmp_signed("<", _numbers(stored.count), limit)


def _of_count(*given: Any) -> Lanes:
    return Lanes(given[-1].literal_value)


def _first(*given: Any) -> Lanes:
    return next(each for each in given if isinstance(each, Lanes))


@_operation(_of_count, types.Array, types.Integer, types.IntegerLiteral)
def load(builder: Any, array: Any, at: Any, count: int) -> Any:
    """`count` values from place `at` of the flattened array. Nothing checks the bounds."""
    return _widened(builder, builder.load(_place(builder, array, at, count), align=2))


@_operation(_of_count, types.Array, types.Integer, types.Integer, types.IntegerLiteral)
def load_some(builder: Any, array: Any, at: Any, valid: Any, count: int) -> Any:
    """As `load`, but only the first `valid` are read, and the others are 0."""
    place = _place(builder, array, at, count)
    (name, mask), stored = _masked(builder, "load", place, valid), place.type.pointee
    zeros = cgutils.get_null_value(stored)
    return _widened(builder, _call(builder, name, stored, place, _INT(2), mask, zeros))


@_operation(lambda *_: types.none, types.Array, types.Integer, Lanes)
def store(builder: Any, array: Any, at: Any, value: Any) -> Any:
    place = _place(builder, array, at, value.type.count)
    builder.store(_rounded(builder, value, place), place, align=2)
    return cgutils.get_null_value(cgutils.voidptr_t)


@_operation(lambda *_: types.none, types.Array, types.Integer, types.Integer, Lanes)
def store_some(builder: Any, array: Any, at: Any, valid: Any, value: Any) -> Any:
    place = _place(builder, array, at, value.type.count)
    name, mask = _masked(builder, "store", place, valid)
    _call(builder, name, ir.VoidType(), _rounded(builder, value, place), place, _INT(2), mask)
    return cgutils.get_null_value(cgutils.voidptr_t)


@_operation(lambda *_: types.none, types.Array, types.Integer, Lanes)
def add_to(builder: Any, array: Any, at: Any, value: Any) -> Any:
    held = load(builder, array, at, value.type.count)
    return store(builder, array, at, builder.fadd(held, value, flags=["contract"]))


@_operation(lambda *_: types.none, types.Array, types.Integer)
def prefetch(builder: Any, array: Any, at: Any) -> Any:
    """Asks for this place in the second cache. It may lie outside the array."""
    place = builder.bitcast(builder.gep(array, [at]), cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), place, _INT(0), _INT(2), _INT(1))
    return cgutils.get_null_value(cgutils.voidptr_t)


@compiled_in
def on_stack(_: Any, count: Any) -> Any:
    """An array of `count` float32 that lasts until the kernel returns."""
    kind, length = types.float32[::1], count.literal_value

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        data = cgutils.alloca_once(builder, ir.VectorType(_FLOAT, 16), -(-length // 16))
        size, step = (context.get_constant(types.intp, n) for n in (length, 4))
        first = builder.bitcast(data, _FLOAT.as_pointer())
        populate_array(array, first, [size], [step], step, None)
        return array._getvalue()

    return kind(count), write


@_operation(_of_count, types.Number, types.IntegerLiteral)
def full(builder: Any, number: Any, count: int) -> Any:
    return _spread(builder, number, count)


@_operation(lambda _: types.float32, Lanes)
def lane(builder: Any, value: Any) -> Any:
    """The first lane, as a number."""
    return builder.extract_element(value, _INT(0))


@_operation(lambda value, n: Lanes(value.count * n.literal_value), Lanes, types.IntegerLiteral)
def repeat(builder: Any, value: Any, times: int) -> Any:
    """Each lane `times` times in a row."""
    return _shuffled(builder, value, (n // times for n in range(value.type.count * times)))


@_operation(_of_count, Lanes, types.IntegerLiteral)
def totals(builder: Any, value: Any, groups: int) -> Any:
    """The sum of each of `groups` equal stretches."""
    size = value.type.count // groups
    if size == 1:
        return value

    def part(places: range) -> Any:
        return _shuffled(builder, value, (g * size + n for g in range(groups) for n in places))

    if size % 2:
        rest = totals(builder, part(range(1, size)), groups)
        return builder.fadd(part(range(1)), rest)
    # Whole registers add without a shuffle. Within one, neighbours are cheapest.
    if size % 16 == 0:
        halves = part(range(size // 2)), part(range(size // 2, size))
    else:
        halves = part(range(0, size, 2)), part(range(1, size, 2))
    return totals(builder, builder.fadd(*halves, flags=["contract"]), groups)


@_operation(_first, Lanes, Lanes)
def larger(builder: Any, value: Any, floor: Any) -> Any:
    """The maximum, which is NaN where `value` is."""
    return builder.select(builder.fcmp_ordered(">", floor, value), floor, value)


@_operation(_first, Lanes, Lanes)
def only_where(builder: Any, value: Any, condition: Any) -> Any:
    """`value`, and 0 where `condition` is 0."""
    zeros = _same(value, 0.0)
    return builder.select(builder.fcmp_ordered("==", condition, zeros), zeros, value)


@_operation(_first, Lanes, Lanes)
def paired(builder: Any, first: Any, second: Any) -> Any:
    """Two values that came from bfloat16 in each lane, as two neighbours lie in such an array."""
    low, high = (_cast(builder, each, _INT) for each in (first, second))
    return _cast(builder, builder.or_(builder.lshr(low, _same(low, 16)), high), _FLOAT)


@_operation(_first, Lanes, Lanes, Lanes)
def add_pair_products(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """`total` plus each lane's two products of `paired` values: one instruction, on some CPUs."""
    sides = [_cast(builder, each, _INT) for each in (left, right)]
    if cpu_has("avx512bf16") and total.type.count % 16 == 0:
        name, result = "llvm.x86.avx512bf16.dpbf16ps.512", ir.VectorType(_FLOAT, 16)
        return _by_register(builder, partial(_call, builder, name, result), total, *sides)
    for part, operand in ((builder.shl, 16), (builder.and_, _UPPER_HALF)):
        values = (_cast(builder, part(bits, _same(bits, operand)), _FLOAT) for bits in sides)
        total = builder.fadd(total, builder.fmul(*values, flags=["contract"]), flags=["contract"])
    return total


@_operation(_first, Lanes)
def exp(builder: Any, value: Any) -> Any:
    """Within 1e-6 of the true value for small arguments, 0 below -80, and not for any above 80."""

    def times_plus(a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    # Adding this rounds to a whole power of two, and leaves its biased exponent in the low bits.
    shift, log2_e = _same(value, 1.5 * 2**23 + 127), _same(value, 1 / math.log(2))
    shifted = times_plus(value, log2_e, shift)
    rest = times_plus(value, log2_e, builder.fsub(shift, shifted))
    series = _same(value, math.log(2) ** 6 / math.factorial(6))
    for power in range(5, -1, -1):
        term = _same(value, math.log(2) ** power / math.factorial(power))
        series = times_plus(series, rest, term)
    bits = builder.bitcast(shifted, ir.VectorType(_INT, value.type.count))
    result = builder.fmul(series, builder.bitcast(builder.shl(bits, _same(bits, 23)), value.type))
    vanishes = builder.fcmp_ordered("<", value, _same(value, -80.0))
    return builder.select(vanishes, _same(value, 0.0), result)


@_operation(_of_count, types.Integer, types.Integer, types.IntegerLiteral)
def uniform(builder: Any, seed: Any, at: Any, count: int) -> Any:
    """Places `at` and on of the seed's random numbers in [0, 1), so any thread can redraw them."""

    def low(number: Any) -> Any:
        return _spread(builder, builder.trunc(number, _INT), count)

    def mixed(bits: Any, shift: int, factor: int) -> Any:
        folded = builder.xor(bits, builder.lshr(bits, _same(bits, shift)))
        return builder.mul(folded, _same(bits, factor))

    bits = low(builder.add(seed, at))
    bits = mixed(builder.add(bits, _numbers(count)), 16, 0x7FEB352D)
    bits = mixed(builder.xor(bits, low(builder.lshr(seed, seed.type(32)))), 15, 0x846CA68B)
    whole = builder.sitofp(builder.lshr(bits, _same(bits, 8)), ir.VectorType(_FLOAT, count))
    return builder.fmul(whole, _same(whole, 2.0**-24))


def _define_operator(instruction: str, *names: Any) -> None:
    def write(builder: Any, *sides: Any) -> Any:
        count = max(getattr(side.type, "count", 1) for side in sides)
        left, right = (_spread(builder, side, count) for side in sides)
        if instruction != ">":
            return getattr(builder, instruction)(left, right, flags=["contract"])
        above = builder.fcmp_ordered(">", left, right)
        return builder.select(above, _same(left, 1.0), _same(left, 0.0))

    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        _operation(_first, *kinds, names=names)(write)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)
_define_operator(">", operator.gt)
