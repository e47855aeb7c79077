"""The one rollout routine, for students and teachers alike."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch

from uedlab.algos.agent import Agent
from uedlab.algos.all_lanes import AllLanes
from uedlab.algos.returns import CUT_OFF, RUNNING, TERMINATED, TIME_LIMIT
from uedlab.algos.rollout import Endings, Rollout
from uedlab.arguments import RolloutSettings
from uedlab.envs.vector import Levels, Observations, VectorEnv
from uedlab.envs.wrappers import ClipRewards, Monitor, NormalizeReturns
from uedlab.models.frozen import frozen_weights
from uedlab.models.network import Network
from uedlab.util.errors import Diverged, notice
from uedlab.util.ranks import ALONE, Ranks
from uedlab.util.state import Stateful


class LevelSource(Protocol):
    def sample(self, count: int) -> Levels: ...


class Player(Stateful):
    """Plays rollouts in one vector env. Between rollouts it holds the carried episodes."""

    saved = ("env", "under_way", "levels", "observations", "memory", "starting")

    def __init__(
        self,
        env: VectorEnv,
        settings: RolloutSettings,
        solved: Callable[[np.ndarray], np.ndarray],
        ranks: Ranks = ALONE,
        answers: Callable[[], np.ndarray] | None = None,
    ) -> None:
        """With several `ranks`, `env` has this rank's lanes, and so do observations and memory.

        Rollouts record what `answers` gives before each step.
        """
        self.settings, self._solved, self._ranks, self._answers = settings, solved, ranks, answers
        self._monitor = Monitor(AllLanes(env, ranks) if ranks.size > 1 else env)
        self.env: VectorEnv = self._monitor
        if settings.normalize_returns:
            self.env = NormalizeReturns(self.env)
        if settings.clip_reward is not None:
            self.env = ClipRewards(self.env, settings.clip_reward)
        self.under_way = False
        self.levels: Levels = np.empty(0)
        self.observations: Observations = {}
        self.memory = torch.empty(0)
        self.starting = np.ones(self.env.num_lanes, bool)

    @frozen_weights()
    def play(self, agent: Agent, source: LevelSource | Levels) -> Rollout:
        """One rollout. Each episode takes a new level from a sampler; given an array of levels
        instead, each lane repeats its own."""
        network, settings, ranks = agent.network, self.settings, self._ranks
        if not self.under_way:
            self._begin(network, source)
        self.memory = self.memory.to(network.device)
        first_levels, first_state = self.levels.copy(), self.memory
        shape, own = (settings.num_steps, self.env.num_lanes), ranks.own(self.env.num_lanes)
        rewards, final_values = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        ends, starts = np.full(shape, RUNNING, np.uint8), np.zeros(shape, bool)
        inputs, policies, actions, values, endings, answers = [], [], [], [], [], []

        for t in range(settings.num_steps):
            starts[t] = self.starting
            inputs.append(network.inputs(self.observations))
            if self._answers:
                answers.append(self._answers())
            policy, value, self.memory = network.step(inputs[t], self.memory)
            policies.append(ranks.joined(policy.cpu().numpy()))
            values.append(value)
            actions.append(network.distribution.sample(policies[t], agent.rng))
            step = self.env.step(actions[t])
            self.observations, rewards[t], self.starting = (
                step.observations,
                step.rewards,
                step.done,
            )

            is_last = t == settings.num_steps - 1
            if not (is_last or self.starting.any()):
                continue
            if is_last:
                ends[t] = CUT_OFF
            ends[t, step.truncated], ends[t, step.terminated] = TIME_LIMIT, TERMINATED
            if is_last or settings.bootstrap_timelimits:
                self._value_ends(agent, ends[t, own], final_values[t, own])
            everything_ends = is_last and not settings.carry_episodes
            lanes = np.flatnonzero(self.starting | everything_ends)
            endings.append(self._endings(t, lanes))
            if len(lanes) and not everything_ends:
                self._restart(lanes, source)

        if not (np.isfinite(rewards).all() and np.isfinite(self._monitor.returns).all()):
            raise Diverged("a reward is not finite")
        self.under_way = settings.carry_episodes
        rollout = Rollout(
            settings=settings,
            first_levels=first_levels,
            first_state=first_state,
            inputs={name: torch.stack([step[name] for step in inputs]) for name in inputs[0]},
            starts=starts,
            policies=np.stack(policies),
            actions=np.stack(actions),
            values=self._of_all_lanes(agent.learner.true_values(torch.stack(values))),
            rewards=rewards,
            ends=ends,
            final_values=self._of_all_lanes(final_values[:, own]),
            endings=Endings(*map(np.concatenate, zip(*endings, strict=True))),
            answers=torch.as_tensor(np.stack(answers), device=network.device) if answers else None,
        )
        agent.count(rollout)
        return rollout

    def _begin(self, network: Network, source: LevelSource | Levels) -> None:
        lanes = self.env.num_lanes
        self.levels = (source if isinstance(source, np.ndarray) else source.sample(lanes)).copy()
        self.observations = self.env.reset(np.arange(lanes), self.levels)
        self.memory = network.initial_state(lanes // self._ranks.size)
        self.starting = np.ones(lanes, bool)

    def _restart(self, lanes: np.ndarray, source: LevelSource | Levels) -> None:
        if not isinstance(source, np.ndarray):
            self.levels[lanes] = source.sample(len(lanes))
        _, own = self._ranks.own_among(lanes, self.env.num_lanes)
        for name, fresh in self.env.reset(lanes, self.levels[lanes]).items():
            self.observations[name][own] = fresh
        rows = torch.as_tensor(own, device=self.memory.device)
        self.memory = self.memory.index_fill(0, rows, 0)

    def _value_ends(self, agent: Agent, ends: np.ndarray, final_values: np.ndarray) -> None:
        """Value the true last observations of episodes that did not terminate."""
        network, lanes = agent.network, np.flatnonzero(ends >= TIME_LIMIT)
        if len(lanes):
            last = {name: array[lanes] for name, array in self.observations.items()}
            memory = self.memory[torch.as_tensor(lanes, device=self.memory.device)]
            _, values, _ = network.step(network.inputs(last), memory)
            final_values[lanes] = agent.learner.true_values(values)

    def _of_all_lanes(self, per_step: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self._ranks.joined(per_step.T).T)

    def _endings(self, t: int, lanes: np.ndarray) -> Endings:
        returns, finished = self._monitor.returns[lanes], self.starting[lanes]
        return Endings(
            steps=np.full(len(lanes), t),
            lanes=lanes,
            levels=self.levels[lanes],
            returns=returns,
            lengths=self._monitor.lengths[lanes],
            solved=finished & self._solved(returns),
            finished=finished,
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.under_way and not self.env.saves_episodes:
            notice("This environment cannot save episodes, so those under way start again.")
            self.under_way = False
