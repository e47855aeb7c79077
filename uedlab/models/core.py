"""The layers that networks share: the recurrent core, and the papers' initialisation."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from uedlab.native import backend, has_hooks, is_recording, step_by_formula

_WEIGHTS = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"]


def orthogonal_linear(inputs: int, outputs: int, gain: float = 2**0.5) -> nn.Linear:
    """A linear layer with orthogonal weights and biases of 0."""
    linear = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(linear.weight, gain)
    nn.init.zeros_(linear.bias)
    return linear


def xavier_conv(
    inputs: int, filters: int, size: int = 3, stride: int = 1, gain: float = 1, bias: float = 0
) -> nn.Conv2d:
    """A convolution with Xavier's uniform weights and a constant bias."""
    conv = nn.Conv2d(inputs, filters, size, stride)
    nn.init.xavier_uniform_(conv.weight, gain)
    assert conv.bias is not None
    nn.init.constant_(conv.bias, bias)
    return conv


class Core(nn.Module):
    """A one-layer LSTM or GRU with torch's parameters, or no recurrence at all.

    The state has one row per lane: the hidden state, then for an LSTM the cell state.

    Args:
        kind: `"lstm"`, `"gru"`, or None to pass the inputs on.
        input_size: D, the width of the inputs.
        hidden_size: H, the number of units.

    Attributes:
        output_size: H, or D without recurrence.
        state_size: The width of the state.
    """

    def __init__(self, kind: str | None, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.is_lstm = kind == "lstm"
        self.output_size = hidden_size if kind else input_size
        self.state_size = hidden_size * {"lstm": 2, "gru": 1, None: 0}[kind]
        if kind:
            self.rnn = (nn.LSTM if self.is_lstm else nn.GRU)(input_size, hidden_size)
            for name, parameter in self.rnn.named_parameters():
                (nn.init.orthogonal_ if name.startswith("weight") else nn.init.zeros_)(parameter)

    @torch.no_grad()
    def spread_time_scales(self) -> None:
        """Start the units off keeping from 27% to 95% of their state a step, not all 50%."""
        if self.state_size:  # the second gate is an LSTM's forget gate and a GRU's update gate
            bias = self.weights()[-1]
            bias.view(-1, self.output_size)[1] = torch.linspace(-1, 3, self.output_size)

    def is_stock(self) -> bool:
        """Whether it is as it was made: no hook, other layer or reparametrised weight."""
        if not self.state_size:
            return True
        rnn = self.rnn
        is_torchs = type(rnn) is (nn.LSTM if self.is_lstm else nn.GRU) and not rnn.batch_first
        is_whole = list(rnn._parameters) == _WEIGHTS and "forward" not in vars(rnn)
        return is_torchs and is_whole and not has_hooks(rnn)

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step in N lanes.

        Args:
            inputs: (N, D) inputs.
            state: (N, state_size) the state.

        Returns:
            The outputs (N, H) and the new state.
        """
        if not self.state_size:
            return inputs, state
        return backend().step_core(self, inputs, state)

    def step_in_torch(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """`step`, by torch's module."""
        if is_recording() and self.is_stock():  # not every exporter takes that module
            return step_by_formula(self.is_lstm, inputs, state, self.weights())
        outputs, last = self.rnn(inputs[None], self._torch_state(state))
        return outputs[0], torch.cat(last, dim=2)[0] if self.is_lstm else last[0]

    def unroll(
        self, inputs: Tensor, state: Tensor, starts: Tensor, rows: Tensor | None = None
    ) -> Tensor:
        """Run over T steps.

        Args:
            inputs: (T, N, D) inputs, or with `rows` the distinct ones, (distinct, D).
            state: (N, state_size) the state before the first step.
            starts: (T, N) whether an episode starts at the step, which zeroes the state.
            rows: (T * N,) each step's index into the distinct inputs.

        Returns:
            (T, N, H) outputs.
        """
        return backend().unroll_core(self, None, inputs.flatten(0, -2), state, starts, rows)

    def unroll_in_torch(
        self, inputs: Tensor, state: Tensor, starts: Tensor, rows: Tensor | None
    ) -> Tensor:
        """`unroll` on (T * N, D) inputs or the distinct ones, by torch's module."""
        inputs = (inputs if rows is None else inputs.index_select(0, rows)).unflatten(
            0, starts.shape
        )
        if not self.state_size:
            return inputs
        return (self._unroll_by_step if is_recording() else self.unroll_packed)(
            inputs, state, starts
        )

    def unroll_packed(self, inputs: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        """`unroll` in one call to torch's module, with each episode a packed sequence."""
        steps, lanes = starts.shape
        begins = starts.t().cpu().numpy().copy()
        begins[:, 0] = True
        lane, first = np.nonzero(begins)
        lengths = np.diff(lane * steps + first, append=lanes * steps)
        longest_first = np.argsort(-lengths, kind="stable")
        lane = lane[longest_first]
        first = first[longest_first]
        lengths = lengths[longest_first]
        offsets = np.arange(lengths[0])[:, None]
        running = offsets < lengths
        order = torch.as_tensor(((first + offsets) * lanes + lane)[running], device=inputs.device)

        initial = (state * ~starts[0, :, None])[torch.as_tensor(lane, device=inputs.device)]
        initial = initial * torch.as_tensor(first == 0, device=inputs.device)[:, None]
        packed = PackedSequence(inputs.flatten(0, 1)[order], torch.as_tensor(running.sum(axis=1)))
        outputs, _ = self.rnn(packed, self._torch_state(initial))
        return outputs.data[order.argsort()].view(steps, lanes, -1)

    def _unroll_by_step(self, inputs: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        """For a trace, which would keep the example's episodes if they were packed."""
        outputs = []
        for now, start in zip(inputs.unbind(), starts.unbind(), strict=True):
            output, state = self.step(now, state * ~start[:, None])
            outputs.append(output)
        return torch.stack(outputs)

    def weights(self) -> list[Tensor]:
        """The four of torch's module, by name, since `parameters` lists tied ones once."""
        return [getattr(self.rnn, name) for name in _WEIGHTS]

    def _torch_state(self, state: Tensor) -> Tensor | tuple[Tensor, ...]:
        if self.is_lstm:
            return tuple(part.contiguous() for part in state[None].chunk(2, dim=2))
        return state[None].contiguous()


class History(nn.Module):
    """In a `Core`'s place: the inputs, how they changed in the latest steps, and those actions.

    How a body answers its motors shows its masses and the ground's grip. This has no weights, so
    unlike a core it gives that away from the first update.

    Args:
        steps: K, how many steps.
        input_size: D, the width of the inputs, which should be standardised.
        action_size: A, the width of an action, whose bounds are -1 and 1. With 0 it keeps none.

    Attributes:
        output_size: (K + 1) D + K A.
        state_size: The same: the last inputs, ones if there were any, K - 1 changes, and K actions.
            The newest come first.
    """

    def __init__(self, steps: int, input_size: int, action_size: int) -> None:
        super().__init__()
        sizes = [input_size] * (steps + 1) + [action_size] * (steps if action_size else 0)
        self._steps = steps
        self._spans = [*pairwise(accumulate(sizes, initial=0))]
        self.output_size = self.state_size = sum(sizes)

    def is_stock(self) -> bool:
        """As `Core`'s. It has nothing to replace."""
        return True

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """As `Core.step`. The new state has yet to be told of its action, by `noted`."""
        (last, has_last, *older), actions = self._parts(state)
        changes = [_change(last, inputs) * has_last, *older]
        kept = [inputs, has_last * 0 + 1, *changes[:-1], *actions[:1], *actions[:-1]]
        return torch.cat([inputs, *changes, *map(_bounded, actions)], dim=1), torch.cat(kept, dim=1)

    def noted(self, state: Tensor, actions: Tensor) -> Tensor:
        """The state that `step` gave, with that step's (N, A) actions."""
        first, stop = self._spans[self._steps + 1]
        later = [state[:, stop:]] if self._steps > 1 else []
        return torch.cat([state[:, :first], actions, *later], dim=1)

    def unroll(self, inputs: Tensor, state: Tensor, starts: Tensor, taken: Any = None) -> Tensor:
        """As `Core.unroll`, for all steps at once. `taken` has the (T, N, A) actions."""
        (last, has_last, *older), first_actions = self._parts(state)
        goes_on = ~starts[..., None]
        actions = []

        def earlier(first: Tensor, values: Tensor) -> Tensor:
            return torch.cat([first[None], values[:-1]]) * goes_on

        had_last = earlier(has_last, torch.ones_like(inputs))
        changes = [_change(earlier(last, inputs), inputs) * had_last]
        for first in older:
            changes.append(earlier(first, changes[-1]))
        for first in first_actions:
            taken = earlier(first, taken)
            actions.append(taken)
        return torch.cat([inputs, *changes, *map(_bounded, actions)], dim=2)

    def _parts(self, state: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        parts = [state[:, first:stop] for first, stop in self._spans]
        return parts[: self._steps + 1], parts[self._steps + 1 :]


def _change(before: Tensor, after: Tensor) -> Tensor:
    """One step moves a number by about a quarter of its spread, but an impact by far more."""
    return ((after - before) / 2).tanh() * 8


def _bounded(actions: Tensor) -> Tensor:
    """Twice the actions, clipped as the env clips them. Native code has no `clamp`."""
    return ((actions + 1).relu() - (actions - 1).relu() - 1) * 2
