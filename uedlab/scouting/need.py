"""How much the student needs the scout, judged by its episodes on fresh levels."""

import math

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.envs.trial_record import has_gains, is_dense
from uedlab.samplers.episodes import Endings
from uedlab.sampling.progress import Window
from uedlab.scouting.guard import Guard
from uedlab.util.state import Stateful

# The solve rate is over about this many episodes, and the scout's over about this many searches.
_EPISODES_AVERAGED = 100
_SEARCHES_AVERAGED = 100
# Without a success test, a return this many standard deviations above the mean stands for a win.
_BAR = 2.0
# Once the student passes that bar this often and stops again, it gets a new one.
_MASTERED = 0.9
_ROUND_OFF = 1e-6


class Need(Stateful):
    """The share of the levels that can be won which the student still loses.

    With dense rewards the student may get there by itself, so there is no need until its returns
    have stopped rising. Without a success test, a return far above those then counts as a win.

    Args:
        has_success_test: Whether episodes are won and lost.
        is_dense: Whether rewards come all along an episode.
        has_prize: Whether those are only costs, and a win is more than avoiding them. They then
            teach the student to do nothing, so there is need from the start.

    Attributes:
        solve_rate: The student's, on fresh levels.
        scout_rate: The scout's, on those that the student lost.
        bar: The return above which an episode counts as a win. It is infinite if there is a test.
        is_stuck: Whether the student has been seen to get no further by itself.
        has_signal: Whether it has ever won, or its returns have risen towards a win.
        guard: While it rests the scout, there is no need.
    """

    saved = ("solve_rate", "scout_rate", "searches", "bar", "is_stuck", "has_signal", "guard")

    def __init__(self, has_success_test: bool, is_dense: bool, has_prize: bool = False) -> None:
        self.has_success_test = has_success_test
        self._is_sparse = has_success_test and (has_prize or not is_dense)
        self.solve_rate = 0.0
        self.scout_rate = 1.0
        self.searches = 0
        # Only the prize can outweigh the costs.
        self.bar = 0.0 if has_prize and not has_success_test else math.inf
        self.is_stuck = self._awaits_a_win
        self.has_signal = False
        self.guard = Guard()

    @classmethod
    def of(cls, domain: Domain) -> "Need":
        """The need at the start of a run on this domain."""
        is_judged = domain.has("solved") or not domain.dense_rewards
        has_success_test = is_judged and not domain.success_is_a_high_score
        if not is_dense(domain):
            return cls(has_success_test, is_dense=False)
        # It is 1 where having no costs would be a win, and NaN where the return does not decide.
        [verdict_on_nothing] = domain.judge_episodes(np.zeros(1))
        needs_more = verdict_on_nothing != 1 if has_success_test else verdict_on_nothing == 0
        return cls(has_success_test, is_dense=True, has_prize=needs_more and not has_gains(domain))

    @property
    def value(self) -> float:
        """From 0 to 1."""
        if not self.is_stuck or self.guard.is_resting:
            return 0.0
        if not self.solve_rate:
            return 1.0
        # One imagined win, so that a few failed searches do not end all searching.
        scout_rate = (self.scout_rate * self.searches + 1) / (self.searches + 1)
        missed = (1 - self.solve_rate) * scout_rate
        return missed / (missed + self.solve_rate)

    @property
    def may_learn_alone(self) -> bool:
        """Whether dense rewards have been seen to lead the student on."""
        return self.has_signal and not self._awaits_a_win

    @property
    def _awaits_a_win(self) -> bool:
        """Whether the student can learn its task from nothing but wins."""
        return self._is_sparse or self.bar == 0

    def note_episodes(self, fresh: Endings) -> np.ndarray:
        """Take in a cycle's finished episodes on fresh levels, and return which were lost."""
        won = fresh.solved if self.has_success_test else fresh.returns > self.bar
        if len(won):
            weight = len(won) / (len(won) + _EPISODES_AVERAGED)
            self.solve_rate += weight * (float(won.mean()) - self.solve_rate)
            self.has_signal |= bool(won.any())
        if self.has_success_test:
            self.guard.note(self.solve_rate)
        return ~won

    def note_searches(self, count: int, found: int) -> None:
        """Take in that `found` of `count` searches found a path."""
        self.searches = min(self.searches + count, _SEARCHES_AVERAGED)
        self.scout_rate += count / self.searches * (found / count - self.scout_rate)

    def note_window(self, window: Window) -> None:
        """Take in how the student's returns have lately moved."""
        if not self._awaits_a_win:
            self.has_signal |= window.has_risen
        if not window.has_stopped:
            return
        is_out_of_reach = self.bar == 0 and not (self.solve_rate or self.scout_rate)
        needs_new_bar = not self.is_stuck or self.solve_rate > _MASTERED or is_out_of_reach
        if needs_new_bar and not self.has_success_test:
            self.bar = window.mean + _BAR * window.spread + _ROUND_OFF * (1 + abs(window.mean))
            self.solve_rate = 0.0
        self.is_stuck = True
