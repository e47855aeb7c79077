"""The one rollout routine, for students and teachers alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from uedlab.algos.actor import Actor, Decision
from uedlab.algos.agent import Agent
from uedlab.algos.rollout import CUT_OFF, RUNNING, TERMINATED, TIME_LIMIT, Rollout
from uedlab.arguments import RolloutSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper
from uedlab.envs.wrappers import ClipRewards, Monitor, NormalizeReturns, ScaleRewards
from uedlab.models.network import Network
from uedlab.native import frozen_weights
from uedlab.samplers.base import Draw, LevelSource, next_levels
from uedlab.samplers.episodes import Endings, Steps
from uedlab.samplers.starts import RESTORED, Starts, StartSource
from uedlab.util.errors import Diverged, notice
from uedlab.util.ranks import ALONE, Ranks
from uedlab.util.state import Stateful

# Neighbouring steps are alike, so once the statistics have some rows, few steps need add to them.
_NORMALIZER_PERIOD, _FEW_ROWS = 8, 4096
# A path's continuous action leads if its log-probability is within this much of a typical one's.
_LONGEST_TAIL = 30.0


class AllLanes(Wrapper):
    """The lanes of all ranks, so that every collector and sampler sees what one process would.

    Only observations and hidden states stay with their rank.
    """

    def __init__(self, env: VectorEnv, ranks: Ranks) -> None:
        super().__init__(env)
        self._ranks, self.num_lanes = ranks, env.num_lanes * ranks.size

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        own, local = self._ranks.own_among(lanes, self.num_lanes)
        return self.env.reset(local, levels[own]) if len(local) else {}

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions[self._ranks.own(self.num_lanes)])
        rewards, terminated, truncated = self._ranks.joined(np.column_stack(step[1:])).T
        return Step(step.observations, rewards, terminated > 0, truncated > 0)

    def late_starts(self) -> np.ndarray | None:
        own = self.env.late_starts()
        return None if own is None else self._ranks.joined(own.astype(float)) > 0

    def has_restored(self) -> bool:
        return all(self._ranks.each(super().has_restored()))

    def reported_successes(self) -> np.ndarray | None:
        own = self.env.reported_successes()
        return self._ranks.joined(
            np.full(self.env.num_lanes, np.nan if own is None else own, float)
        )


class AllLanesActor(Actor):
    def __init__(
        self,
        ranks: Ranks,
        network: Network,
        observations: Observations,
        hidden_state: Tensor | None = None,
    ) -> None:
        super().__init__(network, observations, hidden_state)
        self._ranks = ranks
        self._lanes_aside: list[np.ndarray] = []

    def restart(self, lanes: np.ndarray, observations: Observations) -> None:
        super().restart(self._local(lanes), observations)

    def took(self, actions: np.ndarray) -> None:
        super().took(actions[self._ranks.own(len(actions))])

    def seen(self, lanes: np.ndarray) -> Observations:
        return {name: self._ranks.joined(rows)[lanes] for name, rows in self.observations.items()}

    def set_aside(self, lanes: np.ndarray) -> None:
        super().set_aside(self._local(lanes))
        self._lanes_aside.append(lanes)

    def values_set_aside(self) -> np.ndarray:
        lanes, self._lanes_aside = np.concatenate(self._lanes_aside), []
        owners = lanes // len(self.hidden_state)
        values = np.zeros((1, len(lanes)), np.float32)
        values[0, owners == self._ranks.rank] = super().values_set_aside()
        return self._ranks.joined(values)[owners, np.arange(len(lanes))]

    def forward(self) -> tuple[dict[str, Tensor], np.ndarray, np.ndarray]:
        inputs, logits, values = super().forward()
        both = self._ranks.joined(np.column_stack([logits, values]))
        return inputs, both[:, :-1].copy(), both[:, -1].copy()

    def _local(self, lanes: np.ndarray) -> np.ndarray:
        return self._ranks.own_among(lanes, len(self.hidden_state) * self._ranks.size)[1]


@dataclass
class _Tape:
    """A rollout as it is being collected. The arrays are (T, N); the lists grow step by step."""

    starts: np.ndarray
    rewards: np.ndarray
    ends: np.ndarray
    final_values: np.ndarray
    is_valued: np.ndarray
    is_led: np.ndarray
    decisions: list[Decision] = field(default_factory=list)
    extras: list[dict[str, np.ndarray]] = field(default_factory=list)
    endings: list[Endings] = field(default_factory=list)
    observations: list[Observations] = field(default_factory=list)
    last_observations: list[Observations] = field(default_factory=list)

    @classmethod
    def blank(cls, *shape: int) -> "_Tape":
        rewards, final_values = np.zeros((2, *shape), np.float32)
        starts, is_valued, is_led = np.zeros((3, *shape), bool)
        ends = np.full(shape, RUNNING, np.uint8)
        return cls(starts, rewards, ends, final_values, is_valued, is_led)


class Collector(Stateful):
    """Collects rollouts in one vector env. Between rollouts it holds the carried episodes.

    Args:
        env: The domain's own env.
        settings: The rollouts' length, and how their rewards and targets are made.
        domain: It judges success. A teacher's episodes have none.
        wrap: Puts any wrappers around `env` that must lie inside the monitor.
        make_actor: Takes `Actor`'s arguments.
        watchers: By an auxiliary loss's name, a wrapper that its `targets` gets in place of `env`.
        ranks: The processes that share the lanes.

    Attributes:
        starts: If there are any, some lanes start their episodes from these saved states.
        keeps_traces: Whether an episode that is carried across rollouts has a `trace`.
        keeps_observations: Whether traces have `observations`.
        updates_normalizer: Whether what it sees moves the statistics of `--normalize_observations`.
    """

    saved = (
        *("env", "under_way", "levels", "level_ids"),
        *("observations", "hidden_state", "starting", "has_verdicts"),
    )
    keeps_traces, keeps_observations, updates_normalizer = True, False, True

    def __init__(
        self,
        env: VectorEnv,
        settings: RolloutSettings,
        domain: Domain | None = None,
        wrap: Callable[[VectorEnv], VectorEnv] = lambda env: env,
        make_actor: Callable[..., Actor] = Actor,
        watchers: Mapping[str, Callable[[VectorEnv], VectorEnv]] | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self._ranks = ranks
        self.starts: StartSource | None = None
        # By lane, the first action of a restored episode that is led.
        self._leads: dict[int, np.ndarray] = {}
        self.settings, self._domain, self._make_actor = settings, domain, make_actor
        self._domain_env, self._monitor = env, Monitor(wrap(env))
        self.env: VectorEnv = self._monitor
        self._watched: dict[str, VectorEnv] = {}
        for name, watch in (watchers or {}).items():
            self.env = self._watched[name] = watch(self.env)
        self.normalizer = NormalizeReturns(self.env) if settings.normalize_returns else None
        self.env = self.normalizer or self.env
        if settings.scale_rewards and not settings.normalize_returns:
            self.env = ScaleRewards(self.env)
        if settings.clip_reward is not None:
            self.env = ClipRewards(self.env, settings.clip_reward)
        self._lanes = np.arange(self.env.num_lanes)
        self.under_way = self.has_verdicts = self._is_resumed = False
        self.levels, self.level_ids = Draw.of(np.empty(0))
        self.observations: Observations = {}
        self.hidden_state = torch.empty(0)
        self.starting = np.ones(len(self._lanes), bool)
        # By lane, the steps so far of an episode that is being carried.
        self.unfinished = self._no_steps = Steps(np.zeros(len(self._lanes), np.int64), {})

    @property
    def levels_in_play(self) -> np.ndarray:
        """The levels of the episodes that the next rollout carries on."""
        return self.levels if self.under_way else self.levels[:0]

    @frozen_weights()
    def collect(self, agent: Agent, source: LevelSource) -> Rollout:
        """One rollout. A sampler gives each new episode its level; an array has one per lane."""
        settings, last = self.settings, self.settings.num_steps - 1
        actor, tape = self._begin(agent, source), _Tape.blank(last + 1, len(self._lanes))
        first_levels, first_hidden_state = self.levels.copy(), actor.hidden_state
        normalizer = agent.network.normalizer if self.updates_normalizer else None

        for t in range(settings.num_steps):
            tape.starts[t] = self.starting
            tape.extras.append(agent.learner.auxiliary_targets(self._domain_env, self._watched))
            if self.keeps_observations:
                tape.observations.append(actor.seen(self._lanes))

            if normalizer and (t % _NORMALIZER_PERIOD == 0 or normalizer.count < _FEW_ROWS):
                normalizer.update(actor.observations, agent.learner.ranks)
            tape.decisions.append(decision := actor.act(agent.rng))
            if self._leads:
                self._lead(tape, t, decision, agent.network)
            step = self.env.step(decision.actions)
            actor.observations, tape.rewards[t] = step.observations, step.rewards
            self.starting = step.done
            late = self.env.late_starts() if self.env.resets_together else None

            if t == last or np.count_nonzero(self.starting):
                self._bootstrap(tape, t, step, actor)
                cut_off = t == last and not settings.carry_episodes
                lanes = np.flatnonzero(self.starting | cut_off)
                self._note_endings(tape, t, lanes[self.level_ids[lanes] != RESTORED], actor)
                if len(lanes) and not cut_off:
                    self._restart(lanes, source, actor)
            if late is not None and late.any():
                self._skip(tape, t, late, actor, agent)

        if tape.is_valued.any():
            tape.final_values[tape.is_valued] = agent.learner.true_values(actor.values_set_aside())
        self.observations, self.hidden_state = actor.observations, actor.hidden_state
        return self._finish(tape, agent, first_levels, first_hidden_state)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"unfinished": self.unfinished._asdict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.unfinished = Steps(**state["unfinished"])
        self._is_resumed = True

    def _begin(self, agent: Agent, source: LevelSource) -> Actor:
        # Only now, since all ranks must be asked at once.
        if self._is_resumed and self.under_way and not self.env.has_restored():
            notice("This environment cannot restore its episodes, so those under way start again.")
            self.under_way = False
        self._is_resumed = False
        if self.under_way:
            actor = self._make_actor(agent.network, self.observations, self.hidden_state)
            cut = np.flatnonzero(self.level_ids == RESTORED)
        else:
            self.levels, self.level_ids = map(np.copy, next_levels(source, self._lanes))
            self.starting = np.ones(len(self._lanes), bool)
            self.unfinished = self._no_steps
            actor = self._make_actor(agent.network, self.env.reset(self._lanes.copy(), self.levels))
            cut = self._lanes[: self.starts.num_lanes if self.starts else 0]
        self._leads.clear()
        if len(cut):
            self.starting[cut] = True
            self._restart(cut, source, actor)
        return actor

    def _restart(self, lanes: np.ndarray, source: LevelSource, actor: Actor) -> None:
        if self.starts and lanes[0] < self.starts.num_lanes:
            is_restored = lanes < self.starts.num_lanes
            self._restore(lanes[is_restored], self.starts.draw(int(is_restored.sum())), actor)
            lanes = lanes[~is_restored]
        if len(lanes):
            self.levels[lanes], self.level_ids[lanes] = next_levels(source, lanes)
            actor.restart(lanes, self.env.reset(lanes, self.levels[lanes]))

    def _restore(self, lanes: np.ndarray, starts: Starts, actor: Actor) -> None:
        self.levels[lanes] = starts.levels
        self.level_ids[lanes] = RESTORED
        led = starts.is_led
        self._leads.update(zip(lanes[led].tolist(), starts.actions[led], strict=True))
        # The wrappers see an ordinary reset. Only the env inside them goes to the saved state.
        observations = self.env.reset(lanes, starts.levels)
        is_own, own_lanes = self._ranks.own_among(lanes, len(self._lanes))
        if len(own_lanes):
            snapshots = starts.snapshots[is_own]
            observations |= self._domain_env.restore(own_lanes, snapshots, starts.luck)
        actor.restart(lanes, observations)

    def _lead(self, tape: _Tape, t: int, decision: Decision, network: Network) -> None:
        """Put the paths' actions in place of the student's."""
        lanes = np.array([*self._leads])
        actions = np.array([*self._leads.values()])
        self._leads.clear()
        if isinstance(self._domain_env.action_space, spaces.Box):
            # Far out in a bell curve's tail, one action would swamp the whole gradient.
            logits = torch.from_numpy(decision.logits[lanes])
            log_probs, entropies = network.distribution.evaluate(logits, torch.from_numpy(actions))
            is_near = (log_probs + entropies).numpy() > -_LONGEST_TAIL
            lanes, actions = lanes[is_near], actions[is_near]
        decision.actions[lanes] = actions
        tape.is_led[t, lanes] = True

    def _skip(self, tape: _Tape, t: int, late: np.ndarray, actor: Actor, agent: Agent) -> None:
        """A step that was only a reset stands alone and earns its value, so it teaches nothing."""
        values = agent.learner.true_values(tape.decisions[-1].values)
        tape.rewards[t, late], tape.ends[t, late] = values[late], TERMINATED
        self.starting = self.starting | late
        actor.restart(np.flatnonzero(late), {})

    def _bootstrap(self, tape: _Tape, t: int, step: Step, actor: Actor) -> None:
        """Note how lanes end, and keep the true last observations of those that could go on."""
        ends = tape.ends[t]
        if is_last := t == len(tape.ends) - 1:
            ends[:] = CUT_OFF
        ends[step.truncated], ends[step.terminated] = TIME_LIMIT, TERMINATED
        needs_values = is_last or self.settings.bootstrap_timelimits
        if needs_values and len(lanes := np.flatnonzero(ends >= TIME_LIMIT)):
            tape.is_valued[t, lanes] = True
            actor.set_aside(lanes)

    def _note_endings(self, tape: _Tape, t: int, lanes: np.ndarray, actor: Actor) -> None:
        reported = self._monitor.reported_successes()
        tape.endings.append(
            Endings(
                steps=np.full(len(lanes), t),
                lanes=lanes,
                levels=self.levels[lanes],
                returns=self._monitor.returns[lanes],
                lengths=self._monitor.lengths[lanes],
                solved=np.zeros(len(lanes), bool),
                finished=self.starting[lanes],
                ids=self.level_ids[lanes],
                outcomes=np.full(len(lanes), np.nan if reported is None else reported[lanes]),
            )
        )
        if self.keeps_observations:
            tape.last_observations.append(actor.seen(lanes))

    def _finish(
        self, tape: _Tape, agent: Agent, first_levels: np.ndarray, first_hidden_state: torch.Tensor
    ) -> Rollout:
        if not (np.isfinite(tape.rewards).all() and np.isfinite(self._monitor.returns).all()):
            raise Diverged("a reward is not finite")
        inputs, logits, values, actions = zip(*tape.decisions, strict=True)
        endings = Endings(*map(np.concatenate, zip(*tape.endings, strict=True)))
        self.under_way = self.settings.carry_episodes
        self.has_verdicts |= not np.isnan(endings.outcomes).all()
        rollout = Rollout(
            settings=self.settings,
            first_levels=first_levels,
            first_hidden_state=first_hidden_state,
            inputs=_joined(inputs, torch.stack),
            starts=tape.starts,
            logits=np.stack(logits),
            actions=np.stack(actions),
            values=agent.learner.true_values(np.stack(values)),
            rewards=tape.rewards,
            ends=tape.ends,
            final_values=tape.final_values,
            endings=endings.judged_by(self._domain, self.has_verdicts) if self._domain else endings,
            is_led=tape.is_led if tape.is_led.any() else None,
            extras=_joined(tape.extras, np.stack),
            observations=_joined(tape.observations, np.stack),
            last_observations=_joined(tape.last_observations, np.concatenate),
            earlier=self.unfinished if self.keeps_traces or not self.under_way else None,
        )
        if self.under_way and self.keeps_traces:
            self.unfinished = rollout.unfinished(self._monitor.lengths)
        agent.count(rollout)
        return rollout


def _joined(parts: Any, join: Callable[[list[Any]], Any]) -> dict[str, Any]:
    return {name: join([part[name] for part in parts]) for name in parts[0]} if parts else {}
