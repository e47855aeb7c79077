"""The one choice of replay, child or fresh level: for our methods, and for any other trainer."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uedlab.compat.migrations import curriculum_state
from uedlab.sampling import exchange
from uedlab.sampling.level_json import as_json, from_json
from uedlab.sampling.outcomes import LARGEST_OUTCOME, Outcomes
from uedlab.sampling.slots import (
    Admission,
    History,
    Ledger,
    LevelPool,
    Weighting,
    if_above_least_likely,
    if_above_oldest_lowest,
    over_lowest,
)
from uedlab.sampling.weighting import Prioritized, Proportional
from uedlab.util.errors import UserError
from uedlab.util.fingerprints import distinct
from uedlab.util.registry import load
from uedlab.util.seeding import stream

FORMAT_VERSION = 2
# That of a state with levels. Version 3 keeps the exact type of each of their parts.
LEVELS_VERSION = 3
# A larger buffer would take over ten gigabytes.
_MOST_SLOTS = 10**8
_MOST_EDITS = 100_000
# How many ids or levels an env is tried on.
_TRIAL_LEVELS = 8
# Reset seeds start in this range: clear of the small ones that tests use, and with room in int32.
_FIRST_SEEDS = 2**30, 2**30 + 2**29
# Beyond this, a float cannot hold every id.
_MOST_TASKS = 2**53
# A buffer of this many is worth replaying from, however many more it could hold.
_ENOUGH = 4000
# How many generated levels it holds by default, and how many before it replays any.
_LEVELS, _FEWEST_LEVELS = 1000, 20
# Rounds of redrawing duplicates, after which a pass over the whole buffer is the quicker way.
_REDRAWS = 8


@dataclass
class Rules:
    """The settings in which the replay methods differ.

    Attributes:
        weighting: How stored levels are drawn.
        admission: Which level a newcomer replaces once the buffer is full.
        replay_prob: The share of replays.
        child_prob: The share of children.
        least_fill: Below this fill, all levels are fresh.
        ramp: The share of replays is at most the buffer's size over this.
        exact_shares: Whether each draw has just those shares, and not only on average.
        is_closed: Whether the buffer has room for all the levels that there are. Fresh ones are
            then those with no feedback yet.
        in_order: Whether those are taken in turn.
        make: From a count to that many fresh levels.
        edit: From parents to one child of each.
        key: Levels with equal keys are one level.
        most_candidates: How many new levels may await their first feedback.
        proposals_age: Whether a candidate grows stale as others are proposed, as in dcd.
        alpha: The weight of a level's newest score.
        decay: How much of a level's record each new outcome keeps.
        power: The weight of outcomes is their variance to this power.
        prior: How many outcomes are imagined at each end of their range.
    """

    weighting: Weighting = field(default_factory=Proportional)
    admission: Admission = over_lowest
    replay_prob: float = 0.0
    child_prob: float = 0.0
    least_fill: float = 0.0
    ramp: int = 1
    exact_shares: bool = False
    is_closed: bool = False
    in_order: bool = False
    make: Callable[[int], Any] | None = None
    edit: Callable[[list[Any]], Any] | None = None
    key: Callable[[Any], bytes] | None = None
    most_candidates: int = 100_000
    proposals_age: bool = False
    alpha: float = 1.0
    decay: float = 0.97
    power: float = 2.0
    prior: float = 0.05


class Curriculum(LevelPool):
    """Picks the tasks, reset seeds or levels that an agent has most to learn from.

    Call `sample` for ids and `update` with what came of them. Feedback may come late, more than
    once, in any order or never. It is of one of two kinds:

    - Outcomes are successes or rewards. An id is replayed in proportion to the squared variance
      of its recent outcomes, which for successes is (p(1-p))^2.
    - Scores are priorities that you worked out, such as a value loss. Ids are replayed by the
      rank of their score, as in prioritised level replay.

    With `generate` and `mutate` it is online ACCEL: each draw is a replay, a child of a stored
    level or a fresh level, and `levels` gives the level behind each id. With `ranges` each level
    is a dict of values, drawn from ranges that widen as the agent succeeds.

    Args:
        num_tasks: The ids are 0 to `num_tasks` - 1. With None they name the levels of `generate`,
            or else are fresh reset seeds without end.
        capacity: How many ids the buffer holds. By default it holds every task, or 1,000 levels.
        seed: Seeds all draws. With None they differ from run to run.
        generate: A function from a NumPy generator to a level, which may be any object.
        mutate: A function from a copy of a level and a NumPy generator to that level after one
            edit.
        staleness_coef: The share of replays that go by the time since an id was last drawn.
        replay_prob: The share of replays once the buffer has filled. By default it is 0.8, or 0.5
            with `generate`, or 0.4 with `mutate`.
        child_prob: With `mutate`, the share of children. By default it is 0.25.
        num_edits: With `mutate`, each child gets from 1 to this many edits. By default it is 8.
        decay: How much of an id's record each new outcome keeps.
        temperature: With scores, rank r has the weight r^(-1 / `temperature`). By default it is
            0.3, or 2 with `generate`.
        ranges: By name, `[low, high]`, or a dict of `low`, `high` and perhaps `nominal` and `log`.
            Two ints make a parameter a whole number. A list of names, or `{"choices": [...]}`,
            is drawn from uniformly. Of the other arguments only `seed` applies.
        rule: How they widen: `"adr"`, which is the default, `"doraemon"` or `"mixed_dr"`.
        rule_settings: That method's flags by name, such as `adr_step`. With `solved_return`,
            outcomes are returns. `doraemon_episodes` make one update, by default 1,000.
        rules: Our own methods' settings, in place of all but `capacity` and `seed`.

    Raises:
        UserError: An argument is out of range, or would have no effect.

    Examples:
        >>> import uedlab
        >>> curriculum = uedlab.Curriculum(1000, seed=0)
        >>> ids = curriculum.sample(32)
        >>> curriculum.update(ids, ids % 2 == 0)
        >>> curriculum.stats()["episodes"]
        32
    """

    saved = ("rng", "outcomes", "feedback", "first_seed", "new_draws", "episodes")

    def __new__(cls, *_: Any, ranges: Any = None, **__: Any) -> "Curriculum":
        if ranges is not None and cls is Curriculum:
            cls = load("uedlab.sampling.range_curriculum:RangeCurriculum")
        return super().__new__(cls)

    def __init__(
        self,
        num_tasks: int | None = None,
        *,
        capacity: int | None = None,
        seed: int | np.random.Generator | None = None,
        generate: Callable[[np.random.Generator], Any] | None = None,
        mutate: Callable[[Any, np.random.Generator], Any] | None = None,
        staleness_coef: float = 0.15,
        replay_prob: float | None = None,
        child_prob: float | None = None,
        num_edits: int | None = None,
        decay: float = 0.97,
        temperature: float | None = None,
        ranges: Mapping[str, Any] | None = None,
        rule: str | None = None,
        rule_settings: Mapping[str, Any] | None = None,
        rules: Rules | None = None,
    ) -> None:
        if ranges is not None or rule is not None or rule_settings is not None:
            raise UserError("rule and rule_settings need ranges, which a subclass cannot take.")
        exchange.check_sources(num_tasks, capacity, generate, mutate, child_prob, num_edits)
        self.num_tasks = None if num_tasks is None else exchange.whole("num_tasks", num_tasks, 1)
        if (self.num_tasks or 0) > _MOST_TASKS:
            raise UserError(f"a Curriculum takes at most 2**53 tasks, not {num_tasks}.")
        if capacity is None:
            capacity = self.num_tasks or _LEVELS
        capacity = min(exchange.whole("capacity", capacity, 1), self.num_tasks or capacity)
        if capacity > _MOST_SLOTS:
            raise UserError(
                f"a buffer holds at most {_MOST_SLOTS:,} ids, not {capacity:,}. Give a smaller "
                "capacity, such as 100_000, and it keeps the best of all that it draws."
            )
        if replay_prob is None:
            replay_prob = 0.4 if mutate else 0.5 if generate else 0.8
        if child_prob is None:
            child_prob = 0.25 if mutate else 0.0
        if temperature is None:
            temperature = 2.0 if generate else 0.3
        exchange.check_numbers(staleness_coef, replay_prob, child_prob, decay, temperature)
        self._generate, self._mutate = generate, mutate
        self._num_edits = exchange.whole(
            "num_edits", 8 if num_edits is None else num_edits, 1, _MOST_EDITS
        )
        self._staleness_coef, self._temperature = staleness_coef, temperature
        self._is_standalone = rules is None
        self.rules = rules = rules or Rules(
            Proportional(staleness_coef),
            replay_prob=replay_prob,
            child_prob=child_prob,
            least_fill=min(_FEWEST_LEVELS / capacity, 0.5) if generate else 0.0,
            ramp=1 if generate else min(capacity, _ENOUGH),
            is_closed=capacity == self.num_tasks,
            make=self._generated if generate else None,
            edit=self._mutated if mutate else None,
            alpha=0.5 if generate else 1.0,
            decay=float(decay),
        )
        super().__init__(capacity, rules.weighting)
        if seed is None or isinstance(seed, np.random.Generator):
            self.rng = np.random.default_rng(seed)
        else:
            self.rng = stream(exchange.whole("seed", seed, 0))
        self.has_levels = bool(rules.make or rules.key)
        self.first_seed = 1 if self.has_levels else int(self.rng.integers(*_FIRST_SEEDS))
        self.ledger = Ledger(rules.key, rules.most_candidates)
        self.outcomes = Outcomes(capacity, rules.decay, rules.power, rules.prior)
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
            (count,) int64 ids. `env.reset(seed=...)` needs a plain `int`.

        Raises:
            UserError: There are fewer than `count` distinct tasks.
        """
        count, rules = exchange.whole("count", count, 0, exchange.MOST_DRAWS), self.rules
        if not replace and count > (self.num_tasks or count):
            raise UserError(f"cannot draw {count} distinct ids from {self.num_tasks} tasks.")
        shares = [self.replay_probability(), rules.child_prob if self.is_warm else 0.0]
        if rules.exact_shares:
            replays, children = (round(count * share) for share in shares)
        else:
            kinds = np.searchsorted(np.cumsum(shares), self.rng.random(count), "right")
            replays, children, _ = np.bincount(kinds, minlength=3).tolist()
        if not replace:
            unplayed = self.capacity - self.size if rules.is_closed else count
            replays = min(max(replays, count - unplayed), self.size)
        replayed = self.replay(replays, replace)
        edited = self._children(children)
        fresh = self._fresh(count - replays - children, replace, replayed)
        self.ledger.expire(spare=count)
        self.new_draws += count - replays
        ids = np.concatenate([replayed, edited, fresh])
        return ids if rules.in_order else self.rng.permutation(ids)

    def levels(self, ids: ArrayLike) -> list[Any]:
        """Look up the levels behind ids.

        Args:
            ids: (n,) ids that `sample` gave.

        Returns:
            A copy of each level, as `generate` or `mutate` made it.

        Raises:
            UserError: There is no `generate`, or a level left the buffer long ago.
        """
        if not self.has_levels:
            raise UserError("this curriculum has only ids. Give it `generate` to have levels.")
        known = self._known(ids)
        found = [*map(self.ledger.get, known)]
        departed = {} if all(found) else {one.id: one for one in self.ledger.departed}
        levels = []
        for level_id, history in zip(known, found, strict=True):
            if history is None and level_id not in departed:
                raise UserError(f"level {level_id} has left the buffer, and is no longer kept.")
            levels.append(copy.deepcopy((history or departed[level_id]).level))
        return levels

    def update(
        self, ids: ArrayLike, outcomes: ArrayLike | None = None, *, scores: ArrayLike | None = None
    ) -> None:
        """Give feedback: either `outcomes` or `scores`, and the same kind in every call.

        Args:
            ids: (n,) ids, or a single one. An id may stand several times.
            outcomes: (n,) successes or rewards, one for each episode, or (n, k) for a group of k
                episodes on each id. The order within a group does not matter.
            scores: (n,) priorities, or (n, k) whose means count. Higher ones are replayed more.

        Raises:
            UserError: An id is unknown, a value is not finite, or the lengths differ. The
                curriculum is then as it was.
        """
        if (outcomes is None) == (scores is None):
            raise UserError("give update either outcomes or scores.")
        kind = "outcomes" if scores is None else "scores"
        self.require_feedback(kind)
        known = self._known(ids)
        groups = exchange.groups(kind, outcomes if scores is None else scores, len(known))
        if scores is None and (abs(groups) > LARGEST_OUTCOME).any():
            raise UserError(f"outcomes must lie within {LARGEST_OUTCOME:g} of 0.")
        if not groups.size:
            return
        if self.feedback is None:
            self._take_feedback_as(kind)
        self.episodes += groups.size
        means = groups.mean(axis=1).tolist()
        if scores is not None:
            for level_id, score in zip(known, means, strict=True):
                self.take_score(level_id, score)
            return
        self.outcomes.cover(groups)
        variances = groups.var(axis=1).tolist()
        for level_id, mean, variance in zip(known, means, variances, strict=True):
            self.take_outcome(level_id, mean, variance, groups.shape[1])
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
            Plain dicts, lists and numbers, which JSON and a default `torch.load` can hold. Only a
            level of a class of your own stays the object that it is.
        """
        state = super().state_dict()
        ledger = {"ledger": self.ledger.state_dict()} if self.has_levels else {}
        if not self._is_standalone:
            return state | exchange.with_levels(ledger, np.array)
        sizes = {"num_tasks": self.num_tasks, "capacity": self.capacity}
        state = exchange.as_lists(state) | exchange.with_levels(
            ledger, lambda levels: [*map(as_json, levels)]
        )
        return state | {"format_version": self._version, **sizes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Carry on exactly where the curriculum that gave `state` was.

        Args:
            state: From `state_dict` of a curriculum like this one. That may have had fewer tasks,
                or a smaller `capacity`.

        Raises:
            UserError: The state does not fit. The curriculum is then as it was.
        """
        if self._is_standalone:
            with exchange.damage_explained(state):
                state = curriculum_state(state)
                exchange.check_form(
                    state, self._version, self.num_tasks, self.capacity, self.has_levels
                )
                state = state | exchange.as_arrays(state, super().state_dict())
                exchange.check_lengths(state)
                if self.has_levels:
                    state = exchange.with_levels(state, lambda levels: [*map(from_json, levels)])
                    Ledger(None, 0).load_state_dict(state["ledger"])
            self._take_feedback_as(state["feedback"])
        super().load_state_dict(state)
        if self.has_levels:
            self.ledger.load_state_dict(state["ledger"])

    @property
    def is_warm(self) -> bool:
        """Whether the buffer is full enough to replay."""
        return self.size > 0 and self.fill >= self.rules.least_fill

    def replay_probability(self) -> float:
        """Say how likely a replay is.

        Returns:
            The chance that the next id is drawn from the buffer.
        """
        if not self.is_warm:
            return 0.0
        chance = min(self.rules.replay_prob, self.size / self.rules.ramp)
        if self.rules.is_closed and (self.rules.ramp > 1 or self.fill == 1):
            return max(chance, self.fill)
        return chance

    def replay(self, count: int, replace: bool = True) -> np.ndarray:
        """Draw from the buffer alone.

        Args:
            count: How many.
            replace: False gives distinct ids.

        Returns:
            (count,) int64 ids.

        Raises:
            UserError: The buffer holds too few.
        """
        if not count:
            return np.empty(0, np.int64)
        if self.size < (1 if replace else count):
            raise UserError(f"there is too little to replay yet: the buffer holds {self.size}.")
        self.ledger.has_replayed = True
        if replace:
            return self.ids[self.weighting.draw(self, count, self.rng)]
        return self.ids[self._draw_distinct(count)]

    def propose(self, levels: Sequence[Any], parents: Sequence[History | None] = ()) -> np.ndarray:
        """Make levels from elsewhere candidates, which their first feedback may bring in.

        Args:
            levels: n levels, which it keeps as they are.
            parents: For each, the history of the level that it was edited from, or None.

        Returns:
            (n,) int64 ids.
        """
        ids, ledger, ages = [], self.ledger, self.rules.proposals_age
        for level, parent in zip(levels, parents or [None] * len(levels), strict=True):
            history = ledger.propose(level, parent)
            history.proposed_at = ledger.proposals
            if ages and history.id in ledger.stored:
                self.mark_drawn([self._slot_of[history.id]])
            ids.append(history.id)
        return np.array(ids, np.int64)

    def take_score(self, level_id: int, score: float) -> None:
        """Do what `update` does with one score, without its checks.

        Args:
            level_id: An id.
            score: Its newest score.
        """
        slot, alpha = self._slot_of.get(level_id), self.rules.alpha
        if slot is None:  # in a closed set, every level starts from 0
            self._offer(level_id, alpha * score if self.rules.is_closed else score)
        else:
            self.rescore(slot, (1 - alpha) * self.scores.item(slot) + alpha * score)

    def take_outcome(self, level_id: int, mean: float, variance: float = 0, size: int = 1) -> None:
        """Do what `update` does with one outcome or group, without its checks or rescaling.

        Args:
            level_id: An id.
            mean: The outcome, or the group's mean.
            variance: The variance within the group.
            size: The group's episodes.
        """
        slot = self._slot_of.get(level_id)
        if slot is None:
            slot = self._offer(level_id, 0.0)
            if slot is None:
                return
            self.outcomes.clear(slot)
        self.rescore(slot, self.outcomes.add(slot, mean, variance, size))

    @property
    def _version(self) -> int:
        return LEVELS_VERSION if self.has_levels else FORMAT_VERSION

    def _contrasts(self) -> dict[str, list[list[Any]]]:
        """Levels or ids that differ, for the wrappers to try an env on."""
        rng = np.random.default_rng(0)
        if self._generate is None:
            if self.num_tasks is None:
                return {"its id": [[self.first_seed + index for index in range(_TRIAL_LEVELS)]]}
            ids = [
                0,
                self.num_tasks - 1,
                *rng.integers(self.num_tasks, size=_TRIAL_LEVELS).tolist(),
            ]
            return {"its task": [list(dict.fromkeys(ids))]}
        levels = [
            exchange.level_from("generate", self._generate(rng)) for _ in range(_TRIAL_LEVELS)
        ]
        if self._mutate:
            for level in copy.deepcopy(levels):
                levels.append(exchange.level_from("mutate", self._mutate(level, rng)))
        return {"its level": [distinct(levels)]}

    def _offer(self, level_id: int, score: float) -> int | None:
        """The slot that a newcomer takes, if it gets one."""
        rules, ledger, staleness = self.rules, self.ledger, 0
        if self.has_levels and level_id not in ledger.candidates:
            return None  # it left while it was being played
        is_full = self.size == self.capacity
        slot = rules.admission(self, score) if is_full else self.size
        if slot is None:
            if self.has_levels:
                ledger.turn_away(level_id)
            return None
        if self.has_levels:
            if rules.proposals_age:
                now = self.draws if rules.is_closed else ledger.proposals
                staleness = max(now - ledger.candidates[level_id].proposed_at, 0)
            ledger.admit(level_id, self.ids.item(slot) if is_full else None)
        self.put(slot, level_id, score, staleness)
        return slot

    def _children(self, count: int) -> np.ndarray:
        if not count or self.rules.edit is None:
            return np.empty(0, np.int64)
        if chosen := self.ledger.parents:
            parents = [chosen[index] for index in self.rng.integers(len(chosen), size=count)]
        else:
            parents = [self.ledger.stored[one] for one in self.replay(count).tolist()]
        return self.propose(self.rules.edit([one.level for one in parents]), parents)

    def _fresh(self, count: int, replace: bool, replayed: np.ndarray) -> np.ndarray:
        if not count:
            return np.empty(0, np.int64)
        if self.rules.make:
            return self.propose(self.rules.make(count))
        if self.has_levels:
            return self._unplayed_levels(count)
        if self.num_tasks is None:
            return self.first_seed + self.new_draws + np.arange(count)
        taken, tries = self._slot_of if self.rules.is_closed else set(replayed.tolist()), count
        while True:
            picks = self.rng.choice(self.num_tasks, tries, replace).tolist()
            if self.rules.is_closed or not replace:
                picks = [one for one in picks if one not in taken]
            if len(picks) >= count:
                return np.array(picks[:count], np.int64)
            tries = 2 * tries if replace else min(2 * tries, self.num_tasks)

    def _unplayed_levels(self, count: int) -> np.ndarray:
        waiting = [*self.ledger.candidates.values()]
        if self.rules.in_order:
            places = (self.draws + np.arange(count)) % len(waiting)
        else:
            places = self.rng.integers(len(waiting), size=count)
        for place in places:
            self.draws += 1
            waiting[place].proposed_at = self.draws
        self.ledger.has_replayed = True
        return np.array([waiting[place].id for place in places], np.int64)

    def _draw_distinct(self, count: int) -> list[int]:
        slots: list[int] = []
        # Ranks put most weight on a few ids, so that redrawing would find little that is new.
        for _ in range(_REDRAWS if self.feedback == "outcomes" else 0):
            draws, known = self.draws, len(slots)
            drawn = self.weighting.draw(self, count - known, self.rng)
            slots = [*dict.fromkeys(slots + drawn.tolist())]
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

    def _generated(self, count: int) -> list[Any]:
        assert self._generate
        return [exchange.level_from("generate", self._generate(self.rng)) for _ in range(count)]

    def _mutated(self, parents: list[Any]) -> list[Any]:
        assert self._mutate
        children = []
        for parent in parents:
            child = copy.deepcopy(parent)
            for _ in range(self.rng.integers(self._num_edits) + 1):
                child = exchange.level_from("mutate", self._mutate(child, self.rng))
            children.append(child)
        return children

    def _known(self, ids: ArrayLike) -> list[int]:
        if self.num_tasks:
            return exchange.ids_within(ids, range(self.num_tasks))
        given = self.ledger.proposals if self.has_levels else self.new_draws
        return exchange.ids_within(ids, range(self.first_seed, self.first_seed + given))

    def _take_feedback_as(self, kind: str | None) -> None:
        self.feedback = kind
        if not self._is_standalone:
            return
        if kind == "scores":
            self.weighting = Prioritized(
                "rank", self._temperature, self._staleness_coef, in_blocks=self.has_levels
            )
            by_score = if_above_oldest_lowest if self.has_levels else if_above_least_likely
            self.rules.admission = by_score
        else:
            self.weighting, self.rules.admission = Proportional(self._staleness_coef), over_lowest
