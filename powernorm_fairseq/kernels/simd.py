"""A vector of float32 lanes for Numba loops, which cannot by themselves keep a tile in registers or vectorize `exp`.

Arrays are contiguous and indexed as if flat. They hold float32, or bf16 as uint16.
Numba keys its cache by the file of each loop, so after a change here, delete the `__pycache__` folders.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

if binding.llvm_version_info < (20,):
    raise ImportError("these loops need Numba 0.62 or later")

intrinsic: Any = extending.intrinsic  # callers leave out the first parameter, which a type checker cannot know

LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
UNDERFLOW = -60.0  # `exp` gives 0 below this, which keeps slow denormal numbers out of later products

_F32, _I32, _I16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)
_FLOATS, _INTS = ir.VectorType(_F32, LANES), ir.VectorType(_I32, LANES)


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, _FLOATS)


_VECTOR = _VectorType(f"float32x{LANES}")


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), arguments, **options)


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, f"fmuladd.v{LANES}f32", _FLOATS, a, b, c)


def _splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(first, first, _INTS([0] * LANES))


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _INTS(list(range(LANES))), _splat(builder, builder.trunc(count, _I32)))


def _if_whole(builder: Any, count: Any) -> Any:
    """Without AVX-512, a masked access is many times slower than a plain one."""
    return builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> tuple[Any, Any, str]:
    """A pointer to the vector at this index, the vector's type in memory, and how LLVM spells that."""
    stored, name = (_FLOATS, "f32") if array_type.dtype == types.float32 else (ir.VectorType(_I16, LANES), "i16")
    start = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
    return builder.bitcast(start, stored.as_pointer()), stored, f"v{LANES}{name}.p0"


def _widened(builder: Any, stored: Any) -> Any:
    if stored.type == _FLOATS:
        return stored
    return builder.bitcast(builder.shl(builder.zext(stored, _INTS), _INTS([16] * LANES)), _FLOATS)


def _narrowed(builder: Any, value: Any, stored: Any) -> Any:
    """To bf16, by rounding to the nearest even."""
    if stored == _FLOATS:
        return value
    bits, sixteen = builder.bitcast(value, _INTS), _INTS([16] * LANES)
    half = builder.add(builder.and_(builder.lshr(bits, sixteen), _INTS([1] * LANES)), _INTS([0x7FFF] * LANES))
    return builder.trunc(builder.lshr(builder.add(bits, half), sixteen), stored)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, stored, _ = _address(context, builder, array, *arguments)
        return _widened(builder, builder.load(pointer, align=2, typ=stored))

    return _VECTOR(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, stored, _ = _address(context, builder, array, *arguments[:2])
        builder.store(_narrowed(builder, arguments[2], stored), pointer, align=2)

    return types.void(array, types.intp, _VECTOR), generate


@intrinsic
def load_first(typing: Any, array: Any, index: Any, count: Any, rest: Any) -> Any:
    """No more than `count` elements are read, and the other lanes get the number `rest`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, stored, name = _address(context, builder, array, *arguments[:2])
        result = cgutils.alloca_once(builder, _FLOATS)
        with _if_whole(builder, arguments[2]) as (whole, part):
            with whole:
                builder.store(_widened(builder, builder.load(pointer, align=2, typ=stored)), result)
            with part:
                mask = _first_lanes(builder, arguments[2])
                value = _call(builder, f"masked.load.{name}", stored, pointer, _I32(2), mask, stored(None))
                builder.store(builder.select(mask, _widened(builder, value), _splat(builder, arguments[3])), result)
        return builder.load(result)

    return _VECTOR(array, types.intp, types.intp, types.float32), generate


@intrinsic
def store_first(typing: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, stored, name = _address(context, builder, array, *arguments[:2])
        value = _narrowed(builder, arguments[3], stored)
        with _if_whole(builder, arguments[2]) as (whole, part):
            with whole:
                builder.store(value, pointer, align=2)
            with part:
                mask = _first_lanes(builder, arguments[2])
                _call(builder, f"masked.store.{name}", ir.VoidType(), value, pointer, _I32(2), mask)

    return types.void(array, types.intp, types.intp, _VECTOR), generate


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, array, *arguments)[0], _F32.as_pointer())
        to_read, into_second_level, as_data = _I32(0), _I32(2), _I32(1)
        _call(builder, "prefetch.p0", ir.VoidType(), pointer, to_read, into_second_level, as_data)

    return types.void(array, types.intp), generate


@intrinsic
def transpose(typing: Any, source: Any, start: Any, stride: Any, out: Any, at: Any, out_stride: Any) -> Any:
    """One square of LANES × LANES. Interleaving its two halves log₂(LANES) times turns rows into columns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def row_of(kind: Any, matrix: Any, number: int) -> Any:
            array, first, step = matrix
            return _address(context, builder, kind, array, builder.add(first, builder.mul(step, step.type(number))))[0]

        rows, half = (
            [builder.load(row_of(source, arguments[:3], n), align=2, typ=_FLOATS) for n in range(LANES)],
            LANES // 2,
        )
        picks = [_INTS([first + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for first in (0, half)]
        for _ in range(half.bit_length()):
            rows = [builder.shuffle_vector(rows[n], rows[n + half], pick) for n in range(half) for pick in picks]
        for number, row in enumerate(rows):
            builder.store(row, row_of(out, arguments[3:], number), align=2)

    return types.void(source, types.intp, types.intp, out, types.intp, types.intp), generate


def _with_builder(signature: Any, build: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    return signature, lambda context, builder, signature, arguments: build(builder, *arguments)


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    return _with_builder(_VECTOR(types.float32), _splat)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c"""
    return _with_builder(_VECTOR(_VECTOR, _VECTOR, _VECTOR), _fma)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """Where either is NaN, this is b."""
    return _with_builder(_VECTOR(a, b), lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    def build(builder: Any, lanes: Any) -> Any:
        return _call(builder, f"vector.reduce.fadd.v{LANES}f32", _F32, _F32(-0.0), lanes, fastmath=("reassoc",))

    return _with_builder(types.float32(vector), build)


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """Of lanes that hold no NaN."""

    def build(builder: Any, lanes: Any) -> Any:
        return _call(builder, f"vector.reduce.fmax.v{LANES}f32", _F32, lanes, fastmath=("nnan",))

    return _with_builder(types.float32(vector), build)


@intrinsic
def exp(typing: Any, vector: Any) -> Any:
    """For x ≤ 0, as 2ⁿ·exp(r) with |r| ≤ ln(2)/2, where seven terms of the series reach float32's precision."""

    def build(builder: Any, x: Any) -> Any:
        def each(number: float) -> Any:
            return _FLOATS([number] * LANES)

        n = _call(builder, f"rint.v{LANES}f32", _FLOATS, builder.fmul(x, each(math.log2(math.e))))
        exact_part = 355 / 512  # of ln(2); n times this needs no rounding
        r = _fma(builder, n, each(exact_part - math.log(2)), _fma(builder, n, each(-exact_part), x))
        series = each(1 / math.factorial(6))
        for power in reversed(range(6)):
            series = _fma(builder, series, r, each(1 / math.factorial(power)))
        # Adding 2²³ puts the whole number n + 127 into the lowest bits, from where it is shifted into the exponent.
        exponent = builder.shl(builder.bitcast(builder.fadd(n, each(2.0**23 + 127)), _INTS), _INTS([23] * LANES))
        result = builder.fmul(series, builder.bitcast(exponent, _FLOATS))
        return builder.select(builder.fcmp_ordered("<", x, each(UNDERFLOW)), each(0), result)

    return _with_builder(_VECTOR(vector), build)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return _with_builder(_VECTOR(a, b), lambda builder, a, b: getattr(builder, instruction)(a, b))

    @overload(operation, strict=False)
    def for_vectors(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if a == b == _VECTOR else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
