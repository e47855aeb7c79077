"""The level pool with a front door, for a training loop that is not ours."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uedlab.compat import states
from uedlab.sampling.outcomes import LARGEST_OUTCOME, Outcomes
from uedlab.sampling.pool import LevelPool, if_above_least_likely, over_lowest
from uedlab.sampling.weighting import Prioritized, Proportional
from uedlab.util.errors import UserError
from uedlab.util.seeding import stream

FORMAT_VERSION = 2
_NUMBER = int, float, np.integer, np.floating
# Reset seeds start in this range: clear of the small ones that tests use, and with room in int32.
_FIRST_SEEDS = 2**30, 2**30 + 2**29
_POWER, _PRIOR = 2.0, 0.05
# Beyond this, a float cannot hold every id.
_MOST_TASKS = 2**53
# Rounds of redrawing duplicates, after which a pass over the whole buffer is the quicker way.
_REDRAWS = 8
# Ids from these on are rounded by these types, often to another known id.
_EXACT_BELOW = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24}


class Curriculum(LevelPool):
    """Picks the tasks or reset seeds that an agent has most to learn from.

    Call `sample` for ids and `update` with what came of them. Feedback may come late, more than
    once, in any order or never. It is of one of two kinds:

    - Outcomes are successes or rewards. An id is replayed in proportion to the squared variance
      of its recent outcomes, which for successes is (p(1-p))^2.
    - Scores are priorities that you worked out, such as a value loss. Ids are replayed by the
      rank of their latest score, as in prioritised level replay.

    A draw is a replay with a probability equal to the filled share of the buffer. If the buffer
    cannot hold every id, that probability stops at `replay_prob`.

    Args:
        num_tasks: The ids are 0 to `num_tasks` - 1. With None they are fresh reset seeds without
            end.
        capacity: How many ids the buffer holds. By default it holds every task.
        seed: Seeds all draws. With None they differ from run to run.
        staleness_coef: The share of replays that go by the time since an id was last drawn.
        replay_prob: The largest share of replays, if the buffer cannot hold every id.
        decay: How much of an id's record each new outcome keeps.
        temperature: With scores, rank r has the weight r^(-1 / `temperature`).

    Raises:
        UserError: An argument is out of range.

    Examples:
        >>> import uedlab
        >>> curriculum = uedlab.Curriculum(1000, seed=0)
        >>> ids = curriculum.sample(32)
        >>> curriculum.update(ids, ids % 2 == 0)
        >>> curriculum.stats()["episodes"]
        32
    """

    saved = (
        "rng",
        "outcomes",
        "feedback",
        "first_seed",
        "new_draws",
        "episodes",
    )

    def __init__(
        self,
        num_tasks: int | None = None,
        *,
        capacity: int | None = None,
        seed: int | None = None,
        staleness_coef: float = 0.15,
        replay_prob: float = 0.8,
        decay: float = 0.97,
        temperature: float = 0.3,
    ) -> None:
        sizes = {"num_tasks": num_tasks, "capacity": capacity}
        given = [_whole(name, size, 1) for name, size in sizes.items() if size is not None]
        if not given:
            raise UserError("give Curriculum a number of tasks, or a capacity for reset seeds.")
        if given[0] > _MOST_TASKS:
            raise UserError(f"a Curriculum takes at most 2**53 tasks, not {given[0]}.")
        shares = {"staleness_coef": staleness_coef, "replay_prob": replay_prob, "decay": decay}
        for name, share in shares.items():
            if not (isinstance(share, _NUMBER) and 0 <= share <= 1):
                raise UserError(f"{name} must be from 0 to 1, not {share!r}.")
        if not (isinstance(temperature, _NUMBER) and temperature > 0):
            raise UserError(f"temperature must be above 0, not {temperature!r}.")
        super().__init__(min(given), Proportional(staleness_coef))
        self.num_tasks = None if num_tasks is None else given[0]
        self.replay_prob, self._staleness_coef = replay_prob, staleness_coef
        self._temperature = temperature
        self.rng = np.random.default_rng() if seed is None else stream(_whole("seed", seed, 0))
        self.first_seed = int(self.rng.integers(*_FIRST_SEEDS))
        self.outcomes = Outcomes(self.capacity, float(decay), _POWER, _PRIOR)
        # "outcomes" or "scores", from the first update on.
        self.feedback: str | None = None
        self.new_draws = self.episodes = 0

    def __bool__(self) -> bool:
        return True  # so that `if curriculum:` does not ask whether the buffer is empty

    def sample(self, count: int = 1, replace: bool = True) -> np.ndarray:
        """Draw ids to play.

        Args:
            count: How many.
            replace: False gives distinct ids.

        Returns:
            (count,) int64 task numbers or reset seeds. `env.reset(seed=...)` needs a plain `int`.

        Raises:
            UserError: There are fewer than `count` distinct tasks.
        """
        count, rng, num_tasks = _whole("count", count, 0), self.rng, self.num_tasks
        if not replace and num_tasks is not None and count > num_tasks:
            raise UserError(f"cannot draw {count} distinct ids from {num_tasks} tasks.")
        if num_tasks == self.capacity:  # a pick that has feedback already gives way to a replay
            picks = rng.choice(num_tasks, count, replace).tolist()
            new = np.array([one for one in picks if self.find(one) is None], np.int64)
            replayed = self._replays(count - len(new), replace)
        else:
            replays = rng.binomial(count, min(self.fill, self.replay_prob))
            replayed = self._replays(replays if replace else min(replays, len(self)), replace)
            new = self._new_ids(count - len(replayed), replace, replayed)
        self.new_draws += len(new)
        return rng.permutation(np.concatenate([replayed, new]))

    def update(
        self, ids: ArrayLike, outcomes: ArrayLike | None = None, *, scores: ArrayLike | None = None
    ) -> None:
        """Give feedback: either `outcomes` or `scores`, and the same kind in every call.

        Args:
            ids: (n,) ids, or a single one. An id may stand several times.
            outcomes: (n,) successes or rewards, one for each episode.
            scores: (n,) priorities. Higher ones are replayed more.

        Raises:
            UserError: An id is unknown, a value is not finite, or the lengths differ. The
                curriculum is then as it was.
        """
        if (outcomes is None) == (scores is None):
            raise UserError("give update either outcomes or scores.")
        kind = "outcomes" if scores is None else "scores"
        self.require_feedback(kind)
        known, values = self._known(ids), _column(kind, outcomes if scores is None else scores)
        if len(known) != len(values):
            raise UserError(f"update got {len(known)} ids but {len(values)} {kind}.")
        if scores is None and (abs(values) > LARGEST_OUTCOME).any():
            raise UserError(f"outcomes must lie within {LARGEST_OUTCOME:g} of 0.")
        if not known:
            return
        if self.feedback is None:
            self._take_feedback_as(kind)
        self.episodes += len(known)
        if scores is None:
            self.outcomes.cover(values)
        take = self._take_outcome if scores is None else self._take_score
        for level_id, value in zip(known, values.tolist(), strict=True):
            take(level_id, value)
        if scores is None:
            self.outcomes.rescale(self)

    def require_feedback(self, kind: str) -> None:
        """Check ahead that it will take a kind of feedback.

        Args:
            kind: `"outcomes"` or `"scores"`.

        Raises:
            UserError: If it has been given the other kind.
        """
        if self.feedback not in (None, kind):
            raise UserError(f"this curriculum has been given {self.feedback}, not {kind}.")

    def probabilities(self) -> dict[int, float]:
        """What the curriculum favours now.

        Returns:
            For each id in the buffer, the probability that the next replay is of it.
        """
        return dict(zip(self.ids[: len(self)].tolist(), self.distribution().tolist(), strict=True))

    def stats(self) -> dict[str, float]:
        """Numbers to log.

        Returns:
            `size`, the ids in the buffer; `episodes`, the feedback so far; `new_draws` and
            `replay_draws`; `effective_size`, 1 over the sum of squared replay probabilities; and
            `mean_score` and `max_score`, which are 0 while the buffer is empty.
        """
        scores, chances = self.scores[: max(len(self), 1)], self.distribution()
        return {
            "size": len(self),
            "episodes": self.episodes,
            "new_draws": self.new_draws,
            "replay_draws": self.draws,
            "effective_size": float(1 / (chances @ chances)) if len(self) else 0.0,
            "mean_score": float(scores.mean()),
            "max_score": float(scores.max()),
        }

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that changes, the random generator included.

        Returns:
            Plain dicts, lists and numbers, which JSON and a default `torch.load` can hold.
        """
        return {**_as_lists(super().state_dict()), **self._form}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Carry on exactly where the curriculum that gave `state` was.

        Args:
            state: From `state_dict` of a curriculum with the same `num_tasks` and `capacity`.

        Raises:
            UserError: The state does not fit. The curriculum is then as it was.
        """
        _require_keys(state, self._form)
        try:
            state = states.curriculum(state)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"the state is damaged: {error!r}.") from None
        for name, ours in self._form.items():
            if state[name] != ours:
                raise UserError(f"the state has {name} {state[name]}, and this curriculum {ours}.")
        arrays = _as_arrays(state, super().state_dict())
        self._take_feedback_as(state["feedback"])
        super().load_state_dict(arrays)

    @property
    def _form(self) -> dict[str, int | None]:
        sizes = {"num_tasks": self.num_tasks, "capacity": self.capacity}
        return {"format_version": FORMAT_VERSION, **sizes}

    def _replays(self, count: int, replace: bool) -> np.ndarray:
        if not count:
            return np.empty(0, np.int64)
        return self.ids[self.draw(count, self.rng) if replace else self._draw_distinct(count)]

    def _draw_distinct(self, count: int) -> list[int]:
        slots: list[int] = []
        # Ranks put most weight on a few ids, so that redrawing would find little that is new.
        for _ in range(_REDRAWS if self.feedback == "outcomes" else 0):
            draws, known = self.draws, len(slots)
            slots = [*dict.fromkeys(slots + self.draw(count - known, self.rng).tolist())]
            self.draws = draws - known  # duplicates do not count as draws
            self.mark_drawn(slots)
            if len(slots) == count:
                return slots
        # The first to arrive in a race of exponential clocks are a draw without replacement.
        arrivals = self.rng.exponential(size=len(self)) / self.distribution().clip(min=1e-300)
        arrivals[slots] = np.inf
        rest = arrivals.argpartition(count - len(slots) - 1)[: count - len(slots)].tolist()
        self.mark_drawn(rest)
        return slots + rest

    def _new_ids(self, count: int, replace: bool, replayed: np.ndarray) -> np.ndarray:
        if self.num_tasks is None:
            return self.first_seed + self.new_draws + np.arange(count)
        if replace:
            return self.rng.integers(self.num_tasks, size=count)
        picks = self.rng.choice(self.num_tasks, count + len(replayed), replace=False)
        return picks[~np.isin(picks, replayed)][:count]

    def _known(self, ids: ArrayLike) -> list[int]:
        first = self.first_seed if self.num_tasks is None else 0
        stop = self.num_tasks or first + self.new_draws
        kind = str(getattr(ids, "dtype", "")).removeprefix("torch.")
        if kind == "bool" or stop > _EXACT_BELOW.get(kind, stop):
            raise UserError(f"{kind} cannot hold this curriculum's ids. Keep them as int64.")
        numbers = _column("ids", ids).tolist()
        for number in numbers:
            if not (number.is_integer() and first <= number < stop):
                known = f"from 0 to {stop - 1}" if self.num_tasks else "a seed that sample gave"
                raise UserError(f"unknown id {number:.15g}: an id is {known}.")
        return [*map(int, numbers)]

    def _take_feedback_as(self, kind: str | None) -> None:
        self.feedback = kind
        if kind == "scores":
            self.weighting = Prioritized("rank", self._temperature, self._staleness_coef)
        else:
            self.weighting = Proportional(self._staleness_coef)
        self.admission = if_above_least_likely if kind == "scores" else over_lowest

    def _take_score(self, level_id: int, score: float) -> None:
        if (slot := self.find(level_id)) is None:
            self.offer(level_id, score)
        else:
            self.rescore(slot, score)

    def _take_outcome(self, level_id: int, outcome: float) -> None:
        if (slot := self.find(level_id)) is None:
            slot = self.offer(level_id, 0.0)
            assert slot is not None
            self.outcomes.clear(slot)
        self.rescore(slot, self.outcomes.add(slot, outcome))


def _whole(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def finite_array(name: str, given: Any) -> np.ndarray:
    """Numbers, sequences, arrays or tensors on any device, as an array of finite floats."""
    try:
        values = np.array(given.tolist() if hasattr(given, "detach") else given, float, ndmin=1)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{name} must be numbers: {error}") from None
    if not (finite := np.isfinite(values)).all():
        place = np.argwhere(~finite)[0].tolist()
        raise UserError(f"{name}{place} is {values[*place]}: not finite (NaN or inf).")
    return values


def _column(name: str, given: Any) -> np.ndarray:
    values = finite_array(name, given)
    if values.size != len(values):
        raise UserError(f"{name} must be one number for each episode, not of shape {values.shape}.")
    return values.ravel()


def _as_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _as_lists(value) for name, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def _as_arrays(state: Any, like: Any) -> Any:
    """Undo `_as_lists`, and check that the result has the keys and shapes of `like`."""
    if isinstance(like, dict):
        _require_keys(state, like)
        return {name: _as_arrays(state[name], value) for name, value in like.items()}
    if not isinstance(like, np.ndarray):
        return state
    if (values := finite_array("the state's values", state)).shape != like.shape:
        raise UserError(f"the state is damaged: a list has {values.size} of {like.size} values.")
    return values.astype(like.dtype)


def _require_keys(state: Any, names: Iterable[str]) -> None:
    for name in names:
        if not isinstance(state, Mapping) or name not in state:
            raise UserError(f"this is not a Curriculum's state: it lacks {name!r}.")
