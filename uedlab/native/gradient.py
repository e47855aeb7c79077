"""A minibatch's loss and gradient in a few native calls, with no autograd.

The heads and the loss are one graph, which takes each block of rows forward and straight back.
Without a recurrent core the encoder is part of that graph too. With one, the encoder and the core
run forward before it and backward after it. All memory is set aside once, for all minibatches.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from uedlab.native import gates
from uedlab.native.descent import summing
from uedlab.native.distinct import distinct_rows
from uedlab.native.gather import Gather, rows_of
from uedlab.native.graph import Graph
from uedlab.native.matrices import FLOAT_SIZE, floats, places, row_length
from uedlab.native.plain import Objective, Steps
from uedlab.native.rowwise import compiled_graph
from uedlab.native.scan import new_tape, over_lanes
from uedlab.native.sparse import transposing
from uedlab.native.team import Job, team
from uedlab.native.tiles import (
    BLOCK_ROWS,
    MOST_GRADIENT_SHARES,
    gradient_shares,
    packing,
    share_of,
)
from uedlab.native.tracing import Trace, require, trace

_EXAMPLE_ROWS = 5
Share = tuple[Tensor, Tensor]


class Gradient:
    """The gradient of one objective, for minibatches of at most `rows` steps.

    Making it raises if anything has no native form. `steps` serves as an example.

    Attributes:
        graph: Of the objective and of all that is worked out together with it.
        is_lasting: Whether it stays right as the weights learn.
        grads: By weight, the tensor in which each call leaves its gradient.
    """

    def __init__(self, network: Any, objective: Objective, steps: Steps, rows: int) -> None:
        self._network = network
        self._steps = steps
        core = network.rnn
        self._is_recurrent = any(True for _ in core.parameters())
        self._gather = Gather(self._sources(steps), rows)
        taken = self._gather.taken
        inputs = _examples(steps.inputs)
        columns = _examples(steps.columns)

        def means(inputs: Any, columns: Any, memory: Any = None) -> Any:
            memory = network.encode(inputs) if memory is None else memory
            logits, values = network.heads(memory, inputs)
            values.require_lasting()  # what is made from weights would go stale
            loss, terms = objective(columns, logits, values.reshape(len(values)), memory)
            self._names = list(terms)
            return loss, *terms.values()

        example_rows = len(next(iter(inputs.values())))
        memory = floats(example_rows, core.output_size).requires_grad_(self._is_recurrent)
        arguments = (inputs, columns, memory) if core.state_size else (inputs, columns)
        traced = trace(means, *arguments, means=True)
        self.graph: Graph = traced.graph
        self.is_lasting = traced.is_lasting
        self._core = None
        if self._is_recurrent:
            self._core = _Core(network, inputs, taken[: len(inputs)], taken[-1], steps.state)
            taken = [*taken[:-1], self._core.outputs]
        self._loss = _Loss(traced, taken, [self._core.output_grads] if self._core else [])

        stages = [self._loss, self._core, self._core.encoder] if self._core else [self._loss]
        self._before = [job for stage in stages for job in stage.before]
        self._after = [job for stage in stages for job in stage.after]
        self.grads: dict[Tensor, Tensor] = {}
        for weight, share in (pair for stage in stages for pair in stage.shares):
            require(type(weight) is nn.Parameter and weight.is_contiguous())
            total = self.grads.setdefault(weight, share)
            if total is not share:  # the weight is used more than once
                apart = share.data_ptr() - total.data_ptr()
                self._after.append(summing(total.data_ptr(), total.numel(), 2, apart))

    def __call__(self, steps: Steps, picks: np.ndarray | None) -> tuple[float, dict[str, float]]:
        """Work out `grads` for a minibatch, and give the objective's values.

        `picks` are its lanes or, without a state, its steps counted row by row. None is all.
        """
        if steps is not self._steps:
            self._gather.read_from(self._sources(steps))
            self._steps = steps
        length, lanes = steps.starts.shape
        if not steps.state.shape[1]:
            length, lanes = 1, length * lanes
        picks = np.arange(lanes) if picks is None else picks
        self._gather.take(length, picks)
        for job in self._before:
            job.run()
        if self._core:
            self._core.forward(length, steps.state, picks)
        loss, *terms = self._loss.run(length * len(picks))
        if self._core:
            self._core.backward()
        for job in self._after:
            job.run()
        return loss, dict(zip(self._names, terms, strict=True))

    def _sources(self, steps: Steps) -> list[Tensor]:
        """The inputs, the columns, and what a core needs or gives."""
        tensors = [*steps.inputs.values(), *steps.columns.values()]
        if self._is_recurrent:
            tensors.append(steps.starts.bool())
        elif self._network.state_size:  # a history, which no step of learning changes
            tensors.append(self._network.unroll_core(steps.inputs, steps.state, steps.starts))
        require(all(tensor.is_cpu and not tensor.requires_grad for tensor in tensors))
        require(all(tensor.shape[:2] == steps.starts.shape for tensor in tensors))
        return [rows_of(tensor) for tensor in tensors]


def _examples(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor[0, :_EXAMPLE_ROWS] for name, tensor in tensors.items()}


class _Stage:
    """A part of the network, whose chunks each leave their share of the gradient in a row.

    Attributes:
        before: What lays the weights out for a minibatch.
        after: What finishes the `shares` once they are summed.
        shares: Each weight that learns, with this stage's term of its gradient.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self.before: list[Job] = []
        self.after: list[Job] = []
        self.shares: list[Share] = []
        self._size = sum(sizes)
        self._by_chunk = floats(MOST_GRADIENT_SHARES, self._size)
        self._totals = self._by_chunk[0].split_with_sizes(list(sizes))
        self._rows_of_chunks = [self._by_chunk.data_ptr(), self._size * FLOAT_SIZE]
        self._held: list[Tensor] = []

    def _filled(self, jobs: list[Job], job_and_memory: tuple[Job, Tensor]) -> Tensor:
        """The memory, after adding the job that fills it to `jobs`."""
        job, memory = job_and_memory
        jobs.append(job)
        self._held.append(memory)
        return memory

    def _run_summing(self, program: Any, rows: int, arguments: list[int], cost: int) -> None:
        share, chunks = gradient_shares(rows)
        team().run(program, chunks, [rows, share, *arguments, *self._rows_of_chunks], rows * cost)
        if chunks > 1:
            address, step = self._rows_of_chunks
            summing(address, self._size, chunks, step).run()


class _Traced(_Stage):
    """A graph, whose arguments are the first rows of the matrices `inputs`."""

    def __init__(self, traced: Trace, inputs: Sequence[Tensor], sums: int) -> None:
        self._compiled = compiled = compiled_graph(traced.graph)
        super().__init__([*compiled.gradient_sizes, sums])
        self._leaves = leaves = [*inputs, *traced.leaves[traced.arguments :]]
        leaf = {number: leaves[place] for number, place in compiled.leaf.items()}

        dense = [leaf[number] for number in compiled.dense_weights]
        self._packed = self._filled(self.before, packing(*dense, transposed=True))
        back = [leaf[number] for number in compiled.backward_weights]
        self._packed_back = self._filled(self.before, packing(*back))
        self._sparse = [
            self._filled(
                self.before, transposing(leaf[number], row_length(len(leaf[number])))
            ).data_ptr()
            for number in compiled.sparse_weights
        ]
        for number, total in zip(compiled.parameters_with_grads, self._totals, strict=False):
            weight = leaf[number]
            if number not in compiled.reached:
                continue
            if number in compiled.sparse_weights:
                by_input = total.view(-1, len(weight))
                share = self._filled(self.after, transposing(by_input, len(by_input)))
            else:
                share = total.view(weight.shape)
            self.shares.append((weight, share))


class _Loss(_Traced):
    """`input_grads` gets the gradient of each of the `inputs` that has one."""

    def __init__(self, traced: Trace, inputs: Sequence[Tensor], input_grads: list[Tensor]) -> None:
        super().__init__(traced, inputs, len(traced.graph.outputs))
        compiled = self._compiled
        require(compiled.reached.issuperset(compiled.inputs_with_grads) and self.shares)
        self._sums = self._totals[-1]
        self._weight_of_a_row = np.zeros(1, np.float32)
        no_tape = self._packed
        self._arguments = compiled.arguments(self._leaves, no_tape, self._packed) + self._sparse
        self._arguments += self._packed_back.data_ptr(), self._weight_of_a_row.ctypes.data
        self._arguments += places(*input_grads)

    def run(self, rows: int) -> list[float]:
        """Forward and backward. It gives the outputs' means."""
        self._weight_of_a_row[0] = 1 / rows
        self._run_summing(self._compiled.both, rows, self._arguments, 3 * self._compiled.cost)
        return [total / rows for total in self._sums.tolist()]


class _Encoder(_Traced):
    """`output_grads` holds the gradient of `outputs` by the time of the backward pass."""

    def __init__(self, traced: Trace, inputs: Sequence[Tensor], output_grads: Tensor) -> None:
        require(traced.is_lasting)
        super().__init__(traced, inputs, 0)
        compiled = self._compiled
        rows = len(inputs[0])
        self.outputs = floats(rows, compiled.widths[0])
        self._tape = floats(rows, compiled.tape_width)
        self._forward = compiled.arguments(self._leaves, self._tape, self._packed)
        self._forward += places(self.outputs) + self._sparse
        self._backward = compiled.arguments(self._leaves, self._tape, self._packed_back)
        self._backward += places(output_grads)

    def forward(self, rows: int) -> None:
        cost = rows * self._compiled.cost
        share = share_of(rows, BLOCK_ROWS, cost)
        team().run(self._compiled.forward, -(-rows // share), [rows, share, *self._forward], cost)

    def backward(self, rows: int) -> None:
        if self.shares:
            compiled = self._compiled
            self._run_summing(compiled.backward, rows, self._backward, 2 * compiled.cost)


class _Core(_Stage):
    """A network's encoder and its LSTM or GRU, on the gathered `inputs` and `starts`."""

    def __init__(
        self,
        network: Any,
        examples: dict[str, Tensor],
        inputs: list[Tensor],
        starts: Tensor,
        state: Tensor,
    ) -> None:
        core = network.rnn
        rows = len(starts)
        input_weight, *weights = core.weights()
        recurrent, *biases = weights
        self._cell = cell = gates.Cell(core.is_lstm, core.output_size)
        require(core.is_stock() and state.shape[1] == core.state_size)
        require(state.dtype == torch.float32 and state.is_cpu and not state.requires_grad)
        require(all(bias.is_contiguous() for bias in biases))
        super().__init__([cell.width * cell.size, cell.width, cell.width])
        for weight, total in zip(weights, self._totals, strict=True):
            if weight.requires_grad:
                self.shares.append((weight, total.view(weight.shape)))

        self._inputs = inputs
        self._starts = starts
        self.outputs = floats(rows, cell.size)
        self.output_grads = floats(rows, cell.size)
        self._tape = new_tape(cell, rows, is_padded=True)
        self._tape_places = places(*self._tape)
        # Equal rows are encoded once, and their gradients are summed on the way back.
        self._distinct = Gather(inputs, rows) if network.observations_repeat else None
        self._encoded_grads = floats(rows, cell.width) if self._distinct else self._tape[0]
        traced = trace(lambda x: functional.linear(network.encode(x), input_weight), examples)
        encoded = self._distinct.taken if self._distinct else inputs
        self.encoder = _Encoder(traced, encoded, self._encoded_grads)

        packed = self._filled(self.before, packing(recurrent, transposed=True))
        self._weights = [tensor.data_ptr() for tensor in (packed, *biases)]
        self._packed_back = self._filled(self.before, packing(recurrent))

    def forward(self, length: int, state: Tensor, lanes: np.ndarray) -> None:
        cell = self._cell
        rows = length * len(lanes)
        self._lanes = length, len(lanes), self._starts.data_ptr()
        self._rows = self._encoded = rows
        kinds = 0
        if self._distinct:
            firsts, self._kinds = distinct_rows([tensor[:rows] for tensor in self._inputs])
            self._distinct.take(1, firsts.numpy())
            self._encoded, kinds = len(firsts), self._kinds.data_ptr()
        self.encoder.forward(self._encoded)
        state = torch.from_numpy(state.numpy().take(lanes, axis=0))
        arguments = [*self._weights, *places(self.encoder.outputs), kinds]
        arguments += places(state, self.outputs) + self._tape_places
        program = gates.forward(cell, 0, bool(self._distinct))
        over_lanes(program, *self._lanes, arguments, cell.width * cell.size)

    def backward(self) -> None:
        cell = self._cell
        rows = self._rows
        tape = self._tape_places
        arguments = [self._packed_back.data_ptr(), *places(self.output_grads), *tape]
        over_lanes(gates.backward(cell), *self._lanes, arguments, cell.width * cell.size)
        self._run_summing(gates.parameter_gradients(cell), rows, tape, cell.width * cell.size)
        if self._distinct:
            arguments = [rows, self._encoded, self._kinds.data_ptr()]
            arguments += places(self._tape[0], self._encoded_grads)
            team().run(gates.sums_by_row(cell), cell.gates, arguments, 16 * rows * cell.width)
        self.encoder.backward(self._encoded)
