"""T steps of N lanes, and what is derived from them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from uedlab.algos.returns import CUT_OFF, TIME_LIMIT, value_targets
from uedlab.arguments import RolloutSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels, Observations
from uedlab.sampling.episodes import Episode, Trace, episode_targets

# Consecutive steps of one lane, by the names of `Rollout._per_step`.
Steps = dict[str, np.ndarray]
_OBSERVATION = "observation:"


class Endings(NamedTuple):
    """A rollout's episodes as arrays, one entry each, in the order in which they ended."""

    steps: np.ndarray
    lanes: np.ndarray
    levels: Levels
    returns: np.ndarray
    lengths: np.ndarray
    solved: np.ndarray
    finished: np.ndarray
    # The ids that the sampler gave with the levels; 0 for none.
    ids: np.ndarray
    # 1 for a success, 0 for a failure, and NaN where there is no success test.
    outcomes: np.ndarray

    def judged_by(self, domain: Domain, has_verdicts: bool = False) -> "Endings":
        """From endings whose `outcomes` are the env's own verdicts.

        Some envs speak only when they are won. Once one `has_verdicts`, silence is a failure.
        """
        outcomes = domain.judge_episodes(self.returns, self.outcomes)
        outcomes = np.nan_to_num(outcomes) if has_verdicts else outcomes
        # With no success test, scores that ask whether a level was ever solved go by the return.
        guesses = np.isnan(outcomes) & (not domain.has("solved")) & (self.returns > 0)
        return self._replace(solved=self.finished & ((outcomes == 1) | guesses), outcomes=outcomes)


@dataclass
class Rollout:
    """T steps of N lanes. `Arena.play` makes one, and an agent learns from it.

    Attributes:
        settings: The rollout's flags, such as `--gamma`.
        first_levels: (N, ...) the lanes' levels at the first step.
        first_hidden_state: (N, state_size) before the first step.
        inputs: By name, (T, N, ...) observations as the network reads them.
        starts: (T, N) whether an episode starts at the step.
        logits: (T, N, policy_size) the policy's outputs while acting.
        actions: (T, N, ...) the actions taken.
        values: (T, N) the values while acting.
        rewards: (T, N) rewards after any normalisation or clipping.
        ends: (T, N) a code for how play ends at the step; 0 where it goes on.
        final_values: (T, N) the last observation's value, where the rollout or a bootstrapped time
            limit ends play.
        endings: The episodes as arrays, with an entry for each: `lanes`, `levels`, `returns`,
            `lengths`, `solved` and `finished`.
        extras: By the name of an auxiliary loss, (T, N, ...) its targets.
        observations: By name, (T, N, ...) as the env gave them. Empty unless a score reads them.
        last_observations: Likewise, the last observation of each of `endings`.
        earlier: By lane, the earlier steps of the episode that was carried in. With None, episodes
            have no traces.
    """

    settings: RolloutSettings
    first_levels: Levels
    first_hidden_state: Tensor
    inputs: dict[str, Tensor]
    starts: np.ndarray
    logits: np.ndarray
    actions: np.ndarray
    values: np.ndarray
    rewards: np.ndarray
    ends: np.ndarray
    final_values: np.ndarray
    endings: Endings
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    observations: Observations = field(default_factory=dict)
    last_observations: Observations = field(default_factory=dict)
    earlier: dict[int, Steps] | None = None

    def lanes(self, first: int, stop: int) -> "Rollout":
        """Take some of the lanes, to learn from those alone.

        Args:
            first: The first lane to keep.
            stop: The lane after the last.

        Returns:
            A narrower rollout, whose episodes have no traces.
        """
        inside = (first <= self.endings.lanes) & (self.endings.lanes < stop)
        endings = Endings(*(column[inside] for column in self.endings))
        per_step = ("starts", "logits", "actions", "values", "rewards", "ends", "final_values")
        return replace(
            self,
            first_levels=self.first_levels[first:stop],
            first_hidden_state=self.first_hidden_state[first:stop],
            inputs={name: tensor[:, first:stop] for name, tensor in self.inputs.items()},
            extras={name: array[:, first:stop] for name, array in self.extras.items()},
            endings=endings._replace(lanes=endings.lanes - first),
            earlier=None,
            **{name: getattr(self, name)[:, first:stop].copy() for name in per_step},
        )

    @cached_property
    def targets(self) -> np.ndarray:
        """(T, N) value targets."""
        return value_targets(self.rewards, self.values, self.ends, self._bootstraps, *self._decays)

    @cached_property
    def episodes(self) -> list[Episode]:
        """Lane 0's first, in time order. Carried episodes are listed once they finish."""
        ended = self.endings
        order = np.lexsort((ended.steps, ended.lanes))
        columns = (ended.returns, ended.lengths, ended.solved, ended.finished)
        rows = zip(
            order.tolist(),
            ended.levels[order],
            *(one[order].tolist() for one in (*columns, ended.lanes, ended.steps, ended.ids)),
            (~np.isnan(ended.outcomes[order])).tolist(),
            strict=True,
        )
        return [
            Episode(
                level, total, n, won, done, self._trace(i, lane, t, n), lane, t, known or None, said
            )
            for i, level, total, n, won, done, lane, t, known, said in rows
        ]

    def unfinished(self, lengths: np.ndarray) -> dict[int, Steps]:
        """Gather the episodes that go on, for the next rollout's `earlier`.

        Args:
            lengths: (N,) how many steps each lane's episode has had.

        Returns:
            By lane, all those steps.
        """
        last = len(self.starts) - 1
        return {
            lane: {name: part.copy() for name, part in self._steps(lane, last, length).items()}
            for lane, length in enumerate(lengths.tolist())
            if length
        }

    @property
    def _decays(self) -> tuple[float, float]:
        return self.settings.gamma, self.settings.gae_lambda if self.settings.use_gae else 1.0

    @cached_property
    def _bootstraps(self) -> np.ndarray:
        """The final values that count in the targets."""
        settings = self.settings
        if settings.bootstrap_timelimits:
            return self.final_values * (self.ends >= TIME_LIMIT)
        continues = settings.bootstrap_rollout_end or settings.carry_episodes
        return self.final_values * (continues & (self.ends == CUT_OFF))

    @cached_property
    def _per_step(self) -> Steps:
        own = {name: getattr(self, name) for name in ("rewards", "values", "logits", "actions")}
        return own | {_OBSERVATION + name: array for name, array in self.observations.items()}

    def _steps(self, lane: int, last_step: int, length: int) -> Steps:
        first = last_step + 1 - length
        span = slice(max(first, 0), last_step + 1), lane
        steps = {name: array[span] for name, array in self._per_step.items()}
        if first < 0 and (before := (self.earlier or {}).get(lane)):
            return {name: np.concatenate([before[name], part]) for name, part in steps.items()}
        return steps

    def _trace(self, ending: int, lane: int, last_step: int, length: int) -> Trace | None:
        if self.earlier is None:
            return None
        steps, final = self._steps(lane, last_step, length), self._bootstraps.item(last_step, lane)
        if (first := last_step + 1 - length) >= 0:
            targets = self.targets[first : last_step + 1, lane]
        else:  # over the whole episode, as if no rollout had ended within it
            targets = episode_targets(steps["rewards"], steps["values"], final, *self._decays)
        observations = {
            name: np.concatenate([steps[_OBSERVATION + name], lasts[ending, None]])
            for name, lasts in self.last_observations.items()
        }
        return Trace(
            steps["rewards"],
            steps["values"],
            targets,
            self.settings.gamma,
            steps["logits"],
            final,
            float(self.final_values[last_step, lane]) * (self.ends[last_step, lane] == CUT_OFF),
            self.settings.gae_lambda,
            steps["actions"],
            observations or None,
        )
