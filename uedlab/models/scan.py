"""An LSTM or GRU over a whole rollout as one autograd function, for the CPU.

Inputs are projected in one product before the time loop and weight gradients are taken in one
product after it. Inside the loop are only the hidden-to-hidden product and the fused gates.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from uedlab.models import gates as kernels
from uedlab.models.products import linear, repeated_linear, weight_gradient


def fused_step(
    is_lstm: bool, inputs: Tensor, state: Tensor, weights: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """One step without gradients: the output and the new state."""
    w_ih, w_hh, b_ih, b_hh = weights
    size = w_hh.shape[1]
    hidden, previous = state[:, :size].contiguous(), state[:, -size:].contiguous()
    output, extra = torch.empty_like(hidden), torch.empty_like(hidden)
    arrays = (linear(inputs, w_ih, b_ih), linear(hidden, w_hh), b_hh, previous, extra, output)
    gate = kernels.lstm_forward if is_lstm else kernels.gru_forward
    gate(*(array.numpy() for array in arrays))
    return output, torch.cat([output, extra], dim=1) if is_lstm else output


class FusedScan(torch.autograd.Function):
    """Inputs (T, N, D), state (N, H or 2H) and starts (T, N) give outputs (T, N, H).

    A lane's state is zeroed before each step where `starts` is set. The initial state gets
    no gradient.
    """

    @staticmethod
    def forward(
        ctx: Any, is_lstm: bool, inputs: Tensor, state: Tensor, starts: Tensor, *weights: Tensor
    ) -> Tensor:
        w_ih, w_hh, b_ih, b_hh = weights
        (steps, lanes), size = starts.shape, w_hh.shape[1]
        flat_inputs = inputs.reshape(steps * lanes, -1)
        gates = linear(flat_inputs, w_ih, b_ih).view(steps, lanes, -1)
        hidden_in, extra, outputs = (torch.empty(steps, lanes, size) for _ in range(3))
        previous = torch.empty_like(hidden_in) if is_lstm else hidden_in

        gate = kernels.lstm_forward if is_lstm else kernels.gru_forward
        recur = repeated_linear(w_hh, lanes)
        gates_at, hidden_at, previous_at, extra_at, output_at, starts_at, bias = (
            tensor.numpy()
            for tensor in (gates, hidden_in, previous, extra, outputs, starts.contiguous(), b_hh)
        )
        hidden, cell = (part.contiguous().numpy() for part in (state[:, :size], state[:, -size:]))
        for t, hidden_tensor in enumerate(hidden_in.unbind()):
            kernels.copy_unless(hidden, starts_at[t], hidden_at[t])
            if is_lstm:
                kernels.copy_unless(cell, starts_at[t], previous_at[t])
            hidden, cell = output_at[t], extra_at[t]
            gate(gates_at[t], recur(hidden_tensor).numpy(), bias, previous_at[t], cell, hidden)

        ctx.save_for_backward(flat_inputs, w_ih, w_hh)
        ctx.work = (is_lstm, gates, hidden_in, previous_at, extra, starts_at)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_grads: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.work is None:
            raise RuntimeError("The fused scan's backward pass reuses its buffers; it runs once.")
        (is_lstm, gates, hidden_in, previous_at, extra, starts_at), ctx.work = ctx.work, None
        flat_inputs, w_ih, w_hh = ctx.saved_tensors
        steps, lanes, size = hidden_in.shape

        gate = kernels.lstm_backward if is_lstm else kernels.gru_backward
        recur_back = repeated_linear(w_hh.t(), lanes)
        gates_at, extra_at, grad_at = (
            gates.numpy(),
            extra.numpy(),
            output_grads.contiguous().numpy(),
        )
        gate_tensors = gates.unbind()
        hidden_grad, carried = grad_at[-1], np.zeros((lanes, size), np.float32)
        for t in reversed(range(steps)):
            gate(gates_at[t], previous_at[t], extra_at[t], hidden_grad, carried)
            if t:
                hidden_grad = recur_back(gate_tensors[t]).numpy()
                kernels.join_gradients(hidden_grad, grad_at[t - 1], carried, starts_at[t])

        gate_grads = gates.view(steps * lanes, -1)
        w_hh_grad = weight_gradient(gate_grads, hidden_in.view(-1, size))
        b_hh_grad = gate_grads.sum(0)
        b_ih_grad = b_hh_grad.clone()
        if not is_lstm:
            gates[..., 2 * size :] = extra
            b_ih_grad[2 * size :] = extra.view(-1, size).sum(0)
        input_grads = None
        if ctx.needs_input_grad[1]:
            input_grads = linear(gate_grads, w_ih.t()).view(steps, lanes, -1)
        w_ih_grad = weight_gradient(gate_grads, flat_inputs)
        return None, input_grads, None, None, w_ih_grad, w_hh_grad, b_ih_grad, b_hh_grad
