"""A gradient's norm, its clipping and an optimiser's step, as native code.

The kernels read their tensors' addresses and sizes from a table, so one serves every network.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from operator import add
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uedlab.native import muon
from uedlab.native.code import Int
from uedlab.native.matrices import FLOAT_SIZE, Kernel, Matrix, read_floats, write_floats
from uedlab.native.plain import Backend, Rule
from uedlab.native.team import Job, Program
from uedlab.native.vectors import WIDTH, Floats, constant, fma, sqrt

# Places in `Descent._numbers`. Each count of steps has Adam's two corrections from the last on.
_LR, _SCALE, _SHRINK, _ONE, _CORRECTIONS = range(5)
_WORDS_OF_A_WEIGHT = 9


class Descent:
    """Steps of `Optimizer` for weights whose `grad` and state stay where they are meanwhile.

    Args:
        weights: Contiguous float32 tensors, with their gradients.
        states: Each one's `step` and moments.
        by_muon: For each, whether Muon steps it.
        rule: What steps the others.
    """

    def __init__(
        self,
        weights: Sequence[Any],
        states: Sequence[Mapping[str, Tensor]],
        by_muon: Sequence[bool],
        rule: Rule,
    ) -> None:
        self._weights = weights
        self._rule = rule
        counts = [int(state["step"]) for state in states]
        self._counts = sorted(set(counts))
        self._numbers = np.zeros(_CORRECTIONS + 2 * len(self._counts), np.float32)
        self._squares = np.zeros(1, np.float32)
        address = self._numbers.ctypes.data

        table = []
        gradients = []
        for weight, state, count, is_muons in zip(weights, states, counts, by_muon, strict=True):
            squares = state["exp_avg_sq" if rule.is_adam else "square_avg"]
            tensors = weight, weight.grad, state.get("exp_avg", squares), squares, state["step"]
            shrink = _SHRINK if weight.ndim > 1 else _ONE
            corrections = _CORRECTIONS + 2 * self._counts.index(count)
            table += [tensor.data_ptr() for tensor in tensors]
            table += [address + FLOAT_SIZE * shrink, address + FLOAT_SIZE * corrections]
            table += [weight.numel(), is_muons]
            gradients += [weight.grad.data_ptr(), weight.numel()]
        self._norm = Job(_squares(), 1, [self._squares.ctypes.data, len(weights), *gradients])
        self._jobs = [Job(_step(rule), 1, [address + FLOAT_SIZE * _SCALE, len(weights), *table])]

        each = zip(weights, states, by_muon, strict=True)
        pairs = [(weight, state["exp_avg"]) for weight, state, is_muons in each if is_muons]
        self._too_large = [pair for pair in pairs if not muon.fits(*pair)]
        fitting = [pair for pair in pairs if muon.fits(*pair)]
        if fitting:
            self._jobs.append(muon.stepping(fitting, address + FLOAT_SIZE * _LR))

    def norm(self) -> float:
        """Of all the gradients together."""
        self._norm.run()
        return math.sqrt(self._squares[0])

    def step(self, lr: float, scale: float = 1.0) -> None:
        """Multiply the gradients by `scale`, and take a step."""
        rule = self._rule
        numbers = [lr, scale, 1 - lr * rule.weight_decay, 1]
        self._counts = [count + 1 for count in self._counts]
        for count in self._counts:
            if rule.is_adam:
                numbers += lr / (1 - rule.beta1**count), (1 - rule.beta2**count) ** -0.5
            else:
                numbers += lr, 1
        self._numbers[:] = numbers
        for job in self._jobs:
            job.run()
        for matrix, momentum in self._too_large:
            with torch.no_grad():
                Backend().muon_steps([matrix], [momentum], lr)
        torch.autograd.graph.increment_version(self._weights)


def summing(first: int, size: int, count: int, step: int) -> Job:
    """Adds up `count` runs of `size` floats that lie `step` bytes apart, in the first of them."""
    return Job(_sum(), 1, [first, size, count, step])


@cache
def _sum() -> Program:
    kernel = Kernel()
    first, size, count, step = (kernel.number() for _ in range(4))
    with kernel.loop(1, count) as run:
        _along(kernel, size, [first], add, [first, first + run * step])
    return kernel.program()


@cache
def _squares() -> Program:
    kernel = Kernel()
    result = kernel.number()
    count = kernel.number()
    table = kernel.rest()
    sums = kernel.clear(1, kernel.scratch(1, WIDTH))
    start = sums.address
    assert isinstance(start, Int)
    with kernel.loop(0, count) as index:
        address, size = (kernel.load(table + index * 16 + place) for place in (0, 8))
        rest = size & (WIDTH - 1)
        whole = (size - rest) * FLOAT_SIZE
        zeros = [constant(kernel, 0).value]
        with kernel.loop_with(0, whole, zeros, WIDTH * FLOAT_SIZE) as (offset, own):
            part = read_floats(kernel, address + offset)
            own[0] = fma(part, part, Floats(kernel, own[0])).value
        write_floats(kernel, start, read_floats(kernel, start) + Floats(kernel, own[0]), WIDTH)
        first = Matrix(start, 0, 1)
        leftovers = Matrix(address + whole, FLOAT_SIZE, 1)
        kernel.each(rest, [first], lambda total, x: fma(x, x, total), first, leftovers)
    kernel.each(1, [Matrix(result, 0, 1)], lambda *lanes: reduce(add, lanes), *sums.split(WIDTH))
    return kernel.program()


@cache
def _step(rule: Rule) -> Program:
    kernel = Kernel()
    scale = _number_at(kernel.number())
    count = kernel.number()
    table = kernel.rest()

    def for_muon(weight: Floats, grad: Floats, scale: Floats, shrink: Floats) -> tuple[Floats, ...]:
        return weight * shrink, grad * scale

    def whole_step(weight: Floats, grad: Floats, *others: Floats) -> tuple[Floats, ...]:
        scale, shrink, mean, square, rate, correction = others
        weight, grad = for_muon(weight, grad, scale, shrink)
        mean = fma(grad - mean, 1 - rule.beta1, mean) if rule.is_adam else grad
        square = fma(square, rule.beta2, grad * grad * (1 - rule.beta2))
        weight = fma(-rate, mean / fma(sqrt(square), correction, rule.eps), weight)
        return (weight, grad, square, mean) if rule.is_adam else (weight, grad, square)

    with kernel.loop(0, count) as index:
        entry = table + index * (8 * _WORDS_OF_A_WEIGHT)
        words = [kernel.load(entry + 8 * place) for place in range(_WORDS_OF_A_WEIGHT)]
        weight, grad, mean, square, steps, shrink, corrections, size, is_muons = words
        write_floats(kernel, steps, read_floats(kernel, steps, 1) + 1, 1)
        common: list[Int | Matrix] = [weight, grad, scale, _number_at(shrink)]
        with kernel.builder.if_else(kernel.holds(is_muons, "!=", 0)) as (if_so, if_not):
            with if_so:
                _along(kernel, size, [weight, grad], for_muon, common)
            with if_not:
                rates = _number_at(corrections), _number_at(corrections + FLOAT_SIZE)
                changed = [weight, grad, square, mean] if rule.is_adam else [weight, grad, square]
                _along(kernel, size, changed, whole_step, [*common, mean, square, *rates])
    return kernel.program()


def _number_at(address: Int) -> Matrix:
    return Matrix(address, 0, 1, column_step=0)


def _along(
    kernel: Kernel,
    size: Int,
    targets: Sequence[Int],
    function: Callable[..., Any],
    sources: Sequence[Int | Matrix],
) -> None:
    """`Kernel.each` over runs of `size` floats at these addresses. A matrix is one number."""
    vectors = size >> (WIDTH.bit_length() - 1)
    whole = vectors * WIDTH
    for first, rows, width in ((0, vectors, WIDTH), (whole, size - whole, 1)):
        matrices = [
            operand
            if isinstance(operand, Matrix)
            else Matrix(operand + first * FLOAT_SIZE, width * FLOAT_SIZE, width)
            for operand in (*targets, *sources)
        ]
        kernel.each(rows, matrices[: len(targets)], function, *matrices[len(targets) :])
