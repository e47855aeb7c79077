"""What the wrappers of other libraries' vector envs share: which id each lane plays, and how."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from numpy.typing import ArrayLike

from uedlab.sampling.curriculum import Curriculum
from uedlab.sampling.exchange import finite_array
from uedlab.util.errors import UserError, unknown, warn

Outcome = Callable[[float, dict[str, Any]], float]
ID_KEY, NO_EPISODE = "curriculum_id", -1
# What the usual wrappers that end an episode at each lost life call their flag.
LIVES = "was_real_done"
# No rollout is this long, so whoever gets here has forgotten to give scores.
_LONG_UNSCORED = 50_000


def refuse_lives(has_lives: Sequence[bool]) -> None:
    """Raise `UserError` if any env has the attribute `LIVES`."""
    if any(has_lives):
        raise UserError(
            "EpisodicLifeEnv starts a new game only after the last life, so episodes would not be "
            "played on their ids. Remove it: AtariWrapper(env, terminal_on_life_loss=False)."
        )


def require_seeded(reset: Callable[[], tuple[Any, Sequence[Any]]], seeds: Sequence[int]) -> None:
    """Raise `UserError` if ids cannot serve as reset seeds.

    Args:
        reset: Resets every lane to `seeds`, and gives the observations and each env's own seed.
        seeds: The lanes' ids.
    """
    first, taken = copy.deepcopy(reset())
    # An env may use its seed without handing it to Gymnasium.
    if list(taken) != list(seeds) and not data_equivalence(first, reset()[0]):
        raise UserError(
            "the env starts differently from the same seed, so episodes would not be played on "
            "their ids. Every wrapper's `reset` must pass `seed` on, and the env must call "
            "`super().reset(seed=seed)` and draw from `self.np_random`."
        )


class Lanes:
    """Draws an id for each episode of a vector env, and reports the episode when it ends."""

    def __init__(
        self,
        curriculum: Curriculum,
        count: int,
        option: str | None,
        feedback: str,
        outcome: Outcome | None,
    ) -> None:
        if not isinstance(curriculum, Curriculum):
            raise UserError(f"curriculum must be a uedlab.Curriculum, not {curriculum!r}.")
        if feedback not in ("outcomes", "scores"):
            raise unknown("kind of feedback", str(feedback), ("outcomes", "scores"))
        if outcome is not None and not callable(outcome):
            raise UserError(f"outcome must be a function of (return, info), not {outcome!r}.")
        if outcome is not None and feedback == "scores":
            raise UserError('give either an outcome function or feedback="scores".')
        curriculum.require_feedback(feedback)
        self.curriculum, self.feedback = curriculum, feedback
        # Which of `reset`'s options takes the task or level. With None, ids are seeds.
        self.option = "level" if option is None and curriculum.has_levels else option
        self._outcome = outcome or self._success_or_return
        self._gave_success = self._gave_return = False
        self.ids = np.full(count, NO_EPISODE)
        self._running, self._at_start = np.zeros((2, count), bool)
        self._returns, self._score_sums, self._scored_steps = np.zeros((3, count))
        # For each step that awaits its scores: the ids, and which episodes it began and ended.
        self._unscored: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def begin(self, starting: np.ndarray) -> None:
        """Draw ids for the lanes of this mask. An episode that is cut short gives no feedback."""
        self.ids[starting] = self.curriculum.sample(int(starting.sum()))
        self._running[starting] = self._at_start[starting] = True
        self._returns[starting] = 0

    def option_for(self, level_id: int) -> dict[str, Any]:
        """What `reset`'s options must hold for an episode to be played on this id."""
        if self.option is None:
            return {}
        has_levels = self.curriculum.has_levels
        return {self.option: self.curriculum.levels([level_id])[0] if has_levels else level_id}

    def pause(self, resetting: np.ndarray) -> None:
        """Note that in these lanes the next step only resets."""
        self._running &= ~resetting

    def record(
        self, rewards: np.ndarray, dones: np.ndarray, last_info: Callable[[int], dict[str, Any]]
    ) -> np.ndarray:
        """Count a step of every lane. Returns the id that each played, or `NO_EPISODE`."""
        played, ended = np.where(self._running, self.ids, NO_EPISODE), dones & self._running
        self._running &= ~ended
        self._returns += rewards
        if self.feedback == "scores":
            self._unscored.append((played.copy(), self._at_start.copy(), ended))
            if len(self._unscored) == _LONG_UNSCORED:
                warn(f"the curriculum has had no scores for {_LONG_UNSCORED:,} steps.")
        elif lanes := np.flatnonzero(ended).tolist():
            outcomes = [self._outcome(self._returns.item(one), last_info(one)) for one in lanes]
            self.curriculum.update(played[ended], outcomes)
        self._at_start[:] = False
        return played

    def update_scores(self, scores: ArrayLike) -> None:
        """Add (T, N) scores to their episodes, and report the mean of each that has ended."""
        self.require_scores()
        values, shape = finite_array("scores", scores), (len(self._unscored), len(self.ids))
        if values.shape != shape:
            raise UserError(
                f"scores have shape {values.shape}, not {shape}: there must be a row for each step "
                "since the last update_scores, and a column for each env."
            )
        sums, steps, ids, means = self._score_sums, self._scored_steps, [], []
        for row, (played, began, ended) in zip(values, self._unscored, strict=True):
            sums, steps = np.where(began, 0, sums) + row, np.where(began, 0, steps) + 1
            ids += played[ended].tolist()
            means += (sums[ended] / steps[ended]).tolist()
        self.curriculum.update(ids, scores=means)
        self._score_sums, self._scored_steps, self._unscored = sums, steps, []

    def skip_scores(self) -> None:
        """Forget the steps that await scores. Running episodes are scored by their later steps."""
        if self._unscored:
            self._score_sums[:], self._scored_steps[:], self._unscored = 0, 0, []

    def require_scores(self) -> None:
        if self.feedback != "scores":
            raise UserError('this wrapper reports outcomes. Make it with feedback="scores".')

    def _success_or_return(self, episode_return: float, info: dict[str, Any]) -> float:
        """Many envs leave the flag out when time runs out, which then counts as a failure."""
        self._gave_success |= "is_success" in info
        if not self._gave_success:
            self._gave_return |= episode_return != 0
            return episode_return
        if self._gave_return:
            raise UserError(
                'this episode has info["is_success"], but earlier ones had none and were judged '
                'by their return. Give outcome=lambda _, info: info.get("is_success", False).'
            )
        return info.get("is_success", False)
