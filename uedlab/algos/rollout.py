"""T steps of N lanes, and what is derived from them."""

import copy
import math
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
# Among the columns of `Steps`, this stands before an observation's name.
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
    values = values.astype(float)
    goes_on = ends == RUNNING
    last_values = final_values * (ends != TERMINATED)
    next_values = np.where(goes_on, np.roll(values, -1, axis=0), last_values)
    # These start as the one-step errors, and then each takes in the advantage of the next step.
    advantages = rewards + gamma * next_values - values
    decays = gamma * gae_lambda * goes_on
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
        targets = value_targets(
            self.rewards,
            self.values,
            self.ends,
            self._bootstraps,
            self.settings.gamma,
            self._lambda,
        )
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
        endings = self.endings.at(self._order)
        steps = self._gathered(endings.lanes, endings.steps, endings.lengths, names)
        steps.columns["targets"] = episode_targets(
            rewards=steps.columns["rewards"],
            values=steps.columns["values"],
            stops=steps.lengths.cumsum(),
            final_values=self._bootstraps[endings.steps, endings.lanes],
            gamma=self.settings.gamma,
            gae_lambda=self._lambda,
        )
        return endings, steps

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
        """The rows of `endings`, by lane and then by step."""
        return np.lexsort((self.endings.steps, self.endings.lanes))

    @property
    def _lambda(self) -> float:
        """Without GAE, targets are plain discounted returns."""
        return self.settings.gae_lambda if self.settings.use_gae else 1.0

    @cached_property
    def _bootstraps(self) -> np.ndarray:
        """(T, N) the final values that count in the targets, and 0 elsewhere."""
        is_cut_off = self.ends == CUT_OFF
        if self.settings.bootstrap_timelimits:
            return self.final_values * (is_cut_off | (self.ends == TIME_LIMIT))
        counts_cut_offs = self.settings.bootstrap_rollout_end or self.settings.carry_episodes
        return self.final_values * (is_cut_off & counts_cut_offs)

    @cached_property
    def _per_step(self) -> dict[str, np.ndarray]:
        """By name, the (T, N, ...) arrays that a trace is cut from."""
        arrays = {name: getattr(self, name) for name in ("rewards", "values", "logits", "actions")}
        return arrays | {_OBSERVATION + name: rows for name, rows in self.observations.items()}

    def _gathered(
        self, lanes: np.ndarray, last_steps: np.ndarray, lengths: np.ndarray, names: Iterable[str]
    ) -> Steps:
        """The steps of the episodes of these lengths that run up to these places."""
        num_steps, num_lanes = self.starts.shape
        earlier = self.earlier or Steps.empty(num_lanes)
        # Steps that were not kept from an earlier rollout are left out.
        lengths = np.minimum(lengths, last_steps + 1 + earlier.lengths[lanes])

        # The time and the lane of each step that is wanted. Times before 0 lie in `earlier`.
        times = np.arange(lengths.sum()) + (last_steps + 1 - lengths.cumsum()).repeat(lengths)
        lanes = lanes.repeat(lengths)
        # Its row in a table of this rollout's steps, which those of `earlier` follow.
        rows_now = times * num_lanes + lanes
        rows_earlier = num_steps * num_lanes + earlier.lengths.cumsum()[lanes] + times
        rows = np.where(times >= 0, rows_now, rows_earlier)

        columns = {}
        for name in names:
            array = self._per_step[name]
            table = array.reshape(num_steps * num_lanes, *array.shape[2:])
            if earlier.columns:
                table = np.concatenate([table, earlier.columns[name]])
            columns[name] = table.take(rows, axis=0)
        return Steps(lengths, columns)

    def _episode_objects(self) -> list[Episode]:
        endings = self.endings.at(self._order)
        return [
            Episode(
                level=endings.levels[row],
                total_reward=endings.returns.item(row),
                length=endings.lengths.item(row),
                solved=endings.solved.item(row),
                finished=endings.finished.item(row),
                trace=trace,
                lane=endings.lanes.item(row),
                last_step=endings.steps.item(row),
                level_id=endings.ids.item(row) or None,
                judged=not math.isnan(endings.outcomes.item(row)),
            )
            for row, trace in enumerate(self._traces())
        ]

    def _traces(self) -> list[Trace | None]:
        """One for each of `episodes`."""
        if self.earlier is None:
            return [None] * len(self._order)
        endings, steps = self.by_episode(self._per_step)
        places = endings.steps, endings.lanes
        final_values = self._bootstraps[places].tolist()
        cut_off_values = (self.final_values[places] * (self.ends[places] == CUT_OFF)).tolist()

        traces: list[Trace | None] = []
        for index, first in enumerate(steps.firsts.tolist()):
            span = slice(first, first + steps.lengths.item(index))
            columns = {name: column[span] for name, column in steps.columns.items()}
            observations = {}
            for name, last_rows in self.last_observations.items():
                last = last_rows[self._order[index], None]
                observations[name] = np.concatenate([columns.pop(_OBSERVATION + name), last])
            trace = Trace(
                **columns,
                gamma=self.settings.gamma,
                final_value=final_values[index],
                cut_off_value=cut_off_values[index],
                gae_lambda=self.settings.gae_lambda,
                observations=observations or None,
            )
            traces.append(trace)
        return traces
