"""A step of Muon as native code."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from uedlab.native.matrices import FLOAT_SIZE, Kernel, Matrix, padded
from uedlab.native.plain import ENTRY_SIZE, MOMENTUM, NEWTON_SCHULZ, ROUNDS, TINY
from uedlab.native.team import Program, team
from uedlab.native.tiles import multiply
from uedlab.native.vectors import Floats, fma, sqrt

# A larger matrix is left to BLAS, which can share one product among threads.
_MOST_NATIVE_ENTRIES = 2**18


def fits(matrix: Tensor, momentum: Tensor) -> bool:
    """Whether `take_steps` can step this matrix."""
    tensors: list[Any] = [matrix, momentum, matrix.grad]
    return matrix.numel() <= _MOST_NATIVE_ENTRIES and all(
        one.is_cpu and one.dtype == torch.float32 and one.is_contiguous() for one in tensors
    )


def take_steps(pairs: Sequence[tuple[Any, Tensor]], lr: float) -> None:
    """Change each matrix and its momentum in place, by the matrix's gradient."""
    pairs = sorted(pairs, key=lambda one: -_cost(*one[0].shape))  # the caller starts on the longest
    program, cost = _kernel(tuple(matrix.shape for matrix, _ in pairs))
    rate = torch.full((), lr, dtype=torch.float32, device="cpu")
    addresses = [one.data_ptr() for pair in pairs for one in (*pair, pair[0].grad)]
    team().run(program, len(pairs), [rate.data_ptr(), *addresses], cost)
    torch.autograd.graph.increment_version([matrix for matrix, _ in pairs])


def _cost(rows: int, columns: int) -> int:
    narrow = min(rows, columns)
    return ROUNDS * narrow * (2 * rows * columns + narrow**2)


@cache
def _kernel(shapes: tuple[tuple[int, ...], ...]) -> tuple[Program, int]:
    """A chunk is one matrix's whole step."""
    kernel = Kernel()
    lr = Matrix(kernel.number(), 0, 1, column_step=0)
    parts = [
        [Matrix(kernel.number(), columns * FLOAT_SIZE, columns) for _ in range(3)]
        for _, columns in shapes
    ]
    longest, widest = max(map(max, shapes)), max(map(min, shapes))
    # With room for any narrower matrix's padding.
    rooms = [kernel.scratch(rows, widest + 32) for rows in (longest, longest, widest, widest, 1)]
    for chunk, (shape, own) in enumerate(zip(shapes, parts, strict=True)):
        with kernel.in_chunk(chunk):
            _write_step(
                kernel, shape[0], lr, own, [padded(one.address, min(shape)) for one in rooms]
            )
    return kernel.program(), sum(_cost(*shape) for shape in shapes)


def _write_step(k: Kernel, rows: int, lr: Matrix, own: list[Matrix], rooms: list[Matrix]) -> None:
    """It works on the matrix stood upright, whose products need nothing transposed."""
    (matrix, momentum, grad), (tall, other, gram, factor, total) = own, rooms
    (a, b, c), is_tall = NEWTON_SCHULZ, rows >= matrix.width
    height, width = max(rows, matrix.width), tall.width
    k.each(rows, [momentum], lambda old, new: fma(new - old, 1 - MOMENTUM, old), momentum, grad)
    upright = [one if is_tall else one.transposed(rows) for one in (grad, momentum)]
    k.each(height, [tall], lambda new, mean: fma(mean - new, MOMENTUM, new), *upright)
    # The sum of all squares, in every place.
    squares = Matrix(total.address, 0, 1, column_step=0)
    for turn in range(ROUNDS):
        multiply(k, width, gram, tall.transposed(0), tall, depth=height)
        if not turn:
            k.add_to(width, k.clear(1, Matrix(total.address, 0, 1)), _diagonal(gram))
            k.each(width, [gram], lambda x, s: _normed(_normed(x, s), s), gram, squares)
        multiply(k, width, factor, gram, gram)
        k.each(width, [factor], lambda x, square: fma(square, c, b * x), gram, factor)
        k.each(width, [_diagonal(factor)], lambda x: x + a, _diagonal(factor))
        if not turn:
            k.each(width, [factor], _normed, factor, squares)
        tall, other = multiply(k, height, other, tall, factor), tall
    step, scale = tall if is_tall else tall.transposed(height), -ENTRY_SIZE * height**0.5
    k.each(rows, [matrix], lambda old, x, rate: fma(x, rate * scale, old), matrix, step, lr)


def _diagonal(square: Matrix) -> Matrix:
    return Matrix(square.address, square.row_step + FLOAT_SIZE, 1)


def _normed(value: Floats, squares: Floats) -> Floats:
    return value * (1 / (sqrt(squares) + TINY))
