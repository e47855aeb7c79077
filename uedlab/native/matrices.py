"""Matrices in native code, and elementwise loops over them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from operator import add
from typing import Any

import torch
from llvmlite import ir
from torch import Tensor

from uedlab.native.code import Code, Int, Number
from uedlab.native.team import Program
from uedlab.native.vectors import FLOAT, WIDTH, Floats, constant, spread, widened

FLOAT_SIZE = 4
_BYTE = ir.IntType(8)
# So many floats can be summed at once in half of the registers.
_MOST_SUMS = 8 * WIDTH


@dataclass(frozen=True)
class Matrix:
    """Rows of `width` numbers. How many rows there are is said where it is used.

    `row_step`, `column_step` and `offset` are in bytes. A step of 0 repeats a row or a column.
    """

    address: Number
    row_step: Number
    width: int
    column_step: Number = FLOAT_SIZE
    offset: int = 0
    # Whether it holds uint8, which is read as floats.
    of_bytes: bool = False
    # Whether each row may be read on to the end of its last vector.
    is_padded: bool = False
    # The address of an int64 for each row, which says what row of the memory it is.
    picks: Number | None = None
    # Whether its rows follow each other with no gap, and may be used on to the end of a vector.
    is_flat: bool = False

    @property
    def is_uniform(self) -> bool:
        """Whether it is one number, for every row and column."""
        return self.row_step == 0 and (self.column_step == 0 or self.width == 1)

    def from_row(self, row: Number) -> "Matrix":
        if self.picks is not None:
            return replace(self, picks=self.picks + row * 8)
        return replace(self, address=self.address + row * self.row_step)

    def columns(self, first: Number, width: int) -> "Matrix":
        shift = first * self.column_step
        part = replace(self, width=width, is_padded=False, is_flat=False)
        if isinstance(shift, int):
            return replace(part, offset=self.offset + shift)
        return replace(part, address=self.address + shift)

    def split(self, parts: int) -> list["Matrix"]:
        width = self.width // parts
        return [self.columns(part * width, width) for part in range(parts)]

    def transposed(self, rows: int) -> "Matrix":
        """Its first `rows` rows as columns."""
        return Matrix(self.address, self.column_step, rows, self.row_step, self.offset)


def row_length(width: int) -> int:
    """Floats to a padded row. Rows a large power of two apart would crowd into few cache sets."""
    length = width + -width % WIDTH
    return length + 16 * (length % 128 == 0)


def padded(address: Number, width: int) -> Matrix:
    length = row_length(width)
    return Matrix(address, length * FLOAT_SIZE, width, is_padded=True, is_flat=length == width)


def places(*tensors: Tensor) -> list[int]:
    """The arguments that `Kernel.matrix` reads, for each of these matrices."""
    return [
        n
        for tensor in tensors
        for n in (tensor.data_ptr(), tensor.stride(0) * tensor.element_size())
    ]


def as_matrix(tensor: Tensor) -> Tensor:
    """A row for each entry of the first axis, of floats or bytes that lie side by side."""
    if tensor.ndim != 2:
        tensor = tensor.reshape(len(tensor), tensor.shape[1:].numel())
    if tensor.dtype not in (torch.float32, torch.uint8, torch.bool):
        tensor = tensor.float()
    return tensor if tensor.stride(1) == 1 else tensor.contiguous()


def floats(*shape: int) -> Tensor:
    """Uninitialised, whatever torch's default type and device are."""
    return torch.empty(shape, dtype=torch.float32, device="cpu")


class Kernel(Code):
    """The code for one chunk of a job. Ask for all its arguments before its first loop."""

    def __init__(self) -> None:
        super().__init__(3)
        self._arguments, self.chunk, self._scratch = self.parameters
        self._arguments_read = self._scratch_size = 0

    def number(self) -> Int:
        """The next argument."""
        self._arguments_read += 1
        return self.load(self._arguments + 8 * (self._arguments_read - 1))

    def rest(self) -> Int:
        """The address of the arguments that have not been read, for a table of any length."""
        return self._arguments + 8 * self._arguments_read

    def matrix(self, width: int, of_bytes: bool = False) -> Matrix:
        """The next two arguments, as `places` gives them."""
        column_step = 1 if of_bytes else FLOAT_SIZE
        return Matrix(self.number(), self.number(), width, column_step, of_bytes=of_bytes)

    def row(self, width: int) -> Matrix:
        """The next argument, as the address of one row that stands for all."""
        return Matrix(self.number(), 0, width)

    def scratch(self, rows: int, width: int) -> Matrix:
        """Room that only this thread uses."""
        matrix = padded(self._scratch + self._scratch_size, width)
        self._scratch_size += rows * row_length(width) * FLOAT_SIZE
        return matrix

    def flat_scratch(self, rows: int, width: int) -> Matrix:
        """The same with no padding, so that one vector holds several narrow rows."""
        address = self.scratch(1, rows * width).address
        return Matrix(address, width * FLOAT_SIZE, width, is_flat=True)

    @contextmanager
    def in_chunk(self, number: int) -> Iterator[None]:
        with self.builder.if_then(self.holds(self.chunk, "==", number)):
            yield

    def each(
        self,
        rows: Number,
        targets: Sequence[Matrix],
        function: Callable[..., Any],
        *sources: Matrix,
    ) -> None:
        """Elementwise `targets = function(*sources)`, row by row. A target may be a source.

        `function` must read no value of this code but its arguments.
        """
        if all(target.is_flat for target in targets) and all(
            source.is_flat or source.is_uniform for source in sources
        ):
            self._each_flat(rows, targets, function, sources)
            return
        width = targets[0].width
        whole = width - width % WIDTH
        with self.loop(0, rows) as row:
            # Parts of one matrix share their start, which spares registers.
            starts: dict[tuple[Any, ...], Int] = {}
            for matrix in (*sources, *targets):
                key = (matrix.address, matrix.row_step, matrix.picks)
                if key not in starts:
                    index = row if matrix.picks is None else self.load(matrix.picks + row * 8)
                    starts[key] = matrix.address + index * matrix.row_step

            def apply(column: Number, count: int) -> None:
                def at(one: Matrix) -> Int:
                    start = starts[one.address, one.row_step, one.picks]
                    return start + column * one.column_step + one.offset

                self._apply(targets, function, sources, at, count)

            if whole:
                with self.loop(0, whole, WIDTH) as column:
                    apply(column, WIDTH)
            if width > whole:
                apply(whole, width - whole)

    def _each_flat(
        self,
        rows: Number,
        targets: Sequence[Matrix],
        function: Callable[..., Any],
        sources: Sequence[Matrix],
    ) -> None:
        """All rows as one long one."""
        given = *targets, *sources
        steps = tuple([(FLOAT_SIZE if matrix.is_flat else 0, matrix.of_bytes) for matrix in given])

        def write(size: Int, *addresses: Int) -> None:
            matrices = [
                Matrix(address, 0, 1, step, of_bytes=of_bytes)
                for address, (step, of_bytes) in zip(addresses, steps, strict=True)
            ]
            written = matrices[: len(targets)]
            read = matrices[len(targets) :]
            with self.loop(0, size, WIDTH) as place:

                def at(one: Matrix) -> Int:
                    return place * one.column_step + one.address

                self._apply(written, function, read, at, WIDTH)

        addresses = [matrix.address + matrix.offset for matrix in given]
        self.call_routine((function, steps), write, rows * targets[0].width, *addresses)

    def _apply(
        self,
        targets: Sequence[Matrix],
        function: Callable[..., Any],
        sources: Sequence[Matrix],
        at: Callable[[Matrix], Int],
        count: int,
    ) -> None:
        results = function(*(self._read(source, at(source), count) for source in sources))
        results = results if isinstance(results, tuple) else (results,)
        for target, result in zip(targets, results, strict=True):
            write_floats(self, at(target), result, count)

    def copy(self, rows: Number, target: Matrix, source: Matrix) -> Matrix:
        self.each(rows, [target], _same, source)
        return target

    def add_to(self, rows: Number, totals: Matrix, added: Matrix) -> None:
        self.each(rows, [totals], add, totals, added)

    def add_rows(self, rows: Number, total: Matrix, added: Matrix) -> None:
        """As `add_to` with one row of totals, whose sums stay in registers meanwhile."""
        rest = total.width % _MOST_SUMS
        whole = total.width - rest
        if whole:
            with self.loop(0, whole, _MOST_SUMS) as first:
                self._add_rows(
                    rows, *(matrix.columns(first, _MOST_SUMS) for matrix in (total, added))
                )
        if rest:
            self._add_rows(rows, total.columns(whole, rest), added.columns(whole, rest))

    def _add_rows(self, rows: Number, total: Matrix, added: Matrix) -> None:
        spans = [(first, min(WIDTH, total.width - first)) for first in range(0, total.width, WIDTH)]

        def at(matrix: Matrix, first: int) -> Any:
            return matrix.address + (matrix.offset + first * matrix.column_step)

        initial = [self._read(total, at(total, first), count) for first, count in spans]
        with self.loop_with(0, rows, [vector.value for vector in initial]) as (row, sums):
            line = added.from_row(row)
            for index, (first, count) in enumerate(spans):
                term = self._read(line, at(line, first), count)
                sums[index] = (Floats(self, sums[index]) + term).value
        for value, (first, count) in zip(sums, spans, strict=True):
            write_floats(self, at(total, first), Floats(self, value), count)

    def clear(self, rows: Number, target: Matrix) -> Matrix:
        self.each(rows, [target], lambda: constant(self, 0))
        return target

    def _read(self, matrix: Matrix, address: Int, count: int) -> Floats:
        builder = self.builder
        kind = _BYTE if matrix.of_bytes else FLOAT
        if matrix.column_step == 0:
            scalar = builder.load(self.pointer(address, kind))
            return spread(self, builder.uitofp(scalar, FLOAT) if matrix.of_bytes else scalar)
        if matrix.of_bytes:
            short = builder.load(self.pointer(address, ir.VectorType(kind, count)), align=1)
            return widened(self, builder.uitofp(short, ir.VectorType(FLOAT, count)))
        if matrix.column_step == FLOAT_SIZE:
            return read_floats(self, address, count)
        gathered = constant(self, 0).value
        for place in range(count):
            scalar = builder.load(self.pointer(address + place * matrix.column_step, FLOAT))
            gathered = builder.insert_element(gathered, scalar, ir.IntType(32)(place))
        return Floats(self, gathered)

    def program(self) -> Program:
        return Program(self.compile(), self._scratch_size)


def _same(value: Floats) -> Floats:
    return value


def read_floats(code: Code, address: Int, count: int = WIDTH) -> Floats:
    pointer = code.pointer(address, ir.VectorType(FLOAT, count))
    return widened(code, code.builder.load(pointer, align=FLOAT_SIZE))


def write_floats(code: Code, address: Int, value: Floats, count: int) -> None:
    pointer = code.pointer(address, ir.VectorType(FLOAT, count))
    code.builder.store(value.first(count), pointer, align=FLOAT_SIZE)
