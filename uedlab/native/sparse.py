"""Products with inputs that are mostly zero, such as one-hot codes, in native code.

The numbers that are not zero are listed, and each adds its multiple of one row of the other factor.
Every sum takes its terms in the order that `tiles.multiply` does, so the two give the same result
to the last bit, and each block of rows can take whichever is quicker.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import ir
from torch import Tensor

from uedlab.native.code import WORD, Code, Function, Int, Number
from uedlab.native.matrices import (
    FLOAT_SIZE,
    Kernel,
    Matrix,
    floats,
    read_floats,
    row_length,
    write_floats,
)
from uedlab.native.team import Job, Program
from uedlab.native.tiles import BLOCK_ROWS, is_right_factor
from uedlab.native.vectors import FLOAT, WIDTH, Floats, constant, fma, spread

# In a smaller layer, listing the inputs costs more than skipping the zeros saves.
LEAST_INPUTS = 64
LEAST_OUTPUTS = 32
# Adding rows is the quicker way if at most one input in this many is set.
_SPARSITY = 4
# So many rows of a block are counted to tell.
_COUNTED_ROWS = 4
# One word has a bit for each of this many inputs.
_SPAN = 64
# The sums of this many vectors stay in registers.
_MOST_VECTORS = 8
# An entry of a list is the number of a row to add, and its factor.
_INDEX = ir.IntType(32)
_BYTE = ir.IntType(8)
_ENTRY_SIZE = 8


@dataclass(frozen=True)
class Lists:
    """For each row or column of a matrix, the places and values of its numbers that are not 0."""

    address: Number
    step: int
    # The address of a word for each list, which points past its last entry.
    ends: Number

    @classmethod
    def in_scratch(cls, kernel: Kernel, count: int, longest: int) -> "Lists":
        entries = kernel.scratch(count, longest * _ENTRY_SIZE // FLOAT_SIZE)
        ends = kernel.scratch(1, count * 8 // FLOAT_SIZE)
        assert isinstance(entries.row_step, int)
        return cls(entries.address, entries.row_step, ends.address)


def rows_by_input(weight: Tensor) -> Tensor:
    """An (outputs, inputs) weight with a row for each input, laid out as `matrices.padded` says."""
    return transposed(weight, row_length(len(weight)))


def transposed(matrix: Tensor, length: int) -> Tensor:
    """The columns of a float32 matrix, as rows that zeros fill up to `length`. Torch is slower."""
    job, result = transposing(matrix, length)
    job.run()
    return result


def transposing(matrix: Tensor, length: int) -> tuple[Job, Tensor]:
    """The job that `transposed` runs, and the memory that it fills."""
    result = floats(matrix.shape[1], length)
    program = _transposer(*matrix.shape, *matrix.stride(), length)
    return Job(program, 1, [result.data_ptr(), matrix.data_ptr()]), result


@cache
def _transposer(rows: int, columns: int, down: int, across: int, length: int) -> Program:
    kernel = Kernel()
    target = Matrix(kernel.number(), length * FLOAT_SIZE, length)
    source = Matrix(kernel.number(), down * FLOAT_SIZE, columns, across * FLOAT_SIZE)
    kernel.copy(columns, target.columns(0, rows), source.transposed(rows))
    if length > rows:  # leftovers could be denormal, which is slow
        kernel.clear(columns, target.columns(rows, length - rows))
    return kernel.program()


def is_sparse(code: Kernel, rows: Int, pieces: Sequence[Matrix]) -> Any:
    """A condition: whether these matrices, side by side, are mostly zero in their first rows."""
    counted = code.least(rows, _COUNTED_ROWS)
    total = code.scratch(1, 2).address
    code.store(total, 0)

    def count(mask: Int, *_: Any) -> None:
        code.store(total, code.load(total) + Int(code, code.builder.ctpop(mask.value)))

    with code.loop(0, counted) as row:
        _each_span(code, row, pieces, count)
    width = sum(piece.width for piece in pieces)
    return code.holds(code.load(total) * _SPARSITY, "<=", counted * width)


def multiply(
    kernel: Kernel,
    rows: Int,
    target: Matrix,
    pieces: Sequence[Matrix],
    right: Matrix,
    plus: Matrix | None,
) -> None:
    """`target = left @ right + plus`, where `left` is the pieces side by side."""
    lists = Lists.in_scratch(kernel, BLOCK_ROWS, sum(piece.width for piece in pieces))
    _empty(kernel, lists, rows)
    _each_nonzero(kernel, rows, pieces, lambda *entry: _append(kernel, lists, *entry))
    _add_rows(kernel, lists, rows, target, right, plus)


def add_outer_products(
    kernel: Kernel, rows: Int, totals: Matrix, pieces: Sequence[Matrix], right: Matrix
) -> None:
    """`totals += left.T @ right` over `rows` rows, where `left` is the pieces side by side."""
    columns = sum(piece.width for piece in pieces)
    lists = Lists.in_scratch(kernel, columns, BLOCK_ROWS)
    _empty(kernel, lists, columns)

    def append(row: Int, column: Int, value: Any) -> None:
        _append(kernel, lists, column, row, value)

    _each_nonzero(kernel, rows, pieces, append)
    _add_rows(kernel, lists, columns, totals, right, totals)


def _empty(code: Code, lists: Lists, count: Number) -> None:
    with code.loop(0, count) as number:
        code.store(lists.ends + number * 8, lists.address + number * lists.step)


def _append(code: Code, lists: Lists, number: Int, place: Int, value: Any) -> None:
    builder = code.builder
    end = code.load(lists.ends + number * 8)
    builder.store(builder.trunc(place.value, _INDEX), code.pointer(end, _INDEX))
    builder.store(value, code.pointer(end + 4, FLOAT))
    code.store(lists.ends + number * 8, end + _ENTRY_SIZE)


def _each_nonzero(
    code: Code, rows: Int, pieces: Sequence[Matrix], visit: Callable[[Int, Int, Any], None]
) -> None:
    """Write `visit(row, column, value)` for each number that is not 0, row by row."""
    builder = code.builder

    def visit_bits(mask: Int, piece: Matrix, start: Int, first_column: Number) -> None:
        before = builder.block
        with code.repeat() as leave_if:
            bits = Int(code, builder.phi(WORD))
            bits.value.add_incoming(mask.value, before)
            leave_if(code.holds(bits, "==", 0))
            place = Int(code, builder.cttz(bits.value, ir.IntType(1)(1)))
            address = start + place * piece.column_step
            value = builder.load(code.pointer(address, _BYTE if piece.of_bytes else FLOAT))
            value = builder.uitofp(value, FLOAT) if piece.of_bytes else value
            visit(row, place + first_column, value)
            without_lowest = bits & (bits - 1)
            bits.value.add_incoming(without_lowest.value, builder.block)

    with code.loop(0, rows) as row:
        _each_span(code, row, pieces, visit_bits)


def _each_span(code: Code, row: Int, pieces: Sequence[Matrix], visit: Callable[..., None]) -> None:
    """Write `visit(mask, piece, address, column)` for each `_SPAN` numbers of a row."""
    first_column = 0
    for piece in pieces:
        start = piece.address + row * piece.row_step + piece.offset
        rest = piece.width % _SPAN
        whole = piece.width - rest
        if whole:
            with code.loop(0, whole, _SPAN) as column:
                address = start + column * piece.column_step
                visit(_mask(code, piece, address, _SPAN), piece, address, column + first_column)
        if rest:
            address = start + whole * piece.column_step
            visit(_mask(code, piece, address, rest), piece, address, whole + first_column)
        first_column += piece.width


def _mask(code: Code, piece: Matrix, address: Int, count: int) -> Int:
    """A bit for each of `count` numbers, set where it is not 0. A NaN is not 0."""
    builder = code.builder
    kind = ir.VectorType(_BYTE if piece.of_bytes else FLOAT, count)
    values = builder.load(code.pointer(address, kind), align=1)
    # Filled up with zeros: place `count` is the first of the second operand.
    picks = ir.VectorType(_INDEX, _SPAN)([min(place, count) for place in range(_SPAN)])
    values = builder.shuffle_vector(values, kind(None), picks)
    compare = builder.icmp_unsigned if piece.of_bytes else builder.fcmp_unordered
    return Int(code, builder.bitcast(compare("!=", values, values.type(None)), WORD))


def _add_rows(
    code: Code, lists: Lists, count: Number, target: Matrix, right: Matrix, plus: Matrix | None
) -> None:
    """Row i of `target` becomes that of `plus`, and the rows of `right` that list i names."""
    assert is_right_factor(right)
    vectors = -(-target.width // WIDTH)
    panels = -(-vectors // _MOST_VECTORS)
    panel_width = -(-vectors // panels) * WIDTH
    for first in range(0, target.width, panel_width):
        width = min(panel_width, target.width - first)
        matrices = [right, target, plus] if plus else [right, target]
        parts = [matrix.columns(first, width) for matrix in matrices]
        code.call(
            _panel_sums(width, plus is not None, plus is target).address,
            *(count, lists.address, lists.step, lists.ends),
            *(number for part in parts for number in (part.address + part.offset, part.row_step)),
        )


@cache
def _panel_sums(width: int, adds: bool, is_in_place: bool) -> Function:
    code = Code(10 if adds else 8)
    count, lists, list_step, ends, right, right_step, target, target_step, *plus = code.parameters
    spans = [(first * FLOAT_SIZE, min(WIDTH, width - first)) for first in range(0, width, WIDTH)]
    with code.loop(0, count) as number:
        start = lists + number * list_step
        end = code.load(ends + number * 8)
        has_work = code.holds(start, "<" if is_in_place else "<=", end)
        with code.builder.if_then(has_work):
            sums = _sums(code, start, end, right, right_step, len(spans))
            for total, (offset, length) in zip(sums, spans, strict=True):
                if adds:
                    total += read_floats(code, plus[0] + number * plus[1] + offset, length)
                write_floats(code, target + number * target_step + offset, total, length)
    return code.compile()


def _sums(
    code: Code, start: Int, end: Int, right: Int, right_step: Int, vectors: int
) -> list[Floats]:
    """The sums over one list. They stay in registers throughout."""
    builder = code.builder
    zero = constant(code, 0).value
    before = builder.block
    with code.repeat() as leave_if:
        entry = Int(code, builder.phi(WORD))
        sums = [Floats(code, builder.phi(zero.type)) for _ in range(vectors)]
        leave_if(code.holds(entry, "==", end))
        place = Int(code, builder.zext(builder.load(code.pointer(entry, _INDEX)), WORD))
        factor = spread(code, builder.load(code.pointer(entry + 4, FLOAT)))
        line = right + place * right_step
        for index, total in enumerate(sums):
            updated = fma(factor, read_floats(code, line + index * WIDTH * FLOAT_SIZE), total)
            total.value.add_incoming(zero, before)
            total.value.add_incoming(updated.value, builder.block)
        entry.value.add_incoming(start.value, before)
        entry.value.add_incoming((entry + _ENTRY_SIZE).value, builder.block)
    return sums
