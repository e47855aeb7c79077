"""Numbered attempts. Each depends on the seed and its number alone, whichever worker plays it."""

import io
import os
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from uedlab.algos.policies import LanePolicy
from uedlab.arguments import LevelSettings
from uedlab.demos.environment import domain_in_process, environment_for
from uedlab.demos.episodes import Demonstration, Description
from uedlab.demos.experts.base import Noisy
from uedlab.demos.experts.choosing import HUMAN, Choice, choose
from uedlab.demos.experts.keyboard import Person
from uedlab.demos.fingerprints import digest, of_function
from uedlab.demos.settings import ExpertSettings, HandSettings, PlaySettings, load_named_plugins
from uedlab.envs.registry import default_env_id
from uedlab.envs.vector import VectorEnv
from uedlab.envs.wrappers import Watch
from uedlab.evaluation.trials import file_trials
from uedlab.native import frozen_weights
from uedlab.runs.folder import RunFolder
from uedlab.samplers.base import LevelMaker
from uedlab.training.stored_levels import stored_levels
from uedlab.util.cores import own_cores
from uedlab.util.errors import UserError, warn
from uedlab.util.files import expand
from uedlab.util.plugins import import_path
from uedlab.util.sections import build
from uedlab.util.seeding import stream
from uedlab.util.workers import InProcess, Worker

_ONLY_LANE = np.zeros(1, np.int64)


def play_episode(
    env: VectorEnv, expert: LanePolicy, level: np.ndarray, rng: np.random.Generator
) -> Demonstration:
    """Play one episode. `--play_function` takes the same arguments.

    Args:
        env: An env of one lane.
        expert: Its `act(observations, starts, rng)` chooses each action, which is clipped to the
            bounds of a Box.
        level: The level to reset to.
        rng: For all of the expert's random choices.

    Returns:
        The episode, with T + 1 observations for T actions.
    """
    space = env.action_space
    seen = [env.reset(_ONLY_LANE, level[None])]
    actions: list[np.ndarray] = []
    outcomes: list[Any] = []
    while not (outcomes and outcomes[-1].done[0]):
        action = expert.act(seen[-1], np.array([not actions]), rng)
        if isinstance(space, spaces.Box):
            action = action.reshape(1, *space.shape).clip(space.low, space.high)
            action = action if space.dtype.kind == "f" else action.round()
        actions.append(action.astype(space.dtype).reshape(1, *space.shape or ()))
        outcomes.append(env.step(actions[-1]))
        seen.append(outcomes[-1].observations)
    observations = {
        name: np.concatenate([observation[name] for observation in seen])
        for name in env.observation_space
    }
    rewards, terminated, truncated = map(np.concatenate, list(zip(*outcomes, strict=True))[1:])
    return Demonstration(observations, np.concatenate(actions), rewards, terminated, truncated)


class Attempt(NamedTuple):
    number: int
    episode: Demonstration
    # What was printed meanwhile.
    messages: str
    # The steps at which the oracle saw no way, and acted at random.
    guesses: int


class Game:
    """An expert, an environment and a source of levels. Making one checks that they fit."""

    def __init__(
        self,
        options: PlaySettings,
        objects: Mapping[str, Any],
        given: Mapping[str, Any],
        frames: bool,
    ) -> None:
        """`objects` may hold a Python `expert` or `play_function`; `given` are a domain's flags."""
        self.options = options
        self.frames = frames
        source = objects.get("expert") or options.expert
        if source is None:
            raise UserError("give --expert: a run, a model file, a name, oracle, random or human.")
        if source == HUMAN:
            self.choice = Choice(HUMAN, HUMAN, partial(Person, options.keys, options.fps))
        else:
            self.choice = choose(source, options, options.log_dir)
            for name in {"keys", "fps"} & options.model_fields_set:
                warn(f"--{name} has no effect without --expert {HUMAN}.")
        for name in sorted(ExpertSettings.model_fields.keys() - {"expert", *self.choice.follows}):
            if getattr(options, name) != ExpertSettings.model_fields[name].default:
                warn(f"--{name} has no effect on the expert {self.choice.name}.")
        self.play = import_path(
            objects.get("play_function") or options.play_function or play_episode
        )
        inherited = self.choice.environment
        self.levels = None
        if options.buffer:
            theirs, stored = stored_levels(RunFolder.found(options.buffer, options.log_dir))
            inherited = inherited if "env_name" in inherited else {**theirs.settings, **inherited}
            self.levels = np.stack([entry.level for entry in stored])
        self.environment = environment_for(options.env_name, given, inherited)
        self.domain = domain = domain_in_process(self.environment)
        if options.buffer and type(theirs) is not type(domain):
            raise UserError(f"--buffer holds levels of {theirs.env_id}, not of {domain.env_id}.")
        missing = domain.missing_data()
        if missing:
            raise UserError(f"cannot play {domain.env_id}: {missing}.")
        with closing(_Seat(self)) as seat:
            self.description = Description(
                seat.env.observation_space, seat.env.action_space, self.environment
            )
            seat.check()

    @property
    def fingerprints(self) -> dict[str, str]:
        """Of what the flags of these names stand for."""
        return {
            "expert": self.choice.fingerprint,
            "buffer": digest(self.levels),
            "play_function": "ours" if self.play is play_episode else of_function(self.play),
        }

    def attempts(self, numbers: Sequence[int]) -> Generator[Attempt, None, None]:
        """In order. Close it to stop the workers."""
        count = min(self.options.num_workers or own_cores(), len(numbers))
        count = min(count, 1) if self.choice.name == HUMAN else count
        with ExitStack() as stack:
            kind = Worker if count > 1 else InProcess
            workers = [
                stack.enter_context(closing(kind(partial(_Seat, self), seat)))
                for seat in range(count)
            ]
            # A worker has its next attempt waiting; this process plays only what is asked for.
            ahead = 2 * count if count > 1 else 1
            waiting = deque[Worker | InProcess]()
            for place, number in enumerate(numbers):
                waiting.append(workers[place % count])
                waiting[-1].send("attempt", (number,))
                if len(waiting) == ahead:
                    yield waiting.popleft().receive()
            while waiting:
                yield waiting.popleft().receive()


class _Seat:
    """One worker's env and its copy of the expert."""

    def __init__(self, game: Game, number: int | None = None) -> None:
        self._game = game
        self._domain = game.domain
        self._pictures: list[np.ndarray] = []
        self.env = self._domain.make_env(1)
        self._expert = game.choice.build(self._domain, self.env)
        if game.options.epsilon:
            self._expert = Noisy(self._expert, self.env.action_space, game.options.epsilon)
        self.env = Watch(self.env, self._pictures.append) if game.frames else self.env
        self._cores: set[int] = set()
        if number is not None:
            torch.set_num_threads(1)
            if game.options.pin_cpus:
                self._cores = os.sched_getaffinity(0)
                os.sched_setaffinity(0, [sorted(self._cores)[number % len(self._cores)]])

    def check(self) -> None:
        if self._game.options.pin_cpus and not hasattr(os, "sched_setaffinity"):
            raise UserError("--pin_cpus needs Linux.")
        if self._game.frames or self._game.choice.name == HUMAN:
            self.env.reset(_ONLY_LANE, self._level(0)[0][None])
            if self.env.render(0) is None:
                raise UserError(f"{self._domain.env_id} cannot draw itself.")

    def _level(self, number: int) -> tuple[np.ndarray, int | None]:
        stored = self._game.levels
        if stored is not None:
            return stored[number % len(stored)], None
        seed = int(stream(self._game.options.seed, "collect", number).integers(2**62))
        if self._game.environment.get("singleton_env"):
            seed = self._game.options.seed
        return LevelMaker(
            self._domain, np.random.default_rng(seed), self._domain.settings.of(LevelSettings)
        ).sample(1)[0], seed

    @frozen_weights()
    def attempt(self, number: int) -> Attempt:
        level, seed = self._level(number)
        printed = io.StringIO()
        rng = stream(self._game.options.seed, "demonstrate", number)
        self._pictures.clear()
        guesses = self._expert.guesses
        with redirect_stdout(printed), redirect_stderr(printed):
            episode = self._game.play(self.env, self._expert, level, rng).checked()
        own_seed = self._domain.reset_seed(level)
        episode = replace(episode, level=level, seed=seed if own_seed is None else own_seed)
        if self._pictures:
            episode.frames = np.stack(self._pictures)
        return Attempt(number, episode, printed.getvalue(), self._expert.guesses - guesses)

    def close(self) -> None:
        self._expert.close()
        self.env.close()
        if self._cores:
            os.sched_setaffinity(0, self._cores)


def split_flags(
    section: type[PlaySettings], flags: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The section's plain values, its Python objects, and the rest, which are a domain's.

    Any `plugin` is imported first, since it may bring the domain.
    """
    load_named_plugins(flags)
    own = {name: value for name, value in flags.items() if name in section.model_fields}
    objects = {
        name: value for name, value in own.items() if callable(value) or hasattr(value, "act")
    }
    plain = {name: value for name, value in own.items() if name not in objects}
    return plain, objects, {name: value for name, value in flags.items() if name not in own}


def play_files(path: str, flags: Mapping[str, Any]) -> None:
    """Play each level file at `path` once, under `eval`'s rules, and print how it went."""
    options = build(HandSettings, flags)
    of_run = RunFolder.found(options.xpid, options.base_path).settings() if options.xpid else {}
    given = {name: value for name, value in flags.items() if name not in HandSettings.model_fields}
    env_id = options.env_name or of_run.get("env_name") or default_env_id()
    domain = domain_in_process(environment_for(env_id, given, of_run))
    with suppress(KeyboardInterrupt):  # Escape
        for trial in file_trials(expand(path), domain, "uedlab play"):
            assert trial.level is not None
            with (
                closing(trial.domain.make_env(1)) as env,
                closing(Person(options.keys, options.fps, trial.domain, env, False)) as person,
            ):
                rewards = play_episode(env, person, trial.level, np.random.default_rng(0)).rewards
                [outcome] = trial.domain.judge_episodes(
                    rewards.sum()[None], env.reported_successes()
                )
            verdict = "" if np.isnan(outcome) else ", solved" if outcome else ", not solved"
            print(f"{trial.name}: return {rewards.sum():.3f} in {len(rewards):,} steps{verdict}")
