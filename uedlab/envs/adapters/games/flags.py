"""Teaches numba what plain Python does with a flag, as in `float(won)` and `any(flags)`.

Numba refuses each of these by itself, so no code that it takes changes its meaning. An array with
no axes is here too, because that is what `np.where(won, 1.0, 0.0)` gives.
"""

from typing import Any

from numba import types
from numba.extending import overload


def _has_no_axes(kind: Any) -> bool:
    return isinstance(kind, types.Array) and kind.ndim == 0


@overload(float, strict=False)
def _float(value: Any) -> Any:
    if isinstance(value, types.Boolean):
        return lambda value: 1.0 if value else 0.0
    if _has_no_axes(value):
        return lambda value: float(value.item())
    return None


@overload(int, strict=False)
def _int(value: Any) -> Any:
    if _has_no_axes(value):
        return lambda value: int(value.item())
    return None


@overload(complex, strict=False)
def _complex(value: Any) -> Any:
    if isinstance(value, types.Boolean):
        return lambda value: complex(float(value))
    return None


def _holds_numbers(kind: Any) -> bool:
    is_row = isinstance(kind, types.Array) and kind.ndim == 1
    is_sequence = is_row or isinstance(kind, types.UniTuple | types.List)
    return is_sequence and isinstance(kind.dtype, types.Boolean | types.Number)


@overload(any, strict=False)
def _any(flags: Any) -> Any:
    def compiled(flags: Any) -> bool:
        for flag in flags:  # noqa: SIM110
            if flag:
                return True
        return False

    return compiled if _holds_numbers(flags) else None


@overload(all, strict=False)
def _all(flags: Any) -> Any:
    def compiled(flags: Any) -> bool:
        for flag in flags:  # noqa: SIM110
            if not flag:
                return False
        return True

    return compiled if _holds_numbers(flags) else None
