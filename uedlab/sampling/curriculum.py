"""The curriculum for other trainers. It checks what it is given, and forwards that to a source."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uedlab.sampling import default_rule, exchange
from uedlab.sampling.ledger import History
from uedlab.sampling.level_buffer import LevelBuffer
from uedlab.sampling.range_source import DEFAULT_RULE, DefaultRangeSource, RangeSource
from uedlab.sampling.sources import (
    DefaultSource,
    Generate,
    GeneratedSource,
    IdSource,
    Mutate,
    Replay,
    Source,
)
from uedlab.util.errors import UserError
from uedlab.util.seeding import stream


class _Defaults(NamedTuple):
    """`Curriculum`'s arguments of these names, for one kind of source."""

    capacity: int = 1000
    replay_prob: float = 0.8
    child_prob: float = 0.0
    num_edits: int = 8
    staleness_coef: float = 0.15
    temperature: float = 0.3


_FOR_IDS = _Defaults()
_FOR_LEVELS = _Defaults(replay_prob=0.5, temperature=2.0)
_FOR_FIXED_SHARES = _Defaults(replay_prob=0.4, child_prob=0.25, temperature=2.0)
_FOR_THE_DEFAULT_RULE = _Defaults(
    capacity=default_rule.CAPACITY,
    replay_prob=default_rule.REPLAY_PROB,
    child_prob=default_rule.CHILD_PROB,
    num_edits=default_rule.MOST_EDITS,
    staleness_coef=default_rule.STALENESS_COEF,
    temperature=default_rule.TEMPERATURE,
)
_DEFAULT_DECAY = 0.97
# Beyond this, a float cannot hold every id.
_MOST_TASKS = 2**53
# A buffer of this many ids takes some ten gigabytes once it is full.
_MOST_SLOTS = 10**8
_MOST_DRAWS = 10**7
_MOST_EDITS = 100_000


class Curriculum:
    """Picks the tasks, reset seeds or levels that an agent has most to learn from.

    Call `sample` for ids and `update` with what came of them. Feedback may come late, more than
    once, in any order or never. It is of one of two kinds:

    - Outcomes are successes or rewards. An id is replayed in proportion to the squared variance
      of its recent outcomes, which for successes is (p(1-p))^2.
    - Scores are priorities that you worked out, such as a value loss. Ids are replayed by the
      rank of their score, as in prioritised level replay.

    With `generate`, `levels` gives the level behind each id. With `mutate` too it follows the
    default rule of our own trainer: it starts with fresh levels, and draws replays and children of
    stored levels once fresh ones have stopped teaching. With `ranges` each level is a dict of
    values, drawn from ranges that widen as the agent succeeds.

    Args:
        num_tasks: The ids are 0 to `num_tasks` - 1. With None they name the levels of `generate`,
            or else are fresh reset seeds without end.
        capacity: How many ids the buffer holds. By default it holds every task, or 1,000 levels,
            or 4,000 under the default rule.
        seed: Seeds all draws. With None they differ from run to run.
        generate: A function from a NumPy generator to a level, which may be any object.
        mutate: A function from a copy of a level and a NumPy generator to that level after one
            edit.
        staleness_coef: The share of replays that go by the time since an id was last drawn. By
            default it is 0.15, or 0.1 under the default rule.
        replay_prob: The share of replays once the buffer has filled. By default it is 0.8, or 0.5
            with `generate`.
        child_prob: With `mutate`, the share of children. Giving either share fixes both, in place
            of the default rule. The other is then 0.4 for replays, or 0.25 for children.
        num_edits: With `mutate`, each child gets from 1 to this many edits. By default it is 4, or
            8 with fixed shares.
        decay: How much of an id's record each new outcome keeps.
        temperature: With scores, rank r has the weight r^(-1 / `temperature`). By default it is
            0.3, or 2 with `generate`.
        ranges: By name, `[low, high]`, or a dict of `low`, `high` and perhaps `nominal` and `log`.
            Two ints make a parameter a whole number. A list of names, or `{"choices": [...]}`,
            is drawn from uniformly. Of the other arguments only `seed` applies.
        rule: How they widen: `"adr"`, which is the default, `"doraemon"` or `"mixed_dr"`. Or
            `"auto"`, for the default rule over the whole ranges, with no `generate` or `mutate`.
        rule_settings: That method's flags by name, such as `adr_step`. With `solved_return`,
            outcomes are returns. `doraemon_episodes` make one update, by default 1,000.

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

    def __init__(
        self,
        num_tasks: int | None = None,
        *,
        capacity: int | None = None,
        seed: int | np.random.Generator | None = None,
        generate: Generate | None = None,
        mutate: Mutate | None = None,
        staleness_coef: float | None = None,
        replay_prob: float | None = None,
        child_prob: float | None = None,
        num_edits: int | None = None,
        decay: float = _DEFAULT_DECAY,
        temperature: float | None = None,
        ranges: Mapping[str, Any] | None = None,
        rule: str | None = None,
        rule_settings: Mapping[str, Any] | None = None,
    ) -> None:
        rng = _generator(seed)
        # Where its ids come from, and where its feedback goes.
        self._source: Source
        if ranges is not None:
            _refuse_beside_ranges(
                num_tasks=num_tasks,
                capacity=capacity,
                generate=generate,
                mutate=mutate,
                staleness_coef=staleness_coef,
                replay_prob=replay_prob,
                child_prob=child_prob,
                num_edits=num_edits,
                decay=None if decay == _DEFAULT_DECAY else True,
                temperature=temperature,
            )
            if rule == DEFAULT_RULE:
                self._source = DefaultRangeSource(ranges, rule_settings, decay, rng)
            else:
                self._source = RangeSource(ranges, rule, rule_settings, rng)
            return

        if rule is not None or rule_settings is not None:
            raise UserError("rule and rule_settings need ranges.")
        _check_source(num_tasks, capacity, generate, mutate)
        if mutate is None and (child_prob or num_edits is not None):
            raise UserError("child_prob and num_edits have no effect without mutate.")
        if num_tasks is not None:
            num_tasks = exchange.whole("num_tasks", num_tasks, 1, _MOST_TASKS)
        has_default_rule = mutate is not None and replay_prob is None and child_prob is None
        if has_default_rule:
            defaults = _FOR_THE_DEFAULT_RULE
        else:
            defaults = _FOR_FIXED_SHARES if mutate else _FOR_LEVELS if generate else _FOR_IDS
        given = {
            "replay_prob": replay_prob,
            "child_prob": child_prob,
            "num_edits": num_edits,
            "staleness_coef": staleness_coef,
            "temperature": temperature,
        }
        values = defaults._asdict() | {k: v for k, v in given.items() if v is not None}
        replay = Replay(
            capacity=_capacity(capacity, num_tasks, defaults.capacity),
            replay_prob=exchange.share("replay_prob", values["replay_prob"]),
            child_prob=exchange.share("child_prob", values["child_prob"]),
            staleness_coef=exchange.share("staleness_coef", values["staleness_coef"]),
            decay=exchange.share("decay", decay),
            temperature=exchange.positive("temperature", values["temperature"]),
        )
        if replay.replay_prob + replay.child_prob > 1 + 1e-9:
            raise UserError(
                f"replay_prob {replay.replay_prob} and child_prob {replay.child_prob} add up to "
                "over 1."
            )
        num_edits = exchange.whole("num_edits", values["num_edits"], 1, _MOST_EDITS)
        if generate is None:
            self._source = IdSource(num_tasks, replay, rng)
        elif mutate and has_default_rule:
            self._source = DefaultSource(generate, mutate, num_edits, replay, rng)
        else:
            self._source = GeneratedSource(generate, mutate, num_edits, replay, rng)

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
        return self._source.sample(exchange.whole("count", count, 0, _MOST_DRAWS), replace)

    def levels(self, ids: ArrayLike) -> list[Any]:
        """Look up the levels behind ids.

        Args:
            ids: (n,) ids that `sample` gave.

        Returns:
            A copy of each level as `generate` or `mutate` made it, or with `ranges` a dict.

        Raises:
            UserError: The curriculum has only ids, or a level was forgotten long ago.
        """
        return self._source.levels(self._known(ids))

    def update(
        self, ids: ArrayLike, outcomes: ArrayLike | None = None, *, scores: ArrayLike | None = None
    ) -> None:
        """Give feedback: either `outcomes` or `scores`, and the same kind in every call.

        The default rule does best with both. Outcomes then show whether the agent is making
        progress, and scores rank the levels that have had an outcome other than 0. Where an episode
        ends at its goal, its length is a good score.

        Args:
            ids: (n,) ids, or a single one. An id may stand several times.
            outcomes: (n,) successes or rewards, one for each episode, or (n, k) for a group of k
                episodes on each id. The order within a group does not matter.
            scores: (n,) priorities, or (n, k) whose means count. Higher ones are replayed more.

        Raises:
            UserError: An id is unknown, a value is not finite, or the lengths differ. The
                curriculum is then as it was.
        """
        if outcomes is None and scores is None:
            raise UserError("give update either outcomes or scores.")
        if outcomes is not None and scores is not None:
            self._update_with_both(ids, outcomes, scores)
            return
        kind = "outcomes" if scores is None else "scores"
        self.require_feedback(kind)
        known = self._known(ids)
        groups = exchange.groups(kind, outcomes if scores is None else scores, len(known))
        self._source.update(known, kind, groups)

    def require_feedback(self, kind: str) -> None:
        """Check ahead that it will take a kind of feedback.

        Args:
            kind: `"outcomes"` or `"scores"`.

        Raises:
            UserError: It has been given the other kind, or has ranges and so takes no scores.
        """
        self._source.require_feedback(kind)

    def stats(self) -> dict[str, float]:
        """Numbers to log.

        Returns:
            `size`, the ids in the buffer; `episodes`, the feedback so far; `new_draws` and
            `replay_draws`; `effective_size`, 1 over the sum of squared replay probabilities; and
            `mean_score` and `max_score`, which are 0 while the buffer is empty. The default rule
            adds its present `replay_prob` and `child_prob`. With ranges that widen they are
            `episodes`, `new_draws`, `range_entropy`, and for each range of numbers
            `range_low:<name>` and `range_high:<name>`.
        """
        return self._source.stats()

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that changes, the random generator included.

        Returns:
            Plain dicts, lists and numbers, which JSON and a default `torch.load` can hold. Only a
            level of a class of your own stays the object that it is.
        """
        return self._source.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Carry on exactly where the curriculum that gave `state` was.

        Args:
            state: From `state_dict` of a curriculum like this one. That may have had fewer tasks,
                or a smaller `capacity`.

        Raises:
            UserError: The state does not fit. The curriculum is then as it was.
        """
        self._source.load_state_dict(state)

    # The rest is about the buffer. Ranges have none, so with them each raises a `UserError`.

    def __len__(self) -> int:
        return len(self._source.buffer)

    def __bool__(self) -> bool:
        return True  # so that `if curriculum:` does not ask whether the buffer is empty

    def probabilities(self) -> dict[int, float]:
        """What the curriculum favours now.

        Returns:
            For each id in the buffer, the probability that the next replay is of it.

        Raises:
            UserError: It has `ranges`, and so no buffer. See `stats` for those.
        """
        return self._source.buffer.probabilities()

    @property
    def is_warm(self) -> bool:
        """Whether the buffer is full enough to replay."""
        return self._source.buffer.is_warm

    def replay_probability(self) -> float:
        """Say how likely a replay is.

        Returns:
            The chance that the next id is drawn from the buffer.
        """
        return self._source.buffer.replay_probability()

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
        return self._source.buffer.replay(exchange.whole("count", count, 0, _MOST_DRAWS), replace)

    def propose(self, levels: Sequence[Any], parents: Sequence[History | None] = ()) -> np.ndarray:
        """Make levels from elsewhere candidates, which their first feedback may bring in.

        Args:
            levels: n levels, which it keeps as they are.
            parents: For each, the history of the level that it was edited from, or None.

        Returns:
            (n,) int64 ids.
        """
        buffer = self._source.buffer
        if not isinstance(buffer, LevelBuffer):
            raise UserError("this curriculum has only ids. Give it `generate` to propose levels.")
        return buffer.propose(levels, parents)

    def take_score(self, level_id: int, score: float) -> None:
        """Do what `update` does with one score, without its checks.

        Args:
            level_id: An id.
            score: Its newest score.
        """
        self._source.buffer_for("scores").take_score(level_id, score)

    def take_outcome(self, level_id: int, mean: float, variance: float = 0, size: int = 1) -> None:
        """Do what `update` does with one outcome or group, without its checks or rescaling.

        Args:
            level_id: An id.
            mean: The outcome, or the group's mean.
            variance: The variance within the group.
            size: The group's episodes.
        """
        self._source.buffer_for("outcomes").take_outcome(level_id, mean, variance, size)

    def score_of(self, level_id: int) -> float | None:
        """Read a score.

        Args:
            level_id: An id.

        Returns:
            Its score without any bonus, or None if the buffer does not hold it.
        """
        return self._source.buffer.score_of(level_id)

    def add_bonus(self, level_ids: ArrayLike, bonus: float) -> None:
        """Add to some priorities, until each id next gets feedback.

        Args:
            level_ids: (n,) ids. Those that the buffer does not hold are skipped.
            bonus: What to add.
        """
        buffer = self._source.buffer
        buffer.add_bonus(self._known(level_ids), exchange.finite_array("bonus", bonus).item())

    def _update_with_both(self, ids: ArrayLike, outcomes: ArrayLike, scores: ArrayLike) -> None:
        if not isinstance(self._source, DefaultSource):
            raise UserError(
                "give update either outcomes or scores. Only the default rule, with `generate` and "
                "`mutate`, takes both."
            )
        self.require_feedback("scores")
        known = self._known(ids)
        outcome_groups = exchange.groups("outcomes", outcomes, len(known))
        score_groups = exchange.groups("scores", scores, len(known))
        self._source.update_with_both(known, outcome_groups, score_groups)

    def _known(self, ids: ArrayLike) -> list[int]:
        return exchange.ids_within(ids, self._source.known_ids)


def source_of(curriculum: Curriculum) -> Source:
    """What stands behind a curriculum, for the wrappers."""
    return curriculum._source


def _generator(seed: int | np.random.Generator | None) -> np.random.Generator:
    if seed is None or isinstance(seed, np.random.Generator):
        return np.random.default_rng(seed)
    return stream(exchange.whole("seed", seed, 0))


def _refuse_beside_ranges(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise UserError(f"{name} has no effect beside ranges.")


def _check_source(num_tasks: Any, capacity: Any, generate: Any, mutate: Any) -> None:
    """Raise `UserError` unless these arguments name one source of ids."""
    for name, function in {"generate": generate, "mutate": mutate}.items():
        if function is not None and not callable(function):
            raise UserError(f"{name} must be a function, not {function!r}.")
    if generate is None and mutate is not None:
        raise UserError("mutate needs generate, which makes the first levels.")
    if generate is None and num_tasks is None and capacity is None:
        raise UserError("give Curriculum a number of tasks, `generate`, or a capacity for seeds.")
    if generate is not None and num_tasks is not None:
        raise UserError("give Curriculum either num_tasks or generate, not both.")


def _capacity(asked: int | None, num_tasks: int | None, usual: int) -> int:
    if asked is None:
        capacity = num_tasks or usual
    else:
        capacity = exchange.whole("capacity", asked, 1)
        capacity = min(capacity, num_tasks or capacity)
    if capacity > _MOST_SLOTS:
        raise UserError(
            f"a buffer holds at most {_MOST_SLOTS:,} ids, not {capacity:,}. Give a smaller "
            "capacity, such as 100_000, and it keeps the best of all that it draws."
        )
    return capacity
