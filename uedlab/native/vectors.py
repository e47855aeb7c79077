"""Float32 arithmetic on vector registers, for native code.

A multiply and an add are fused only where `fma` says so. No operation hides a NaN.
"""

import math
from typing import Any

from llvmlite import ir

from uedlab.native.code import CPU_FEATURES, Code

FLOAT = ir.FloatType()
_INT32 = ir.IntType(32)
# Floats to a vector.
WIDTH = 16 if CPU_FEATURES.get("avx512f") else 8
_VECTOR = ir.VectorType(FLOAT, WIDTH)
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low mantissa bits
# Products of two powers of e stay within float32 up to the first, and one alone up to the second.
_LARGEST_EXPONENT = 60
_LARGEST_FINITE_EXPONENT = 88
# A float's bits: how many follow its exponent, and what the exponent of 1 is stored as.
_BITS = ir.VectorType(_INT32, WIDTH)
_MANTISSA = 23
_BIAS = 127


class Floats:
    """`WIDTH` floats. Python's numbers mix with them."""

    def __init__(self, code: Code, value: Any) -> None:
        self.code = code
        self.value = value

    def like(self, other: "Operand") -> "Floats":
        return other if isinstance(other, Floats) else constant(self.code, other)

    def _with(self, operation: str, other: "Operand") -> "Floats":
        apply = getattr(self.code.builder, operation)
        return Floats(self.code, apply(self.value, self.like(other).value))

    def __add__(self, other: "Operand") -> "Floats":
        return self._with("fadd", other)

    def __sub__(self, other: "Operand") -> "Floats":
        return self._with("fsub", other)

    def __mul__(self, other: "Operand") -> "Floats":
        return self._with("fmul", other)

    def __truediv__(self, other: "Operand") -> "Floats":
        return self._with("fdiv", other)

    def __rsub__(self, other: float) -> "Floats":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Floats":
        return self.like(other) / self

    def __neg__(self) -> "Floats":
        return Floats(self.code, self.code.builder.fneg(self.value))

    __radd__ = __add__
    __rmul__ = __mul__

    def where(
        self, comparison: str, limit: "Operand", if_so: "Operand", if_not: "Operand"
    ) -> "Floats":
        """A NaN gives `if_not`."""
        builder = self.code.builder
        holds = builder.fcmp_ordered(comparison, self.value, self.like(limit).value)
        chosen = builder.select(holds, self.like(if_so).value, self.like(if_not).value)
        return Floats(self.code, chosen)

    def first(self, count: int) -> Any:
        """The first `count` floats, as a shorter vector."""
        return _resized(self.code, self.value, list(range(count)))


Operand = Floats | float


def constant(code: Code, number: float) -> Floats:
    return Floats(code, _VECTOR([float(number)] * WIDTH))


def spread(code: Code, scalar: Any) -> Floats:
    """One float in every place."""
    single = code.builder.insert_element(_VECTOR(ir.Undefined), scalar, _INT32(0))
    return Floats(code, _resized(code, single, [0] * WIDTH))


def widened(code: Code, short: Any) -> Floats:
    """A vector of any length up to `WIDTH`. The other places repeat its first float."""
    count = short.type.count
    return Floats(code, _resized(code, short, [*range(count), *[0] * (WIDTH - count)]))


def _resized(code: Code, vector: Any, places: list[int]) -> Any:
    if places == list(range(vector.type.count)):
        return vector
    picks = ir.VectorType(_INT32, len(places))(places)
    return code.builder.shuffle_vector(vector, vector.type(ir.Undefined), picks)


def transposed_square(rows: list[Floats]) -> list[Floats]:
    """The columns of `WIDTH` rows. Each round swaps a bit of the row's and column's numbers."""
    code = rows[0].code
    rows = list(rows)
    for bit in (2**power for power in range(WIDTH.bit_length() - 1)):
        low = [WIDTH + place - bit if place & bit else place for place in range(WIDTH)]
        high = [place + bit for place in low]
        for first in (row for row in range(WIDTH) if not row & bit):
            pair = rows[first].value, rows[first + bit].value
            rows[first], rows[first + bit] = (
                Floats(code, code.builder.shuffle_vector(*pair, _BITS(picks)))
                for picks in (low, high)
            )
    return rows


def _intrinsic(name: str, first: Floats, *others: Operand) -> Floats:
    builder = first.code.builder
    name = f"llvm.{name}.v{WIDTH}f32"
    values = [first.value, *(first.like(other).value for other in others)]
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * len(values)), name
    )
    return Floats(first.code, builder.call(function, values))


def fma(a: Floats, b: Operand, c: Operand) -> Floats:
    """`a * b + c`, rounded once."""
    return _intrinsic("fmuladd", a, b, c)


def sqrt(x: Floats) -> Floats:
    return _intrinsic("sqrt", x)


def _exp_parts(x: Floats, largest: float | None = _LARGEST_EXPONENT) -> tuple[Floats, Floats]:
    """Two factors of exp(x): exp(r) for a small r, and a power of two."""
    x = clamp(x, -_LARGEST_EXPONENT, largest) if largest else maximum(x, -_LARGEST_EXPONENT)
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    rest = fma(-(rounded - _ROUNDER), math.log(2), x)
    series = x.like(1 / math.factorial(6))
    for power in reversed(range(6)):
        series = fma(rest, series, 1 / math.factorial(power))
    builder = x.code.builder
    biased = builder.add(builder.bitcast(rounded.value, _BITS), _BITS([_BIAS] * WIDTH))
    power_of_two = builder.bitcast(builder.shl(biased, _BITS([_MANTISSA] * WIDTH)), _VECTOR)
    return series, Floats(x.code, power_of_two)


def exp(x: Floats) -> Floats:
    """It is 0 below -60, and infinite above 88."""
    series, power_of_two = _exp_parts(x, _LARGEST_FINITE_EXPONENT)
    result = x.where(">", _LARGEST_FINITE_EXPONENT, math.inf, series * power_of_two)
    return x.where("<", -_LARGEST_EXPONENT, 0, result)


def exp_minus_one(x: Floats) -> Floats:
    """For x up to 0."""
    return fma(*_exp_parts(x, None), -1)


def log(x: Floats) -> Floats:
    """Of the exponent's power of two and of the mantissa, added. Denormals count as about 1e-38."""
    builder = x.code.builder
    bits = builder.bitcast(x.value, _BITS)
    biased = builder.sitofp(builder.lshr(bits, _BITS([_MANTISSA] * WIDTH)), _VECTOR)
    fraction = builder.and_(bits, _BITS([2**_MANTISSA - 1] * WIDTH))
    mantissa = builder.bitcast(builder.or_(fraction, _BITS([_BIAS << _MANTISSA] * WIDTH)), _VECTOR)
    of_mantissa = _log_of_one_plus(Floats(x.code, mantissa) - 1)
    result = fma(Floats(x.code, biased) - _BIAS, math.log(2), of_mantissa)
    return x.where(">", 0, x.where("<", math.inf, result, x), x.where("==", 0, -math.inf, math.nan))


def _log_of_one_plus(x: Floats) -> Floats:
    """For x from 0 to 1, as the series of an inverse tanh."""
    ratio = x / (x + 2)
    square = ratio * ratio
    series = x.like(2 / 13)
    for power in range(11, 0, -2):
        series = fma(square, series, 2 / power)
    return ratio * series


def absolute(x: Floats) -> Floats:
    return _intrinsic("fabs", x)


def maximum(x: Floats, y: Operand) -> Floats:
    """A NaN in `x` stays."""
    return x.where("<", y, y, x)


def clamp(x: Floats, low: Operand, high: Operand) -> Floats:
    raised = maximum(x, low)
    return raised.where(">", high, high, raised)


def sigmoid(x: Floats) -> Floats:
    """Within 2e-7."""
    return 1 / fma(*_exp_parts(-x), 1)


def tanh(x: Floats) -> Floats:
    return fma(sigmoid(2 * x), 2, -1)


def relu(x: Floats) -> Floats:
    return maximum(x, 0)


def softplus(x: Floats) -> Floats:
    return relu(x) + _log_of_one_plus(exp(x.where(">", 0, -x, x)))
