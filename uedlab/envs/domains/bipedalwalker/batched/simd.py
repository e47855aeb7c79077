"""A numba type for `WIDTH` float32s side by side, with arithmetic and comparisons.

Numba leaves the vectorising of a loop to chance. With this type it is certain, and every lane takes
the very same instructions, so its result cannot depend on its place or its neighbours.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from uedlab.util.jit import jit

# Two registers' worth, so that one computes while the other waits for a result.
WIDTH = 32 if binding.get_host_cpu_features().get("avx512f") else 16
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)
# What kernels call such a value, or a comparison of two.
Wide = Any

# Kernels allocate nothing, so they need not count references to the many arrays that they pass on.
kernel = partial(jit, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)


class _FloatsType(types.Type):
    pass


class _MaskType(types.Type):
    pass


_floats = _FloatsType(f"walker_floats{WIDTH}")
_mask = _MaskType(f"walker_mask{WIDTH}")
register_model(_FloatsType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))
register_model(_MaskType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS))


def _widened(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if not isinstance(kind, types.Number):
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _generator(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's form of `emit(builder, *values)`. Plain numbers are spread over all lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_widened(context, builder, *pair) for pair in pairs))

    return generate


def _define(function: Any, result: Any, emit: Callable[..., Any]) -> None:
    def typer(a: Any, b: Any) -> Any:
        return result if _floats in (a, b) else None

    type_callable(function)(lambda _: typer)
    for kinds in (_FloatsType,) * 2, (_FloatsType, types.Number), (types.Number, _FloatsType):
        lower_builtin(function, *kinds)(_generator(emit))


def _arithmetic(name: str, builder: Any, a: Any, b: Any) -> Any:
    # LLVM may not fuse a product with a sum: where it would differs between code that was just
    # compiled and code from the cache, so a first run could not be repeated or resumed exactly.
    return getattr(builder, name)(a, b)


def _comparison(sign: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered(sign, a, b)


for _name, _instruction in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    for _prefix in "", "i":
        _define(getattr(operator, _prefix + _name), _floats, partial(_arithmetic, _instruction))
for _name, _sign in ("lt", "<"), ("le", "<="), ("eq", "=="), ("ge", ">="), ("gt", ">"):
    _define(getattr(operator, _name), _mask, partial(_comparison, _sign))


@intrinsic
def where(_: Any, mask: Any, if_so: Any, if_not: Any) -> Any:
    return _floats(mask, if_so, if_not), _generator(ir.IRBuilder.select)


@intrinsic
def least(_: Any, a: Any, b: Any) -> Any:
    return _floats(a, b), _generator(lambda to, a, b: to.select(to.fcmp_ordered("<", a, b), a, b))


@intrinsic
def most(_: Any, a: Any, b: Any) -> Any:
    return _floats(a, b), _generator(lambda to, a, b: to.select(to.fcmp_ordered(">", a, b), a, b))


@intrinsic
def spread(_: Any, number: Any) -> Any:
    return _floats(number), _generator(lambda _, value: value)


@intrinsic
def any_of(_: Any, mask: Any) -> Any:
    def emit(builder: Any, bits: Any) -> Any:
        whole = ir.IntType(WIDTH)
        return builder.icmp_unsigned("!=", builder.bitcast(bits, whole), whole(0))

    return types.boolean(mask), _generator(emit)


def _call(name: str, builder: Any, value: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    name = f"llvm.{name}.v{WIDTH}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])


@intrinsic
def floor(_: Any, a: Any) -> Any:
    return _floats(a), _generator(partial(_call, "floor"))


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return _floats(a), _generator(partial(_call, "sqrt"))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    row = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [row])


@intrinsic
def load(_: Any, block: Any, row: Any) -> Any:
    """One row of a contiguous (rows, WIDTH) float32 array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _floats(block, row), generate


@intrinsic
def store(_: Any, block: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = _widened(context, builder, signature.args[2], values[2])
        builder.store(wide, _address(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    return types.none(block, row, value), generate


@kernel()
def clamp(value: Wide, low: Wide, high: Wide) -> Wide:
    return most(least(value, high), low)


@kernel()
def cos_sin(angle: Wide) -> tuple[Wide, Wide]:
    """Taylor series around the nearest multiple of pi, good to float32's precision."""
    turns = floor(angle * 0.3183098861837907 + 0.5)
    rest = angle - turns * 3.141592653589793
    sign = 1 - 2 * (turns - 2 * floor(turns * 0.5))
    z = rest * rest
    cos = 1 / 40320 + z * (-1 / 3628800 + z * (1 / 479001600))
    sin = -1 / 5040 + z * (1 / 362880 - z * (1 / 39916800))
    cos = 1 + z * (-1 / 2 + z * (1 / 24 + z * (-1 / 720 + z * cos)))
    sin = 1 + z * (-1 / 6 + z * (1 / 120 + z * sin))
    return sign * cos, sign * rest * sin
