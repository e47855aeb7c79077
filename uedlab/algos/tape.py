"""A rollout while it is being collected.

A step only copies its rows in. Whatever can be worked out for all steps at once waits for the end.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uedlab.algos.actor import Decision
from uedlab.algos.rollout import CUT_OFF, RUNNING, TERMINATED, TIME_LIMIT
from uedlab.envs.vector import Levels, Observations, Step
from uedlab.envs.wrappers import Monitor
from uedlab.samplers.episodes import Endings
from uedlab.samplers.starts import BRIEF, RESTORED


class Tape:
    """What happened at T steps in N lanes.

    Attributes:
        starts: (T, N) whether an episode starts at the step.
        rewards: (T, N) the rewards to learn from.
        is_led: (T, N) whether the action was the scout's.
        is_late: (T, N) whether the step was only a reset; see `VectorEnv.late_starts`.
        needs_value: (T, N) whether what would have followed the step is to be estimated.
        decisions: The actor's, for each step.
        extras: For each step, the auxiliary losses' targets by name.
        observations: For each step, the env's own observations, if they are kept.
    """

    def __init__(self, num_steps: int, num_lanes: int) -> None:
        shape = num_steps, num_lanes
        self.starts = np.zeros(shape, bool)
        self.rewards = np.zeros(shape, np.float32)
        self.is_led = np.zeros(shape, bool)
        self.is_late = np.zeros(shape, bool)
        self.needs_value = np.zeros(shape, bool)
        self.decisions: list[Decision] = []
        self.extras: list[dict[str, np.ndarray]] = []
        self.observations: list[Observations] = []
        self._terminated = np.zeros(shape, bool)
        self._truncated = np.zeros(shape, bool)
        # What is known of an episode is written at its last step, which `_is_ending` marks.
        self._is_ending = np.zeros(shape, bool)
        self._returns = np.zeros(shape)
        self._lengths = np.zeros(shape, np.int64)
        self._level_ids = np.zeros(shape, np.int64)
        self._verdicts = np.full(shape, np.nan)
        # These are large, so only the ending lanes' rows are kept.
        self._levels: list[Levels] = []
        self._last_observations: list[Observations] = []

    def add_step(self, t: int, starts: np.ndarray, decision: Decision, step: Step) -> None:
        """Note step `t` of all lanes."""
        self.starts[t] = starts
        self.decisions.append(decision)
        self.rewards[t] = step.rewards
        self._terminated[t] = step.terminated
        self._truncated[t] = step.truncated

    def add_endings(
        self, t: int, is_ending: np.ndarray, levels: Levels, level_ids: np.ndarray, env: Monitor
    ) -> None:
        """Note the episodes that stop at step `t`, before their lanes are reset.

        Args:
            t: The step.
            is_ending: (N,) whether each lane's episode stops.
            levels: (N, ...) the lanes' levels.
            level_ids: (N,) their ids.
            env: It knows the episodes' returns, lengths and verdicts.
        """
        self._is_ending[t] = is_ending
        self._levels.append(levels.compress(is_ending, axis=0))
        self._level_ids[t] = level_ids
        self._returns[t] = env.returns
        self._lengths[t] = env.lengths
        verdicts = env.reported_successes()
        if verdicts is not None:
            self._verdicts[t] = verdicts

    def add_last_observations(self, observations: Observations) -> None:
        """Note those of the episodes that `add_endings` has just been given."""
        self._last_observations.append(observations)

    def ends(self) -> np.ndarray:
        """(T, N) how play ends at each step, as `Rollout.ends` has it."""
        ends = np.full(self.starts.shape, RUNNING, np.uint8)
        ends[-1] = CUT_OFF
        ends[self._truncated] = TIME_LIMIT
        ends[self._terminated | self.is_late] = TERMINATED
        return ends

    def endings(self) -> tuple[Endings, Observations]:
        """The episodes that stopped, by step and then by lane, and any last observations."""
        places = steps, lanes = self._is_ending.nonzero()
        endings = Endings(
            steps=steps,
            lanes=lanes,
            levels=np.concatenate(self._levels),
            returns=self._returns[places],
            lengths=self._lengths[places],
            solved=np.zeros(len(lanes), bool),
            finished=self._terminated[places] | self._truncated[places],
            ids=self._level_ids[places],
            outcomes=self._verdicts[places],
        )
        last_observations = joined(self._last_observations, np.concatenate)
        # These episodes are no sample of the user's task.
        is_listed = (endings.ids != RESTORED) & (endings.ids != BRIEF)
        listed_observations = {name: rows[is_listed] for name, rows in last_observations.items()}
        return endings.at(is_listed), listed_observations

    def inputs(self) -> dict[str, Tensor]:
        """By name, (T, N, ...) what the network read."""
        return joined([decision.inputs for decision in self.decisions], _as_one_tensor)


def joined(parts: Sequence[Mapping[str, Any]], join: Callable[[list[Any]], Any]) -> dict[str, Any]:
    """For each name that the parts have, `join` of their values."""
    if not parts:
        return {}
    return {name: join([part[name] for part in parts]) for name in parts[0]}


def _as_one_tensor(steps: list[Any]) -> Tensor:
    if isinstance(steps[0], Tensor):
        return torch.stack(steps)
    return torch.from_numpy(np.array(steps))
