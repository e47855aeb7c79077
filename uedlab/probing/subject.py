"""The policy under a probe, in its environment: a run's, Stable-Baselines3's, or a function."""

import math
import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from uedlab.algos.play_levels import play_levels
from uedlab.algos.policies import FunctionPolicy, LanePolicy, Sb3Policy
from uedlab.arguments import LevelSettings
from uedlab.envs.conversion import Conversion
from uedlab.envs.ranges.domain import RangeDomain
from uedlab.envs.vector import Levels, Observations
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.trials import file_trials, id_trials, settings_for
from uedlab.models.network import Network
from uedlab.probing import ProbeSettings
from uedlab.probing.clock import Clock, OutOfTime, Timed, with_timed_envs
from uedlab.runs.folder import RunFolder, evenly_spaced
from uedlab.runs.policy import Policy, load_policy
from uedlab.samplers.base import LevelMaker
from uedlab.util.errors import UserError
from uedlab.util.files import expand
from uedlab.util.plugins import require_arguments
from uedlab.util.sections import Settings
from uedlab.util.seeding import stream

_LANES = 1024
_SLOW_LANES = 64
_MOST_ARCHIVES = 3
# Random levels are drawn in blocks that double from the first size to the last.
_FIRST_BLOCK = 16
_LAST_BLOCK = 8192
# Of a budget, the most that trying out the ranges may take, and that one step of all lanes may.
_SHARE_FOR_RANGES = 0.25
_SHARE_FOR_A_STEP = 0.01
# The pace counts one more episode of this length, since the first few may all have ended early.
_LONG_EPISODE = 300


class Episodes(NamedTuple):
    """Both are (levels, episodes). A failure is 1, a success 0, and no verdict NaN."""

    returns: np.ndarray
    failures: np.ndarray


class _Checked(LanePolicy):
    """A user's policy, whose errors and impossible actions end in a clear message."""

    def __init__(self, policy: LanePolicy, action_space: spaces.Space) -> None:
        self._policy = policy
        self._space = action_space

    def act(
        self, observations: Observations, starts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        space = self._space
        try:
            chosen = self._policy.act(observations, starts, rng)
            actions = np.array(chosen, float).reshape(len(starts), *space.shape or ())
        except Exception as error:  # a user's code may raise anything
            raise UserError(
                f"the policy gave no action in {space}: {type(error).__name__}: {error}"
            ) from error
        if not isinstance(space, spaces.Box):
            for action in np.unique(actions, axis=0):
                if (action % 1).any() or not space.contains(action.astype(space.dtype)):
                    raise UserError(
                        f"the policy gave the action {action}, which is not in {space}."
                    )
        return actions.astype(space.dtype)


class Subject:
    """Checks everything on creation.

    Attributes:
        policy: A run's network, or any other policy.
        run: The run's folder, if the policy is one's.
        others: By name, more students that might win a level.
        is_judged: Whether episodes can be told to be failures, as far as is known yet.
        episodes: How many it has played.
        clock: What ends its play early, with `OutOfTime`.
        has_untried_ranges: Whether the time was too short to try `--level_ranges` out in full.
        seconds_per_step: The pace that `note_pace` last saw.
    """

    def __init__(self, policy: Any, options: ProbeSettings, clock: Clock | None = None) -> None:
        self.options = options
        self.clock = clock or Clock()
        self.run = None
        self.episodes = 0
        self.has_untried_ranges = False
        self.seconds_per_step = 0.0
        self._paced_steps = _LONG_EPISODE
        self._paced_episodes = 1
        if isinstance(policy, str | os.PathLike):
            self.run = RunFolder.found(os.fspath(policy), options.base_path)
            policy = load_policy(self.run.path, options.model_tar)
        is_ours = isinstance(policy, Policy)
        if not (is_ours or options.env_name):
            raise UserError("give env_name beside a policy that is not a uedlab run.")
        own: Any = policy.settings if is_ours else {"env_name": options.env_name}
        env_id = options.env_name or own["env_name"]
        changes = EvalSettings(**options.model_dump(include={*options.blocks, "allow_idle_ranges"}))
        settings = settings_for(
            env_id, Settings({**own, "num_workers": options.num_workers}), changes
        )
        [self.trial] = id_trials([env_id], settings)
        domain = self.trial.domain
        if self.clock.budget < math.inf:
            domain = with_timed_envs(domain, self.clock)
        self.domain = domain
        if options.level_ranges and isinstance(domain, RangeDomain):
            self._try_ranges(domain)
        self.policy: Network | LanePolicy = policy.network if is_ours else self._outside(policy)
        self.trial.check(self.policy)
        # Asking the domain may take thousands of steps, so under a budget the survey finds out.
        asks_domain = self.clock.budget == math.inf or options.max_failure_rate is not None
        self.is_judged = (
            options.fail_below is not None
            or not domain.dense_rewards
            or (is_ours and policy.judged_id == env_id)
            or (asks_domain and domain.has("solved"))
        )
        if options.max_failure_rate is not None and not self.is_judged:
            raise UserError(f"--max_failure_rate needs --fail_below: {env_id} has no success test.")
        self._files = file_trials(expand(options.levels), domain) if options.levels else []
        if len({trial.level.shape for trial in self._files if trial.level is not None}) > 1:
            raise UserError("--levels: a probe needs levels of one size.")
        if self._files:
            self.domain = self._files[0].domain
        self.rng = stream(options.seed, "probe")
        vetting = LevelSettings(solvable_only=domain.has("solvable"))
        self.maker = LevelMaker(self.domain, self.rng, vetting)
        self.others = self._others()

    def _try_ranges(self, domain: RangeDomain) -> None:
        is_timed = self.clock.budget < math.inf
        for_play = (1 - _SHARE_FOR_RANGES) * self.clock.left if is_timed else 0
        try:
            with self.clock.reserving(for_play):
                domain.try_ranges()
        except OutOfTime:
            self.has_untried_ranges = True

    def _outside(self, policy: Any) -> LanePolicy:
        if not hasattr(policy, "predict"):
            require_arguments(policy, "a policy that is no run or SB3 model", "observation")
        elif not hasattr(policy, "get_vec_normalize_env") or hasattr(policy.policy, "lstm_actor"):
            raise UserError(
                f"{type(policy).__name__} is no Stable-Baselines3 model without memory."
            )
        with closing(self.domain.make_env(1)) as env:
            conversion = self.domain.conversion or Conversion(
                env.observation_space, env.action_space
            )
            if conversion.action_parts != [env.action_space]:
                raise UserError("only a uedlab run can be probed where actions are nested.")
        if hasattr(policy, "predict"):
            return _Checked(Sb3Policy(policy, self.options.deterministic), env.action_space)
        return _Checked(FunctionPolicy(policy, env.observation_space), env.action_space)

    def _others(self) -> dict[str, Network]:
        found = {}
        if self.options.reference:
            path = RunFolder.found(self.options.reference, self.options.base_path).path
            found[f"the run {path.name}"] = load_policy(path).network
            self.trial.check(found[f"the run {path.name}"])
        if self.run and (names := list(self.run.archives().values())):
            for name in evenly_spaced(names, _MOST_ARCHIVES):
                found[f"the checkpoint {name}"] = load_policy(self.run.path, name).network
        return found

    def blocks_of_levels(self, count: int) -> Iterator[Levels]:
        """`count` levels in all, of which any first few are a fair sample.

        They are the user's files, or else random levels that a solver vets if there is one.
        """
        if self._files:
            yield self._given_levels(count)
            return
        drawn = 0
        while drawn < count:
            size = min(max(drawn, _FIRST_BLOCK), _LAST_BLOCK, count - drawn)
            yield self.maker.sample(size)
            drawn += size

    def _given_levels(self, count: int) -> Levels:
        """The files take turns in a random order, and so do the levels within a file."""
        turns = math.ceil(count / len(self._files))
        seed = int(self.rng.integers(2**31))
        by_file = []
        for index in self.rng.permutation(len(self._files)):
            file = self._files[index]
            size = 1 if file.several is None else len(file.several)
            levels = file.levels(size * math.ceil(turns / size), seed)
            by_file.append(self.rng.permutation(levels)[:turns])
        in_turn = np.stack(by_file, axis=1)
        return in_turn.reshape(-1, *in_turn.shape[2:])[:count]

    def make_env(self, lanes: int) -> Timed:
        """An env that raises `OutOfTime` once the clock says so."""
        self.clock.check()
        env = self.domain.make_env(lanes)
        return env if isinstance(env, Timed) else Timed(env, self.clock)

    def lanes_for(self, episodes: int) -> int:
        """How many lanes play them. No step can be cut short, so a budget may allow only few."""
        lanes = min(episodes, _SLOW_LANES if self.domain.is_slow_to_test else _LANES)
        while lanes > 1 and lanes * self.seconds_per_step > _SHARE_FOR_A_STEP * self.clock.budget:
            lanes //= 2
        return lanes

    def note_pace(self, episodes: int, steps: int, seconds: float) -> None:
        """Count a batch of episodes that was played without `play`, and learn the pace from it."""
        self.episodes += episodes
        self._paced_episodes += episodes
        self._paced_steps += steps
        self.seconds_per_step = seconds / steps

    def episodes_in(self, seconds: float) -> int:
        """How many episodes should fit in this time, at the pace that `note_pace` last saw."""
        length = self._paced_steps / self._paced_episodes
        return int(seconds / max(self.seconds_per_step * length, 1e-9))

    def with_fresh_luck(self, levels: Levels, episodes: int) -> Levels:
        """Each level so many times over, with whatever is no part of its identity drawn anew."""
        domain = self.domain
        each = domain.reload(levels.repeat(episodes, axis=0), self.rng)
        each = domain.with_new_luck(each, self.rng)
        if isinstance(domain, RangeDomain) and not domain.is_only_a_seed:
            each[:, -1] = self.rng.integers(2**32, size=len(each))
        return each

    def play(self, levels: Levels, episodes: int = 1, network: Network | None = None) -> Episodes:
        """Fresh episodes. If there are several on a level, each has new luck."""
        each = self.with_fresh_luck(levels, episodes) if episodes > 1 else levels
        rng = None if self.options.deterministic else self.rng
        with closing(self.make_env(self.lanes_for(len(each)))) as env:
            played = play_levels(network or self.policy, env, each, rng)
        self.episodes += len(each)
        failures = self.failures_among(played.returns[:, 0], played.reported[:, 0])
        return Episodes(played.returns.reshape(-1, episodes), failures.reshape(-1, episodes))

    def failures_among(self, returns: np.ndarray, reported: np.ndarray) -> np.ndarray:
        """(episodes,) of 1, 0, or NaN where nothing decides."""
        if self.options.fail_below is not None:
            is_low = returns < self.options.fail_below
            return (is_low | self.domain.blew_up(reported)).astype(float)
        outcomes = self.domain.judge_episodes(returns, reported)
        return (outcomes != 1).astype(float) if self.is_judged else np.full(len(returns), np.nan)
