"""A sweep file, ours or dcd's, as a list of settings."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uedlab.compat.dcd_commands import MAKER_DEFAULTS
from uedlab.compat.sweep_ranges import with_earlier_spelling
from uedlab.config.layers import read_settings
from uedlab.evaluation.settings import EvalSettings
from uedlab.runs.identity import train_sections
from uedlab.sampling.ranges import Bounds, Choices, Range
from uedlab.util.errors import UserError, unknown
from uedlab.util.files import expand
from uedlab.util.readers import canonical, in_file, read_nested_yaml
from uedlab.util.sections import Section, build, parse_value, respelled, setting

Flags = dict[str, Any]
MAX_SETTINGS = 10_000
# As `num_env_steps`, where another budget is to end the run.
NO_LIMIT = 10**12
_KEYS = ("xpid_prefix", "base", "cases", "grid", "eval", "search")
_DECIDED_BY_THE_SWEEP = ("xpid", "plugin", "dry_run")
_NOT_TUNED = (
    *("method", "env_name", "seed", "log_dir", "preset", "config", *_DECIDED_BY_THE_SWEEP),
    *("num_env_steps", "max_core_minutes", "max_student_updates"),
)
_DECIDED_FOR_EVAL = ("xpid", "prefix", "max_seeds", "base_path", "result_path", "plugin")


@dataclass(frozen=True)
class Search:
    """A sweep file's `search` block."""

    trials: int
    ranges: dict[str, Range]
    # Flags of `eval`.
    validation: Flags
    stops_early: bool


class _SearchSettings(Section):
    trials: int = setting(20, "Trials for each setting of the grid.", ge=1, le=10_000)
    stop_early: bool = setting(True, "Whether a poor trial may end at a third of its budget.")


@dataclass(frozen=True)
class Grid:
    prefix: str
    # Checked, but still as they were written.
    settings: list[Flags]
    evaluation: Flags
    search: Search | None = None


def with_config(flags: Flags) -> Flags:
    """All that the user has asked for, as typed values: these flags, over their config file's."""
    sections = train_sections()
    typed = {name: parse_value(name, value, sections) for name, value in flags.items()}
    config = read_settings(expand(typed["config"]), sections) if typed.get("config") else {}
    return config | typed


def read_grid(path: Path) -> Grid:
    blocks = {name for section in train_sections() for name in section.blocks}
    typed, as_text = (read_nested_yaml(path, own) for own in (blocks, blocks - {"level_ranges"}))
    with in_file(path):
        content = with_earlier_spelling(typed, as_text)
        return _grid_of(_block(content, "the file"), is_json=path.suffix.lower() == ".json")


def _grid_of(content: dict[str, Any], is_json: bool) -> Grid:
    for key in content:
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)
    sections = train_sections()
    base = _flags(content.get("base"), "base", sections)
    cases = content.get("cases") or [{}]
    if not isinstance(cases, list):
        raise UserError("`cases` must be a list of blocks of settings.")
    axes = [
        [
            _flags({name: value}, "grid", sections)
            for value in (values if isinstance(values, list) else [values])
        ]
        for name, values in _block(content.get("grid"), "grid").items()
    ]
    count = len(cases) * math.prod(map(len, axes))
    if not 0 < count <= MAX_SETTINGS:
        raise UserError(f"the grid has {count:,} settings; it must have 1 to {MAX_SETTINGS:,}.")
    ours = any(name in ("method", "preset", "config") for axis in axes for name in axis[0])
    if is_json and not ours and content.keys() <= {"grid", "xpid_prefix"}:
        base = dict(MAKER_DEFAULTS)
    # As in dcd, the first key varies fastest.
    points = [
        {name: value for pick in reversed(picks) for name, value in pick.items()}
        for picks in itertools.product(*reversed(axes))
    ]
    settings = [
        base | _flags(case, "cases", sections) | point for case in cases for point in points
    ]
    prefix = content.get("xpid_prefix", "")
    if not isinstance(prefix, str):
        raise UserError("`xpid_prefix` must be text.")
    search = _search(content["search"], settings, sections) if "search" in content else None
    return Grid(prefix, settings, _flags(content.get("eval"), "eval", [EvalSettings]), search)


def _search(block: Any, settings: list[Flags], sections: list[type[Section]]) -> Search:
    given = _block(block, "search")
    if "num_trials" in given:
        raise UserError("in `search`, write `trials`. --num_trials counts the winners' seeds.")
    own = {name: given.pop(name) for name in _SearchSettings.model_fields if name in given}
    validation = _flags(given.pop("validation", None), "validation", [EvalSettings])
    try:
        options = build(_SearchSettings, own)
        named = respelled(_block(given.pop("ranges", None), "ranges") | given, sections)
        ranges = {name: _range(name, value, sections) for name, value in named.items()}
    except UserError as error:
        raise UserError(f"in `search`, {error}") from None
    if not ranges:
        raise UserError(
            "`search` needs a range or choices for some flag, such as `lr: [1e-4, 1e-2]`."
        )
    for name in ranges:
        if name in _NOT_TUNED:
            raise UserError(f"`search` cannot tune {name}: all trials must share it.")
        if any(name in point for point in settings):
            raise UserError(f"`search` tunes {name}, which `base`, `cases` or `grid` also sets.")
    return Search(options.trials, ranges, validation, options.stop_early)


def _range(name: str, given: Any, sections: list[type[Section]]) -> Range:
    """Two numbers are bounds. Every value is checked as its flag would be, and gets its type."""
    if not any(name in section.model_fields for section in sections):
        parse_value(name, given, sections)
    if not isinstance(given, list | dict) or len(given) < (2 if isinstance(given, list) else 1):
        raise UserError(f"{name} needs [low, high] or a list of choices, not {given!r}.")
    if isinstance(given, dict) and "choices" not in given:
        ends = {
            end: parse_value(name, given[end], sections) for end in given.keys() & {"low", "high"}
        }
        if "nominal" in given:
            raise UserError(f"{name} takes low, high and log, but no nominal value.")
        is_log = {"true": True, "false": False}.get(str(given.get("log", False)).lower())
        return Bounds.of(name, given | ends | {"log": is_log})
    listed = given["choices"] if isinstance(given, dict) else given
    values = [parse_value(name, value, sections) for value in listed if isinstance(listed, list)]
    if isinstance(given, list) and len(values) == 2 and {*map(type, values)} <= {int, float}:
        return Bounds.of(name, values)
    if (
        len(set(values)) != len(values)
        or not values
        or (isinstance(given, dict) and len(given) > 1)
    ):
        raise UserError(f"{name} needs a list of choices that differ, not {given!r}.")
    return Choices(tuple(values))


def _block(block: Any, where: str) -> Flags:
    if not isinstance(block or {}, dict):
        raise UserError(f"`{where}` must hold `name: value` lines.")
    named = {canonical(name): value for name, value in (block or {}).items()}
    if len(named) < len(block or {}):
        raise UserError(f"`{where}` sets a flag twice, in two spellings.")
    return named


def _flags(block: Any, where: str, sections: list[type[Section]]) -> Flags:
    flags = respelled(_block(block, where), sections)
    for name, value in flags.items():
        if name in (_DECIDED_FOR_EVAL if EvalSettings in sections else _DECIDED_BY_THE_SWEEP):
            raise UserError(f"`{where}` cannot set {name}: the sweep's command decides it.")
        try:
            parse_value(name, value, sections)
        except UserError as error:
            raise UserError(f"in `{where}`, {error}") from None
    return flags
