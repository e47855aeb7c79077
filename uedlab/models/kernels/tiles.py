"""A small matrix product that numba code can call, for the inside of the recurrent time loop.

BLAS splits each product across threads and lays its weight out again on every call; at a few
dozen rows both cost as much as the arithmetic. Here the weight is laid out once, and each thread
keeps its own lanes. After editing this file, touch `gates.py`: numba's cache watches only that.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

# A tile's sums fill twelve vector registers.
ROWS, _VECTORS = 4, 3
_WIDTH = 16 if binding.get_host_cpu_features().get("avx512f") else 8
COLUMNS = _VECTORS * _WIDTH


def panels(matrix: np.ndarray) -> np.ndarray:
    """A (K, N) float32 matrix as (panels, K, COLUMNS), padded with zeros, for `multiply`."""
    padded = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % COLUMNS)))
    by_panel = padded.reshape(len(matrix), -1, COLUMNS).transpose(1, 0, 2)
    # A vector load that straddles two cache lines takes twice as long.
    memory = np.empty(by_panel.size + 16, np.float32)
    aligned = memory[-memory.ctypes.data % 64 // 4 :][: by_panel.size].reshape(by_panel.shape)
    aligned[:] = by_panel
    return aligned


@njit(inline="always")
def room_for_product(rows: int, weight: np.ndarray) -> np.ndarray:
    return np.zeros((rows + -rows % ROWS, len(weight) * COLUMNS), np.float32)


@njit(inline="always")
def multiply(left: np.ndarray, weight: np.ndarray, product: np.ndarray) -> None:
    """`left @ matrix` into the top left of `product`, given `weight = panels(matrix)`."""
    for panel in range(len(weight)):
        for row in range(0, len(left), ROWS):
            _tile(left, weight, product, row, panel)


@intrinsic
def _tile(_context: Any, left: Any, weight: Any, product: Any, _row: Any, _panel: Any) -> Any:
    signature = types.void(left, weight, product, types.intp, types.intp)
    arrays = (left, weight, product)
    fits = all(array.layout == "C" and array.dtype == types.float32 for array in arrays)
    return (signature, _generate_tile) if fits else None


def _generate_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    left, weight, product = (
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args[:3], arguments[:3], strict=True)
    )
    row, panel = arguments[3:]
    index, vector = row.type, ir.VectorType(ir.FloatType(), _WIDTH)
    height, depth = cgutils.unpack_tuple(builder, left.shape)
    stride = builder.extract_value(product.shape, 1)
    fused = ir.FunctionType(vector, [vector] * 3)
    fma = cgutils.get_or_insert_function(builder.module, fused, f"llvm.fmuladd.v{_WIDTH}f32")

    def at(array: Any, major: Any, length: Any, minor: Any) -> Any:
        return builder.gep(array.data, [builder.add(builder.mul(major, length), minor)])

    def vectors(pointer: Any) -> list[Any]:
        places = (builder.gep(pointer, [index(j * _WIDTH)]) for j in range(_VECTORS))
        return [builder.bitcast(place, vector.as_pointer()) for place in places]

    rows = [builder.add(row, index(i)) for i in range(ROWS)]
    # Rows past the end read the tile's first again; their sums land in the product's padding.
    sources = [builder.select(builder.icmp_signed("<", r, height), r, row) for r in rows]
    zero, first_lane = vector(None), ir.VectorType(ir.IntType(32), _WIDTH)(None)
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(_VECTORS)] for _ in rows]
    with cgutils.for_range(builder, depth) as loop:
        line = builder.add(builder.mul(panel, depth), loop.index)
        places = vectors(at(weight, line, index(COLUMNS), index(0)))
        columns = [builder.load(place, align=4) for place in places]
        for source, totals in zip(sources, sums, strict=True):
            value = builder.load(at(left, source, depth, loop.index))
            spread = builder.insert_element(zero, value, ir.IntType(32)(0))
            spread = builder.shuffle_vector(spread, zero, first_lane)
            for column, total in zip(columns, totals, strict=True):
                builder.store(builder.call(fma, [spread, column, builder.load(total)]), total)
    for target, totals in zip(rows, sums, strict=True):
        places = vectors(at(product, target, stride, builder.mul(panel, index(COLUMNS))))
        for place, total in zip(places, totals, strict=True):
            builder.store(builder.load(total), place, align=4)
