"""Matrix products in native code.

BLAS splits each product across threads and lays its weight out again on every call; at a few
dozen rows both cost as much as the arithmetic. Here a weight is laid out once, and each thread
keeps its own rows. Every sum runs in order, so no result depends on how rows are shared out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from torch import Tensor

from uedlab.native.code import WORD, Code, Function, Int, Number, word
from uedlab.native.matrices import (
    FLOAT_SIZE,
    Kernel,
    Matrix,
    floats,
    read_floats,
    write_floats,
)
from uedlab.native.team import Job, Program, team
from uedlab.native.vectors import FLOAT, WIDTH, Floats, constant, fma, spread, transposed_square

# A tile's sums fill three quarters of the vector registers.
ROWS = WIDTH // 2
_COLUMNS = 3 * WIDTH
# So many rows of a layer's inputs and outputs stay in a core's cache.
BLOCK_ROWS = 128
MOST_GRADIENT_SHARES = 8


@dataclass(frozen=True)
class Panels:
    """A (depth, width) matrix as `pack` lays it out: a few columns at a time, each padded."""

    address: Number
    depth: int
    width: int

    @property
    def end(self) -> Number:
        return self.address + self.depth * _whole(self.width) * FLOAT_SIZE

    def columns(self, first: Number, width: int) -> Matrix:
        start = self.address + first * (self.depth * FLOAT_SIZE)
        return Matrix(start, _whole(width) * FLOAT_SIZE, width)


def laid_out(address: Number, shapes: Sequence[Sequence[int]]) -> list[Panels]:
    """Where `pack` has put matrices of these shapes."""
    panels = []
    for depth, width in shapes:
        panels.append(Panels(address, depth, width))
        address = panels[-1].end
    return panels


def pack(*matrices: Tensor, transposed: bool = False) -> Tensor:
    """Float32 matrices, or their transposes, as right factors for `multiply`."""
    job, packed = packing(*matrices, transposed=transposed)
    job.run()
    return packed


def packing(*matrices: Tensor, transposed: bool = False) -> tuple[Job, Tensor]:
    """The job that `pack` runs, and the memory that it fills."""
    order = -1 if transposed else 1
    layouts = tuple([(*matrix.shape[::order], *matrix.stride()[::order]) for matrix in matrices])
    program, size = _packer(layouts)
    packed = floats(size)
    addresses = [tensor.data_ptr() for tensor in (packed, *matrices)]
    return Job(program, len(matrices), addresses, 32 * size), packed


@cache
def _packer(layouts: tuple[tuple[int, ...], ...]) -> tuple[Program, int]:
    kernel = Kernel()
    targets = laid_out(kernel.number(), [layout[:2] for layout in layouts])
    sources = [
        Matrix(kernel.number(), down * FLOAT_SIZE, width, across * FLOAT_SIZE)
        for _, width, down, across in layouts
    ]
    for index, (target, source) in enumerate(zip(targets, sources, strict=True)):
        with kernel.in_chunk(index):
            for first, width in _panels(kernel, target.width):
                panel = target.columns(first, width)
                if width % WIDTH:  # leftovers in the padding could be denormal, which is slow
                    kernel.clear(target.depth, panel.columns(0, _whole(width)))
                kernel.copy(target.depth, panel, source.columns(first, width))
    return kernel.program(), sum(target.depth * _whole(target.width) for target in targets)


def multiply(
    code: Code,
    rows: Number,
    target: Matrix,
    left: Matrix,
    right: Matrix | Panels,
    plus: Matrix | None = None,
    depth: Number | None = None,
) -> Matrix:
    """`target = left @ right + plus`, where `depth` is by default the width of `left`."""
    assert isinstance(right, Panels) or is_right_factor(right)
    for first, width in _panels(code, target.width):
        operands = left, right.columns(first, width), target.columns(first, width)
        added = [plus.columns(first, width)] if plus else []
        code.call(
            _panel_product(width, bool(added)).address,
            rows,
            left.width if depth is None else depth,
            left.column_step,
            *(
                n
                for matrix in (*operands, *added)
                for n in (matrix.address + matrix.offset, matrix.row_step)
            ),
        )
    return target


def add_outer_products(
    code: Code, rows: Number, totals: Matrix, left: Matrix, right: Matrix
) -> None:
    """`totals += left.T @ right`, over `rows` rows of both."""
    multiply(code, left.width, totals, left.transposed(0), right, totals, depth=rows)


def multiply_symmetric(code: Code, target: Matrix, factor: Matrix, rows: int) -> None:
    """`target = factor.T @ factor`, over `rows` rows. What lies below the diagonal is mirrored."""
    for first, width in _panels(code, target.width):
        panel = target.columns(first, width)
        right = replace(factor.columns(first, width), is_padded=factor.is_padded)
        multiply(code, first + width, panel, factor.transposed(0), right, depth=rows)
    code.call(_mirror().address, target.address + target.offset, target.row_step, target.width)


@cache
def _mirror() -> Function:
    """Copies a padded square's upper half onto its lower, in squares of a vector's width."""
    code = Code(3)
    address, step, side = code.parameters
    with code.loop(WIDTH, side, WIDTH) as top, code.loop(0, top, WIDTH) as left:
        source = address + left * step + top * FLOAT_SIZE
        lines = [read_floats(code, source + step * line) for line in range(WIDTH)]
        for line, column in enumerate(transposed_square(lines)):
            with code.builder.if_then(code.holds(top + line, "<", side)):
                write_floats(code, address + (top + line) * step + left * FLOAT_SIZE, column, WIDTH)
    return code.compile()


def is_right_factor(matrix: Matrix) -> bool:
    """Whether `multiply` can read it in whole vectors as it lies."""
    is_whole = matrix.is_padded or matrix.width % WIDTH == 0
    return is_whole and matrix.column_step == FLOAT_SIZE and not matrix.of_bytes


def share_of(rows: int, most: int, multiplies: int) -> int:
    """Rows to a chunk: an equal share for each thread, in whole tiles, but at most `most`."""
    return max(min(-(-rows // (team().sharers(multiplies) * ROWS)) * ROWS, most), 1)


def gradient_shares(rows: int) -> tuple[int, int]:
    """Rows to a chunk, and chunks, for a sum over rows. Threads have no say, so it repeats."""
    blocks = -(-rows // BLOCK_ROWS)
    # Each chunk's sums cost as much as a few rows, so it is worth having only two short chunks.
    share = max(-(-blocks // MOST_GRADIENT_SHARES), min(-(-blocks // 2), 4), 1) * BLOCK_ROWS
    return share, -(-rows // share)


def _whole(width: int) -> int:
    return width + -width % WIDTH


def _panels(code: Code, width: int) -> Iterator[tuple[Number, int]]:
    """The first column and the width of each panel. The full ones share one pass of a loop."""
    full, rest = divmod(width, _COLUMNS)
    last = [rest] if rest else []
    if full and 0 < rest <= WIDTH:  # two panels of two vectors keep more sums going than 3 and 1
        full -= 1
        last = [2 * WIDTH, WIDTH + rest]
    if full:
        with code.loop(0, full * _COLUMNS, _COLUMNS) as first:
            yield first, _COLUMNS
    for index, columns in enumerate(last):
        yield full * _COLUMNS + sum(last[:index]), columns


@cache
def _panel_product(width: int, adds: bool) -> Function:
    code = Code(11 if adds else 9)
    rows, depth, across, left, left_step, right, right_step, *results = code.parameters
    spans = [(first * FLOAT_SIZE, min(WIDTH, width - first)) for first in range(0, width, WIDTH)]
    # Fewer than 8 sums would wait for each other.
    height = max(ROWS, 8 // len(spans))
    with code.loop(0, rows, height) as top:
        # Rows past the end repeat the last one.
        lines = [code.least(top + line, rows - 1) for line in range(height)]
        starts = [left + line * left_step for line in lines]
        sums = _tile(code, depth, starts, across, right, right_step, len(spans))
        places = [(line, offset, count) for line in lines for offset, count in spans]
        if adds:  # all before any is written, as a repeated row may be added to itself
            sums = [
                total + read_floats(code, results[2] + line * results[3] + offset, count)
                for total, (line, offset, count) in zip(sums, places, strict=True)
            ]
        for total, (line, offset, count) in zip(sums, places, strict=True):
            write_floats(code, results[0] + line * results[1] + offset, total, count)
    return code.compile()


def _tile(
    code: Code, depth: Int, starts: list[Int], across: Int, right: Int, down: Int, vectors: int
) -> list[Floats]:
    """The sums of one tile, row by row. They stay in registers throughout."""
    builder = code.builder
    zero = constant(code, 0).value
    before = code.builder.block
    stop = right + depth * down
    builder.branch(body := builder.append_basic_block())
    builder.position_at_end(body)
    shift = Int(code, builder.phi(WORD))
    line = Int(code, builder.phi(WORD))
    sums = [Floats(code, builder.phi(zero.type)) for _ in range(len(starts) * vectors)]
    columns = [read_floats(code, line + index * WIDTH * FLOAT_SIZE) for index in range(vectors)]
    updated: list[Floats] = []
    for start in starts:
        factor = spread(code, builder.load(code.pointer(start + shift, FLOAT)))
        for column in columns:
            updated.append(fma(factor, column, sums[len(updated)]))
    next_line = line + down
    carried = [
        (shift.value, word(0), word(shift + across)),
        (line.value, word(right), word(next_line)),
    ]
    carried += [(old.value, zero, new.value) for old, new in zip(sums, updated, strict=True)]
    for variable, first, following in carried:
        variable.add_incoming(first, before)
        variable.add_incoming(following, body)
    builder.cbranch(code.holds(next_line, "!=", stop), body, after := builder.append_basic_block())
    builder.position_at_end(after)
    return updated
