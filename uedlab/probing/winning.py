"""Whether a failing level can be won, by a solver, by another student, or by the scout's search.

A win here is an episode that the probe would not count as a failure.
"""

import math
from contextlib import closing, suppress

import numpy as np

from uedlab.envs.simulators import SimulatorEnv
from uedlab.envs.vector import Snapshots, Step
from uedlab.envs.wrappers import Monitor
from uedlab.probing.clock import OutOfTime, Timed
from uedlab.probing.failures import EPISODES, Failure
from uedlab.probing.subject import Subject
from uedlab.reports.wording import counted
from uedlab.scouting.search import Search
from uedlab.util.errors import SimulatorFailed
from uedlab.util.seeding import stream

# The steps of the search on one level, and how often its path is played again.
_STEPS = 300_000
_REPLAYS = 100
# The same in a simulator.
_SLOW_STEPS = 30_000
_SLOW_REPLAYS = 10
# A search may end early with its memory full. The next knows better how far observations spread.
_MOST_SEARCHES = 3
# No clock can cut short compiling the search, or checking that a simulator can be copied.
_LEAST_SECONDS = 5
_LEAST_STEPS = 1000
NOT_SHOWN = "Nothing here shows that it can be won."


class _OutOfSteps(Exception):
    """A search has had its steps, counting those that its restores played again."""


def ask_solver_and_students(subject: Subject, failures: list[Failure]) -> None:
    """Fill in `can_be_won` or `doubt`, wherever a solver or a student's own episodes tell."""
    if not subject.is_judged:
        return
    for failure in failures:
        verdict = _solvers_verdict(subject, failure.level)
        if verdict:
            failure.can_be_won = "a solver wins it"
        elif verdict is not None:
            failure.doubt = "A solver shows that it cannot be won."
        elif failure.failed is not None and failure.failed < failure.episodes:
            failure.can_be_won = "the policy sometimes wins it"

    for name, network in subject.others.items():
        undecided = _undecided(failures)
        if not undecided:
            return
        levels = np.array([failure.level for failure in undecided])
        wins = (subject.play(levels, EPISODES, network).failures == 0).sum(axis=1)
        for failure, count in zip(undecided, wins, strict=True):
            failure.can_be_won = f"{name} wins {count} of {EPISODES}" if count else None


def ask_scout(subject: Subject, failures: list[Failure]) -> None:
    """Search the levels that are still undecided. Under a budget, each gets an equal time."""
    undecided = _undecided(failures)
    if not (subject.is_judged and undecided):
        return
    clock = subject.clock
    for failure in undecided:
        failure.doubt = f"{NOT_SHOWN} The scout had no time to search it."
    if clock.left < max(_LEAST_SECONDS, _LEAST_STEPS * subject.seconds_per_step):
        return

    replays = _SLOW_REPLAYS if subject.domain.is_slow else _REPLAYS
    # One more lane plays the level with the luck that the search had.
    with closing(subject.make_env(replays + 1)) as env:
        if not env.restores:
            for failure in undecided:
                failure.doubt = f"{NOT_SHOWN} The scout cannot search this environment."
            return
        search = _LevelSearch(subject, env)
        for index, failure in enumerate(undecided):
            clock.show(0.87, f"the scout searches failure {index + 1} of {len(undecided)}")
            later_share = 1 - 1 / (len(undecided) - index)
            for_later = later_share * clock.left if clock.budget < math.inf else 0
            try:
                with clock.reserving(for_later):
                    search.look_into(failure)
            except SimulatorFailed as error:
                # Random actions may be ones that the env refuses, and that the policy never takes.
                for unsearched in undecided[index:]:
                    unsearched.doubt = f"{NOT_SHOWN} The scout stopped, because {error}"
                return


def _undecided(failures: list[Failure]) -> list[Failure]:
    return [failure for failure in failures if not (failure.can_be_won or failure.doubt)]


def _solvers_verdict(subject: Subject, level: np.ndarray) -> bool | None:
    """Whether the level can be won, or None if no solver of the domain's answers that."""
    domain = subject.domain
    best_wins = None
    if domain.has("best_episode"):
        best_return = np.array([domain.best_episode(level)[0]])
        best_wins = bool(subject.failures_among(best_return, np.array([np.nan]))[0] == 0)
    # `solvable` knows only the success test, and nothing of a bar on the return.
    if subject.options.fail_below is not None:
        return best_wins
    if not domain.has("solvable"):
        return None
    is_solvable = bool(domain.solvable(level[None])[0])
    # The two may differ, as where the only way is longer than the step limit.
    return None if is_solvable and best_wins is False else is_solvable


class _LevelSearch(Search):
    """The scout's search of one level at a time, with the probe's own test of a win."""

    def __init__(self, subject: Subject, env: Timed) -> None:
        super().__init__(subject.domain, env, stream(subject.options.seed, "scout"))
        self._subject = subject
        self._timed_env = env
        self._most_steps = _SLOW_STEPS if subject.domain.is_slow else _STEPS
        self._restores_by_replay = isinstance(env.env, SimulatorEnv) and not env.env.copy_bytes

    def look_into(self, failure: Failure) -> None:
        """Search its level, and fill in `can_be_won` or `doubt`, and any `path`."""
        self.steps = 0
        path = np.empty(0)
        with suppress(OutOfTime, _OutOfSteps):
            for _ in range(_MOST_SEARCHES):
                [finding] = self.run(failure.level[None], self._most_steps - self.steps)
                path = finding.actions
                if len(path) or self.steps >= self._most_steps:
                    break
        if len(path):
            self._try_out(failure, path)
        elif self.steps:
            failure.doubt = (
                f"The scout found no path in {counted(self.steps, 'step')} of search, which does "
                "not show that there is none."
            )

    def _try_out(self, failure: Failure, path: np.ndarray) -> None:
        """Luck may lie in any step of a path, so all of it is played again from a true start."""
        found = f"found a path of {counted(len(path), 'step')}"
        failure.doubt = f"The scout {found}, but had no time to check it."
        fresh_levels = self._subject.with_fresh_luck(failure.level[None], self.num_lanes - 1)
        try:
            won = self._replay(np.concatenate([failure.level[None], fresh_levels]), path)
        except OutOfTime:
            return
        if not won[0]:
            failure.doubt = f"{NOT_SHOWN} The scout {found}, which lost when it was played again."
            return

        failure.path = path
        record = f"{won[1:].sum()} of {len(fresh_levels)} replays"
        if not won.all():
            failure.doubt = (
                f"The scout {found}, but it won {record} with new luck. That shows no sure win."
            )
            return
        failure.doubt = None
        if self._restores_by_replay and (fresh_levels == failure.level).all():
            failure.can_be_won = f"the scout {found}, with whatever luck the level's seed gives"
        else:
            failure.can_be_won = f"the scout {found}, which won {record}"

    def _replay(self, levels: np.ndarray, path: np.ndarray) -> np.ndarray:
        """(lanes,) whether the path wins each lane's level. All but the first get new luck."""
        lanes = np.arange(self.num_lanes)
        env = Monitor(self._timed_env)
        env.reset(lanes, levels)
        # A level that is only a seed has the same luck at every reset, but not after a restore.
        self._timed_env.restore(lanes[1:], self._timed_env.snapshot(lanes[1:]), self.rng)
        for action in path:
            env.step(np.repeat(action[None], self.num_lanes, axis=0))
        return ~env.running & self._are_wins(env.returns)

    def _are_wins(self, returns: np.ndarray) -> np.ndarray:
        reported = self._timed_env.reported_successes()
        if reported is None:
            reported = np.full(len(returns), np.nan)
        return self._subject.failures_among(returns, reported) == 0

    def _wins(self, step: Step, returns: np.ndarray, bar: float) -> np.ndarray:
        return step.done & self._are_wins(returns) if step.done.any() else step.done

    def _restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> None:
        if not self._restores_by_replay:
            super()._restore(lanes, snapshots, rng)
            return
        # Each takes as long as an episode, so the steps and the clock are checked between them.
        for row in range(len(lanes)):
            if self.steps >= self._most_steps:
                raise _OutOfSteps
            super()._restore(lanes[row : row + 1], snapshots[row : row + 1], rng)
