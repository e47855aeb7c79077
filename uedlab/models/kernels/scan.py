"""An LSTM or GRU over a whole rollout as one autograd function, for the CPU.

Inputs are projected in one product before the time loop and weight gradients are taken in one
product after it. Inside the loop are only the hidden-to-hidden product and the fused gates.
"""

import os
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from uedlab.models.kernels import gates as kernels
from uedlab.models.kernels.gates import EXTRA, HIDDEN_IN, OUTPUT
from uedlab.models.kernels.products import linear, weight_gradient
from uedlab.models.kernels.tiles import panels

_NO_WEIGHT = np.empty((0, 0, 0), np.float32)


@cache
def _pool_owner() -> int:
    return os.getpid()


def _threads() -> int:
    """Numba's pool follows torch's size. Each lane's result is the same on any number."""
    asked = torch.get_num_threads()
    # In a forked process the parent's pool silently runs nothing.
    if asked == 1 or _pool_owner() != os.getpid():
        return 1
    numba.set_num_threads(threads := min(asked, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != asked:  # starting the pool resets OpenMP's, which torch shares
        torch.set_num_threads(asked)
    return threads


class Recurrence:
    """The time loop without gradients, with the weights laid out once."""

    def __init__(self, is_lstm: bool, weights: Sequence[Any]) -> None:
        self._w_ih = None if weights[0] is None else weights[0].detach()
        w_hh, self._b_ih, b_hh = (weight.detach() for weight in weights[1:])
        self._is_lstm, self._size = is_lstm, w_hh.shape[1]
        self._fixed = (is_lstm, _threads(), panels(w_hh.numpy().T), b_hh.numpy())

    def run(
        self, inputs: Tensor, rows: Tensor | None, state: Tensor, starts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The activated gates and the tape."""
        projected = (
            inputs + self._b_ih if self._w_ih is None else linear(inputs, self._w_ih, self._b_ih)
        )
        return self._scan(projected, rows, _NO_WEIGHT, state, starts)

    def _scan(
        self,
        inputs: Tensor,
        rows: Tensor | None,
        weight: np.ndarray,
        state: Tensor,
        starts: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        indices = np.arange(starts.size) if rows is None else rows.numpy()
        parts = state.detach().numpy().reshape(len(state), -1, self._size).transpose(1, 0, 2)
        gates = np.empty((*starts.shape, len(self._b_ih)), np.float32)
        tape = np.empty((3 + self._is_lstm, *starts.shape, self._size), np.float32)
        sources = np.ascontiguousarray(inputs.numpy()), indices.reshape(starts.shape), weight
        kernels.scan_forward(
            *self._fixed, np.ascontiguousarray(parts), starts, *sources, gates, tape
        )
        return gates, tape

    @cached_property
    def _input_panels(self) -> np.ndarray:
        assert self._w_ih is not None
        return panels(np.vstack([self._w_ih.numpy().T, self._b_ih.numpy()]))

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step's output and the new state."""
        starts = np.zeros((1, len(state)), bool)
        if self._w_ih is None:
            _, tape = self.run(inputs, None, state, starts)
        else:
            _, tape = self._scan(inputs, None, self._input_panels, state, starts)
        output = torch.from_numpy(tape[OUTPUT, 0])
        if not self._is_lstm:
            return output, output
        return output, torch.from_numpy(np.concatenate([tape[OUTPUT, 0], tape[EXTRA, 0]], axis=1))


class FusedScan(torch.autograd.Function):
    """Inputs (T * N, D), state (N, H or 2H) and starts (T, N) give outputs (T, N, H).

    With `rows` (T * N,), inputs hold each distinct row once and `rows` indexes them. A lane's
    state is zeroed before each step where `starts` is set. The initial state gets no gradient.
    If the first of the `weights` is None, inputs are already multiplied by it.
    """

    @staticmethod
    def forward(
        ctx: Any,
        is_lstm: bool,
        inputs: Tensor,
        rows: Tensor | None,
        state: Tensor,
        starts: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        starts_at = starts.contiguous().numpy()
        gates, tape = Recurrence(is_lstm, weights).run(inputs, rows, state, starts_at)
        ctx.save_for_backward(inputs, *weights[:2])
        ctx.work = (is_lstm, rows, starts_at, gates, tape)
        return torch.from_numpy(tape[OUTPUT])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_grads: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.work is None:
            raise RuntimeError("The fused scan's backward pass reuses its buffers; it runs once.")
        (is_lstm, rows, starts, gates, tape), ctx.work = ctx.work, None
        inputs, w_ih, w_hh = ctx.saved_tensors
        weight, incoming = panels(w_hh.detach().numpy()), output_grads.contiguous().numpy()
        kernels.scan_backward(is_lstm, _threads(), weight, incoming, starts, gates, tape)

        size = w_hh.shape[1]
        gate_grads = torch.from_numpy(gates).flatten(0, 1)
        w_hh_grad = weight_gradient(gate_grads, torch.from_numpy(tape[HIDDEN_IN]).flatten(0, 1))
        b_hh_grad = None
        if not is_lstm:
            b_hh_grad = gate_grads.sum(0)
            gate_grads[:, 2 * size :] = torch.from_numpy(tape[EXTRA]).flatten(0, 1)
        if rows is not None:
            sums = kernels.sum_by_row(gate_grads.numpy(), rows.numpy(), len(inputs))
            gate_grads = torch.from_numpy(sums)
        b_ih_grad = gate_grads.sum(0)
        input_grads: Tensor | None = gate_grads
        if w_ih is not None:
            input_grads = linear(gate_grads, w_ih.t()) if ctx.needs_input_grad[1] else None
        weight_grads = None if w_ih is None else weight_gradient(gate_grads, inputs), w_hh_grad
        bias_grads = b_ih_grad, b_ih_grad.clone() if b_hh_grad is None else b_hh_grad
        return None, input_grads, None, None, None, *weight_grads, *bias_grads
