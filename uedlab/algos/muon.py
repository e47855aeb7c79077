"""Muon (Jordan et al., 2024): momentum, with every direction of a matrix's step equally long.

Torch's version works in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from uedlab.models.fusing import compiles_networks
from uedlab.models.kernels.matrices import FLOAT_SIZE, Kernel, Matrix, padded
from uedlab.models.kernels.tiles import multiply
from uedlab.models.kernels.vectors import Floats, fma, sqrt
from uedlab.util.team import Program, team

_MOMENTUM = 0.9
_NEWTON_SCHULZ, _ROUNDS = (3.4445, -4.7750, 2.0315), 5
# The usual size of an entry of Adam's step, so that both take the same learning rate.
_ENTRY_SIZE = 0.2
_TINY = 1e-12
# A larger matrix is left to BLAS, which can share one product among threads.
_MOST_NATIVE_ENTRIES = 2**18


def orthogonalized(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all but the smallest singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.t()).t()
    (a, b, c), matrix = _NEWTON_SCHULZ, matrix / (matrix.norm() + _TINY)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.t()
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def muon_steps(matrices: Sequence[Tensor], momenta: Sequence[Tensor], lr: float) -> None:
    """Change each matrix and its momentum in place, by the matrix's gradient."""
    native, may_compile = [], compiles_networks()
    for matrix, momentum in zip(matrices, momenta, strict=True):
        grad = matrix.grad
        assert grad is not None
        if may_compile and _fits_natively(matrix, momentum, grad):
            native.append((matrix, momentum, grad))
        else:
            ahead = grad.lerp(momentum.lerp_(grad, 1 - _MOMENTUM), _MOMENTUM)
            matrix.sub_(orthogonalized(ahead).mul_(lr * _ENTRY_SIZE * max(matrix.shape) ** 0.5))
    if native:
        native.sort(key=lambda one: -_cost(*one[0].shape))  # the caller starts on the longest
        program, cost = _kernel(tuple(one[0].shape for one in native))
        rate = torch.full((), lr, dtype=torch.float32, device="cpu")
        addresses = [tensor.data_ptr() for one in native for tensor in one]
        team().run(program, len(native), [rate.data_ptr(), *addresses], cost)
        torch.autograd.graph.increment_version([one[0] for one in native])


def _fits_natively(*tensors: Tensor) -> bool:
    return tensors[0].numel() <= _MOST_NATIVE_ENTRIES and all(
        one.is_cpu and one.dtype == torch.float32 and one.is_contiguous() for one in tensors
    )


def _cost(rows: int, columns: int) -> int:
    narrow = min(rows, columns)
    return _ROUNDS * narrow * (2 * rows * columns + narrow**2)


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
    (a, b, c), is_tall = _NEWTON_SCHULZ, rows >= matrix.width
    height, width = max(rows, matrix.width), tall.width
    k.each(rows, [momentum], lambda old, new: fma(new - old, 1 - _MOMENTUM, old), momentum, grad)
    upright = [one if is_tall else one.transposed(rows) for one in (grad, momentum)]
    k.each(height, [tall], lambda new, mean: fma(mean - new, _MOMENTUM, new), *upright)
    # The sum of all squares, in every place.
    squares = Matrix(total.address, 0, 1, column_step=0)
    for turn in range(_ROUNDS):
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
    step, scale = tall if is_tall else tall.transposed(height), -_ENTRY_SIZE * height**0.5
    k.each(rows, [matrix], lambda old, x, rate: fma(x, rate * scale, old), matrix, step, lr)


def _diagonal(square: Matrix) -> Matrix:
    return Matrix(square.address, square.row_step + FLOAT_SIZE, 1)


def _normed(value: Floats, squares: Floats) -> Floats:
    return value * (1 / (sqrt(squares) + _TINY))
