"""The rows with which levels start: from MiniGrid's generator, through a cache, with any edits."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from uedlab.envs.domains.minigrid import episodes, layouts
from uedlab.envs.domains.minigrid.episodes import cell_at, kind_of, parts_of
from uedlab.envs.domains.minigrid.layouts import Edit, Layout, parts_of_edit
from uedlab.envs.domains.minigrid.reading import Unsupported, row_of
from uedlab.envs.domains.minigrid.rules import GO_TO_DOOR, MEMORY, PUT_NEAR, can_enter
from uedlab.envs.domains.minigrid.simulator import MiniGridAdapter
from uedlab.envs.domains.minigrid.stand_ins import QuickGenerator
from uedlab.envs.domains.minigrid.vetting import (
    has_stock_generator,
    require_stock_attributes,
    require_stock_code,
    require_stock_objects,
)
from uedlab.envs.vector import Levels
from uedlab.util.errors import SimulatorFailed
from uedlab.util.jit import jit

_CACHE_BYTES = 32_000_000
# What Python adds to each entry of the cache.
_BYTES_OF_AN_ENTRY = 300
# How many settings of `--level_ranges` keep an env, which takes longer to make than a level.
_KEPT_ENVS = 256
# The cells that an edit can change without MiniGrid, as its three codes and as ours.
_PLAIN_CODES = (layouts.EMPTY, layouts.WALL, layouts.GOAL, layouts.LAVA)
_PLAIN_CELLS = tuple(kind << 3 | colour for kind, colour, _ in _PLAIN_CODES)


class Starts:
    """Turns a domain's levels into rows. The same level always gives the same row.

    Args:
        adapter: An env of the domain, for this alone.
        num_parameters: How many values of `--level_ranges` a level begins with.
        is_quick: Whether MiniGrid's own generators get the stand-ins for their helpers.
        row_bytes: About how large a row is, by which the cache is bounded.
    """

    def __init__(
        self, adapter: MiniGridAdapter, num_parameters: int, is_quick: bool, row_bytes: int
    ) -> None:
        self._adapter = adapter
        self._num_parameters = num_parameters
        self._is_quick = is_quick
        self._view_size = adapter.inner.agent_view_size
        self._cached_row = lru_cache(_CACHE_BYTES // (row_bytes + _BYTES_OF_AN_ENTRY))(self._row)
        self._generators: dict[str, Callable[[np.ndarray], bytes]] = {}

    def rows_of(self, levels: Levels) -> np.ndarray:
        """Give the first row of each level's episodes.

        Args:
            levels: (n, ...) levels.

        Returns:
            (n, size) uint8.

        Raises:
            SimulatorFailed: If the generator fails, or gives what the rules cannot play.
        """
        count = self._num_parameters
        plain_levels = zip(levels[:, :count].tolist(), levels[:, -1].tolist(), strict=True)
        rows = _stacked([self._cached_row((*values, seed)) for values, seed in plain_levels])
        edits = levels[:, count:-1]
        if not np.count_nonzero(edits):
            return rows
        is_edited = _edit_rows(rows, edits.astype(np.int64))
        if is_edited.all():
            return rows
        # Other edits move objects, and only MiniGrid's own env knows all that follows from that.
        parts = [row.tobytes() for row in rows]
        for index in np.flatnonzero(~is_edited):
            parts[index] = self._cached_row(tuple(levels[index].tolist()))
        return _stacked(parts)

    def layout_of(self, values: tuple[float, ...]) -> Layout:
        """Give a level's layout before any edits.

        Args:
            values: The level's parameters, and its seed.

        Returns:
            The layout.
        """
        row = np.frombuffer(self._cached_row(values), np.uint8)
        episode = episodes.header_of(row)
        pose = (layouts.AGENT, 0, int(episode["heading"]))
        return Layout(episodes.codes_of(row), Edit(int(episode["x"]), int(episode["y"]), pose))

    def _row(self, numbers: tuple[float, ...]) -> bytes:
        """For a whole level, or for its parameters and its seed alone."""
        level = np.array(numbers)
        has_edits = len(numbers) > self._num_parameters + 1
        try:
            if has_edits or self._adapter.applies:
                return self._read_after_reset(self._adapter, level)
            return self._generator_for(level)(level)
        except Unsupported as reason:
            raise SimulatorFailed(
                f"the compiled rules cannot play the level with the seed {int(numbers[-1])}, since "
                f"{reason}. No level of the check before training was like it. To play the class "
                "in Python, give it a `step` that returns `super().step(action)`."
            ) from reason
        except Exception as error:  # the generator may be a user's, and raise anything
            raise SimulatorFailed(
                f"the generator failed on the seed {int(numbers[-1])}: "
                f"{type(error).__name__}: {error}"
            ) from error

    def _generator_for(self, level: np.ndarray) -> Callable[[np.ndarray], bytes]:
        parameters = self._adapter.parameters_of(level)
        key = repr(parameters)
        if key not in self._generators:
            if len(self._generators) == _KEPT_ENVS:
                self._generators.clear()
            self._generators[key] = self._new_generator(self._adapter.made_with(parameters))
        return self._generators[key]

    def _new_generator(self, adapter: MiniGridAdapter) -> Callable[[np.ndarray], bytes]:
        if self._num_parameters:  # which may even choose the class
            require_stock_code(adapter)
        if not (self._is_quick and has_stock_generator(adapter)):
            return lambda level: self._read_after_reset(adapter, level)
        generator = QuickGenerator(adapter.inner)
        limit = adapter.step_limit

        def generate(level: np.ndarray) -> bytes:
            generator.lay_out(int(level[-1]))
            return row_of(generator.env, limit)

        return generate

    def _read_after_reset(self, adapter: MiniGridAdapter, level: np.ndarray) -> bytes:
        adapter.reset(level)
        require_stock_attributes(adapter)
        if adapter.inner.agent_view_size != self._view_size:
            raise Unsupported("the size of its view varies")
        row = row_of(adapter.inner, adapter.step_limit)
        require_stock_objects(adapter.inner)
        return row


def _stacked(rows: list[bytes]) -> np.ndarray:
    size = max(map(len, rows), default=episodes.row_bytes(0, 0))
    joined = bytearray().join([row.ljust(size, b"\0") for row in rows])
    return np.frombuffer(joined, np.uint8).reshape(len(rows), size)


@jit
def _edit_rows(rows: np.ndarray, edits: np.ndarray) -> np.ndarray:
    """(n,) whether each row has got its edits. Any other row is spoiled."""
    is_edited = np.ones(len(rows), np.bool_)
    for index in range(len(rows)):
        if edits[index].any():
            episode, cells = parts_of(rows[index])
            is_edited[index] = _edit(episode, cells, edits[index])
    return is_edited


@jit
def _edit(episode: Any, cells: np.ndarray, edits: np.ndarray) -> bool:
    """Do what `apply_edits` does, if the edits only move the agent and change plain cells."""
    # The env's record of these tasks' places may follow whatever moves away from them.
    if episode.task in (MEMORY, GO_TO_DOOR, PUT_NEAR):
        for x, y in ((episode.first_x, episode.first_y), (episode.second_x, episode.second_y)):
            is_start = x == episode.x and y == episode.y
            if is_start or kind_of(cell_at(episode, cells, x, y)) == episodes.GOAL:
                return False

    for code in edits:
        if code == 0:
            continue
        x, y, codes = parts_of_edit(code)
        if x >= episode.width or y >= episode.height:
            return False
        if codes[0] == layouts.AGENT:
            episode.x = x
            episode.y = y
            episode.heading = codes[2]
            continue
        cell = 0
        for plain in range(len(_PLAIN_CODES)):
            if codes == _PLAIN_CODES[plain]:
                cell = _PLAIN_CELLS[plain]
        if not cell or cell_at(episode, cells, x, y) not in _PLAIN_CELLS:
            return False
        cells[y * episode.width + x] = cell

    # An edited level has an outer wall.
    for y in range(episode.height):
        is_whole_line = y == 0 or y == episode.height - 1
        for x in range(0, episode.width, 1 if is_whole_line else episode.width - 1):
            if cells[y * episode.width + x] == episodes.NOTHING:
                cells[y * episode.width + x] = episodes.GREY_WALL
    return can_enter(kind_of(cell_at(episode, cells, episode.x, episode.y)))
