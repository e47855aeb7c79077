"""What the wrappers of other libraries' vector envs share: which id each lane plays, and how."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uedlab.sampling.apply_trials import compounding_problem, hand_over, opening
from uedlab.sampling.curriculum import Curriculum, source_of
from uedlab.sampling.default_rule import effort
from uedlab.sampling.exchange import finite_array
from uedlab.sampling.level_trials import level_problem, seed_problem
from uedlab.sampling.single_envs import Apply, Errand, set_level
from uedlab.sampling.sources import Contrasts, DefaultSource
from uedlab.util.env_values import verdict_in
from uedlab.util.errors import UserError, unknown, warn
from uedlab.util.fingerprints import distinct

Outcome = Callable[[float, dict[str, Any]], float]
# Runs an errand on the envs of some lanes, each with its own arguments, and gives the results.
Dispatch = Callable[[Errand, Mapping[int, Sequence[Any]]], Sequence[Any]]
ID_KEY = "curriculum_id"
NO_EPISODE = -1
# What the usual wrappers that end an episode at each lost life call their flag.
LIVES = "was_real_done"
# No rollout is this long, so whoever gets here has forgotten to give scores.
_LONG_UNSCORED = 50_000
# How often a sign that lanes share their levels must come again before it counts.
_SHARING_REPEATS = 8
_OUTCOMES_AVERAGED = 100


def refuse_lives(has_lives: Sequence[bool]) -> None:
    """Raise `UserError` if any env has the attribute `LIVES`."""
    if any(has_lives):
        raise UserError(
            "EpisodicLifeEnv starts a new game only after the last life, so episodes would not be "
            "played on their ids. Remove it: AtariWrapper(env, terminal_on_life_loss=False)."
        )


class Delivery:
    """How an id reaches its env: through `apply`, in one of `reset`'s options, or as the seed.

    Attributes:
        option: The option that takes the task or level, if one does.
        is_by_seed: Whether ids are the reset seeds.
    """

    def __init__(
        self, curriculum: Curriculum, option: str | None, apply: Apply | None, dispatch: Dispatch
    ) -> None:
        if apply is not None and not callable(apply):
            raise UserError(f"apply must be a function of (env, **level), not {apply!r:.80}.")
        if apply is not None and option is not None:
            raise UserError("give either apply or task_option, since each hands over the level.")
        self._source = source_of(curriculum)
        if apply is None and option is None and self._source.has_levels:
            option = "level"
        self.option = option
        self.is_by_seed = apply is None and option is None
        self._applies = apply is not None
        self._curriculum = curriculum
        self._dispatch = dispatch
        self._has_checked = False

    def check_once(self, ids: np.ndarray, options: Sequence[Mapping[str, Any]]) -> None:
        """Raise `UserError` unless the envs play what they are given. They need a reset after it.

        Args:
            ids: (N,) the ids that the lanes are about to play.
            options: For each lane, the user's own options for `reset`.
        """
        if self._has_checked:
            return
        lanes = range(len(ids))
        if self.is_by_seed:
            self._run(seed_problem, {lane: (ids.item(lane), options[lane]) for lane in lanes})
        else:
            contrasts = self._source.contrasts()
            levels = _two_levels(contrasts)
            if levels and self._applies:
                self._run(compounding_problem, {0: (levels, options[0])})
            if levels and len(lanes) > 1:
                self._require_own_levels(levels, options)
            self._run(level_problem, {0: (self.option, contrasts, options[0], True)})
            # The other envs are nearly always like the first, so one contrast will do for them.
            brief = dict(list(contrasts.items())[:1])
            self._run(
                level_problem,
                {lane: (self.option, brief, options[lane], False) for lane in lanes[1:]},
            )
        self._has_checked = True

    def apply(self, ids: np.ndarray, lanes: Sequence[int]) -> None:
        """With `apply`, set these lanes' levels for their next resets. `ids` has all lanes'."""
        if self._applies:
            self._run(set_level, {lane: (self._level(ids.item(lane)),) for lane in lanes})

    def options_for(self, level_id: int) -> dict[str, Any]:
        """What `reset`'s options must hold for an episode to be played on this id."""
        return {} if self.option is None else {self.option: self._level(level_id)}

    def _require_own_levels(
        self, levels: Sequence[Any], options: Sequence[Mapping[str, Any]]
    ) -> None:
        """The first lane's episode must not depend on the level that the second gets after it."""

        def opening_beside(level: Any) -> dict[str, bytes | None]:
            self._run(hand_over, {0: (self.option, levels[0], options[0])})
            self._run(hand_over, {1: (self.option, level, options[1])})
            return self._dispatch(opening, {0: (options[0],)})[0]

        usual = opening_beside(levels[0])
        beside = opening_beside(levels[1])
        parts = [part for part in usual if usual[part] != beside.get(part)]
        # Noise, or a count of episodes, would not keep to the second lane's level.
        for _ in range(_SHARING_REPEATS):
            for level, expected in zip(levels, (usual, beside), strict=True):
                if not parts:
                    return
                found = opening_beside(level)
                parts = [part for part in parts if found.get(part) == expected.get(part)]
        if parts:
            raise UserError(
                "the envs share their levels: setting one env's level changed another's episode. "
                "Set values on `env.unwrapped` itself, not on its class, on a module or in an "
                "object that all envs were given."
            )

    def _level(self, level_id: int) -> Any:
        return self._curriculum.levels([level_id])[0] if self._source.has_levels else level_id

    def _run(self, errand: Errand, arguments: Mapping[int, Sequence[Any]]) -> None:
        for problem in self._dispatch(errand, arguments):
            if problem:
                raise UserError(problem)


def _two_levels(contrasts: Contrasts) -> list[Any]:
    """Two levels that differ in as much as possible, or none if all are equal."""
    if not contrasts:
        return []
    sets = next(iter(contrasts.values()))
    first = sets[0][0]
    last = sets[0][-1]
    if len(contrasts) > 1:  # each is of one range, and its first set runs through that range alone
        first = {}
        last = {}
        for levels, *_ in contrasts.values():
            for name, value in levels[0].items():
                if name not in first or len(distinct([value, levels[-1][name]])) > 1:
                    first[name] = value
                    last[name] = levels[-1][name]
    return [first, last] if len(distinct([first, last])) > 1 else []


class _UnscoredStep(NamedTuple):
    """(N,) arrays: the id that each lane played, and whether its episode began or ended."""

    played: np.ndarray
    began: np.ndarray
    ended: np.ndarray


class Lanes:
    """Draws an id for each episode of a vector env, and reports the episode when it ends.

    Attributes:
        ids: (N,) the id of each lane's latest episode.
    """

    def __init__(
        self, curriculum: Curriculum, count: int, feedback: str, outcome: Outcome | None
    ) -> None:
        if not isinstance(curriculum, Curriculum):
            raise UserError(f"curriculum must be a uedlab.Curriculum, not {curriculum!r}.")
        if feedback not in ("outcomes", "scores"):
            raise unknown("kind of feedback", str(feedback), ("outcomes", "scores"))
        if outcome is not None and not callable(outcome):
            raise UserError(f"outcome must be a function of (return, info), not {outcome!r}.")
        if outcome is not None and feedback == "scores":
            raise UserError('give either an outcome function or feedback="scores".')
        source = source_of(curriculum)
        # The default rule ranks levels by effort, unless it has already ranked them by outcomes.
        self._gives_effort = (
            feedback == "outcomes"
            and isinstance(source, DefaultSource)
            and source.buffer.feedback != "outcomes"
        )
        curriculum.require_feedback("scores" if self._gives_effort else feedback)
        self._curriculum = curriculum
        self._feedback = feedback
        self._outcome = outcome or self._success_or_return
        # Whether any episode was judged by the env's own flag, and any by its return.
        self._gave_success = False
        self._gave_return = False

        self.ids = np.full(count, NO_EPISODE)
        self._running = np.zeros(count, bool)
        self._at_start = np.zeros(count, bool)
        self._returns = np.zeros(count)
        self._lengths = np.zeros(count)
        # There is no critic to ask, so the recent mean outcome is what an episode falls short of.
        self._mean_outcome: float | None = None
        # Of the episodes under way, over the steps that have been scored.
        self._score_sums = np.zeros(count)
        self._scored_steps = np.zeros(count)
        self._unscored: list[_UnscoredStep] = []

    def begin(self, starting: np.ndarray) -> None:
        """Draw ids for the lanes of this mask. An episode that is cut short gives no feedback."""
        self.ids[starting] = self._curriculum.sample(int(starting.sum()))
        self._running[starting] = True
        self._at_start[starting] = True
        self._returns[starting] = 0
        self._lengths[starting] = 0

    def pause(self, resetting: np.ndarray) -> None:
        """Note that in these lanes the next step only resets."""
        self._running &= ~resetting

    def record(
        self, rewards: np.ndarray, dones: np.ndarray, last_info: Callable[[int], dict[str, Any]]
    ) -> np.ndarray:
        """Count a step of every lane. Returns the id that each played, or `NO_EPISODE`."""
        played = np.where(self._running, self.ids, NO_EPISODE)
        ended = dones & self._running
        self._running &= ~ended
        early_rewards = self._returns[ended]
        self._returns += rewards
        self._lengths += 1
        if self._feedback == "scores":
            self._unscored.append(_UnscoredStep(played.copy(), self._at_start.copy(), ended))
            if len(self._unscored) == _LONG_UNSCORED:
                warn(f"the curriculum has had no scores for {_LONG_UNSCORED:,} steps.")
        elif ended.any():
            lanes = np.flatnonzero(ended).tolist()
            outcomes = [self._outcome(self._returns.item(lane), last_info(lane)) for lane in lanes]
            scores = None
            if self._gives_effort:
                scores = effort(self._shortfalls(outcomes), self._lengths[ended], early_rewards)
            self._curriculum.update(played[ended], outcomes, scores=scores)
        self._at_start[:] = False
        return played

    def update_scores(self, scores: ArrayLike) -> None:
        """Add (T, N) scores to their episodes, and report the mean of each that has ended."""
        self.require_scores()
        rows = finite_array("scores", scores)
        shape = (len(self._unscored), len(self.ids))
        if rows.shape != shape:
            raise UserError(
                f"scores have shape {rows.shape}, not {shape}: there must be a row for each step "
                "since the last update_scores, and a column for each env."
            )
        # Nothing of ours changes until the curriculum has taken the scores.
        sums = self._score_sums
        steps = self._scored_steps
        ids: list[int] = []
        means: list[float] = []
        for row, (played, began, ended) in zip(rows, self._unscored, strict=True):
            sums = np.where(began, 0, sums) + row
            steps = np.where(began, 0, steps) + 1
            ids += played[ended].tolist()
            means += (sums[ended] / steps[ended]).tolist()
        self._curriculum.update(ids, scores=means)
        self._score_sums = sums
        self._scored_steps = steps
        self._unscored = []

    def skip_scores(self) -> None:
        """Forget the steps that await scores. Running episodes are scored by their later steps."""
        if self._unscored:
            self._score_sums[:] = 0
            self._scored_steps[:] = 0
            self._unscored = []

    def require_scores(self) -> None:
        if self._feedback != "scores":
            raise UserError('this wrapper reports outcomes. Make it with feedback="scores".')

    def _shortfalls(self, outcomes: list[float]) -> np.ndarray:
        """(n,) how far each lies below the recent mean."""
        values = finite_array("outcomes", outcomes).reshape(len(outcomes), -1).mean(axis=1)
        expected = float(values.mean()) if self._mean_outcome is None else self._mean_outcome
        weight = len(values) / (len(values) + _OUTCOMES_AVERAGED)
        self._mean_outcome = expected + weight * (float(values.mean()) - expected)
        return np.maximum(expected - values, 0)

    def _success_or_return(self, episode_return: float, info: dict[str, Any]) -> float:
        """Many envs leave the flag out when time runs out, which then counts as a failure."""
        verdict = info["is_success"] if "is_success" in info else verdict_in(info)
        has_verdict = "is_success" in info or not math.isnan(verdict)
        self._gave_success |= has_verdict
        if not self._gave_success:
            self._gave_return |= episode_return != 0
            return episode_return
        if self._gave_return:
            key = "is_success" if "is_success" in info else "success"
            raise UserError(
                f'this episode has info["{key}"], but earlier ones had none and were judged '
                f'by their return. Give outcome=lambda _, info: info.get("{key}", False).'
            )
        return verdict if has_verdict else False
