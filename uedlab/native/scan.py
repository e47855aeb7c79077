"""An LSTM or GRU over a whole rollout as one autograd function, for the CPU.

Inputs are projected in one product before the time loop and weight gradients are taken in one
product after it. Inside the loop are only the hidden-to-hidden product and the fused gates.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uedlab.native import gates as kernels
from uedlab.native.gates import MOST_LANES, Cell
from uedlab.native.matrices import as_matrix, floats, places, row_length
from uedlab.native.plain import step_by_formula
from uedlab.native.team import Program, team
from uedlab.native.tiles import gradient_shares, pack, share_of

# `torch.mm` calls MKL, which leaves half of an AVX-512 unit idle on AMD processors. oneDNN uses all
# of it, but costs more per call. The choice never depends on timing, so results repeat exactly.
_ONEDNN_MIN_MULTIPLIES = 3_000_000
_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def uses_onednn(rows: int, weight: Tensor) -> bool:
    large = rows * weight.numel() >= _ONEDNN_MIN_MULTIPLIES
    return large and _HAS_ONEDNN and bool(torch.backends.mkldnn.enabled)


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


def _padded(rows: Tensor) -> Tensor:
    """With rows of zeros up to a round number.

    oneDNN compiles and keeps half a megabyte of code for each shape, and the number of distinct
    observations differs in every minibatch.
    """
    missing = -len(rows) % (128 if len(rows) > 128 else 32)
    return functional.pad(rows, (0, 0, 0, missing)) if missing else rows


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs @ weight.T + bias` for two-dimensional inputs. Not differentiable."""
    if uses_onednn(len(inputs), weight):
        return _onednn_linear(_padded(inputs), weight, bias)[: len(inputs)]
    return functional.linear(inputs, weight, bias)


def weight_gradient(output_grads: Tensor, inputs: Tensor) -> Tensor:
    """`output_grads.T @ inputs`."""
    if uses_onednn(inputs.shape[1], output_grads):
        return _onednn_linear(_padded(inputs).t(), _padded(output_grads).t(), None).t()
    return output_grads.t() @ inputs


class Recurrence:
    """The time loop without gradients, with the weights laid out once.

    `weights` are in torch's order. If the first is None, inputs are already multiplied by it.
    """

    def __init__(self, is_lstm: bool, weights: Sequence[Any]) -> None:
        w_ih, w_hh, *biases = weights
        if any(
            weight.dtype != torch.float32 or not weight.is_cpu
            for weight in weights
            if weight is not None
        ):
            raise RuntimeError("the core's inputs are float32 on the CPU, and its weights are not.")
        self.cell = Cell(is_lstm, w_hh.shape[1])
        self._input_size = 0 if w_ih is None else w_ih.shape[1]
        self._packed = pack(
            *(weight for weight in (w_hh, w_ih) if weight is not None), transposed=True
        )
        self._biases = [bias.detach().contiguous() for bias in biases]

    def run(
        self, inputs: Tensor, rows: Tensor | None, state: Tensor, starts: Tensor, pads: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        """The outputs (T * N, H) and the tape, which `pads` lays out for native products."""
        cell = self.cell
        count = starts.numel()
        inputs = as_matrix(inputs)
        state = as_matrix(state)
        self._check(inputs, rows, state, starts)
        outputs = floats(count, cell.size)
        tape = new_tape(cell, count, pads)
        arguments = [tensor.data_ptr() for tensor in (self._packed, *self._biases)]
        arguments += [*places(inputs), 0 if rows is None else rows.data_ptr()]
        program = kernels.forward(cell, self._input_size, rows is not None)
        depth = cell.size + self._input_size
        arguments += places(state, outputs, *tape)
        steps, lanes = starts.shape
        over_lanes(program, steps, lanes, starts.data_ptr(), arguments, cell.width * depth)
        return outputs, tape

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step's output and the new state."""
        starts = torch.zeros(1, state.shape[0], dtype=torch.bool, device="cpu")
        output, (_, cell_state, *_) = self.run(inputs, None, state, starts)
        return output, torch.cat([output, cell_state], dim=1) if self.cell.is_lstm else output

    def _check(self, inputs: Tensor, rows: Tensor | None, state: Tensor, starts: Tensor) -> None:
        """Native code checks nothing."""
        cell = self.cell
        count, width = inputs.shape
        if width != (wanted := self._input_size or cell.width):
            raise RuntimeError(f"the core takes {wanted} inputs to a row, not {width}.")
        shape = starts.shape[1], cell.size * (1 + cell.is_lstm)
        if state.shape != shape or state.dtype != torch.float32 or not state.is_cpu:
            raise RuntimeError(f"the core's state must be {shape} floats, not {state.shape}.")
        if (count if rows is None else len(rows)) != starts.numel():
            raise RuntimeError("the core needs one row of inputs for each step of each lane.")
        if rows is not None and (rows.numpy().view(np.uint64) >= count).any():
            raise IndexError("`rows` must index the inputs.")


def new_tape(cell: Cell, rows: int, is_padded: bool) -> list[Tensor]:
    """Room for what the backward pass needs. A GRU has no cell state, and repeats a matrix."""
    tape = [
        floats(rows, row_length(width))[:, :width] if is_padded else floats(rows, width)
        for width in (cell.width, *[cell.size] * (2 + cell.is_lstm))
    ]
    return tape if cell.is_lstm else [*tape, tape[-1]]


def over_lanes(
    program: Program, steps: int, lanes: int, starts: int, arguments: list[int], each: int
) -> None:
    """Run a time loop that costs `each` for a lane's step. `starts` is an address."""
    share = share_of(lanes, MOST_LANES, multiplies := steps * lanes * each)
    arguments = [steps, lanes, share, starts, *arguments]
    team().run(program, -(-lanes // share), arguments, multiplies)


class FusedScan(torch.autograd.Function):
    """Inputs (T * N, D), state (N, H or 2H) and starts (T, N) give outputs (T, N, H).

    With `rows` (T * N,), inputs hold each distinct row once and `rows` indexes them. A lane's
    state is zeroed before each step where `starts` is set. The initial state gets no gradient.
    If the first of the `weights` is None, inputs are already multiplied by it, and with `is_native`
    the weights' gradients are native code too.
    """

    @staticmethod
    def forward(
        ctx: Any,
        is_lstm: bool,
        is_native: bool,
        inputs: Tensor,
        rows: Tensor | None,
        state: Tensor,
        starts: Tensor,
        *weights: Any,
    ) -> Tensor:
        w_ih, w_hh, b_ih, b_hh = weights
        ctx.save_for_backward(inputs, *weights)
        if w_ih is not None:
            inputs = linear(inputs, w_ih, b_ih)
            b_ih = torch.zeros_like(b_ih)
        starts = starts.to("cpu", torch.bool).contiguous()
        rows = None if rows is None else rows.to("cpu", torch.int64).contiguous()
        recurrence = Recurrence(is_lstm, [None, w_hh, b_ih, b_hh])
        outputs, tape = recurrence.run(inputs, rows, state, starts, is_native)
        ctx.work = (recurrence.cell, rows, state, starts, is_native)
        ctx.tape = tape
        return outputs.view(*starts.shape, recurrence.cell.size).detach()

    @staticmethod
    def backward(ctx: Any, output_grads: Tensor) -> tuple[Tensor | None, ...]:
        # The native pass overwrites its tape, and has no gradient of its own.
        if ctx.tape is None or torch.is_grad_enabled():
            return _grads_by_formula(ctx, output_grads)
        cell, rows, _, starts, is_native = ctx.work
        tape = ctx.tape
        ctx.tape = None
        inputs, w_ih, w_hh, *_ = ctx.saved_tensors
        weight = pack(w_hh)
        incoming = as_matrix(output_grads.flatten(0, 1))
        arguments = [weight.data_ptr(), *places(incoming, *tape)]
        steps, lanes = starts.shape
        over_lanes(kernels.backward(cell), steps, lanes, starts.data_ptr(), arguments, w_hh.numel())

        w_hh_grad, b_ih_grad, b_hh_grad = (_native_grads if is_native else _torch_grads)(cell, tape)
        gate_grads = tape[0] if rows is None else _summed(cell, tape[0], rows, len(inputs))
        if b_ih_grad is None:
            b_ih_grad = gate_grads.sum(0)
        bias_grads = b_ih_grad, b_ih_grad.clone() if b_hh_grad is None else b_hh_grad
        if w_ih is None:
            return None, None, gate_grads, None, None, None, None, w_hh_grad, *bias_grads
        input_grads = linear(gate_grads, w_ih.t()) if ctx.needs_input_grad[2] else None
        w_ih_grad = weight_gradient(gate_grads, inputs)
        return None, None, input_grads, None, None, None, w_ih_grad, w_hh_grad, *bias_grads


def _grads_by_formula(ctx: Any, output_grads: Tensor) -> tuple[Tensor | None, ...]:
    cell, rows, state, starts, _ = ctx.work
    keeps_graph = torch.is_grad_enabled()
    outputs = []
    with torch.enable_grad():
        # Views, since one tensor may be several of these.
        leaves: list[Any] = [x if x is None else x.view_as(x) for x in ctx.saved_tensors]
        inputs, *weights = leaves
        steps = (inputs if rows is None else inputs[rows]).unflatten(0, starts.shape)
        for now, start in zip(steps, starts, strict=True):
            output, state = step_by_formula(cell.is_lstm, now, state * ~start[:, None], weights)
            outputs.append(output)
    needs = [leaf is not None and leaf.requires_grad for leaf in leaves]
    wanted = [leaf for leaf, is_needed in zip(leaves, needs, strict=True) if is_needed]
    found = iter(torch.autograd.grad(outputs, wanted, list(output_grads), create_graph=keeps_graph))
    of_inputs, *of_weights = (next(found) if is_needed else None for is_needed in needs)
    return None, None, of_inputs, None, None, None, *of_weights


_Grads = tuple[Tensor, Tensor | None, Tensor | None]


def _native_grads(cell: Cell, tape: list[Tensor]) -> _Grads:
    """Of the recurrent weight and both biases. It leaves the inputs' gradient in `tape[0]`."""
    rows = len(tape[0])
    size = cell.width * cell.size
    share, chunks = gradient_shares(rows)
    parts = floats(chunks, size + 2 * cell.width)
    arguments = [rows, share, *places(*tape, parts)]
    team().run(kernels.parameter_gradients(cell), chunks, arguments, rows * size)
    weight, b_ih, b_hh = parts.sum(0).split_with_sizes([size, cell.width, cell.width])
    return weight.view(cell.width, cell.size), b_ih, b_hh


def _torch_grads(cell: Cell, tape: list[Tensor]) -> _Grads:
    """As `_native_grads`, with None for a bias whose gradient is the sum of the inputs'."""
    gate_grads, extra, hidden_in, _ = tape
    weight = weight_gradient(gate_grads, hidden_in)
    b_hh = None
    if not cell.is_lstm:
        b_hh = gate_grads.sum(0)
        gate_grads[:, 2 * cell.size :] = extra
    return weight, None, b_hh


def _summed(cell: Cell, values: Tensor, rows: Tensor, count: int) -> Tensor:
    """`values[i]` added to row `rows[i]` of `count` rows."""
    sums = floats(count, cell.width)
    arguments = [len(rows), count, rows.data_ptr(), *places(values, sums)]
    team().run(kernels.sums_by_row(cell), cell.gates, arguments, 16 * values.numel())
    return sums
