"""A blind search for paths through levels. It needs no network, only an env that can restore."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from uedlab.envs.domain import Domain
from uedlab.envs.random_play import random_actions
from uedlab.envs.vector import Levels, Observations, Snapshots, Step, VectorEnv
from uedlab.models.inputs import Utf8
from uedlab.scouting.archive import FINE_BITS, Archive
from uedlab.util.errors import SimulatorFailed
from uedlab.util.state import Stateful
from uedlab.util.workers import core_seconds

# The snapshots of all searches that run at once take no more than this.
MOST_BYTES = 2**27
_MOST_CELLS = 2**15
# A simulator takes as long to restore as for several steps, so its bursts are at least this long.
_BURST_IN_A_SIMULATOR = 8
_TRIES_WITH_NEW_LUCK = 8
# A lane repeats its last action with one of these chances, so that some bursts hold a course.
_REPEAT_CHANCES = (0, 0, 0, 0, 0, 0.5, 0.5, 0.5, 0.9, 0.9)
# The spread of observations is measured at every so many steps, and first over so many.
_MEASURING_PERIOD = 16
_FIRST_MEASURES = 16
_MOST_MEASURES = 200


class Finding(NamedTuple):
    """What one search found.

    Attributes:
        actions: (T, ...) a path from the level's start to its end. T is 0 if there is none.
        steps: How many steps the search took.
        earlier_return: The path's return before its last step.
    """

    actions: np.ndarray
    steps: int
    earlier_return: float


class Spread(Stateful):
    """How much each number of an observation varies, which decides how finely it is rounded."""

    saved = ("count", "mean", "variance", "is_measure")

    def __init__(self, size: int) -> None:
        self.count = 0
        self.mean = np.zeros(size)
        self.variance = np.zeros(size)
        # 0 for a number that has always been whole, such as a code or a count.
        self.is_measure = np.zeros(size, np.int32)

    def update(self, numbers: np.ndarray) -> None:
        """Take in (n, size) observations. Old ones fade."""
        self.count = min(self.count + 1, _MOST_MEASURES)
        if numbers.dtype.kind != "f":
            return
        share = 1 / self.count
        shift = numbers.mean(axis=0, dtype=float) - self.mean
        self.mean += share * shift
        self.variance += share * (numbers.var(axis=0) - self.variance + (1 - share) * shift**2)
        self.is_measure |= (numbers != np.floor(numbers)).any(axis=0)

    def rounded(self, numbers: np.ndarray) -> np.ndarray:
        """(n, size) int32: measurements in the archive's units, and other numbers as they are."""
        if self.is_measure.any():
            units = 2**FINE_BITS / np.sqrt(self.variance + 1e-12)
            # The offset keeps a number that rests at its mean away from the edge of a cell.
            offsets = self.is_measure * (0.37 * 2**FINE_BITS - self.mean * units)
            numbers = np.floor(numbers * np.where(self.is_measure, units, 1) + offsets)
        with np.errstate(invalid="ignore"):  # whatever is too large is one cell
            return numbers.astype(np.int32, copy=False)


class Search(Stateful):
    """Searches several levels at once.

    Args:
        domain: It judges success.
        env: An env of that domain that `restores`, for this alone.
        rng: The source of all draws.

    Attributes:
        steps: The simulator's steps so far.
    """

    saved = ("rng", "spread", "steps")

    def __init__(self, domain: Domain, env: VectorEnv, rng: np.random.Generator) -> None:
        self.num_lanes = env.num_lanes
        self.action_space = env.action_space
        self.rng = rng
        self.steps = 0
        self._domain = domain
        self._env = env
        self._shortest_burst = _BURST_IN_A_SIMULATOR if domain.is_slow else 1
        self._lanes = np.arange(env.num_lanes)
        self._repeat_chances = np.resize(_REPEAT_CHANCES, env.num_lanes)
        # A text is an instruction, and stays the same all episode.
        parts = {
            name: part for name, part in env.observation_space.items() if not isinstance(part, Utf8)
        }
        parts = parts or dict(env.observation_space)
        self._names = list(parts)
        has_floats = any(np.dtype(part.dtype).kind == "f" for part in parts.values())
        self._type = float if has_floats else np.int32
        self.spread = Spread(sum(math.prod(part.shape or ()) for part in parts.values()))

    def run(
        self, levels: Levels, most_steps: int, bar: float = math.inf, most_seconds: float = math.inf
    ) -> list[Finding]:
        """Search each level until it is won, or nothing new comes, or its steps are spent.

        Args:
            levels: (n, ...) levels, no more than the env has lanes.
            most_steps: The most steps on each.
            bar: If it is finite, a higher return is what counts as won.
            most_seconds: The most processor time for them all.

        Returns:
            What was found on each level.
        """
        env = self._env
        deadline = core_seconds() + most_seconds
        starts = self._starts(levels)
        if not self.spread.count:
            self._measure_spread()
        # A cell must mean the same throughout.
        spread = copy.deepcopy(self.spread)

        room = MOST_BYTES // starts.nbytes
        capacity = 2 ** int(math.log2(max(min(room, most_steps, _MOST_CELLS), 2)))
        archive = Archive(len(levels), env.num_lanes, capacity, most_steps)
        snapshots = np.empty((len(levels) * capacity, starts.shape[1]), np.uint8)
        snapshots[::capacity] = starts
        # By round, the actions of all lanes.
        played = [random_actions(env.action_space, env.num_lanes, self.rng)]

        while archive.searches["is_open"].any() and core_seconds() < deadline:
            lanes, cells = archive.assign(self._shortest_burst, int(self.rng.integers(2**63)))
            if len(lanes):
                self._restore(lanes, snapshots.take(cells, axis=0))
            played.append(self._actions(played[-1], lanes, archive.lanes["turn"][lanes]))
            step = self._step(played[-1])

            numbers = self._numbers(step.observations)
            if len(played) % _MEASURING_PERIOD == 0:
                self.spread.update(numbers)
            won = self._wins(step, archive.lanes["total_reward"] + step.rewards, bar)
            lanes, cells = archive.note(
                spread.rounded(numbers), spread.is_measure, step.rewards, step.done, won
            )
            if len(lanes):
                snapshots[cells] = env.snapshot(lanes)

        findings = []
        for index, search in enumerate(archive.searches):
            moves = archive.winning_moves(index)
            actions = np.array([played[1 + round_][lane] for round_, lane in moves])
            findings.append(Finding(actions, int(search["steps"]), float(search["earlier_return"])))
        return findings

    def states_along(
        self, levels: Levels, paths: Sequence[np.ndarray], bar: float | None = None
    ) -> list[Snapshots]:
        """Play paths again.

        Args:
            levels: (n, ...) levels.
            paths: For each, (T, ...) actions that `run` found.
            bar: If it is given, as it was in `run`, each path must win again.

        Returns:
            For each, (T, size) the state before each action.

        Raises:
            SimulatorFailed: If one does not, which shows that a snapshot lacks part of the state.
        """
        if len(paths) > self.num_lanes:
            first = slice(self.num_lanes)
            rest = slice(self.num_lanes, None)
            return [
                *self.states_along(levels[first], paths[first], bar),
                *self.states_along(levels[rest], paths[rest], bar),
            ]
        lengths = np.array([len(path) for path in paths])
        size = self._starts(levels).shape[1]
        states = np.empty((len(paths), lengths.max(), size), np.uint8)
        returns = np.zeros(self.num_lanes)
        for time in range(lengths.max()):
            lanes = np.flatnonzero(lengths > time)
            states[lanes, time] = self._env.snapshot(lanes)
            actions = np.array([path[min(time, len(path) - 1)] for path in paths])
            step = self._step(actions[self._lanes % len(paths)])
            returns += step.rewards
            last = np.flatnonzero(lengths == time + 1)
            if bar is not None and len(last) and not self._wins(step, returns, bar)[last].all():
                raise SimulatorFailed(
                    "a path that won from saved states loses from its level's start, so the env "
                    "keeps part of an episode where no snapshot reaches it."
                )
        return [states[lane, :length].copy() for lane, length in enumerate(lengths)]

    def reliabilities(
        self, findings: Sequence[Finding], states: Sequence[Snapshots], bar: float
    ) -> list[float]:
        """Take each path's last action again and again, with new luck.

        Args:
            findings: n that have a path, no more than the env has lanes.
            states: What `states_along` gives for them.
            bar: As it was in `run`.

        Returns:
            For each path, the share of those tries that win. Without luck it is 1.
        """
        paths = [finding.actions for finding in findings]
        earlier_returns = np.array([finding.earlier_return for finding in findings])
        owners = self._lanes % len(paths)
        last_states = np.array([path_states[-1] for path_states in states])
        last_actions = np.array([path[-1] for path in paths])
        wins = np.zeros(self.num_lanes)
        rounds = math.ceil(_TRIES_WITH_NEW_LUCK * len(paths) / self.num_lanes)
        for _ in range(rounds):
            self._restore(self._lanes, last_states[owners], self.rng)
            step = self._step(last_actions[owners])
            wins += self._wins(step, earlier_returns[owners] + step.rewards, bar)
        return (np.bincount(owners, wins) / np.bincount(owners) / rounds).tolist()

    def _starts(self, levels: Levels) -> Snapshots:
        """Reset every lane, and give the first state of each level."""
        self._env.reset(self._lanes, levels[self._lanes % len(levels)])
        return self._env.snapshot(self._lanes[: len(levels)])

    def _restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> None:
        before = self._env.replayed_steps
        self._env.restore(lanes, snapshots, rng)
        self.steps += self._env.replayed_steps - before

    def _measure_spread(self) -> None:
        for _ in range(_FIRST_MEASURES):
            step = self._step(random_actions(self._env.action_space, len(self._lanes), self.rng))
            self.spread.update(self._numbers(step.observations))

    def _actions(self, last: np.ndarray, returned: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """Random actions, given the lanes that have just returned to a cell."""
        space = self._env.action_space
        actions = random_actions(space, len(last), self.rng)
        repeats = self.rng.random(len(last)) < self._repeat_chances
        repeats[returned] = False
        actions[repeats] = last[repeats]
        if isinstance(space, spaces.Discrete):  # so that a cell has every action tried soon
            actions[returned] = space.start + turns % space.n
        return actions

    def _step(self, actions: np.ndarray) -> Step:
        self.steps += len(actions)
        return self._env.step(actions)

    def _numbers(self, observations: Observations) -> np.ndarray:
        parts = [observations[name].reshape(len(self._lanes), -1) for name in self._names]
        return np.concatenate(parts, axis=1, dtype=self._type, casting="unsafe")

    def _wins(self, step: Step, returns: np.ndarray, bar: float) -> np.ndarray:
        ended = step.done
        if not ended.any():
            return ended
        reported = self._env.reported_successes()
        if bar < math.inf:
            won = returns > bar
        else:
            won = self._domain.judge_episodes(returns, reported) == 1
        if reported is not None:
            won &= ~self._domain.blew_up(reported)
        return ended & won
