"""What stands behind a `Curriculum`: tasks, reset seeds or generated levels, each with a buffer.

Ranges are the fourth source, in `range_source.py`.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from uedlab.sampling import default_rule, exchange
from uedlab.sampling.buffer import Buffer, Rules
from uedlab.sampling.default_rule import DefaultRule
from uedlab.sampling.id_buffers import AllTasksBuffer, SeedBuffer, TaskBuffer
from uedlab.sampling.ledger import Ledger, with_levels
from uedlab.sampling.level_buffer import LevelBuffer
from uedlab.sampling.level_json import as_json, from_json
from uedlab.sampling.migrations import curriculum_state
from uedlab.sampling.outcomes import LARGEST_OUTCOME, Outcomes
from uedlab.sampling.progress import Progress
from uedlab.sampling.slots import (
    Admission,
    Weighting,
    if_above_least_likely,
    if_above_oldest_lowest,
    over_lowest,
)
from uedlab.sampling.weighting import Prioritized, Proportional
from uedlab.util.errors import UserError
from uedlab.util.fingerprints import distinct

Generate = Callable[[np.random.Generator], Any]
Mutate = Callable[[Any, np.random.Generator], Any]
# By a name for what varies, sets of levels that differ in it.
Contrasts = dict[str, list[list[Any]]]

# Reset seeds start in this range: clear of the small ones that tests use, and with room in int32.
_FIRST_SEEDS = 2**30, 2**30 + 2**29
# A buffer of this many ids is worth replaying from, however many more it could hold.
_ENOUGH_IDS = 4000
# How many generated levels it holds before it replays any, and how many may await feedback.
_ENOUGH_LEVELS = 20
_MOST_CANDIDATES = 100_000
# How many ids or levels an env is tried on.
_TRIAL_LEVELS = 8


def draw_first_seed(rng: np.random.Generator) -> int:
    """Where a curriculum's reset seeds start."""
    return int(rng.integers(*_FIRST_SEEDS))


class Source(ABC):
    """Where a curriculum's ids come from and its feedback goes. Ids and numbers come checked."""

    has_levels: ClassVar[bool]

    @property
    @abstractmethod
    def buffer(self) -> Buffer:
        """The replay buffer. A source that has none raises `UserError`."""

    def buffer_for(self, kind: str) -> Buffer:
        """The buffer, ready for this kind of feedback."""
        return self.buffer

    @property
    @abstractmethod
    def known_ids(self) -> range:
        """The ids that may get feedback."""

    @abstractmethod
    def sample(self, count: int, replace: bool) -> np.ndarray:
        """(count,) int64 ids."""

    @abstractmethod
    def levels(self, ids: list[int]) -> list[Any]:
        """The level behind each id."""

    @abstractmethod
    def require_feedback(self, kind: str) -> None:
        """Raise `UserError` unless it takes this kind: "outcomes" or "scores"."""

    @abstractmethod
    def update(self, ids: list[int], kind: str, groups: np.ndarray) -> None:
        """Take (n, k) feedback on n ids."""

    @abstractmethod
    def contrasts(self) -> Contrasts:
        """Levels or ids for the wrappers to try an env on. It changes none of its own draws."""

    @abstractmethod
    def stats(self) -> dict[str, float]:
        """Numbers to log."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """All that changes, in JSON's types."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore it, or raise `UserError` and change nothing."""


class Replay(NamedTuple):
    """`Curriculum`'s arguments of these names, checked and with their defaults."""

    capacity: int
    replay_prob: float
    child_prob: float
    staleness_coef: float
    decay: float
    temperature: float


class BufferSource(Source):
    """A source with a buffer. Its first feedback decides how that buffer ranks its ids."""

    format_version: ClassVar[int] = 2

    def __init__(self, buffer: Buffer, replay: Replay, num_tasks: int | None) -> None:
        self._buffer = buffer
        self._replay = replay
        self._num_tasks = num_tasks
        self._use_feedback(None)

    @property
    def buffer(self) -> Buffer:
        return self._buffer

    def buffer_for(self, kind: str) -> Buffer:
        if self._buffer.feedback is None:
            self._use_feedback(kind)
        return self._buffer

    def sample(self, count: int, replace: bool) -> np.ndarray:
        if not replace and self._num_tasks is not None and count > self._num_tasks:
            raise UserError(f"cannot draw {count} distinct ids from {self._num_tasks} tasks.")
        return self._buffer.sample(count, replace)

    def require_feedback(self, kind: str) -> None:
        if self._buffer.feedback not in (None, kind):
            raise UserError(f"this curriculum has been given {self._buffer.feedback}, not {kind}.")

    def update(self, ids: list[int], kind: str, groups: np.ndarray) -> None:
        if kind == "outcomes":
            _require_moderate(groups)
        if groups.size:
            self.buffer_for(kind).update(ids, **{kind: groups})

    def stats(self) -> dict[str, float]:
        return self._buffer.stats()

    def state_dict(self) -> dict[str, Any]:
        return exchange.as_lists(self._buffer.state_dict()) | {
            "format_version": self.format_version,
            "num_tasks": self._num_tasks,
            "capacity": self._buffer.capacity,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with exchange.damage_explained(state):
            state = self._checked(curriculum_state(state))
        self._use_feedback(state["feedback"])
        self._buffer.load_state_dict(state)

    def _use_feedback(self, kind: str | None) -> None:
        """Scores go by their rank. Outcomes, and no feedback yet, go in proportion."""
        if kind == "scores":
            self._buffer.rank_by(*self._ranking_of_scores())
        else:
            self._buffer.rank_by(Proportional(self._replay.staleness_coef), over_lowest)
        self._buffer.feedback = kind

    @abstractmethod
    def _ranking_of_scores(self) -> tuple[Weighting, Admission]:
        """How the buffer draws and replaces its ids if the feedback is scores."""

    def _checked(self, state: dict[str, Any]) -> dict[str, Any]:
        """A stored state as the buffer takes it, once it is sure to load."""
        if "ranges" in state:
            raise UserError("the state is that of a curriculum over ranges, and this one has none.")
        if ("ledger" in state) != self.has_levels:
            raise UserError("of the state and this curriculum, only one was made with `generate`.")
        exchange.check_version(state, self.format_version)
        for name, ours in {"num_tasks": self._num_tasks, "capacity": self._buffer.capacity}.items():
            if (state[name] is None) != (ours is None) or (state[name] or 0) > (ours or 0):
                raise UserError(f"the state has {name} {state[name]}, and this curriculum {ours}.")
        template = self._buffer.state_dict()
        template.pop("ledger", None)
        state = state | exchange.as_arrays(state, template)
        exchange.check_lengths(state)
        return state


class IdSource(BufferSource):
    """Ids are the tasks 0 to `num_tasks` - 1, or with None, reset seeds without end."""

    has_levels = False

    def __init__(self, num_tasks: int | None, replay: Replay, rng: np.random.Generator) -> None:
        capacity = replay.capacity
        rules = Rules(replay_prob=replay.replay_prob, ramp=min(capacity, _ENOUGH_IDS))
        outcomes = Outcomes(capacity, replay.decay)
        buffer: Buffer
        if num_tasks is None:
            buffer = SeedBuffer(capacity, rng, rules, outcomes)
        elif num_tasks == capacity:
            buffer = AllTasksBuffer(num_tasks, capacity, rng, rules, outcomes)
        else:
            buffer = TaskBuffer(num_tasks, capacity, rng, rules, outcomes)
        buffer.first_seed = draw_first_seed(rng)
        super().__init__(buffer, replay, num_tasks)

    @property
    def known_ids(self) -> range:
        if self._num_tasks is not None:
            return range(self._num_tasks)
        return range(self._buffer.first_seed, self._buffer.first_seed + self._buffer.new_draws)

    def levels(self, ids: list[int]) -> list[Any]:
        raise UserError("this curriculum has only ids. Give it `generate` to have levels.")

    def contrasts(self) -> Contrasts:
        if self._num_tasks is None:
            return {"its id": [[self._buffer.first_seed + step for step in range(_TRIAL_LEVELS)]]}
        tasks = np.random.default_rng(0).integers(self._num_tasks, size=_TRIAL_LEVELS).tolist()
        return {"its task": [distinct([0, self._num_tasks - 1, *tasks])]}

    def _ranking_of_scores(self) -> tuple[Weighting, Admission]:
        weighting = Prioritized("rank", self._replay.temperature, self._replay.staleness_coef)
        return weighting, if_above_least_likely


class GeneratedSource(BufferSource):
    """Ids name the levels of a user's `generate`, and their children, in fixed shares."""

    has_levels = True
    # Version 3 keeps the exact type of each part of a level.
    format_version = 3
    _buffer: LevelBuffer

    def __init__(
        self,
        generate: Generate,
        mutate: Mutate | None,
        num_edits: int,
        replay: Replay,
        rng: np.random.Generator,
    ) -> None:
        self._generate = generate
        self._mutate = mutate
        self._num_edits = num_edits
        rules = Rules(
            replay_prob=replay.replay_prob,
            child_prob=replay.child_prob,
            least_fill=min(_ENOUGH_LEVELS / replay.capacity, 0.5),
            alpha=default_rule.ALPHA,
        )
        ledger = Ledger(None, _MOST_CANDIDATES)
        outcomes = Outcomes(replay.capacity, replay.decay)
        buffer = LevelBuffer(replay.capacity, rng, rules, ledger, self._make, self._edit, outcomes)
        super().__init__(buffer, replay, None)

    @property
    def known_ids(self) -> range:
        return range(1, self._buffer.ledger.proposals + 1)

    def levels(self, ids: list[int]) -> list[Any]:
        return self._buffer.levels(ids)

    def contrasts(self) -> Contrasts:
        rng = np.random.default_rng(0)
        levels = [self._generated(rng) for _ in range(_TRIAL_LEVELS)]
        if self._mutate:  # a generator may give one empty level, and leave the rest to edits
            levels += [self._mutated(level, self._num_edits, rng) for level in levels]
        return {"its level": [distinct(levels)]}

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return state | {"ledger": with_levels(state["ledger"], as_json)}

    def _checked(self, state: dict[str, Any]) -> dict[str, Any]:
        state = super()._checked(state)
        ledger = with_levels(state["ledger"], from_json)
        Ledger(None, 0).load_state_dict(ledger)  # a damaged one fails here, before any change
        return state | {"ledger": ledger}

    def _ranking_of_scores(self) -> tuple[Weighting, Admission]:
        replay = self._replay
        weighting = Prioritized(
            "rank",
            replay.temperature,
            replay.staleness_coef,
            ages_may_be_silent=True,
            in_blocks=True,
        )
        return weighting, if_above_oldest_lowest

    def _make(self, count: int) -> list[Any]:
        return [self._generated(self._buffer.rng) for _ in range(count)]

    def _edit(self, parents: list[Any]) -> list[Any]:
        rng = self._buffer.rng
        return [self._mutated(level, rng.integers(self._num_edits) + 1, rng) for level in parents]

    def _generated(self, rng: np.random.Generator) -> Any:
        return exchange.level_from("generate", self._generate(rng))

    def _mutated(self, parent: Any, edits: int | np.integer, rng: np.random.Generator) -> Any:
        assert self._mutate
        child = copy.deepcopy(parent)
        for _ in range(edits):
            child = exchange.level_from("mutate", self._mutate(child, rng))
        return child


class DefaultSource(GeneratedSource):
    """Generated levels and their children under the default rule. Each `update` is one cycle."""

    def __init__(
        self,
        generate: Generate,
        mutate: Mutate,
        num_edits: int,
        replay: Replay,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(generate, mutate, num_edits, replay, rng)
        self._buffer.rules.least_fill = default_rule.LEAST_FILL
        self.rule = DefaultRule(self._buffer, num_edits)
        self.rule.set_shares()

    def sample(self, count: int, replace: bool) -> np.ndarray:
        is_first = not self._buffer.new_draws
        ids = super().sample(count, replace)
        if is_first and count:  # children come late, and a faulty mutator should not
            self._mutated(self.levels([ids.item(0)])[0], 1, np.random.default_rng(0))
        return ids

    def buffer_for(self, kind: str) -> Buffer:
        # Feedback that passes the rule by cannot show it any harm.
        self.rule.trust = 1.0
        self.rule.set_shares()
        return super().buffer_for(kind)

    def update(self, ids: list[int], kind: str, groups: np.ndarray) -> None:
        if kind == "scores":
            super().update(ids, kind, groups)
            return
        _require_moderate(groups)
        if groups.size:
            self._note(ids, groups)
            super().buffer_for(kind).update(ids, groups)

    def update_with_both(self, ids: list[int], outcomes: np.ndarray, scores: np.ndarray) -> None:
        """Take (n, k) outcomes, which show progress, and (n, m) scores, which rank the levels."""
        _require_moderate(outcomes)
        if (scores < 0).any():
            raise UserError("beside outcomes, a score cannot be below 0, an unsolved level's.")
        if not outcomes.size:
            return
        self._note(ids, outcomes)
        is_solved = []
        for level_id, is_rewarded in zip(ids, np.count_nonzero(outcomes, axis=1) > 0, strict=True):
            history = self._buffer.ledger.get(level_id)
            if history and is_rewarded:
                history.solved = True
            is_solved.append(bool(history and history.solved))
        super().buffer_for("scores").update(ids, scores=scores * np.array(is_solved)[:, None])

    def stats(self) -> dict[str, float]:
        rules = self._buffer.rules
        return super().stats() | {"replay_prob": rules.replay_prob, "child_prob": rules.child_prob}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"rule": exchange.as_lists(self.rule.state_dict())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with exchange.damage_explained(state):
            # A state without a rule comes from fixed shares, and goes on with the full ones.
            untried = {"trust": 1.0, "progress": Progress().state_dict()}
            rule = exchange.as_arrays(state.get("rule", untried), untried)
            exchange.share("the state's trust", rule["trust"])
        super().load_state_dict(state)
        self.rule.load_state_dict(rule)
        self.rule.set_shares()

    def _note(self, ids: list[int], outcomes: np.ndarray) -> None:
        self.rule.note(outcomes[self.rule.are_fresh(ids)].ravel())
        self.rule.set_shares()

    def _edit(self, parents: list[Any]) -> list[Any]:
        edits = self.rule.draw_edits()
        return [self._mutated(level, edits, self._buffer.rng) for level in parents]


def _require_moderate(outcomes: np.ndarray) -> None:
    if (abs(outcomes) > LARGEST_OUTCOME).any():
        raise UserError(f"outcomes must lie within {LARGEST_OUTCOME:g} of 0.")
