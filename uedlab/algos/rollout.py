"""T steps of N lanes, and what is derived from them."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from uedlab.arguments import RolloutSettings
from uedlab.envs.vector import Levels, Observations
from uedlab.samplers.episodes import Endings, Episode, Episodes, Steps, Trace, episode_targets

# How an episode ends at a step.
RUNNING, TERMINATED, TIME_LIMIT, CUT_OFF = range(4)
_OBSERVATION = "observation:"


def value_targets(
    rewards: np.ndarray,
    values: np.ndarray,
    ends: np.ndarray,
    final_values: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE's targets; with `gae_lambda` 1 they are discounted returns. Arrays are (T, N).

    Every lane ends at the last step. Where an episode ends by time limit or cut-off,
    `final_values` stands for what would have followed: zero turns bootstrapping off.
    """
    goes_on, values = ends == RUNNING, values.astype(float)
    following = np.where(goes_on, np.roll(values, -1, axis=0), final_values * (ends != TERMINATED))
    advantages, decays = rewards + gamma * following - values, gamma * gae_lambda * goes_on
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += decays[t] * advantages[t + 1]
    return (advantages + values).astype(np.float32)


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
        is_led: (T, N) whether the action was the scout's, or None if none was.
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
    earlier: Steps | None = None
    is_led: np.ndarray | None = None

    def lanes(self, first: int, stop: int) -> "Rollout":
        """Take some of the lanes, to learn from those alone.

        Args:
            first: The first lane to keep.
            stop: The lane after the last.

        Returns:
            A narrower rollout, whose episodes have no traces.
        """
        inside = (first <= self.endings.lanes) & (self.endings.lanes < stop)
        endings = self.endings.at(inside)
        per_step = ("starts", "logits", "actions", "values", "rewards", "ends", "final_values")
        return replace(
            self,
            first_levels=self.first_levels[first:stop],
            first_hidden_state=self.first_hidden_state[first:stop],
            inputs={name: tensor[:, first:stop] for name, tensor in self.inputs.items()},
            extras={name: array[:, first:stop] for name, array in self.extras.items()},
            endings=endings._replace(lanes=endings.lanes - first),
            earlier=None,
            is_led=None if self.is_led is None else self.is_led[:, first:stop],
            **{name: getattr(self, name)[:, first:stop].copy() for name in per_step},
        )

    @cached_property
    def targets(self) -> np.ndarray:
        """(T, N) value targets."""
        steps = self.rewards, self.values, self.ends
        targets = value_targets(*steps, self._bootstraps, *self._decays)
        if self.is_led is None:
            return targets
        # An action that the student did not choose can only be encouraged (Oh et al., 2018).
        return np.where(self.is_led, np.maximum(targets, self.values), targets)

    @cached_property
    def episodes(self) -> Episodes:
        """Lane 0's first, in time order. Carried episodes are listed once they finish."""
        endings = self.endings.at(self._order)
        # The list refers to a copy. A circle back to this rollout would delay freeing its arrays.
        rollout = copy.copy(self)
        has_all_steps = self.earlier is not None or not self.settings.carry_episodes
        steps = (lambda: rollout.by_episode()[1]) if has_all_steps else None
        return Episodes.recorded(endings, steps, rollout._episode_objects)

    def by_episode(self, names: Iterable[str] = ("rewards", "values")) -> tuple[Endings, Steps]:
        """Give what `episodes` gives, but as arrays.

        Args:
            names: Which of `rewards`, `values`, `logits` and `actions` to gather.

        Returns:
            The endings in the order of `episodes`, and their steps end to end. The steps also have
            `targets`, worked out as if no rollout had ended within an episode.
        """
        ended = self.endings.at(self._order)
        lengths, columns = steps = self._gathered(ended.lanes, ended.steps, ended.lengths, names)
        finals = self._bootstraps[ended.steps, ended.lanes]
        columns["targets"] = episode_targets(
            columns["rewards"], columns["values"], lengths.cumsum(), finals, *self._decays
        )
        return ended, steps

    def unfinished(self, lengths: np.ndarray) -> Steps:
        """Gather the episodes that go on, for the next rollout's `earlier`.

        Args:
            lengths: (N,) how many steps each lane's episode has had.

        Returns:
            All those steps, lane 0's first.
        """
        last_steps = np.full(len(lengths), len(self.starts) - 1)
        return self._gathered(np.arange(len(lengths)), last_steps, lengths, self._per_step)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.lexsort((self.endings.steps, self.endings.lanes))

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
    def _per_step(self) -> dict[str, np.ndarray]:
        own = {name: getattr(self, name) for name in ("rewards", "values", "logits", "actions")}
        return own | {_OBSERVATION + name: array for name, array in self.observations.items()}

    def _gathered(
        self, lanes: np.ndarray, last_steps: np.ndarray, lengths: np.ndarray, names: Iterable[str]
    ) -> Steps:
        """The steps of the episodes of these lengths that run up to these places."""
        height, width = self.starts.shape
        carried, earlier = self.earlier or Steps(np.zeros(width, np.int64), {})
        lengths = np.minimum(lengths, last_steps + 1 + carried[lanes])
        # Times before 0 lie in `earlier`, whose rows follow this rollout's.
        times = np.arange(lengths.sum()) + (last_steps + 1 - lengths.cumsum()).repeat(lengths)
        lanes = lanes.repeat(lengths)
        before = height * width + carried.cumsum()[lanes] + times
        rows, columns = np.where(times >= 0, times * width + lanes, before), {}
        for name in names:
            flat = self._per_step[name].reshape(height * width, *self._per_step[name].shape[2:])
            columns[name] = (np.concatenate([flat, earlier[name]]) if earlier else flat).take(
                rows, 0
            )
        return Steps(lengths, columns)

    def _episode_objects(self) -> list[Episode]:
        ended = self.endings.at(self._order)
        columns = (ended.returns, ended.lengths, ended.solved, ended.finished)
        rows = zip(
            ended.levels,
            self._traces(),
            *(one.tolist() for one in (*columns, ended.lanes, ended.steps, ended.ids)),
            (~np.isnan(ended.outcomes)).tolist(),
            strict=True,
        )
        return [
            Episode(level, total, length, won, done, trace, lane, step, known or None, judged)
            for level, trace, total, length, won, done, lane, step, known, judged in rows
        ]

    def _traces(self) -> list[Trace | None]:
        if self.earlier is None:
            return [None] * len(self._order)
        ended, (lengths, columns) = self.by_episode(self._per_step)
        places = ended.steps, ended.lanes
        finals = self._bootstraps[places].tolist()
        cut_offs = (self.final_values[places] * (self.ends[places] == CUT_OFF)).tolist()
        traces: list[Trace | None] = []
        for index, stop in enumerate(lengths.cumsum().tolist()):
            own = {name: column[stop - lengths[index] : stop] for name, column in columns.items()}
            observations = {
                name: np.concatenate(
                    [own.pop(_OBSERVATION + name), lasts[self._order[index], None]]
                )
                for name, lasts in self.last_observations.items()
            }
            trace = Trace(
                **own,
                gamma=self.settings.gamma,
                final_value=finals[index],
                cut_off_value=cut_offs[index],
                gae_lambda=self.settings.gae_lambda,
                observations=observations or None,
            )
            traces.append(trace)
        return traces
