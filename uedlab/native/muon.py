"""A step of Muon as native code."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from uedlab.native.code import Int
from uedlab.native.matrices import FLOAT_SIZE, Kernel, Matrix, padded
from uedlab.native.plain import ENTRY_SIZE, MOMENTUM, NEWTON_SCHULZ, ROUNDS, TINY
from uedlab.native.team import Job, Program
from uedlab.native.tiles import multiply, multiply_symmetric
from uedlab.native.vectors import Floats, fma, sqrt

# A larger matrix is left to BLAS, which can share one product among threads.
_MOST_NATIVE_ENTRIES = 2**18


def fits(matrix: Tensor, momentum: Tensor) -> bool:
    """Whether `take_steps` can step this matrix."""
    tensors: list[Any] = [matrix, momentum, matrix.grad]
    return matrix.numel() <= _MOST_NATIVE_ENTRIES and all(
        tensor.is_cpu and tensor.dtype == torch.float32 and tensor.is_contiguous()
        for tensor in tensors
    )


def take_steps(pairs: Sequence[tuple[Any, Tensor]], lr: float) -> None:
    """Change each matrix and its momentum in place, by the matrix's gradient."""
    rate = torch.full((), lr, dtype=torch.float32, device="cpu")
    stepping(pairs, rate.data_ptr()).run()
    torch.autograd.graph.increment_version([matrix for matrix, _ in pairs])


def stepping(pairs: Sequence[tuple[Any, Tensor]], address_of_lr: int) -> Job:
    """The job that `take_steps` runs."""
    # The caller starts on the longest.
    pairs = sorted(pairs, key=lambda pair: -_cost(*pair[0].shape))
    program, cost = _kernel(tuple(matrix.shape for matrix, _ in pairs))
    addresses = [tensor.data_ptr() for pair in pairs for tensor in (*pair, pair[0].grad)]
    return Job(program, len(pairs), [address_of_lr, *addresses], cost)


def _cost(rows: int, columns: int) -> int:
    narrow = min(rows, columns)
    return ROUNDS * narrow * (2 * rows * columns + narrow**2)


@cache
def _kernel(shapes: tuple[tuple[int, ...], ...]) -> tuple[Program, int]:
    """A chunk is one matrix's whole step."""
    kernel = Kernel()
    lr = kernel.number()
    addresses = [[kernel.number() for _ in range(3)] for _ in shapes]
    longest = max(map(max, shapes))
    widest = max(map(min, shapes))
    # With room for any narrower matrix's padding.
    rooms = [
        kernel.scratch(rows, widest + 32).address for rows in (longest, longest, widest, widest, 1)
    ]
    for chunk, (shape, own) in enumerate(zip(shapes, addresses, strict=True)):
        with kernel.in_chunk(chunk):
            kernel.call_routine(shape, partial(_write_step, kernel, shape), lr, *own, *rooms)
    return kernel.program(), sum(_cost(*shape) for shape in shapes)


def _write_step(k: Kernel, shape: tuple[int, ...], address_of_lr: Int, *addresses: Int) -> None:
    """It works on the matrix stood upright, whose products need nothing transposed."""
    rows, columns = shape
    is_tall = rows >= columns
    height, width = max(rows, columns), min(rows, columns)
    matrix, momentum, grad = (
        Matrix(address, columns * FLOAT_SIZE, columns) for address in addresses[:3]
    )
    first, second, gram, factor, total = (padded(address, width) for address in addresses[3:])
    a, b, c = NEWTON_SCHULZ

    k.each(rows, [momentum], lambda old, new: fma(new - old, 1 - MOMENTUM, old), momentum, grad)
    upright = [matrix if is_tall else matrix.transposed(rows) for matrix in (grad, momentum)]
    k.each(height, [first], lambda new, mean: fma(mean - new, MOMENTUM, new), *upright)
    # The sum of all squares, in every place.
    squares = Matrix(total.address, 0, 1, column_step=0)
    with k.loop(0, ROUNDS) as turn:
        is_first = k.holds(turn, "==", 0)
        is_even = k.holds(turn & 1, "==", 0)
        tall = padded(k.choose(is_even, first.address, second.address), width)
        following = padded(k.choose(is_even, second.address, first.address), width)
        multiply_symmetric(k, gram, tall, height)
        with k.builder.if_then(is_first):
            k.add_to(width, k.clear(1, Matrix(total.address, 0, 1)), _diagonal(gram))
            k.each(width, [gram], lambda x, s: _normed(_normed(x, s), s), gram, squares)
        multiply_symmetric(k, factor, gram, width)
        k.each(width, [factor], lambda x, square: fma(square, c, b * x), gram, factor)
        k.each(width, [_diagonal(factor)], lambda x: x + a, _diagonal(factor))
        with k.builder.if_then(is_first):
            k.each(width, [factor], _normed, factor, squares)
        multiply(k, height, following, tall, factor)

    last = second if ROUNDS % 2 else first
    step = last if is_tall else last.transposed(height)
    lr = Matrix(address_of_lr, 0, 1, column_step=0)
    scale = -ENTRY_SIZE * height**0.5
    k.each(rows, [matrix], lambda old, x, rate: fma(x, rate * scale, old), matrix, step, lr)


def _diagonal(square: Matrix) -> Matrix:
    return Matrix(square.address, square.row_step + FLOAT_SIZE, 1)


def _normed(value: Floats, squares: Floats) -> Floats:
    return value * (1 / (sqrt(squares) + TINY))
