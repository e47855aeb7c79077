"""A sweep file, ours or dcd's, as a list of settings."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uedlab.arguments import EvalSettings
from uedlab.compat.dcd_commands import MAKER_DEFAULTS
from uedlab.config.sections import Section, parse_value, respelled
from uedlab.envs.ranges import Choices, read_ranges
from uedlab.runs.identity import train_sections
from uedlab.util.errors import UserError, unknown
from uedlab.util.readers import canonical, in_file, read_nested_yaml

Flags = dict[str, Any]
MAX_SETTINGS = 10_000
_KEYS = ("xpid_prefix", "base", "cases", "grid", "eval")
_DECIDED_BY_THE_SWEEP = ("xpid", "plugin", "dry_run")
_DECIDED_FOR_EVAL = ("xpid", "prefix", "max_seeds", "base_path", "result_path", "plugin")


@dataclass(frozen=True)
class Grid:
    prefix: str
    # Checked, but still as they were written.
    settings: list[Flags]
    evaluation: Flags


def read_grid(path: Path) -> Grid:
    blocks = {name for section in train_sections() for name in section.blocks}
    typed, as_text = (read_nested_yaml(path, own) for own in (blocks, blocks - {"level_ranges"}))
    with in_file(path):
        content = _with_earlier_spelling(typed, as_text)
        return _grid_of(_block(content, "the file"), is_json=path.suffix.lower() == ".json")


def _with_earlier_spelling(typed: Any, as_text: Any) -> Any:
    """Earlier sweeps' runs are found by their `level_ranges`, which were spelled from a mapping of
    texts. That would lose the types of choices, so it is kept for ranges that have none."""
    if isinstance(typed, dict):
        return {key: _with_earlier_spelling(part, as_text[key]) for key, part in typed.items()}
    if isinstance(typed, list):
        return [*map(_with_earlier_spelling, typed, as_text)]
    ranges = read_ranges(typed).values() if isinstance(as_text, dict) else ()
    return typed if any(isinstance(one, Choices) for one in ranges) else as_text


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
    if not 0 < (count := len(cases) * math.prod(map(len, axes))) <= MAX_SETTINGS:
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
    if not isinstance(prefix := content.get("xpid_prefix", ""), str):
        raise UserError("`xpid_prefix` must be text.")
    return Grid(prefix, settings, _flags(content.get("eval"), "eval", [EvalSettings]))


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
        if name in (_DECIDED_FOR_EVAL if where == "eval" else _DECIDED_BY_THE_SWEEP):
            raise UserError(f"`{where}` cannot set {name}: the sweep's command decides it.")
        try:
            parse_value(name, value, sections)
        except UserError as error:
            raise UserError(f"in `{where}`, {error}") from None
    return flags
