"""LSTM and GRU time loops, forward and backward, as fused CPU code.

All arrays are float32 with one row per lane. Gates are in PyTorch's order. The inner loops
each touch few arrays, because LLVM vectorises only where it can rule out overlap cheaply.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.extending import intrinsic

from uedlab.models.kernels.tiles import ROWS, multiply, room_for_product

# The planes of a tape. The last is the state that the gates read: an LSTM has a fourth for it.
OUTPUT, EXTRA, HIDDEN_IN = range(3)

# Fused multiply-add only: the other fast-math flags would hide a NaN.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
_allocating = njit(cache=True, **_OPTIONS)
_threaded = njit(cache=True, parallel=True, **_OPTIONS)
# No reference counts: threads that slice one array would fight over its counter.
_kernel = njit(cache=True, _nrt=False, **_OPTIONS)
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
def _lstm_forward(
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
def _lstm_backward(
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
def _gru_forward(
    gates: np.ndarray,
    recurrent: np.ndarray,
    bias: np.ndarray,
    previous: np.ndarray,
    extra: np.ndarray,
    output: np.ndarray,
) -> None:
    """As `_lstm_forward`, but `previous` is the incoming hidden state, and `extra` receives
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
def _gru_backward(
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
def _copy_unless(source: np.ndarray, dropped: np.ndarray, target: np.ndarray) -> None:
    """Copy rows, with zeros for the dropped ones."""
    for lane in range(len(source)):
        keep = f32(0) if dropped[lane] else ONE
        row, copied = source[lane], target[lane]
        for k in range(len(row)):
            copied[k] = keep * row[k]


@_kernel
def _add_rows(added: np.ndarray, totals: np.ndarray) -> None:
    for lane in range(len(added)):
        row, total = added[lane], totals[lane]
        for k in range(len(row)):
            total[k] += row[k]


@_inline
def _share(part: int, parts: int, lanes: int) -> slice:
    """One thread's lanes, in whole tiles."""
    each = -(-lanes // (parts * ROWS)) * ROWS
    return slice(min(part * each, lanes), min((part + 1) * each, lanes))


def scan_forward(is_lstm: bool, threads: int, *arrays: np.ndarray) -> None:
    """`arrays` are those of `_forward`. One thread needs no pool."""
    if threads == 1:
        return _forward(is_lstm, 0, arrays[-1].shape[2], *arrays)
    return _forward_in_threads(is_lstm, threads, *arrays)


def scan_backward(is_lstm: bool, threads: int, *arrays: np.ndarray) -> None:
    if threads == 1:
        return _backward(is_lstm, 0, arrays[-1].shape[2], *arrays)
    return _backward_in_threads(is_lstm, threads, *arrays)


@_threaded
def _forward_in_threads(
    is_lstm: bool,
    threads: int,
    weight: np.ndarray,
    bias: np.ndarray,
    state: np.ndarray,
    starts: np.ndarray,
    inputs: np.ndarray,
    rows: np.ndarray,
    input_weight: np.ndarray,
    gates: np.ndarray,
    tape: np.ndarray,
) -> None:
    for part in prange(threads):
        own = _share(np.int64(part), threads, starts.shape[1])
        _forward(
            is_lstm,
            own.start,
            own.stop,
            weight,
            bias,
            state,
            starts,
            inputs,
            rows,
            input_weight,
            gates,
            tape,
        )


@_allocating
def _forward(
    is_lstm: bool,
    first: int,
    stop: int,
    weight: np.ndarray,
    bias: np.ndarray,
    state: np.ndarray,
    starts: np.ndarray,
    inputs: np.ndarray,
    rows: np.ndarray,
    input_weight: np.ndarray,
    gates: np.ndarray,
    tape: np.ndarray,
) -> None:
    """Fills `gates` (T, N, G) and `tape` (3 or 4, T, N, H). `state` is (parts, N, H), hidden first.

    `rows` (T, N) indexes `inputs`, which are already projected unless there is an `input_weight`.
    That is for a single step, and its last row is the bias.
    """
    recurrent = room_for_product(stop - first, weight)
    offset = first if len(input_weight) else 0
    if len(input_weight):
        own = np.ones((stop - first, inputs.shape[1] + 1), np.float32)
        own[:, :-1], inputs = inputs[first:stop], room_for_product(stop - first, input_weight)
        multiply(own, input_weight, inputs)
    hidden, extra = state[0, first:stop], state[-1, first:stop]
    for t in range(len(starts)):
        dropped, now = starts[t, first:stop], gates[t, first:stop]
        for lane in range(stop - first):
            source, target = inputs[rows[t, first + lane] - offset], now[lane]
            for k in range(len(target)):
                target[k] = source[k]
        hidden_in, cell_in = tape[HIDDEN_IN, t, first:stop], tape[-1, t, first:stop]
        _copy_unless(hidden, dropped, hidden_in)
        multiply(hidden_in, weight, recurrent)
        if is_lstm:
            _copy_unless(extra, dropped, cell_in)
        hidden, extra = tape[OUTPUT, t, first:stop], tape[EXTRA, t, first:stop]
        if is_lstm:
            _lstm_forward(now, recurrent, bias, cell_in, extra, hidden)
        else:
            _gru_forward(now, recurrent, bias, hidden_in, extra, hidden)


@_threaded
def _backward_in_threads(
    is_lstm: bool,
    threads: int,
    weight: np.ndarray,
    output_grads: np.ndarray,
    starts: np.ndarray,
    gates: np.ndarray,
    tape: np.ndarray,
) -> None:
    """Overwrites `gates`, and a GRU's `tape[EXTRA]`, with gradients."""
    for part in prange(threads):
        own = _share(np.int64(part), threads, starts.shape[1])
        _backward(is_lstm, own.start, own.stop, weight, output_grads, starts, gates, tape)


@_allocating
def _backward(
    is_lstm: bool,
    first: int,
    stop: int,
    weight: np.ndarray,
    output_grads: np.ndarray,
    starts: np.ndarray,
    gates: np.ndarray,
    tape: np.ndarray,
) -> None:
    hidden_grad = room_for_product(stop - first, weight)
    carried = np.zeros((stop - first, tape.shape[3]), np.float32)
    for t in range(len(starts) - 1, -1, -1):
        now, extra = gates[t, first:stop], tape[EXTRA, t, first:stop]
        _add_rows(output_grads[t, first:stop], hidden_grad)
        if is_lstm:
            _lstm_backward(now, tape[-1, t, first:stop], extra, hidden_grad, carried)
        else:
            _gru_backward(now, tape[-1, t, first:stop], extra, hidden_grad, carried)
        multiply(now, weight, hidden_grad)
        for lane in range(stop - first):
            if starts[t, first + lane]:  # nothing flows back across an episode's start
                hidden_grad[lane] = carried[lane] = 0


@_allocating
def sum_by_row(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """`values[i]` added to row `rows[i]` of `count` rows."""
    sums = np.zeros((count, values.shape[1]), np.float32)
    for index, row in enumerate(rows):
        total, added = sums[row], values[index]
        for k in range(len(total)):
            total[k] += added[k]
    return sums
