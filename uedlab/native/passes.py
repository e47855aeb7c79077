"""A graph's forward and backward passes as native code.

A block of rows goes through the whole graph while it is in a core's cache. Only what the backward
pass reads is kept, on a tape.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, reduce
from itertools import accumulate
from operator import add
from typing import Any

from uedlab.native import sparse
from uedlab.native.code import Int
from uedlab.native.graph import (
    BYTES,
    COLUMNS,
    FLOATS,
    JOIN,
    LINEAR,
    OPERATIONS,
    REDUCTIONS,
    ROW,
    SPREAD,
    SUM,
    WEIGHT,
    Graph,
    Node,
)
from uedlab.native.matrices import FLOAT_SIZE, Kernel, Matrix, padded, row_length
from uedlab.native.team import Program
from uedlab.native.tiles import (
    BLOCK_ROWS,
    add_outer_products,
    is_right_factor,
    laid_out,
    multiply,
)
from uedlab.native.vectors import WIDTH

# A block of `Passes.both` keeps every value and gradient, so it has fewer rows.
_BLOCK_ROWS_OF_BOTH = 48


class Passes:
    """Both programs first take: the rows, the rows to a chunk, the tape, the packed weights, the
    `places` of each leaf that has a row for each row, and the address of each `ROW` leaf.

    The forward pass then takes the outputs' places, and the address of each of `sparse_weights` as
    `sparse.rows_by_input` lays it out. The backward pass takes the places of the outputs'
    gradients, of the gradients of `inputs_with_grads`, and of a row for each chunk, where it leaves
    its share of the gradients of `parameters_with_grads`, one after another. Those of
    `sparse_weights` are transposed.

    `both` is for a graph whose outputs are one number a row, and whose first output is a loss. It
    takes each block forward and straight back, and so needs no tape. It takes the same arguments
    without the outputs' places: the common ones, `sparse_weights`, the packed `backward_weights`,
    the address of each row's weight in the loss, and the places of the gradients. A chunk's row
    ends with the sum of each output.

    Attributes:
        sparse_weights: For the weight of each layer whose inputs may be mostly zero, the leaves
            that make up those inputs, side by side.
        dense_weights: The weights of the other layers, which are packed.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        nodes = graph.nodes
        linears = [nodes[number] for number in graph.of_kind(LINEAR)]
        inputs = {linear.sources[1]: _sparse_inputs(graph, linear) for linear in linears}
        self.sparse_weights = {weight: leaves for weight, leaves in inputs.items() if leaves}
        weights = graph.of_kind(WEIGHT)
        self.dense_weights = [number for number in weights if number not in self.sparse_weights]
        self.needed = self._needed()
        self.backward_weights = [
            node.sources[1]
            for node in linears
            if node.needs_grad and nodes[node.sources[0]].needs_grad
        ]
        self.inputs_with_grads = [
            number for number in graph.of_kind(FLOATS) if nodes[number].needs_grad
        ]
        self.parameters_with_grads = [
            number for number in graph.of_kind(ROW, WEIGHT) if nodes[number].needs_grad
        ]
        self.gradient_sizes = [
            nodes[number].width * (nodes[number].detail or 1)
            for number in self.parameters_with_grads
        ]
        self.multiplies = sum(nodes[number].width * nodes[number].detail for number in weights)
        self.kept = self._kept()
        self.reached = set(graph.outputs)
        for number, node in reversed(list(enumerate(nodes))):
            if number in self.reached and node.needs_grad:
                self.reached.update(node.sources)
        self.tape_width = sum(row_length(nodes[number].width) for number in self.kept)

    def _needed(self) -> set[int]:
        """The nodes to work out. A sparse layer reads its leaves as they lie, even as bytes."""
        needed = set(self.graph.outputs)
        for number, node in reversed(list(enumerate(self.graph.nodes))):
            if number in needed:
                needed.update(node.sources[1:] if self.is_sparse(node) else node.sources)
        return needed

    def is_sparse(self, node: Node) -> bool:
        """Whether it is a layer whose weight is among `sparse_weights`."""
        return node.kind == LINEAR and node.sources[1] in self.sparse_weights

    def _kept(self) -> list[int]:
        nodes = self.graph.nodes
        read = set()
        for number, node in reversed(list(enumerate(nodes))):
            reads = OPERATIONS[node.kind].reads if node.kind in OPERATIONS else ""
            if node.needs_grad and node.kind == LINEAR and not self.is_sparse(node):
                read.add(node.sources[0])
            elif node.needs_grad and reads:
                read.update([number] if reads == "result" else node.sources)
            if node.kind == COLUMNS and number in read:
                read.update(node.sources)
        read &= self.needed
        return sorted(
            number for number in read if nodes[number].sources and nodes[number].kind != COLUMNS
        )

    @cached_property
    def forward(self) -> Program:
        return _Forward(self).write()

    @cached_property
    def backward(self) -> Program:
        return _Backward(self).write()

    @cached_property
    def both(self) -> Program:
        return _Both(self).write()


def _sparse_inputs(graph: Graph, linear: Node) -> list[int]:
    """The leaves that a first layer reads, if it is large enough to gain by skipping zeros."""
    inputs = graph.nodes[linear.sources[0]]
    is_large = inputs.width >= sparse.LEAST_INPUTS and linear.width >= sparse.LEAST_OUTPUTS
    return _leaves_of(graph, linear.sources[0]) if is_large and not inputs.needs_grad else []


def _leaves_of(graph: Graph, number: int) -> list[int]:
    """The leaves that a node only converts and joins, in order; none if it does any more."""
    node = graph.nodes[number]
    if node.kind in (FLOATS, BYTES):
        return [number]
    if node.kind not in ("float", JOIN):
        return []
    parts = [_leaves_of(graph, source) for source in node.sources]
    return [leaf for part in parts for leaf in part] if all(parts) else []


class _Pass(Kernel):
    block_rows = BLOCK_ROWS

    def __init__(self, passes: Passes) -> None:
        super().__init__()
        self.passes = passes
        self.graph = passes.graph
        self.nodes = passes.graph.nodes
        self._rows, share, self._tape, self.packed = (self.number() for _ in range(4))
        self._first = self.chunk * share
        self._stop = self.least(self._first + share, self._rows)
        # By node, the matrices that outlive a block.
        self.stored = {
            number: self.matrix(self.nodes[number].width, self.nodes[number].kind == BYTES)
            for number in self.graph.of_kind(FLOATS, BYTES)
        }
        for number in self.graph.of_kind(ROW):
            row = self.row(self.nodes[number].width)
            self.stored[number] = replace(row, column_step=0) if self.nodes[number].detail else row

    def read_tape_and_outputs(self) -> list[Matrix]:
        tape = self._tape
        for number in self.passes.kept:
            self.stored[number] = padded(tape, self.nodes[number].width)
            tape = tape + self._rows * self.stored[number].row_step
        return [self.matrix(self.nodes[number].width) for number in self.graph.outputs]

    @contextmanager
    def blocks(self) -> Iterator[tuple[Int, Int, dict[int, Matrix]]]:
        """A loop that gives each block's first row, its count of rows, and its stored values."""
        with self.loop(self._first, self._stop, self.block_rows) as row:
            count = self.least(self.block_rows, self._stop - row)
            yield (
                row,
                count,
                {number: matrix.from_row(row) for number, matrix in self.stored.items()},
            )

    def room(self, width: int) -> Matrix:
        is_narrow = width < WIDTH
        return (self.flat_scratch if is_narrow else self.scratch)(self.block_rows, width)

    def across(
        self, count: Int, target: Matrix, join: Callable[..., Any], source: Matrix
    ) -> Matrix:
        """Each row's numbers joined into one, from the left."""
        self.each(count, [target], lambda *row: reduce(join, row), *source.split(source.width))
        return target

    def spread(self, count: Int, target: Matrix, column: Matrix) -> Matrix:
        repeated = replace(column.columns(0, target.width), column_step=0)
        return self.copy(count, target, repeated)

    def joined(self, count: Int, pieces: Sequence[Matrix]) -> Matrix:
        """The pieces side by side, as floats."""
        if len(pieces) == 1 and not pieces[0].of_bytes:
            return pieces[0]
        whole = self.room(sum(piece.width for piece in pieces))
        for part, piece in zip(_parts(whole, pieces), pieces, strict=True):
            self.copy(count, part, piece)
        return whole


class _Forward(_Pass):
    def write(self) -> Program:
        outputs = self.read_tape_and_outputs()
        self.read_forward_weights()
        with self.blocks() as (row, count, values):
            homes = [matrix.from_row(row) for matrix in outputs]
            values = dict(zip(self.graph.outputs, homes, strict=True)) | values
            self.forward(count, values)
            for number, home in zip(self.graph.outputs, homes, strict=True):
                if values[number] is not home:
                    self.copy(count, home, values[number])
        return self.program()

    def read_forward_weights(self) -> None:
        weights = self.passes.dense_weights
        shapes = [(self.nodes[number].detail, self.nodes[number].width) for number in weights]
        self._weights = dict(zip(weights, laid_out(self.packed, shapes), strict=True))
        self._rows_by_input = {
            weight: padded(self.number(), self.nodes[weight].width)
            for weight in self.passes.sparse_weights
        }

    def forward(self, count: Int, values: dict[int, Matrix]) -> None:
        """Work out each node: in its matrix among `values`, or in a new one that is added there."""
        for number, node in enumerate(self.nodes):
            if not node.sources or number not in self.passes.needed:
                continue
            if self.passes.is_sparse(node):
                values[number] = values.get(number) or self.room(node.width)
                self._sparse_layer(count, values[number], node, values)
                continue
            sources = [values[number] for number in node.sources if number not in self._weights]
            if node.kind == COLUMNS:
                values[number] = sources[0].columns(node.detail, node.width)
                continue
            target = values[number] = values.get(number) or self.room(node.width)
            if node.kind == LINEAR:
                bias = sources[1] if len(sources) > 1 else None
                multiply(self, count, target, sources[0], self._weights[node.sources[1]], bias)
            elif node.kind == JOIN:
                for part, source in zip(_parts(target, sources), sources, strict=True):
                    self.copy(count, part, source)
            elif node.kind == SPREAD:
                self.spread(count, target, sources[0])
            elif node.kind in REDUCTIONS:
                self.across(count, target, REDUCTIONS[node.kind][1], sources[0])
            else:
                self.each(count, [target], OPERATIONS[node.kind].forward, *sources)

    def _sparse_layer(
        self, count: Int, target: Matrix, node: Node, values: dict[int, Matrix]
    ) -> None:
        weight = node.sources[1]
        pieces = [values[leaf] for leaf in self.passes.sparse_weights[weight]]
        bias = values[node.sources[2]] if len(node.sources) > 2 else None
        right = self._rows_by_input[weight]
        with self.builder.if_else(sparse.is_sparse(self, count, pieces)) as (if_so, if_not):
            with if_so:
                sparse.multiply(self, count, target, pieces, right, bias)
            with if_not:
                multiply(self, count, target, self.joined(count, pieces), right, bias)


class _Backward(_Pass):
    def write(self) -> Program:
        grads = self.read_tape_and_outputs()
        self.read_gradient_places(self.packed)
        with self.blocks() as (row, count, values):
            given = zip(self.graph.outputs, [matrix.from_row(row) for matrix in grads], strict=True)
            self.backward(row, count, values, list(given))
        return self.program()

    def read_gradient_places(self, packed: Int, sums: int = 0) -> Matrix:
        """Clears this chunk's row, and gives the room for so many `sums` at its end."""
        passes = self.passes
        nodes = self.nodes
        weights = passes.backward_weights
        shapes = [(nodes[number].width, nodes[number].detail) for number in weights]
        self._back_weights = dict(zip(weights, laid_out(packed, shapes), strict=True))
        self._input_grads = {
            number: self.matrix(nodes[number].width) for number in passes.inputs_with_grads
        }
        share = self.matrix(sum(passes.gradient_sizes) + sums).from_row(self.chunk)
        self.clear(1, share)
        self._totals: dict[int, Matrix] = {}
        address = share.address
        for number, size in zip(passes.parameters_with_grads, passes.gradient_sizes, strict=True):
            _, width, _, _, depth = nodes[number]
            if number in passes.sparse_weights:
                self._totals[number] = Matrix(address, width * FLOAT_SIZE, width)
            else:
                self._totals[number] = Matrix(address, depth * FLOAT_SIZE, depth or width)
            address = address + size * FLOAT_SIZE
        return Matrix(address, 0, sums)

    def backward(
        self, row: Int, count: Int, values: dict[int, Matrix], given: list[tuple[int, Matrix]]
    ) -> None:
        """Pass the `given` gradients of some nodes back to the leaves."""
        self._count = count
        self._values = values
        self._grads: dict[int, Matrix] = {}
        self._homes = {number: matrix.from_row(row) for number, matrix in self._input_grads.items()}
        for number, grad in given:
            self._give(number, grad)
        for number in reversed(range(len(self.nodes))):
            if number in self._grads and self.nodes[number].sources:
                self._pass_back(number, self._grads[number])
        for number, home in self._homes.items():
            if number not in self._grads:
                self.clear(self._count, home)
            elif self._grads[number] is not home:
                self.copy(self._count, home, self._grads[number])

    def _pass_back(self, number: int, grad: Matrix) -> None:
        node = self.nodes[number]
        count = self._count
        if node.kind == LINEAR:
            self._through_linear(grad, *node.sources)
        elif node.kind == JOIN:
            parts = _parts(grad, [self.nodes[number] for number in node.sources])
            for source, part in zip(node.sources, parts, strict=True):
                self._give(source, part)
        elif node.kind == COLUMNS:
            whole = self.clear(count, self.room(self.nodes[node.sources[0]].width))
            self.copy(count, whole.columns(node.detail, node.width), grad)
            self._give(node.sources[0], whole)
        elif node.kind == SPREAD:
            self._give(node.sources[0], self.across(count, self.room(1), add, grad))
        elif node.kind == SUM:
            room = self.room(self.nodes[node.sources[0]].width)
            self._give(node.sources[0], self.spread(count, room, grad))
        else:
            operation = OPERATIONS[node.kind]
            read = {"result": (number,), "operands": node.sources, "": ()}[operation.reads]
            for source, rule in zip(node.sources, operation.backward, strict=True):
                own = grad
                if rule and self.nodes[source].needs_grad:
                    own = self.room(node.width)
                    self.each(count, [own], rule, grad, *map(self._value, read))
                self._give(source, own)

    def _through_linear(self, grad: Matrix, source: int, weight: int, *bias: int) -> None:
        count = self._count
        if weight in self._totals and weight in self.passes.sparse_weights:
            self._to_sparse_weight(grad, weight)
        elif weight in self._totals:
            inputs = self._value(source)
            if not is_right_factor(inputs):
                inputs = self.copy(count, self.scratch(self.block_rows, inputs.width), inputs)
            add_outer_products(self, count, self._totals[weight], grad, inputs)
        for number in bias:
            self._give(number, grad)
        if weight in self._back_weights:
            target = self._homes.get(source) or self.room(self.nodes[source].width)
            so_far = self._grads.get(source)
            right = self._back_weights[weight]
            self._grads[source] = multiply(self, count, target, grad, right, so_far)

    def _to_sparse_weight(self, grad: Matrix, weight: int) -> None:
        count = self._count
        totals = self._totals[weight]
        pieces = [self._values[leaf] for leaf in self.passes.sparse_weights[weight]]
        if not grad.is_padded:  # its rows are read many times, and must not crowd the cache
            grad = self.copy(count, self.room(grad.width), grad)
        with self.builder.if_else(sparse.is_sparse(self, count, pieces)) as (if_so, if_not):
            with if_so:
                sparse.add_outer_products(self, count, totals, pieces, grad)
            with if_not:
                add_outer_products(self, count, totals, self.joined(count, pieces), grad)

    def _give(self, number: int, grad: Matrix) -> None:
        """Add to a node's gradient. Nodes may share a matrix, so none is changed in place."""
        if number in self._totals:
            self.add_rows(self._count, self._totals[number], grad)
        elif number in self._grads:
            total = self.room(grad.width)
            self.each(self._count, [total], add, self._grads[number], grad)
            self._grads[number] = total
        elif self.nodes[number].needs_grad:
            self._grads[number] = grad

    def _value(self, number: int) -> Matrix:
        node = self.nodes[number]
        if node.kind == COLUMNS:
            return self._value(node.sources[0]).columns(node.detail, node.width)
        return self._values[number]


class _Both(_Forward, _Backward):
    block_rows = _BLOCK_ROWS_OF_BOTH

    def write(self) -> Program:
        outputs = self.graph.outputs
        self.read_forward_weights()
        packed = self.number()
        weight_of_a_row = self.row(1)
        sums = self.read_gradient_places(packed, len(outputs)).split(len(outputs))
        with self.blocks() as (row, count, values):
            self.forward(count, values)
            for number, total in zip(outputs, sums, strict=True):
                self.add_rows(count, total, values[number])
            self.backward(row, count, values, [(outputs[0], weight_of_a_row)])
        return self.program()


def _parts(whole: Matrix, like: Sequence[Matrix | Node]) -> list[Matrix]:
    ends = list(accumulate(part.width for part in like))
    return [
        whole.columns(end - part.width, part.width) for part, end in zip(like, ends, strict=True)
    ]
