"""T steps of N lanes, and what is derived from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from uedlab.algos.episodes import Episode, Trace
from uedlab.algos.returns import CUT_OFF, TIME_LIMIT, value_targets
from uedlab.arguments import RolloutSettings
from uedlab.envs.vector import Levels


class Endings(NamedTuple):
    """One entry per episode, in the order in which they ended."""

    steps: np.ndarray
    lanes: np.ndarray
    levels: Levels
    returns: np.ndarray
    lengths: np.ndarray
    solved: np.ndarray
    finished: np.ndarray


@dataclass
class Rollout:
    """Arrays and tensors are indexed [step][lane]. Rewards are those the learner sees."""

    settings: RolloutSettings
    # The lanes' levels and memory before the first step.
    first_levels: Levels
    first_state: Tensor
    inputs: dict[str, Tensor]
    starts: np.ndarray
    policies: np.ndarray
    actions: np.ndarray
    values: np.ndarray
    rewards: np.ndarray
    ends: np.ndarray
    # The value of the true last observation, where the rollout or a bootstrapped limit ends play.
    final_values: np.ndarray
    endings: Endings
    # For the recall loss, of this rank's lanes as `inputs` are.
    answers: Tensor | None = None

    def lanes(self, first: int, stop: int) -> "Rollout":
        """The rollout of these lanes alone."""
        inside = (first <= self.endings.lanes) & (self.endings.lanes < stop)
        endings = Endings(*(column[inside] for column in self.endings))
        per_step = ("starts", "policies", "actions", "values", "rewards", "ends", "final_values")
        return replace(
            self,
            first_levels=self.first_levels[first:stop],
            first_state=self.first_state[first:stop],
            inputs={name: tensor[:, first:stop] for name, tensor in self.inputs.items()},
            answers=None if self.answers is None else self.answers[:, first:stop],
            endings=endings._replace(lanes=endings.lanes - first),
            **{name: getattr(self, name)[:, first:stop].copy() for name in per_step},
        )

    @cached_property
    def _bootstraps(self) -> np.ndarray:
        """The final values that count in the targets."""
        settings = self.settings
        if settings.bootstrap_timelimits:
            return self.final_values * (self.ends >= TIME_LIMIT)
        continues = settings.bootstrap_rollout_end or settings.carry_episodes
        return self.final_values * (continues & (self.ends == CUT_OFF))

    @cached_property
    def targets(self) -> np.ndarray:
        gamma, settings = self.settings.gamma, self.settings
        gae_lambda = settings.gae_lambda if settings.use_gae else 1.0
        return value_targets(
            self.rewards, self.values, self.ends, self._bootstraps, gamma, gae_lambda
        )

    @cached_property
    def episodes(self) -> list[Episode]:
        """Lane 0's first, in time order. Carried episodes are listed once they finish."""
        endings = self.endings
        order = np.lexsort((endings.steps, endings.lanes))
        columns = (endings.returns, endings.lengths, endings.solved, endings.finished)
        rows = zip(
            endings.levels[order],
            *(column[order].tolist() for column in (*columns, endings.lanes, endings.steps)),
            strict=True,
        )
        return [
            Episode(level, total, length, solved, finished, self._trace(lane, t, length), lane, t)
            for level, total, length, solved, finished, lane, t in rows
        ]

    def _trace(self, lane: int, last_step: int, length: int) -> Trace | None:
        if self.settings.carry_episodes:
            return None
        span = (slice(last_step + 1 - length, last_step + 1), lane)
        return Trace(
            self.rewards[span],
            self.values[span],
            self.targets[span],
            self.settings.gamma,
            self.policies[span],
            float(self._bootstraps[last_step, lane]),
            float(self.final_values[last_step, lane]) * (self.ends[last_step, lane] == CUT_OFF),
            self.settings.gae_lambda,
        )
