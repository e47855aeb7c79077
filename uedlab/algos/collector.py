"""The one rollout routine, for students and teachers alike."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from uedlab.algos.actor import Actor, Decision, quickest_actor
from uedlab.algos.agent import Agent
from uedlab.algos.rollout import Rollout
from uedlab.algos.tape import Tape, joined
from uedlab.arguments import RolloutSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.envs.wrappers import ClipRewards, Monitor, NormalizeReturns, ScaleRewards
from uedlab.models.network import Network
from uedlab.models.normalizer import NormalizerFeed
from uedlab.native import frozen_weights
from uedlab.samplers.base import LevelSource, next_levels
from uedlab.samplers.episodes import Steps
from uedlab.samplers.starts import BRIEF, RESTORED, Starts, StartSource
from uedlab.util.errors import Diverged, notice
from uedlab.util.ranks import ALONE, Ranks
from uedlab.util.state import Stateful

# A path's continuous action leads if its log-probability is within this much of a typical one's.
_MOST_LOG_PROB_GAP = 30.0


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
        env: The env with all its wrappers, whose rewards are those to learn from.
        normalizer: The wrapper of `--normalize_returns`, or None.
        under_way: Whether the next rollout carries on the lanes' present episodes.
        levels: (lanes, ...) the levels of those episodes.
        level_ids: (lanes,) their ids.
        starting: (lanes,) whether the next step is an episode's first.
        unfinished: By lane, the steps so far of an episode that is being carried.
        has_verdicts: Whether the env has ever judged an episode itself.
        starts: If there are any, some lanes start their episodes from these saved states.
        keeps_traces: Whether an episode that is carried across rollouts has a `trace`.
        keeps_observations: Whether traces have `observations`.
        updates_normalizer: Whether what it sees moves the statistics of `--normalize_observations`.
    """

    saved = (
        "env",
        "under_way",
        "levels",
        "level_ids",
        "observations",
        "hidden_state",
        "starting",
        "has_verdicts",
    )
    keeps_traces = True
    keeps_observations = False
    updates_normalizer = True

    def __init__(
        self,
        env: VectorEnv,
        settings: RolloutSettings,
        domain: Domain | None = None,
        wrap: Callable[[VectorEnv], VectorEnv] = lambda env: env,
        make_actor: Callable[..., Actor] = quickest_actor,
        watchers: Mapping[str, Callable[[VectorEnv], VectorEnv]] | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self.settings = settings
        self._domain = domain
        self._make_actor = make_actor
        self._ranks = ranks

        # The monitor lies inside whatever changes rewards, so that its returns are the true ones.
        self._domain_env = env
        self._monitor = Monitor(wrap(env))
        self.env: VectorEnv = self._monitor
        self._watched: dict[str, VectorEnv] = {}
        for name, watch in (watchers or {}).items():
            self.env = self._watched[name] = watch(self.env)
        self.normalizer: NormalizeReturns | None = None
        if settings.normalize_returns:
            self.env = self.normalizer = NormalizeReturns(self.env)
        elif settings.scale_rewards:
            self.env = ScaleRewards(self.env)
        if settings.clip_reward is not None:
            self.env = ClipRewards(self.env, settings.clip_reward)

        self._lanes = np.arange(self.env.num_lanes)
        self.under_way = False
        self.levels: Levels = np.empty(0)
        self.level_ids = np.empty(0, np.int64)
        self.observations: Observations = {}
        self.hidden_state = torch.empty(0)
        self.starting = np.ones(len(self._lanes), bool)
        self.unfinished = Steps.empty(len(self._lanes))
        self.has_verdicts = False
        self.starts: StartSource | None = None
        # By lane, the first action of a restored episode that the scout leads.
        self._leads: dict[int, np.ndarray] = {}
        self._is_resumed = False

    @property
    def levels_in_play(self) -> np.ndarray:
        """The levels of the episodes that the next rollout carries on."""
        return self.levels if self.under_way else self.levels[:0]

    @frozen_weights()
    def collect(self, agent: Agent, source: LevelSource) -> Rollout:
        """Play `--num_steps` steps in every lane.

        Args:
            agent: Who acts.
            source: A sampler, which gives each new episode its level, or one level for each lane.

        Returns:
            The rollout.
        """
        actor = self._begin(agent.network, source)
        first_levels = self.levels.copy()
        first_hidden_state = actor.hidden_state
        # The tape records each step, and becomes the rollout's arrays at the end.
        tape = Tape(self.settings.num_steps, len(self._lanes))
        # The feed passes observations to the normaliser in batches, which is quicker.
        normalizer = agent.network.normalizer if self.updates_normalizer else None
        feed = NormalizerFeed(normalizer, len(self._lanes), self._ranks) if normalizer else None

        for t in range(self.settings.num_steps):
            tape.extras.append(agent.learner.auxiliary_targets(self._domain_env, self._watched))
            if self.keeps_observations:
                tape.observations.append(actor.seen(self._lanes))
            if feed:
                feed.offer(actor.observations)

            decision = actor.act(agent.rng)
            if self._leads:  # some restored episodes begin with their path's own action
                tape.is_led[t, self._lead(decision, agent.network)] = True
            step = self.env.step(decision.actions)
            tape.add_step(t, self.starting, decision, step)
            actor.observations = step.observations
            self.starting = step.done
            # Some vector envs cannot reset a lane at once, and spend its next step on that.
            is_late = self.env.late_starts() if self.env.resets_together else None

            is_last = t == self.settings.num_steps - 1
            if is_last or np.count_nonzero(self.starting):
                self._bootstrap(tape, t, is_last, step, actor)
                self._end_episodes(tape, t, is_last, source, actor)
            if is_late is not None and is_late.any():
                # These lanes' episodes start only now.
                tape.is_late[t] = is_late
                self.starting = self.starting | is_late
                actor.restart(np.flatnonzero(is_late), {})

        if feed:
            feed.flush()
        self.observations = actor.observations
        self.hidden_state = actor.hidden_state
        self.under_way = self.settings.carry_episodes
        rollout = self._rollout(tape, agent, actor, first_levels, first_hidden_state)
        if self.under_way and self.keeps_traces:
            self.unfinished = rollout.unfinished(self._monitor.lengths)
        agent.count(rollout)
        return rollout

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"unfinished": self.unfinished._asdict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.unfinished = Steps(**state["unfinished"])
        self._is_resumed = True

    def _begin(self, network: Network, source: LevelSource) -> Actor:
        """Have an episode under way in every lane."""
        # This waits until now, since all ranks must ask their envs at once.
        if self._is_resumed and self.under_way and not self.env.has_restored():
            notice("This environment cannot restore its episodes, so those under way start again.")
            self.under_way = False
        self._is_resumed = False

        if self.under_way:
            actor = self._make_actor(network, self.observations, self.hidden_state)
            # An episode from a saved state lasts until its rollout's end at most.
            is_cut_off = self.level_ids == RESTORED
            if self.starts:
                is_overdue = self._monitor.lengths >= self.starts.patience
                is_cut_off |= (self.level_ids == BRIEF) & is_overdue
            lanes = np.flatnonzero(is_cut_off)
        else:
            draw = next_levels(source, self._lanes)
            self.levels = draw.levels.copy()
            self.level_ids = draw.ids.copy()
            self.starting = np.ones(len(self._lanes), bool)
            self.unfinished = Steps.empty(len(self._lanes))
            actor = self._make_actor(network, self.env.reset(self._lanes.copy(), self.levels))
            # A lane can be restored only once it has been reset.
            lanes = self._lanes[: self.starts.num_lanes if self.starts else 0]
        self._leads.clear()
        self.starting[lanes] = True
        self._restart(lanes, source, actor)
        return actor

    def _bootstrap(self, tape: Tape, t: int, is_last: bool, step: Step, actor: Actor) -> None:
        """Keep the last observations of the episodes that could have gone on.

        A time limit or the rollout's end is no part of the task, so the critic's value of that
        observation stands for the rewards that would have followed. The reset would overwrite it.
        """
        if is_last:
            needs_value = ~step.terminated
        elif self.settings.bootstrap_timelimits and np.count_nonzero(step.truncated):
            needs_value = step.truncated & ~step.terminated
        else:
            return
        if needs_value.any():
            tape.needs_value[t] = needs_value
            actor.value_later(np.flatnonzero(needs_value))

    def _end_episodes(
        self, tape: Tape, t: int, is_last: bool, source: LevelSource, actor: Actor
    ) -> None:
        """List the episodes that stop at this step, and start the next ones in their lanes."""
        all_stop = is_last and not self.settings.carry_episodes
        is_ending = np.ones_like(self.starting) if all_stop else self.starting
        (lanes,) = is_ending.nonzero()
        tape.add_endings(t, is_ending, self.levels, self.level_ids, self._monitor)
        if self.keeps_observations:
            tape.add_last_observations(actor.seen(lanes))
        if not all_stop:
            self._restart(lanes, source, actor)

    def _restart(self, lanes: np.ndarray, source: LevelSource, actor: Actor) -> None:
        """Start episodes in these lanes, which are in rising order."""
        if self.starts and len(lanes) and lanes[0] < self.starts.num_lanes:
            count = int(lanes.searchsorted(self.starts.num_lanes))
            self._restore(lanes[:count], self.starts.draw(count), actor)
            lanes = lanes[count:]
        if len(lanes):
            self._choose_levels(lanes, source)
            observations = self.env.reset(lanes, self.levels.take(lanes, axis=0))
            actor.restart(lanes, observations)

    def _choose_levels(self, lanes: np.ndarray, source: LevelSource) -> None:
        if self.starts and self.starts.num_brief_lanes:
            count = int(lanes.searchsorted(self.starts.num_lanes + self.starts.num_brief_lanes))
            if count:
                self.levels[lanes[:count]] = self.starts.fresh_levels(count)
                self.level_ids[lanes[:count]] = BRIEF
            lanes = lanes[count:]
        if len(lanes):
            self.levels[lanes], self.level_ids[lanes] = next_levels(source, lanes)

    def _restore(self, lanes: np.ndarray, starts: Starts, actor: Actor) -> None:
        """Start these lanes' episodes from the scout's saved states."""
        self.levels[lanes] = starts.levels
        self.level_ids[lanes] = RESTORED
        led_lanes = lanes[starts.is_led].tolist()
        self._leads.update(zip(led_lanes, starts.actions[starts.is_led], strict=True))
        # The wrappers see an ordinary reset. Only the env inside them goes to the saved state.
        observations = self.env.reset(lanes, starts.levels)
        is_own, own_lanes = self._ranks.own_among(lanes, len(self._lanes))
        if len(own_lanes):
            snapshots = starts.snapshots[is_own]
            observations |= self._domain_env.restore(own_lanes, snapshots, starts.luck)
        actor.restart(lanes, observations)

    def _lead(self, decision: Decision, network: Network) -> np.ndarray:
        """Put the paths' actions in place of the student's. Returns the lanes where it did."""
        lanes = np.array([*self._leads])
        actions = np.array([*self._leads.values()])
        self._leads.clear()
        if isinstance(self._domain_env.action_space, spaces.Box):
            # Far out in a bell curve's tail, one action would swamp the whole gradient.
            logits = torch.from_numpy(decision.logits[lanes])
            log_probs, entropies = network.distribution.evaluate(logits, torch.from_numpy(actions))
            is_near = (log_probs + entropies).numpy() > -_MOST_LOG_PROB_GAP
            lanes = lanes[is_near]
            actions = actions[is_near]
        decision.actions[lanes] = actions
        return lanes

    def _rollout(
        self,
        tape: Tape,
        agent: Agent,
        actor: Actor,
        first_levels: Levels,
        first_hidden_state: torch.Tensor,
    ) -> Rollout:
        """Turn the finished tape into arrays."""
        _, logits, critic_outputs, actions = zip(*tape.decisions, strict=True)
        values = agent.learner.true_values(np.array(critic_outputs))
        final_values = np.zeros_like(tape.rewards)
        if tape.needs_value.any():
            final_values[tape.needs_value] = agent.learner.true_values(actor.later_values())
        # A step that was only a reset stands alone and earns its value, so it teaches nothing.
        tape.rewards[tape.is_late] = values[tape.is_late]
        if not (np.isfinite(tape.rewards).all() and np.isfinite(self._monitor.returns).all()):
            raise Diverged("a reward is not finite")

        endings, last_observations = tape.endings()
        self.has_verdicts |= not np.isnan(endings.outcomes).all()
        if self._domain:
            endings = endings.judged_by(self._domain, self.has_verdicts)
        has_whole_episodes = self.keeps_traces or not self.settings.carry_episodes
        return Rollout(
            settings=self.settings,
            first_levels=first_levels,
            first_hidden_state=first_hidden_state,
            inputs=tape.inputs(),
            starts=tape.starts,
            logits=np.array(logits),
            actions=np.array(actions),
            values=values,
            rewards=tape.rewards,
            ends=tape.ends(),
            final_values=final_values,
            endings=endings,
            is_led=tape.is_led if tape.is_led.any() else None,
            extras=joined(tape.extras, np.array),
            observations=joined(tape.observations, np.array),
            last_observations=last_observations,
            earlier=self.unfinished if has_whole_episodes else None,
        )
