"""LSTM and GRU time loops, forward and backward, as native code. Gates are in PyTorch's order.

Matrices have a row for each step of each lane, step by step. A chunk is a few lanes through all
steps, so threads never wait for each other within a loop.
"""

from functools import cache
from typing import NamedTuple

from uedlab.native.code import Int, Number
from uedlab.native.matrices import FLOAT_SIZE, Kernel, Matrix
from uedlab.native.team import Program
from uedlab.native.tiles import BLOCK_ROWS, add_outer_products, laid_out, multiply
from uedlab.native.vectors import Floats, fma, sigmoid, tanh

MOST_LANES = 32


class Cell(NamedTuple):
    is_lstm: bool
    size: int

    @property
    def gates(self) -> int:
        return 3 + self.is_lstm

    @property
    def width(self) -> int:
        return self.gates * self.size


class _Tape(NamedTuple):
    """What the backward pass needs of the forward one."""

    # Activated. The backward pass leaves the recurrent projection's gradient here.
    gates: Matrix
    # An LSTM's new cell state. For a GRU, the candidate's recurrent term before the reset gate,
    # and after the backward pass the candidate's third of the input projection's gradient.
    extra: Matrix
    # The incoming hidden state, and an LSTM's incoming cell state.
    hidden_in: Matrix
    cell_in: Matrix

    @classmethod
    def read(cls, kernel: Kernel, cell: Cell) -> "_Tape":
        return cls(*map(kernel.matrix, (cell.width, cell.size, cell.size, cell.size)))

    def from_row(self, row: Number) -> "_Tape":
        return _Tape(*(matrix.from_row(row) for matrix in self))


class _Lanes:
    """The first arguments of a time loop: steps, lanes, lanes to a chunk, and episodes' starts."""

    def __init__(self, kernel: Kernel) -> None:
        self.steps, self._all, share, starts = (kernel.number() for _ in range(4))
        self.first = kernel.chunk * share
        self.count = kernel.least(share, self._all - self.first)
        self.starts = Matrix(starts, 1, 1, column_step=0, of_bytes=True)

    def row(self, step: Int) -> Int:
        return step * self._all + self.first


@cache
def forward(cell: Cell, input_size: int, is_picked: bool) -> Program:
    """With an `input_size` of 0 the inputs are already projected, but for their bias."""
    kernel = Kernel()
    size = cell.size
    lanes = _Lanes(kernel)
    shapes = [(size, cell.width), (input_size, cell.width)]
    weight, input_weight = laid_out(kernel.number(), shapes)
    biases = [*kernel.row(cell.width).split(cell.gates), *kernel.row(cell.width).split(cell.gates)]
    inputs = kernel.matrix(input_size or cell.width)
    picks = kernel.number()
    if is_picked:
        inputs = Matrix(inputs.address, inputs.row_step, inputs.width, picks=picks)
    state = kernel.matrix(size * (1 + cell.is_lstm)).from_row(lanes.first)
    outputs = kernel.matrix(size)
    tape = _Tape.read(kernel, cell)
    recurrent, projected = (kernel.scratch(MOST_LANES, cell.width) for _ in range(2))

    with kernel.loop(0, lanes.steps) as step:
        row = lanes.row(step)
        is_first = kernel.holds(step, "==", 0)
        now = tape.from_row(row)
        added = inputs.from_row(row)
        carried = (outputs, now.hidden_in), (tape.extra, now.cell_in)
        for initial, (own, incoming) in zip(state.split(1 + cell.is_lstm), carried, strict=False):
            before = own.from_row(lanes.row(step - 1))
            address = kernel.choose(is_first, initial.address + initial.offset, before.address)
            last = Matrix(address, kernel.choose(is_first, state.row_step, own.row_step), size)
            kernel.each(lanes.count, [incoming], _unless, last, lanes.starts.from_row(row))
        if input_size:
            added = multiply(kernel, lanes.count, projected, added, input_weight)
        multiply(kernel, lanes.count, recurrent, now.hidden_in, weight)
        kernel.each(
            lanes.count,
            [*now.gates.split(cell.gates), now.extra, outputs.from_row(row)],
            _lstm if cell.is_lstm else _gru,
            now.cell_in if cell.is_lstm else now.hidden_in,
            *added.split(cell.gates),
            *recurrent.split(cell.gates),
            *biases,
        )
    return kernel.program()


def _unless(value: Floats, dropped: Floats) -> Floats:
    return (1 - dropped) * value


def _lstm(old: Floats, *terms: Floats) -> tuple[Floats, ...]:
    """`terms` are both projections and then both biases, gate by gate."""
    write, forget, candidate, out = (
        terms[gate] + terms[8 + gate] + terms[4 + gate] + terms[12 + gate] for gate in range(4)
    )
    write = sigmoid(write)
    forget = sigmoid(forget)
    candidate = tanh(candidate)
    out = sigmoid(out)
    new = fma(forget, old, write * candidate)
    return write, forget, candidate, out, new, out * tanh(new)


def _gru(old: Floats, *terms: Floats) -> tuple[Floats, ...]:
    reset, update = (
        sigmoid(terms[gate] + terms[6 + gate] + terms[3 + gate] + terms[9 + gate])
        for gate in range(2)
    )
    term = terms[5] + terms[11]
    candidate = tanh(fma(reset, term, terms[2] + terms[8]))
    return reset, update, candidate, term, fma(update, old - candidate, candidate)


@cache
def backward(cell: Cell) -> Program:
    kernel = Kernel()
    lanes = _Lanes(kernel)
    (weight,) = laid_out(kernel.number(), [(cell.width, cell.size)])
    output_grads = kernel.matrix(cell.size)
    tape = _Tape.read(kernel, cell)
    # The hidden state's gradient through the gates, and the gradient that goes around them.
    through, around = (
        kernel.clear(lanes.count, kernel.scratch(MOST_LANES, cell.size)) for _ in range(2)
    )
    with kernel.loop(0, lanes.steps) as done:
        row = lanes.row(lanes.steps - 1 - done)
        now = tape.from_row(row)
        gates = now.gates.split(cell.gates)
        kernel.each(
            lanes.count,
            [*gates, around] if cell.is_lstm else [*gates, around, now.extra],
            _lstm_backward if cell.is_lstm else _gru_backward,
            *(output_grads.from_row(row), through, around, now.extra),
            now.cell_in if cell.is_lstm else now.hidden_in,
            *gates,
        )
        multiply(kernel, lanes.count, through, now.gates, weight)
        kernel.each(
            lanes.count, [through, around], _cut, lanes.starts.from_row(row), through, around
        )
    return kernel.program()


def _cut(starts: Floats, *grads: Floats) -> tuple[Floats, ...]:
    """Nothing flows back across an episode's start."""
    return tuple(starts.where(">", 0, 0, grad) for grad in grads)


def _lstm_backward(
    from_output: Floats, through: Floats, around: Floats, new: Floats, old: Floats, *gates: Floats
) -> tuple[Floats, ...]:
    write, forget, candidate, out = gates
    hidden = through + from_output
    squashed = tanh(new)
    cell = fma(hidden * out, fma(-squashed, squashed, 1), around)
    return (
        cell * candidate * write * (1 - write),
        cell * old * forget * (1 - forget),
        cell * write * fma(-candidate, candidate, 1),
        hidden * squashed * out * (1 - out),
        cell * forget,
    )


def _gru_backward(
    from_output: Floats, through: Floats, around: Floats, term: Floats, old: Floats, *gates: Floats
) -> tuple[Floats, ...]:
    reset, update, candidate = gates
    hidden = around + (through + from_output)
    inner = hidden * (1 - update) * fma(-candidate, candidate, 1)
    return (
        inner * term * reset * (1 - reset),
        hidden * (old - candidate) * update * (1 - update),
        inner * reset,
        hidden * update,
        inner,
    )


@cache
def parameter_gradients(cell: Cell) -> Program:
    """After `backward`: a chunk's share of the recurrent weight's and of both biases' gradients.

    It leaves the input projection's gradient in the gates. A chunk is a run of rows.
    """
    kernel = Kernel()
    rows = kernel.number()
    share = kernel.number()
    tape = _Tape.read(kernel, cell)
    totals = kernel.matrix(cell.width * (cell.size + 2)).from_row(kernel.chunk)
    weight = Matrix(totals.address, cell.size * FLOAT_SIZE, cell.size)
    input_bias, bias = (
        Matrix(totals.address + FLOAT_SIZE * cell.width * place, 0, cell.width)
        for place in (cell.size, cell.size + 1)
    )
    kernel.clear(1, totals)
    first = kernel.chunk * share
    stop = kernel.least(first + share, rows)
    with kernel.loop(first, stop, BLOCK_ROWS) as row:
        count = kernel.least(BLOCK_ROWS, stop - row)
        now = tape.from_row(row)
        hidden_in = Matrix(now.hidden_in.address, now.hidden_in.row_step, cell.size, is_padded=True)
        add_outer_products(kernel, count, weight, now.gates, hidden_in)
        kernel.add_rows(count, bias, now.gates)
        if not cell.is_lstm:
            kernel.copy(count, now.gates.split(3)[2], now.extra)
            kernel.add_rows(count, input_bias.split(3)[2], now.extra)
    shared = (4 if cell.is_lstm else 2) * cell.size
    kernel.copy(1, input_bias.columns(0, shared), bias.columns(0, shared))
    return kernel.program()


@cache
def sums_by_row(cell: Cell) -> Program:
    """Adds each row to the row of the totals that it picks. A chunk is one gate."""
    kernel = Kernel()
    rows = kernel.number()
    kinds = kernel.number()
    picks = kernel.number()
    values, totals = (
        kernel.matrix(cell.width).columns(kernel.chunk * cell.size, cell.size) for _ in range(2)
    )
    kernel.clear(kinds, totals)
    kernel.add_to(rows, Matrix(totals.address, totals.row_step, cell.size, picks=picks), values)
    return kernel.program()
