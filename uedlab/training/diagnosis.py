"""The log columns that show what a curriculum is doing, and the warnings that follow from them."""

import hashlib
from collections import Counter
from typing import Any

import numpy as np

from uedlab.arguments import LevelSettings
from uedlab.methods.base import STUDENT, Cycle, Method
from uedlab.runs.logs import Row
from uedlab.samplers.buffer_sampler import BufferSampler, buffer_of
from uedlab.sampling.ledger import (
    ADMISSIONS,
    EDITED,
    EPISODES,
    FRESH,
    OFFERS,
    REPLAYED,
    SUCCESSES,
)
from uedlab.sampling.level_buffer import FixedLevelBuffer
from uedlab.util.state import Stateful

# Distinct levels are counted exactly up to this many, and beyond it within about 2%.
_HASHES_KEPT = 4096
# Collapse is judged over windows of at least this many draws and training cycles.
_WINDOW_DRAWS = 2000
_WINDOW_CYCLES = 8
# Replay has collapsed if a window has more draws than this for each level.
_MOST_DRAWS_PER_LEVEL = 12
# The other warnings wait for this many cycles, or in a shorter run for its middle or its end.
_PATIENT_CYCLES = 200
# A run of fewer cycles gets none of them.
_FEWEST_CYCLES = 5


class DistinctCount(Stateful):
    """Counts distinct 64-bit hashes by keeping the smallest (Bar-Yossef et al., 2002)."""

    saved = ("smallest",)

    def __init__(self) -> None:
        self.smallest = np.empty(0, np.int64)

    def add(self, hashes: np.ndarray) -> None:
        """Take (n,) hashes that are uniform over the non-negative int64s."""
        if len(self.smallest) == _HASHES_KEPT:
            hashes = hashes[hashes < self.smallest[-1]]
        if len(hashes):
            # As `np.union1d`, which takes ten times as long.
            merged = np.sort(np.concatenate([self.smallest, hashes]))
            is_first = np.diff(merged, prepend=-1) != 0
            self.smallest = merged[is_first][:_HASHES_KEPT]

    @property
    def count(self) -> int:
        """How many distinct hashes there have been. The more, the smaller the largest one kept."""
        if len(self.smallest) < _HASHES_KEPT:
            return len(self.smallest)
        return max(round((_HASHES_KEPT - 1) * 2**63 / self.smallest.item(-1)), _HASHES_KEPT)


class Diagnosis(Stateful):
    """Call `note` for every cycle, `columns` for a row, and `start_row` once that row is kept."""

    saved = ("distinct", "counts_all", "totals_before", "window", "window_cycles", "warned")

    def __init__(self, method: Method) -> None:
        self._method = method
        self._arena = method.arena
        self.distinct = DistinctCount()
        # By role, the ledger's totals at the last row.
        self.totals_before: dict[str, np.ndarray] = {}
        # False in a run that went on from a checkpoint without these counts.
        self.counts_all = False
        # The hash of each level that a lane trained on, by cycle.
        self.window = np.empty(0, np.int64)
        self.window_cycles = 0
        # The kinds of warning that have been given, each of which comes once.
        self.warned: list[str] = []

    @property
    def pools(self) -> dict[str, BufferSampler]:
        """The method's level pools, by role."""
        found = {role: buffer_of(sampler) for role, sampler in self._method.samplers().items()}
        return {role: pool for role, pool in found.items() if pool}

    @property
    def first_pool(self) -> BufferSampler | None:
        """The pool that the warnings are about, if there is any."""
        return next(iter(self.pools.values()), None)

    def note(self, cycle: Cycle, cycles: int, progress: float) -> list[str]:
        """Take in the latest of `cycles` cycles. Returns any warnings that are new."""
        self.counts_all |= cycles == 1
        if self._arena.student.stats:
            self._count_levels(cycle)
        pool = self.first_pool
        if not pool or self._method.guards_itself:
            self._empty_window()
            return []
        found = {"collapse": self._collapse(pool)}
        if cycles >= _FEWEST_CYCLES:
            is_late = cycles >= _PATIENT_CYCLES
            if self.counts_all and (is_late or progress >= 0.5):
                found["no replay"] = self._no_replay(pool, cycles)
            # It reads the whole pool, and every new student leaves most levels unsolved.
            if cycles % _PATIENT_CYCLES == 0 or progress >= 1:
                found["never solved"] = self._never_solved(pool)
        new = {kind: text for kind, text in found.items() if text and kind not in self.warned}
        self.warned += new
        return list(new.values())

    def columns(self) -> Row:
        """Rates are over the cycles since the last row."""
        row: Row = {"curriculum:distinct_levels": self.distinct.count if self.counts_all else None}
        for index, (role, pool) in enumerate(self.pools.items()):
            columns = _pool_columns(pool, self.totals_before.get(role, 0))
            suffix = f"_of_{role}" if index and role != STUDENT else ""
            row |= {name + suffix: value for name, value in columns.items()}
        return row

    def start_row(self) -> None:
        """Have the next row's rates count from now."""
        self.totals_before = {
            role: np.array(pool.buffer.ledger.totals) for role, pool in self.pools.items()
        }

    def _count_levels(self, cycle: Cycle) -> None:
        """A lane that repeats its level through a rollout counts as one draw of it."""
        endings = cycle.rollout.endings
        keys = map(self._arena.domain.key, endings.levels)
        draws = dict.fromkeys(zip(endings.lanes.tolist(), keys, strict=True))
        digests = [hashlib.blake2b(key, digest_size=8).digest() for _, key in draws]
        hashes = np.frombuffer(b"".join(digests), "<i8") & (2**63 - 1)
        self.distinct.add(hashes)
        self.window = np.append(self.window, hashes)
        self.window_cycles += 1

    def _empty_window(self) -> None:
        self.window = self.window[:0]
        self.window_cycles = 0

    def _collapse(self, pool: BufferSampler) -> str | None:
        if len(self.window) < _WINDOW_DRAWS or self.window_cycles < _WINDOW_CYCLES:
            return None
        counts = np.array(list(Counter(self.window.tolist()).values()))
        self._empty_window()
        draws = int(counts.sum())
        # So many equally likely levels would repeat as often as these did.
        effective = draws**2 / (counts @ counts)
        is_meant = (
            isinstance(pool.buffer, FixedLevelBuffer)
            or self._arena.settings.of(LevelSettings).singleton_env
        )
        if is_meant or draws / effective <= _MOST_DRAWS_PER_LEVEL:
            return None
        return (
            f"replay has collapsed onto a few levels: the last {draws:,} that were trained on "
            f"amount to {effective:,.0f} different ones, which the student may memorise. "
            f"{pool.advice.collapsed}"
        )

    def _no_replay(self, pool: BufferSampler, cycles: int) -> str | None:
        if pool.buffer.ledger.has_replayed:
            return None
        advice = pool.advice.idle
        has_episodes = any(pool.buffer.ledger.totals[EPISODES])
        if not has_episodes and not self._arena.collector.settings.carry_episodes:
            advice = "No episode has finished within a rollout to be scored. Raise --num_steps."
        held = f"{len(pool.buffer):,} of {pool.buffer.capacity:,}"
        return (
            f"nothing has been replayed in {cycles:,} cycles; the buffer holds {held} levels. "
            f"{advice}"
        )

    def _never_solved(self, pool: BufferSampler) -> str | None:
        share = _never_solved_share(pool) or 0
        if share <= 0.5:
            return None
        settings = self._arena.settings
        can_filter = self._arena.domain.has("solvable") and settings.uses("generate")
        hint = ""
        if can_filter and not settings.of(LevelSettings).solvable_only:
            hint = " --solvable_only true keeps impossible ones out."
        return (
            f"{share:.0%} of the buffer's levels have never been solved, so they may be "
            f"impossible or too hard yet. {pool.advice.unsolved}{hint}"
        )


def _never_solved_share(pool: BufferSampler) -> float | None:
    ledger = pool.buffer.ledger
    # A level from an old checkpoint has no time of entry, and its wins were not counted.
    unsolved = [not level.wins for level in ledger.stored.values() if level.entered is not None]
    return sum(unsolved) / len(unsolved) if unsolved and ledger.has_success_test else None


def _mean_age(pool: BufferSampler, chances: np.ndarray) -> float | None:
    """How many cycles ago the level of a typical replay entered the pool."""
    entered = np.array([history.entered for history in pool.histories], float)
    counts = ~np.isnan(entered) & (chances > 0)
    if not counts.any():
        return None
    return float(np.average(pool.buffer.ledger.now - entered[counts], weights=chances[counts]))


def _pool_columns(pool: BufferSampler, totals_before: Any) -> Row:
    ledger = pool.buffer.ledger
    chances = pool.buffer.distribution()
    since = np.array(ledger.totals) - totals_before

    def share(part: int, whole: int, origin: int) -> float | None:
        total = since.item(whole, origin)
        return since.item(part, origin) / total if total else None

    row: Row = {
        "curriculum:effective_size": 1 / float(chances @ chances) if len(chances) else None,
        "curriculum:level_age": _mean_age(pool, chances),
        "curriculum:never_solved": _never_solved_share(pool),
        "admitted:fresh": share(ADMISSIONS, OFFERS, FRESH),
        "admitted:edited": share(ADMISSIONS, OFFERS, EDITED),
    }
    for name, origin in {"fresh": FRESH, "replayed": REPLAYED, "edited": EDITED}.items():
        rate = share(SUCCESSES, EPISODES, origin)
        row[f"success:{name}"] = rate if ledger.has_success_test else None
    return row
