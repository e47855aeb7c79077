"""The scout: it searches levels that the student loses, and has episodes start along its paths.

It joins the search of Go-Explore (Ecoffet et al., 2019) to the starts of Backplay (Resnick et al.,
2018).
"""

import math
from collections.abc import Callable

import numpy as np

from uedlab.arguments import BudgetSettings, RolloutSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels, VectorEnv
from uedlab.samplers.episodes import Endings
from uedlab.samplers.starts import Starts
from uedlab.sampling.progress import Window
from uedlab.scouting.archive import compile_kernels
from uedlab.scouting.need import Need
from uedlab.scouting.paths import Paths
from uedlab.scouting.search import Search
from uedlab.util.errors import SimulatorFailed, notice
from uedlab.util.ranks import Ranks
from uedlab.util.state import Stateful
from uedlab.util.workers import core_seconds

# At full need, this share of the lanes starts from paths.
_START_SHARE = 0.7
# Under a long step limit, a student that loses spends nearly all its steps long after it has gone
# astray. So this share of the other lanes then plays brief episodes, until the need is this low.
_BRIEF_SHARE = 0.8
_LOW_NEED = 0.1
# A brief episode lasts this many times the discount's horizon, or the paths' mean length.
_PATIENCE = 4
# The search's time for each unit of the student's: at full need, and at the least.
_MOST_EFFORT = 1 / 3
_LEAST_EFFORT = 0.02
# What a step of the search costs, in steps of the student: with compiled rules, and in a simulator.
_QUICK_PRICE = 0.1
_SLOW_PRICE = 1.5
# Under a budget of time, a second stands for this many of those steps.
_STEPS_A_SECOND = 50_000
# Searches run in batches of up to this many levels, which cost about as much as so many rollouts.
_BATCH_LEVELS = 16
_BATCH_ROLLOUTS = 12
# Restoring a simulator may cost far more than its steps, so a batch is also cut off by the clock.
_BATCH_SHARE_OF_BUDGET = 0.1
# A search may take this many times the mean steps of those that found a path, within these bounds.
_ALLOWANCE = 2.5
_LEAST_ALLOWANCE = 32_000
# The user is warned after so many steps in vain, or so many batches if those are small.
_STEPS_BEFORE_ADVICE = 600_000
_BATCHES_BEFORE_ADVICE = 6


class Scout(Stateful):
    """Call `explore` before each rollout, and `note` after it.

    Args:
        domain: The training domain.
        env: An env of that domain that `restores`, for the scout alone.
        make: Gives that many fresh levels.
        rng: The source of all draws.
        num_lanes: The student's lanes.
        num_steps: The steps of each in a rollout.
        timed_with: Under a budget of time, the ranks. The search is then charged by the clock.

    Attributes:
        need: How much the student needs it.
        paths: What it has found.
        num_lanes: How many of the student's lanes start from paths in the next rollout.
        num_brief_lanes: How many play brief episodes.
        patience: The steps of a brief episode.
    """

    saved = (
        *("paths", "search", "need", "lost", "credit"),
        *("allowance", "mean_steps", "batches", "found", "has_just_found", "has_failed"),
    )

    def __init__(
        self,
        domain: Domain,
        env: VectorEnv,
        make: Callable[[int], Levels],
        rng: np.random.Generator,
        num_lanes: int,
        num_steps: int,
        timed_with: Ranks | None,
    ) -> None:
        self.search = Search(domain, env, rng)
        self.paths = Paths(self.search)
        self.need = Need.of(domain)
        self.num_lanes = 0
        self.num_brief_lanes = 0
        self.patience = math.inf
        gamma = domain.settings.of(RolloutSettings).gamma
        self._horizon = 1 / (1 - gamma) if gamma < 1 else math.inf
        self._make = make
        self._all_lanes = num_lanes
        self._rollout_steps = num_lanes * num_steps
        self._price = _SLOW_PRICE if domain.is_slow else _QUICK_PRICE
        self._batch_steps = round(_BATCH_ROLLOUTS * self._rollout_steps / self._price)
        minutes = domain.settings.of(BudgetSettings).max_core_minutes or math.inf
        self._batch_seconds = _BATCH_SHARE_OF_BUDGET * 60 * minutes
        self._timed_with = timed_with
        self._last_time: float | None = None
        # The latest fresh levels that the student lost.
        self.lost: list[np.ndarray] = []
        # What the search may spend, in steps of the student. It goes into debt for each batch.
        self.credit = 0.0
        # The most steps of one search, and the mean of those that found a path.
        self.allowance = min(_LEAST_ALLOWANCE, self._batch_steps)
        self.mean_steps = 0.0
        self.batches = 0
        self.found = 0
        self.has_just_found = False
        self.has_failed = False
        self._has_warned = False
        if self.need.is_stuck:  # it will search before the first rollout
            compile_kernels()

    @property
    def share(self) -> float:
        """How far the student leans on it now, from 0 to 1."""
        return self.need.value if self.paths else 0.0

    def explore(self, longest: float) -> None:
        """Search as much as the student's need has paid for, and share out the student's lanes.

        Args:
            longest: The steps of the student's longest episode so far.
        """
        # A search that finds nothing is worth little, unless the student has nothing else.
        is_worth_it = self.has_just_found or not self.need.may_learn_alone
        effort = max(_MOST_EFFORT * self.need.value * is_worth_it, _LEAST_EFFORT)
        self.credit = min(self.credit, 0) + effort * self._cost(self._rollout_steps)

        while self.credit >= 0 and self.need.is_stuck and not self.has_failed:
            count = min(max(self._batch_steps // self.allowance, 1), _BATCH_LEVELS)
            count = min(count, self.search.num_lanes)
            levels = np.array(self.lost[-count:]) if self.need.has_signal else self._make(count)
            self.lost = self.lost[:-count]
            if not len(levels):
                break
            before = self.search.steps
            self._search(levels)
            self.credit -= self._cost(self._price * (self.search.steps - before))

        self.num_lanes = int(_START_SHARE * self.share * self._all_lanes)
        self.patience = _PATIENCE * max(self._horizon, self.paths.mean_length)
        brief_share = _BRIEF_SHARE * min(self.share / _LOW_NEED, 1)
        saves_steps = longest > 2 * self.patience
        self.num_brief_lanes = int(saves_steps * brief_share * (self._all_lanes - self.num_lanes))

    def fresh_levels(self, count: int) -> Levels:
        """Give the levels for `count` brief episodes."""
        return self._make(count)

    def draw(self, count: int) -> Starts:
        """Pick the states from which `count` episodes start."""
        return self.paths.draw(count, self.search.rng)

    def note(self, fresh: Endings, window: Window | None) -> None:
        """Take in a rollout's finished episodes on fresh levels, and any window that they end."""
        bar = self.need.bar
        is_lost = self.need.note_episodes(fresh)
        self.lost = [*self.lost, *fresh.levels[is_lost][-_BATCH_LEVELS:]][-_BATCH_LEVELS:]
        if window:
            self.need.note_window(window)
        if self.need.bar != bar:  # the student has left the old paths behind
            self.paths.clear()
            self.has_just_found = False

    def stats(self) -> dict[str, float | None]:
        """Its log columns."""
        # That the student falls short of a bar of ours means nothing until a path passes it.
        need = self.need.value if self.need.has_success_test else self.share
        return {
            "scout_steps": self.search.steps,
            "scout:need": need,
            "scout:paths": self.found,
            "scout:path_length": self.paths.mean_length or None,
            "scout:solved_rate": self.need.scout_rate if self.batches else None,
        }

    def _search(self, levels: Levels) -> None:
        try:
            findings = self.search.run(levels, self.allowance, self.need.bar, self._batch_seconds)
            wins = [row for row, finding in enumerate(findings) if len(finding.actions)]
            if wins:
                self.paths.add(levels[wins], [findings[row] for row in wins], self.need.bar)
        except SimulatorFailed as error:
            # Random actions may be ones that the env refuses, and that its student never takes.
            self.has_failed = True
            self.paths.clear()
            notice(f"The scout has stopped, because {error}")
            return

        self.need.note_searches(len(levels), len(wins))
        self.batches += 1
        self.found += len(wins)
        self.has_just_found = bool(wins)
        if wins:
            weight = len(wins) / min(self.found, 2 * _BATCH_LEVELS)
            mean = float(np.mean([findings[row].steps for row in wins]))
            self.mean_steps += weight * (mean - self.mean_steps)
        wanted = _ALLOWANCE * self.mean_steps if wins else 2 * self.allowance
        self.allowance = int(min(max(wanted, _LEAST_ALLOWANCE), self._batch_steps))
        self._advise()

    def _advise(self) -> None:
        if self.found:
            if self._has_warned:
                notice("The scout has now found a way to win.")
            self._has_warned = False
            return
        steps = self.search.steps
        has_tried = steps >= _STEPS_BEFORE_ADVICE or self.batches >= _BATCHES_BEFORE_ADVICE
        if has_tried and not (self._has_warned or self.need.has_signal):
            notice(_advice(steps))
            self._has_warned = True

    def _cost(self, steps: float) -> float:
        """What has been spent since the last call: these steps, or else the time that it took."""
        if self._timed_with is None:
            return steps
        now = core_seconds()
        seconds = now - (self._last_time or now)
        self._last_time = now
        return _STEPS_A_SECOND * max(self._timed_with.each(seconds))


def _advice(steps: int) -> str:
    return (
        f"warning: the scout has found no way to win in {steps:,} steps, and nor has the student. "
        "It goes on searching. Check that a level can be won within its step limit, and that the "
        "observation shows progress, such as a position or what is carried. Or have the generator "
        "make some easier levels."
    )
