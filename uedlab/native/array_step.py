"""A network's step on NumPy arrays, with every address worked out before the first call."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uedlab.native.matrices import as_matrix
from uedlab.native.plain import ArrayStep
from uedlab.native.rowwise import Replay, replay_of


class NativeStep:
    """An `ArrayStep`. It is good while no weight changes.

    Args:
        step_by_parts: The network's step on tensors.
        known: Its replays so far, as `replayed` takes them.
    """

    def __init__(self, step_by_parts: Callable[..., Any], known: dict[Any, Replay | None]) -> None:
        self._step_by_parts = step_by_parts
        self._known = known
        # By the kind of batch. An input's type may change, as when a new code needs floats.
        self._steps: dict[tuple[Any, ...], ArrayStep] = {}

    def __call__(
        self, inputs: Mapping[str, np.ndarray], state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        kind = tuple([(name, rows.shape, rows.dtype) for name, rows in inputs.items()])
        step = self._steps.get(kind)
        if step is None:
            step = self._steps[kind] = self._step_for(inputs, state)
        return step(inputs, state)

    def _step_for(self, inputs: Mapping[str, np.ndarray], state: np.ndarray) -> ArrayStep:
        tensors = _as_tensors(inputs)
        state_tensor = torch.from_numpy(state)
        replay = replay_of(self._known, self._step_by_parts, tensors, state_tensor)
        if replay is None:
            return self._in_torch
        return _BoundStep(replay, [*tensors.values(), state_tensor]).step

    def _in_torch(
        self, inputs: Mapping[str, np.ndarray], state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        logits, values, after = self._step_by_parts(_as_tensors(inputs), torch.from_numpy(state))
        return logits.numpy(), values.numpy(), after.numpy()


class _BoundStep:
    """A replay with buffers of its own. Copying to them is quicker than asking for addresses."""

    def __init__(self, replay: Replay, examples: list[Tensor]) -> None:
        matrices = [matrix.new_empty(matrix.shape) for matrix in map(as_matrix, examples)]
        self._run, outputs = replay.bound(matrices)
        *self._inputs, self._state = [
            matrix.numpy().reshape(example.shape)
            for matrix, example in zip(matrices, examples, strict=True)
        ]
        self._logits, self._values, self._next_state = [output.numpy() for output in outputs]

    def step(
        self, inputs: Mapping[str, np.ndarray], state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        for index, rows in enumerate(inputs.values()):
            self._inputs[index][...] = rows
        self._state[...] = state
        self._run()
        return self._logits.copy(), self._values.copy(), self._next_state.copy()


def _as_tensors(inputs: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.as_tensor(rows) for name, rows in inputs.items()}
