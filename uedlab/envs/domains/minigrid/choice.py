"""The choice between the compiled rules and MiniGrid's own env, made before any training.

The env's code must have no rule of its own (`vetting`), its levels must fit rows (`reading`), and
some of them must play in the real env as they do under the compiled rules (`comparison`).
"""

from contextlib import suppress
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT

from uedlab.envs.adapters.gymnasium_ids.step_limit import layers_of
from uedlab.envs.domains.minigrid import episodes, vetting
from uedlab.envs.domains.minigrid.comparison import require_same_observation, require_same_play
from uedlab.envs.domains.minigrid.lanes import CompiledEnv, Interface
from uedlab.envs.domains.minigrid.reading import Unsupported, row_of
from uedlab.envs.domains.minigrid.rules import TAKE_TARGET
from uedlab.envs.domains.minigrid.simulator import MiniGridAdapter
from uedlab.envs.domains.minigrid.starts import Starts
from uedlab.envs.vector import Levels
from uedlab.util.errors import SimulatorFailed

# How many random levels are read. A user's generator may seldom do what no row can hold.
_LEVELS_OF_A_STOCK_GENERATOR = 8
_LEVELS_OF_A_USERS_GENERATOR = 64
# How many of those are also played.
_PLAYED_LEVELS = 6
_LANE = np.arange(1)


class Compiled(NamedTuple):
    """What the check has found of an env that the compiled rules can play.

    Attributes:
        interface: Its observations and actions.
        row_bytes: The size of a row that holds any of its levels.
        is_quick: Whether its generator gets the stand-ins for MiniGrid's helpers.
        needs_mission: Whether the mission's text may tell the student something.
    """

    interface: Interface
    row_bytes: int
    is_quick: bool
    needs_mission: bool


# One run makes its domain many times, and playing takes a moment.
_played: dict[tuple[Any, ...], Compiled | str] = {}


def choose_rules(domain: Any) -> Compiled | str:
    """Check whether the compiled rules play a domain's env exactly.

    Args:
        domain: A `MiniGridDomain`.

    Returns:
        What they need if they do, and otherwise the reason, as a clause.
    """
    real = domain.make_simulator(keeps_view=True)
    try:
        vetting.require_stock_code(real)
        vetting.require_no_own_objects(real)
        interface = vetting.interface_of(real)
    except Unsupported as reason:
        return str(reason)
    # What was made, with what, and how levels change it.
    attributes = {name: repr(value) for name, value in _plain_attributes(real).items()}
    key = (
        *map(type, layers_of(real.env)),
        *(domain.task_key, id(real.applies), real.step_limit),
        *attributes.items(),
    )
    if key not in _played:
        _played[key] = _choose_by_playing(domain, real, interface)
    return _played[key]


def _choose_by_playing(domain: Any, real: MiniGridAdapter, interface: Interface) -> Compiled | str:
    is_stock = vetting.has_stock_generator(real)
    count = _LEVELS_OF_A_STOCK_GENERATOR if is_stock else _LEVELS_OF_A_USERS_GENERATOR
    drawn = domain.generate(count, np.random.default_rng(0))
    drawn = np.column_stack([drawn[:, : len(domain.names)], drawn[:, -1]])
    # For each range, the levels at its ends, or with each of its choices.
    ends = list(domain.contrasts().values())
    levels = np.concatenate([*ends, drawn])
    problem = ""
    # Another version of MiniGrid may have helpers that the stand-ins do not match.
    for is_quick in (True, False) if is_stock else (False,):
        starts = Starts(domain.make_simulator(), len(domain.names), is_quick, episodes.HEADER_BYTES)
        try:
            rows = list(starts.rows_of(levels))
            _compare(real, starts, interface, levels, num_ends=len(levels) - count)
            if not is_stock:
                _require_no_count(real, levels[0])
        except Exception as error:  # the env's own code may raise anything
            cause = (error.__cause__ or error) if isinstance(error, SimulatorFailed) else error
            problem = str(cause) if isinstance(cause, Unsupported) else f"it raised {cause!r:.200}"
            continue
        row_bytes = _row_bytes(real, rows, drawn[0], ends)
        return Compiled(interface, row_bytes, is_quick, _needs_mission(real, rows, is_stock))
    return problem


def _compare(
    real: MiniGridAdapter, starts: Starts, interface: Interface, levels: Levels, num_ends: int
) -> None:
    env = CompiledEnv(1, interface, episodes.row_bytes(0, 0), starts.rows_of)
    rng = np.random.default_rng(0)
    # The random levels come in another order, which shows what one level leaves to the next.
    for level in [*levels[:num_ends], *levels[::-1][:_PLAYED_LEVELS]]:
        observation = real.reset(level)
        if row_of(real.inner, real.step_limit) != starts.rows_of(level[None]).tobytes():
            raise Unsupported("a seed does not fix its level")
        vetting.require_enclosed(real.inner)
        require_same_observation(observation, env.reset(_LANE, level[None]))
        require_same_play(real, env, rng)


def _require_no_count(real: MiniGridAdapter, level: np.ndarray) -> None:
    """A generator that counts its episodes may change its levels long after any check."""
    real.reset(level)
    before = _plain_attributes(real)
    real.reset(level)
    for name, value in _plain_attributes(real).items():
        if isinstance(value, Number) and repr(value) != repr(before.get(name)):
            raise Unsupported(f"its attribute `{name}` changes from one episode to the next")


def _plain_attributes(adapter: MiniGridAdapter) -> dict[str, Any]:
    """Those that are numbers, texts, classes or tuples. Until a reset, the mission is random."""
    attributes = adapter.own_attributes().items()
    kinds = Number | str | type | tuple
    return {
        name: value for name, value in attributes if isinstance(value, kinds) and name != "mission"
    }


def _row_bytes(
    real: MiniGridAdapter, rows: list[np.ndarray], level: np.ndarray, ends: list[Levels]
) -> int:
    """Room for the largest grid that the ranges allow, and for twice the longest mission seen."""
    headers = [episodes.header_of(row) for row in rows]
    areas = [int(header["width"]) * int(header["height"]) for header in headers]
    # The rows begin with the ends of each range. The largest grid has the largest end of each.
    largest = level.copy()
    first = 0
    for column, levels in enumerate(ends):
        largest[column] = levels[np.argmax(areas[first : first + len(levels)]), column]
        first += len(levels)
    with suppress(Exception):  # those ends may not go together, and then no level has them
        if real.applies:
            real.reset(largest)
        else:
            real = real.made_with(real.parameters_of(largest))
        areas.append(real.inner.width * real.inner.height)
    mission_bytes = max(int(header["mission_bytes"]) for header in headers)
    return episodes.row_bytes(max(areas), 2 * mission_bytes)


def _needs_mission(real: MiniGridAdapter, rows: list[np.ndarray], is_stock: bool) -> bool:
    """It adds nothing if it is always the same, or names the only object of the target's kind."""
    space = real.inner.observation_space["mission"]
    is_fixed = all(len(words) == 1 for words in getattr(space, "ordered_placeholders", None) or ())
    if is_fixed and len({episodes.mission_of(row) for row in rows}) == 1:
        return False
    kinds = {_kind_of_lone_target(row) for row in rows}
    return not is_stock or len(kinds) > 1 or None in kinds


def _kind_of_lone_target(row: np.ndarray) -> int | None:
    """None unless the mission is only to pick up the level's one object of some kind."""
    things = episodes.cells_of(row).view(np.uint8)  # with the contents of boxes
    targets = things[things >= episodes.TARGET_BIT].tolist()
    if episodes.header_of(row)["task"] != TAKE_TARGET or len(targets) != 1:
        return None
    kind, colour, _ = episodes.CODES[targets[0] - episodes.TARGET_BIT].tolist()
    is_alone = np.count_nonzero(episodes.CODES[things % episodes.TARGET_BIT, 0] == kind) == 1
    mission = f"pick up the {IDX_TO_COLOR[colour]} {IDX_TO_OBJECT[kind]}"
    return kind if is_alone and episodes.mission_of(row) == mission else None
