"""One time step of LSTM and GRU gate arithmetic, forward and backward, as fused CPU loops.

All arrays are float32 with one row per lane. Gates are in PyTorch's order. The inner loops
each touch few arrays, because LLVM vectorises only where it can rule out overlap cheaply.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

# Fused multiply-add only: the other fast-math flags would hide a NaN.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
_kernel = njit(cache=True, **_OPTIONS)
_inline = njit(inline="always", **_OPTIONS)

f32 = np.float32
ONE, TWO = f32(1), f32(2)
_ROUNDER = f32(1.5 * 2**23)  # adding it leaves the nearest integer in the low mantissa bits


@intrinsic
def _power_of_two(_context: Any, _rounded: Any) -> Any:
    """2**n, given the float32 `n + _ROUNDER`."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        int32 = ir.IntType(32)
        biased = builder.add(builder.bitcast(arguments[0], int32), int32(127))
        return builder.bitcast(builder.shl(biased, int32(23)), ir.FloatType())

    return types.float32(types.float32), generate


@_inline
def _sigmoid(x: Any) -> Any:
    """Within 2e-7. libm's exp cannot be vectorised, so: exp(-x) = 2**n * exp(r), r small."""
    y = f32(-60) if x > f32(60) else -x
    y = f32(60) if y > f32(60) else y
    rounded = y * f32(1.4426950408889634) + _ROUNDER
    r = y - (rounded - _ROUNDER) * f32(0.6931471805599453)
    series = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = ONE + r * (ONE + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    return ONE / (ONE + series * _power_of_two(rounded))


@_inline
def _tanh(x: Any) -> Any:
    return TWO * _sigmoid(TWO * x) - ONE


@_kernel
def lstm_forward(
    gates: np.ndarray,
    recurrent: np.ndarray,
    bias: np.ndarray,
    previous: np.ndarray,
    extra: np.ndarray,
    output: np.ndarray,
) -> None:
    """`gates` holds the input projection and is overwritten by the activated gates.

    `previous` is the incoming cell state; the new one goes to `extra`.
    """
    size = output.shape[1]
    for lane in range(len(gates)):
        row, added = gates[lane], recurrent[lane]
        for k in range(4 * size):
            scale = TWO if 2 * size <= k < 3 * size else ONE  # tanh for the candidate
            row[k] = scale * _sigmoid(scale * (row[k] + added[k] + bias[k])) - (scale - ONE)
        i, f, g, o = row[:size], row[size:], row[2 * size :], row[3 * size :]
        old, cell, hidden = previous[lane], extra[lane], output[lane]
        for k in range(size):
            cell[k] = f[k] * old[k] + i[k] * g[k]
        for k in range(size):
            hidden[k] = o[k] * _tanh(cell[k])


@_kernel
def lstm_backward(
    gates: np.ndarray,
    previous: np.ndarray,
    extra: np.ndarray,
    hidden_grad: np.ndarray,
    carried: np.ndarray,
) -> None:
    """Overwrites `gates` with their gradients. `carried` is the cell state's, in and out."""
    size = carried.shape[1]
    for lane in range(len(gates)):
        row = gates[lane]
        i, f, g, o = row[:size], row[size:], row[2 * size :], row[3 * size :]
        old, cell, dh, dc = previous[lane], extra[lane], hidden_grad[lane], carried[lane]
        for k in range(size):
            squashed, out = _tanh(cell[k]), o[k]
            dc[k] += dh[k] * out * (ONE - squashed * squashed)
            o[k] = dh[k] * squashed * out * (ONE - out)
        for k in range(size):
            write, candidate = i[k], g[k]
            i[k] = dc[k] * candidate * write * (ONE - write)
            g[k] = dc[k] * write * (ONE - candidate * candidate)
        for k in range(size):
            forget = f[k]
            f[k] = dc[k] * old[k] * forget * (ONE - forget)
            dc[k] *= forget


@_kernel
def gru_forward(
    gates: np.ndarray,
    recurrent: np.ndarray,
    bias: np.ndarray,
    previous: np.ndarray,
    extra: np.ndarray,
    output: np.ndarray,
) -> None:
    """As `lstm_forward`, but `previous` is the incoming hidden state, and `extra` receives
    the candidate's recurrent term before the reset gate scales it."""
    size = output.shape[1]
    candidate_bias = bias[2 * size :]
    for lane in range(len(gates)):
        row, added = gates[lane], recurrent[lane]
        for k in range(2 * size):
            row[k] = _sigmoid(row[k] + added[k] + bias[k])
        r, z, n, added_n = row[:size], row[size:], row[2 * size :], added[2 * size :]
        old, term, hidden = previous[lane], extra[lane], output[lane]
        for k in range(size):
            term[k] = added_n[k] + candidate_bias[k]
        for k in range(size):
            n[k] = _tanh(n[k] + r[k] * term[k])
        for k in range(size):
            hidden[k] = n[k] + z[k] * (old[k] - n[k])


@_kernel
def gru_backward(
    gates: np.ndarray,
    previous: np.ndarray,
    extra: np.ndarray,
    hidden_grad: np.ndarray,
    carried: np.ndarray,
) -> None:
    """Overwrites `gates` with the recurrent projection's gradient, and `extra` with the
    candidate third of the input projection's: its other two thirds are the same.

    `carried` is the hidden state's gradient that bypasses the gates, in and out.
    """
    size = carried.shape[1]
    for lane in range(len(gates)):
        row = gates[lane]
        r, z, n = row[:size], row[size:], row[2 * size :]
        old, term, incoming, dh = previous[lane], extra[lane], hidden_grad[lane], carried[lane]
        for k in range(size):
            dh[k] += incoming[k]
        for k in range(size):
            total, update, candidate = dh[k], z[k], n[k]
            z[k] = total * (old[k] - candidate) * update * (ONE - update)
            n[k] = total * (ONE - update) * (ONE - candidate * candidate)
            dh[k] = total * update
        for k in range(size):
            reset, candidate_grad = r[k], n[k]
            r[k] = candidate_grad * term[k] * reset * (ONE - reset)
            n[k] = candidate_grad * reset
            term[k] = candidate_grad


@_kernel
def copy_unless(source: np.ndarray, dropped: np.ndarray, target: np.ndarray) -> None:
    """Copy rows, with zeros for the dropped ones."""
    for lane in range(len(source)):
        keep = f32(0) if dropped[lane] else ONE
        row, copied = source[lane], target[lane]
        for k in range(len(row)):
            copied[k] = keep * row[k]


@_kernel
def join_gradients(
    from_later: np.ndarray, output_grad: np.ndarray, carried: np.ndarray, dropped: np.ndarray
) -> None:
    """Add the output's gradient to `from_later`; nothing flows back across an episode start."""
    for lane in range(len(carried)):
        total, own = from_later[lane], output_grad[lane]
        if dropped[lane]:
            total[:] = 0
            carried[lane] = 0
        for k in range(len(total)):
            total[k] += own[k]
