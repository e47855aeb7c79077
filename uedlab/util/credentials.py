"""Keeping passwords and keys out of the files and pages that people share.

Where a stored run or dataset needs one, it holds a random name. The value stays in a private
folder of the user's. `credential_forms.py` says what counts as one.
"""

import json
import os
import re
import secrets
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from uedlab.util import credential_forms as forms
from uedlab.util.errors import UserError, conceal, warn
from uedlab.util.keywords import load_typed, write_keywords

_HIDDEN = "<hidden>"
# What stands for a credential. `file` holds its value, and `number` says that it is no text.
_STAND_IN = re.compile(r"<hidden(?P<number>-number)?(?:-(?P<file>[0-9a-f]{16}))?>")
# These settings, and entries of Minari's metadata, are mappings written as text.
_WRITERS: dict[str, Callable[[Any], str]] = {
    "env_kwargs": write_keywords,
    "env_spec": json.dumps,
    "eval_env_spec": json.dumps,
}

# It takes a credential's name and value, and gives what is to stand in its place.
Change = Callable[[str, Any], Any]


def masked(values: Any) -> Any:
    """Settings, or anything else in JSON's types, with each credential replaced by one text."""
    return _mapped(values, partial(_hidden, lambda name, value: _HIDDEN))


def stowed(values: Any) -> Any:
    """As `masked`, but `restored` can undo it for this user."""
    return _mapped(values, partial(_hidden, _stow))


def restored(values: Any) -> Any:
    """Undo `stowed`. The variable `UEDLAB_<NAME>` stands in for a credential that is not here."""
    whole = _mapped(values, _fetched)
    keep_out_of_messages(whole)
    return whole


def keep_out_of_messages(values: Any) -> None:
    """Hide their credentials in all later errors and logs. An env's errors often quote them."""
    masked(values)


def refuse_in_levels(level_ranges: str | None) -> None:
    """Raise `UserError` for a credential among a level's choices: levels are stored as they are."""
    _refuse_in_ranges(load_typed(level_ranges or "{}"))


def _refuse_in_ranges(ranges: Any) -> None:
    for name, choices in ranges.items() if isinstance(ranges, dict) else ():
        if isinstance(choices, dict) and [*choices] == ["choices"]:
            choices = choices["choices"]
        _refuse_in_ranges(choices)
        texts = (
            [choice for choice in choices if isinstance(choice, str)]
            if type(choices) is list
            else []
        )
        is_named = forms.is_never_part_of_a_game(forms.words(name))
        if (texts and is_named) or masked(texts) != texts:
            raise UserError(
                f"--level_ranges gives {name} a credential, which would be written to the run's "
                "level files. Give it in --env_kwargs."
            )


def _mapped(value: Any, leaf: Callable[..., Any], name: str = "", is_secret: bool = False) -> Any:
    """`value` with `leaf(name, item, is_secret)` for each item, however deeply it is nested."""
    if isinstance(value, Mapping | list | tuple):
        is_secret = is_secret or forms.holds_credentials(name)
    if isinstance(value, Mapping):
        fields = forms.names_in_mapping(value)
        return {key: _mapped(item, leaf, fields[key], is_secret) for key, item in value.items()}
    if isinstance(value, list | tuple):
        names = forms.names_in_list(name, value, is_secret)
        items = []
        for item, item_name in zip(value, names, strict=True):
            if forms.is_named_pair(item) and not is_secret:
                pair = item[0], _mapped(item[1], leaf, forms.words(item[0]))
                items.append(list(pair) if isinstance(item, list) else pair)
            else:
                items.append(_mapped(item, leaf, item_name, is_secret))
        return items if isinstance(value, list) else tuple(items)
    if name in _WRITERS and isinstance(value, str) and isinstance(inner := load_typed(value), dict):
        changed = _mapped(inner, leaf)
        return value if changed == inner else _WRITERS[name](changed)
    return leaf(name, value, is_secret)


def _hidden(change: Change, name: str, value: Any, is_secret: bool) -> Any:
    """One number or text, with `change` applied to it or to the credentials inside it."""

    def hide(secret: Any) -> Any:
        if not _STAND_IN.search(str(secret)):
            conceal(str(secret))
        return change(name, secret)

    if type(value) not in (str, int, float) or value == "":
        return value
    if is_secret or forms.is_credential(name, value):
        return hide(value)
    if not isinstance(value, str):
        return value
    spans = [*forms.spans_in(value), *(found.span() for found in _STAND_IN.finditer(value))]
    for start, stop in reversed(_merged(spans)):
        value = value[:start] + hide(value[start:stop]) + value[stop:]
    return value


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """In order, with those that overlap joined."""
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


def _folder() -> Path:
    home = os.environ.get("XDG_DATA_HOME") or Path("~/.local/share").expanduser()
    return Path(home, "uedlab", "credentials")


def _stow(name: str, value: Any) -> str:
    if _STAND_IN.fullmatch(str(value)):
        return value
    kind = "" if isinstance(value, str) else "-number"
    content = str(value).encode()
    try:
        _folder().mkdir(0o700, parents=True, exist_ok=True)
        known = (file for file in sorted(_folder().iterdir()) if file.read_bytes() == content)
        path = next(known, None)
        if path is None:
            path = _folder() / secrets.token_hex(8)
            path.touch(0o600)
            path.write_bytes(content)
    except OSError as error:
        warn(f"{name} is not stored ({error}). Later commands will need {_variable(name)}.")
        return f"<hidden{kind}>"
    return f"<hidden{kind}-{path.name}>"


def _fetched(name: str, value: Any, is_secret: bool) -> Any:
    """One item, with each stand-in replaced by its credential."""
    if not isinstance(value, str):
        return value
    whole = _STAND_IN.fullmatch(value)
    if whole and whole["number"]:
        return load_typed(_fetch(name, whole))
    return _STAND_IN.sub(partial(_fetch, name), value)


def _fetch(name: str, stand_in: re.Match[str]) -> str:
    given = os.environ.get(_variable(name))
    if given:
        return given
    if stand_in["file"] and (_folder() / stand_in["file"]).is_file():
        kept = (_folder() / stand_in["file"]).read_bytes().decode()
        # An earlier release may have hidden only a part of it.
        return _STAND_IN.sub(partial(_fetch, name), kept)
    raise UserError(
        f"{name} is a credential, so it was not stored with the other settings. Put it in the "
        f"environment variable {_variable(name)}."
    )


def _variable(name: str) -> str:
    return f"UEDLAB_{name.upper()}"
