"""A MiniGrid environment behind the domain contract."""

import copy
import json
import re
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from uedlab.arguments import NetworkSettings
from uedlab.envs.adapters.gymnasium_ids.domain import GymnasiumDomain
from uedlab.envs.domains.minigrid import text as layout_text
from uedlab.envs.domains.minigrid.choice import Compiled, choose_rules
from uedlab.envs.domains.minigrid.lanes import CompiledEnv
from uedlab.envs.domains.minigrid.layouts import (
    AGENT,
    EMPTY,
    LAVA,
    LUCK,
    SIZE,
    WALL,
    Edit,
    Layout,
    freedom_of,
)
from uedlab.envs.domains.minigrid.mutation import mutated
from uedlab.envs.domains.minigrid.simulator import MiniGridAdapter
from uedlab.envs.domains.minigrid.starts import Starts
from uedlab.envs.nesting import BARE
from uedlab.envs.vector import Levels, VectorEnv
from uedlab.models.inputs import read_codes
from uedlab.util.env_values import warn_once
from uedlab.util.errors import UserError, notice, warn
from uedlab.util.keywords import names_seed, values_text

# The most cells in which a training level differs from the one that its seed gives.
_MOST_EDITS = 64
# With `--level_ranges`, the share of children that get other values and a new layout.
_RANGE_EDIT_SHARE = 0.25
_PASS_REWARDS_ON = """Wrapper ObservationWrapper ActionWrapper OrderEnforcing TimeLimit
    PassiveEnvChecker RecordEpisodeStatistics FrameStackObservation"""
_TERRAIN = (EMPTY, WALL, LAVA)
_NAMED_LINE = re.compile(r"\s*\S+\s*:")
# A row may start with a wall and a blank too, but it has no word of three letters or more.
_COMMENT = re.compile(r"\s*# .*[^\W\d]{3}")
# The kinds, colours and states that a view can show. Random play would miss a distant goal's.
_CODES_OF_A_VIEW = [list(range(10)), list(range(6)), list(range(3))]


class MiniGridDomain(GymnasiumDomain):
    """A level is its parameters, edits to the layout that its seed gives, and that seed.

    Its env has compiled rules wherever those play as the real env does, and otherwise runs that.
    """

    adapter = MiniGridAdapter
    frames_per_second = 8
    keys = "left=0,right=1,up=2,p=3,d=4,space=5,return=6"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._freedom, self._limited_by = freedom_of(self._example.inner)
        asked = self.options.layout_edits
        if asked and self._freedom == "none":
            self._freedom = "walls"
        self._slots = _MOST_EDITS * (asked is not False and self._freedom != "none")
        # Stock tasks pay for success alone. A wrapper or a user's own rules may pay for more.
        self.dense_rewards = not _has_stock_rewards(self._example.env)

    def _fixed_arguments(self) -> dict[str, Any]:
        """YAML has no tuples, and MiniGrid tells a cell from an array by its being one."""
        return {
            name: tuple(value) if _is_a_cell(value) else value
            for name, value in self.options.keywords.items()
        }

    @property
    def is_compiled(self) -> bool:
        """Whether its env has compiled rules."""
        return isinstance(self._rules, Compiled)

    @property
    def is_slow(self) -> bool:  # type: ignore[override]
        return not self.is_compiled

    def make_env(self, num_lanes: int) -> VectorEnv:  # type: ignore[override]
        if not isinstance(self._rules, Compiled):
            return super().make_env(num_lanes)
        rules = self._rules
        env = CompiledEnv(num_lanes, rules.interface, rules.row_bytes, self._starts.rows_of)
        env.can_crash = bool(self.names) or not rules.is_quick
        return env

    def in_python(self) -> "MiniGridDomain":
        """Give the same levels, played and observed by MiniGrid's own code alone.

        Returns:
            A copy of the domain, which has no compiled rules.
        """
        domain = copy.copy(self)
        domain._rules = "that was asked for"
        domain.make_simulator = partial(self.make_simulator, keeps_view=True)
        return domain

    @cached_property
    def _rules(self) -> Compiled | str:
        """What the compiled rules need, or else why the env is played in Python."""
        return choose_rules(self)

    @cached_property
    def _starts(self) -> Starts:
        assert isinstance(self._rules, Compiled)
        adapter: Any = self.make_simulator()
        return Starts(adapter, len(self.names), self._rules.is_quick, self._rules.row_bytes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_starts"}

    def from_unit(self, points: np.ndarray, rng: np.random.Generator) -> Levels:
        return self._widened(super().from_unit(points, rng))

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        """Where layouts cannot be edited, a child gets a new seed and edits to any ranges."""
        if not self._slots:
            self._warn_of_fallback()
        count = len(self.names)
        if count:
            values = np.column_stack([levels[:, :count], levels[:, -1]])
            children = self._widened(super().mutate(values, num_edits, rng))
        else:
            children = self.generate(len(levels), rng)
        if not self._slots:
            return children
        share = 1 - _RANGE_EDIT_SHARE if count else 1
        rows = np.flatnonzero(rng.random(len(levels)) < share).tolist()
        for row, draws in zip(rows, rng.random((len(rows), num_edits, 3)), strict=True):
            base, layout = self._layouts(levels[row])
            edits = base.edits_to(mutated(layout, draws, self._freedom == "all"))
            if len(edits) <= self._slots:
                children[row] = self._level(levels[row], edits, self._slots)
        return children

    def has(self, part: str) -> bool:
        if part == "solved" and not self.dense_rewards:
            return True
        return part in ("mutate", "picture") or super().has(part)

    def judge_episodes(self, returns: np.ndarray, reported: np.ndarray | None = None) -> np.ndarray:
        # The compiled rules call any win a success, and a spec's threshold may ask for more.
        outcomes = super().judge_episodes(returns, None if self.is_compiled else reported)
        return (
            outcomes if self.dense_rewards else np.where(np.isnan(outcomes), returns > 0, outcomes)
        )

    @property
    def is_only_a_seed(self) -> bool:
        return super().is_only_a_seed and not self._slots

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        edited = {"edited_cells": (levels[:, len(self.names) : -1] != 0).sum(axis=1)}
        return super().metrics(levels) | (edited if self._slots else {})

    def to_text(self, level: np.ndarray) -> str:
        header = values_text(self.parameters_of(level), self.reset_seed(level))
        return f"{header}\n{layout_text.to_text(self._layouts(level)[1])}"

    def from_text(self, text: str) -> np.ndarray:
        """A layout alone has the seed 0 and the middle of any ranges."""
        if text.lstrip().startswith(("[", "{")):
            return super().from_text(text)
        named, rows = _split(text)
        is_bare = rows and not named.strip()
        return self._with_rows(self.example_level(0) if is_bare else super().from_text(named), rows)

    def episodes_of(self, text: str, count: int, rng: np.random.Generator) -> Levels | None:
        """A layout that fits only the seed 0 keeps that seed's task, with fresh luck in play."""
        named, rows = (text, {}) if text.lstrip().startswith(("[", "{")) else _split(text)
        if not rows:
            return super().episodes_of(named, count, rng)
        if named.strip() and names_seed(named, self.names):
            return None
        first = self.from_text(text)
        each = []
        for seed in rng.integers(2**32, size=count).tolist():
            try:
                level = self._with_rows(np.append(first[: len(self.names)], seed), rows)
            except UserError:
                x, y, *codes = seed.to_bytes(4, "little")
                level = np.insert(first, -1, Edit(x, y, (LUCK, codes[0], codes[1])).code)
            each.append(level)
        width = max(map(len, each))
        return np.stack(
            [np.insert(level, [-1] * (width - len(level)) or slice(0), 0) for level in each]
        )

    def _with_rows(self, level: np.ndarray, rows: dict[int, str]) -> np.ndarray:
        base = self._layouts(level)[0]
        edits = base.edits_to(layout_text.from_text(rows, base)) if rows else np.empty(0)
        self._require_allowed(base, [Edit.of(code) for code in edits])
        level = self._level(level, edits, max(self._slots, len(edits)))
        self._example.is_strict = True
        try:
            observation = self._example.reset(level)
        finally:
            self._example.is_strict = False
        for name, space in self._example.observation_space.items():
            if np.shape(observation[name]) != space.shape and np.ndim(observation[name]) > 1:
                raise UserError(
                    f"the student sees the whole grid as {space.shape}, so a layout must have the "
                    "size of the training levels."
                )
        return level

    def for_trials(self) -> "MiniGridDomain":
        """MiniGrid's bonuses for exploring count visits over all episodes. Here they forget."""
        domain = copy.copy(self)
        domain.make_simulator = partial(self.make_simulator, forgets_visits=True)
        return domain

    def for_testing(self) -> "MiniGridDomain":
        """Its levels have no room for edits."""
        domain = self.for_trials()
        domain._refuse_normalisers(rewards_too=False)
        domain._slots = 0
        return domain

    def suitable_values(self) -> dict[str, Any]:
        values: dict[str, Any] = {"layout_edits": True} if self._slots else {}
        network = self.settings.of(NetworkSettings).network
        if not isinstance(self._rules, Compiled) or network not in ("cells", "general"):
            return values
        interface = self._rules.interface
        codes: dict[str, list[list[int]]] = {}
        if network == "general" and not interface.shows_grid:
            codes[BARE if BARE in interface.observation_space.spaces else "image"] = (
                _CODES_OF_A_VIEW
            )
        if "mission" in interface.observation_space.spaces and not self._rules.needs_mission:
            codes["mission"] = []  # the student does not read it
        return values | ({"coded_observations": json.dumps(codes)} if codes else {})

    def try_out(self) -> None:
        if isinstance(self._rules, Compiled):
            notice(f"Using compiled rules for {self.env_id}: they play as MiniGrid's own do.")
            self._warn_of_unread_mission(self._rules)
        else:
            notice(f"Playing {self.env_id} in Python, which is slower, since {self._rules}.")
        if self._example.has_longer_limit:
            notice(
                f"--max_episode_steps raises the `max_steps` of {self.env_id}, and so a win's "
                "reward too. Its scores are then not those of MiniGrid's own task."
            )
        super().try_out()
        if not self.has("solved"):
            notice(
                f"{self.env_id} has rewards of its own, so uedlab cannot tell which episodes are "
                "won. For a solve rate, and a scout that starts at once, give --solved_return."
            )
        edits = self.settings.get("num_edits") and self.settings.uses("mutate")
        if edits and not self._slots:
            self._warn_of_fallback()

    def _warn_of_unread_mission(self, rules: Compiled) -> None:
        """As when a student of another task is fine-tuned."""
        space = rules.interface.observation_space
        codes = read_codes(self.settings.of(NetworkSettings).coded_observations, space)
        if rules.needs_mission and codes.get("mission") == []:
            warn(
                f"the mission of {self.env_id} varies, and this student does not read it. To get "
                "one that does, give --coded_observations '{}' to the run that first trains it."
            )

    def _warn_of_fallback(self) -> None:
        if self.options.layout_edits is None:
            warn_once(
                f"layout edits may be unsafe for {self.env_id}, since {self._limited_by} has rules "
                "of its own, so a child is a new seed. --layout_edits true edits walls anyway."
            )

    def _require_allowed(self, base: Layout, edits: list[Edit]) -> None:
        for x, y, cell in edits if self._freedom != "all" else ():
            is_terrain = cell in _TERRAIN and tuple(base.cells[x, y]) in _TERRAIN
            if self._freedom == "none" or not (is_terrain or cell[0] == AGENT):
                may = "only walls, lava and the agent" if self._freedom == "walls" else "nothing"
                place = "in its size" if cell[0] == SIZE else f"at row {y + 1}, cell {x + 1}"
                raise UserError(
                    f"the layout is not the one that its seed gives, {place}. "
                    f"{self._limited_by} has rules of its own, so {may} may differ. "
                    "Start from a file that `uedlab levels` wrote, which has its seed."
                    + " A run with --layout_edits true allows walls."
                    * (self._freedom == "none")
                )

    def _widened(self, levels: Levels) -> Levels:
        missing = len(self.names) + self._slots + 1 - levels.shape[1]
        return np.insert(levels, [-1] * missing, 0, axis=1) if missing else levels

    def _level(self, source: np.ndarray, edits: np.ndarray, slots: int) -> np.ndarray:
        """The parameters and the seed of `source`, with the codes of other edits."""
        count = len(self.names)
        level = np.zeros(count + slots + 1)
        level[:count] = source[:count]
        level[count : count + len(edits)] = edits
        level[-1] = source[-1]
        return level

    def _layouts(self, level: np.ndarray) -> tuple[Layout, Layout]:
        """As its seed gives it, and with its edits."""
        base = self._generated((*level[: len(self.names)].tolist(), level[-1]))
        return base, base.edited(level[len(self.names) : -1])

    @cached_property
    def _generated(self) -> Callable[[tuple[float, ...]], Layout]:
        if self.is_compiled:  # play has often generated the level already
            return self._starts.layout_of
        return lru_cache(4096)(self._generate_layout)

    def _generate_layout(self, values: tuple[float, ...]) -> Layout:
        self._example.reset(np.array(values))
        return Layout.of(self._example.inner)


def _split(text: str) -> tuple[str, dict[int, str]]:
    """A file's `name: value` lines, and the rows of its layout by their line numbers."""
    lines = dict(enumerate(text.splitlines(), 1))
    named = "\n".join(line.strip() if _NAMED_LINE.match(line) else "" for line in lines.values())
    rows = {
        number: line
        for number, line in lines.items()
        if line.strip(" \t\xa0,;") and not (_NAMED_LINE.match(line) or _COMMENT.match(line))
    }
    return named, rows


def _is_a_cell(value: Any) -> bool:
    return isinstance(value, list) and [*map(type, value)] == [int, int]


def _has_stock_rewards(env: Any) -> bool:
    while env is not env.unwrapped:
        owner = next(kind for kind in type(env).__mro__ if "step" in vars(kind))
        if owner.__name__ not in _PASS_REWARDS_ON.split():
            return False
        env = env.env
    owners = (kind for kind in type(env).__mro__ if vars(kind).keys() & {"step", "_reward"})
    return all(kind.__module__.startswith(("minigrid.", "gymnasium.")) for kind in owners)
