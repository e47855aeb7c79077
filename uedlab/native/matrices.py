"""Matrices in native code, and elementwise loops over them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from llvmlite import ir
from torch import Tensor

from uedlab.native.code import Code, Int, Number
from uedlab.native.team import Program
from uedlab.native.vectors import FLOAT, WIDTH, Floats, constant, spread, widened

FLOAT_SIZE = 4
_BYTE = ir.IntType(8)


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

    def from_row(self, row: Number) -> "Matrix":
        if self.picks is not None:
            return replace(self, picks=self.picks + row * 8)
        return replace(self, address=self.address + row * self.row_step)

    def columns(self, first: Number, width: int) -> "Matrix":
        shift = first * self.column_step
        if isinstance(shift, int):
            return replace(self, offset=self.offset + shift, width=width, is_padded=False)
        return replace(self, address=self.address + shift, width=width, is_padded=False)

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
    return Matrix(address, row_length(width) * FLOAT_SIZE, width, is_padded=True)


def places(*tensors: Tensor) -> list[int]:
    """The arguments that `Kernel.matrix` reads, for each of these matrices."""
    return [n for one in tensors for n in (one.data_ptr(), one.stride(0) * one.element_size())]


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
        """Elementwise `targets = function(*sources)`, row by row. A target may be a source."""
        width = targets[0].width
        whole = width - width % WIDTH
        with self.loop(0, rows) as row:
            # Parts of one matrix share their start, which spares registers.
            starts: dict[tuple[Any, ...], Int] = {}
            for one in (*sources, *targets):
                if (key := (one.address, one.row_step, one.picks)) not in starts:
                    index = row if one.picks is None else self.load(one.picks + row * 8)
                    starts[key] = one.address + index * one.row_step

            def apply(column: Number, count: int) -> None:
                def at(one: Matrix) -> Int:
                    start = starts[one.address, one.row_step, one.picks]
                    return start + column * one.column_step + one.offset

                results = function(*(self._read(one, at(one), count) for one in sources))
                results = results if isinstance(results, tuple) else (results,)
                for target, result in zip(targets, results, strict=True):
                    write_floats(self, at(target), result, count)

            if whole:
                with self.loop(0, whole, WIDTH) as column:
                    apply(column, WIDTH)
            if width > whole:
                apply(whole, width - whole)

    def copy(self, rows: Number, target: Matrix, source: Matrix) -> Matrix:
        self.each(rows, [target], lambda value: value, source)
        return target

    def add_to(self, rows: Number, totals: Matrix, added: Matrix) -> None:
        self.each(rows, [totals], lambda total, value: total + value, totals, added)

    def clear(self, rows: Number, target: Matrix) -> Matrix:
        self.each(rows, [target], lambda: constant(self, 0))
        return target

    def _read(self, matrix: Matrix, address: Int, count: int) -> Floats:
        builder, kind = self.builder, _BYTE if matrix.of_bytes else FLOAT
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


def read_floats(code: Code, address: Int, count: int = WIDTH) -> Floats:
    pointer = code.pointer(address, ir.VectorType(FLOAT, count))
    return widened(code, code.builder.load(pointer, align=FLOAT_SIZE))


def write_floats(code: Code, address: Int, value: Floats, count: int) -> None:
    pointer = code.pointer(address, ir.VectorType(FLOAT, count))
    code.builder.store(value.first(count), pointer, align=FLOAT_SIZE)
