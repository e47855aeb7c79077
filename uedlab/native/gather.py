"""Copying some lanes of several arrays in one native call."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from uedlab.native.code import Code, Int
from uedlab.native.matrices import Kernel
from uedlab.native.team import Program, team

_PIECE = 32


class Gather:
    """Takes lanes from matrices that have a row for each step of each lane, step by step.

    Args:
        sources: Contiguous matrices with equally many rows.
        most: The most rows that will be taken at once.

    Attributes:
        taken: For each source, a matrix of `most` rows whose first rows `take` fills.
    """

    def __init__(self, sources: Sequence[Tensor], most: int) -> None:
        self.taken = [source.new_empty(most, source.shape[1]) for source in sources]
        self._targets = [tensor.data_ptr() for tensor in self.taken]
        self._program = _kernel(
            tuple(source.shape[1] * source.element_size() for source in sources)
        )
        self._most = most
        self.read_from(sources)

    def read_from(self, sources: Sequence[Tensor]) -> None:
        """Change to other sources of the same widths and types."""
        for source, taken in zip(sources, self.taken, strict=True):
            assert source.shape == (len(sources[0]), taken.shape[1])
            assert source.dtype == taken.dtype
            assert source.is_contiguous()
        self._sources = sources
        self._rows = len(sources[0])
        self._addresses = [source.data_ptr() for source in sources] + self._targets

    def take(self, steps: int, lanes: np.ndarray) -> None:
        """Take all steps of these lanes, which must be contiguous int64 numbers of lanes."""
        assert steps * len(lanes) <= self._most
        shape = [steps, self._rows // steps, len(lanes), lanes.ctypes.data]
        team().run(self._program, 1, shape + self._addresses, 0)


def rows_of(tensor: Tensor) -> Tensor:
    """A (T, N, ...) tensor as a source of floats or bytes."""
    if tensor.dtype not in (torch.float32, torch.uint8, torch.bool):
        tensor = tensor.float()
    return tensor.reshape(tensor.shape[:2].numel(), tensor.shape[2:].numel()).contiguous()


@cache
def _kernel(sizes: tuple[int, ...]) -> Program:
    kernel = Kernel()
    steps, all_lanes, count, lanes = (kernel.number() for _ in range(4))
    sources = [kernel.number() for _ in sizes]
    targets = [kernel.number() for _ in sizes]
    with kernel.loop(0, steps) as step, kernel.loop(0, count) as place:
        row = step * all_lanes + kernel.load(lanes + place * 8)
        new_row = step * count + place
        for size, source, target in zip(sizes, sources, targets, strict=True):
            _copy(kernel, target + new_row * size, source + row * size, size)
    return kernel.program()


def _copy(code: Code, target: Int, source: Int, size: int) -> None:
    def copy_piece(offset: Int | int, length: int) -> None:
        kind = ir.VectorType(ir.IntType(8), length)
        piece = code.builder.load(code.pointer(source + offset, kind), align=1)
        code.builder.store(piece, code.pointer(target + offset, kind), align=1)

    if size > _PIECE:
        with code.loop(0, size - _PIECE, _PIECE) as offset:
            copy_piece(offset, _PIECE)
    if size:  # the last piece may overlap the one before it
        copy_piece(max(size - _PIECE, 0), min(size, _PIECE))
