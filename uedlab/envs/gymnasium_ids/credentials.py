"""Keeping passwords and keys out of the files and pages that people share.

Where a stored run or dataset needs one, it holds a random name. The value stays in a private
folder of the user's.
"""

import os
import re
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from uedlab.envs.gymnasium_ids.keywords import load_typed, write_keywords
from uedlab.util.errors import UserError, warn

_HIDDEN = "<hidden>"
_KEPT = re.compile(r"<hidden-([0-9a-f]{16})>")
_ALWAYS = r"pass(word|wd|phrase)|pwd|secrets?|credentials?|authorization|apikey|cookie"
_KEYS = r"(api|access|private|licen[cs]e|auth|client|account|app|secret|session|subscription)_key"
_SURE = re.compile(rf"(^|_)({_ALWAYS}|{_KEYS})(_id|_hash|_value|_string)?$")
# These also name things in games and languages, such as `eos_token` or the colour of a `key`.
_PERHAPS = re.compile(r"(^|_)(token|key|auth|pass|bearer)$")
_TOKEN_LIKE = re.compile(r"[\w\-.:+/=~ ]{8,}")
_IN_URL = re.compile(
    r"(?P<before>://[^/\s:@]*:(?=[^/\s@]+@)|[?&](?:api_?key|key|\w*token|secret|password|sig)=)"
    r"(?P<value>[^@&\s]+)",
    re.IGNORECASE,
)


def masked(values: Any) -> Any:
    """Settings, or anything else in JSON's types, with each credential replaced by one text."""
    return _changed(values, lambda name, value: _HIDDEN)


def stowed(values: Any) -> Any:
    """As `masked`, but `restored` can undo it for this user."""
    return _changed(values, _stow)


def restored(values: Any) -> Any:
    """Undo `stowed`. The variable `UEDLAB_<NAME>` stands in for a credential that is not here."""
    return _changed(values, _fetch)


def _changed(
    value: Any, change: Callable[[str, Any], Any], name: str = "", is_secret: bool = False
) -> Any:
    is_secret = is_secret or bool(_SURE.search(name))
    if isinstance(value, Mapping):
        return {k: _changed(v, change, _words(k), is_secret) for k, v in value.items()}
    if isinstance(value, list):
        return [_changed(part, change, name, is_secret) for part in value]
    if not isinstance(value, str) or not value:
        return value
    if name == "env_kwargs" and isinstance(keywords := load_typed(value), dict):
        changed = _changed(keywords, change)
        return value if changed == keywords else write_keywords(changed)
    if is_secret or value == _HIDDEN or _KEPT.fullmatch(value) or _looks_secret(name, value):
        return change(name, value)
    return _IN_URL.sub(lambda found: found["before"] + change(name, found["value"]), value)


def _looks_secret(name: str, value: str) -> bool:
    """A `key` is more often a dict's or a door's, so its value must look random."""
    if not (_PERHAPS.search(name) and _TOKEN_LIKE.fullmatch(value)):
        return False
    return not name.endswith("key") or (len(value) >= 16 and bool(re.search(r"\d", value)))


def _words(name: Any) -> str:
    """`X-Api-Key` and `apiKey` as `x_api_key` and `api_key`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", str(name)).lower().strip("_")


def _folder() -> Path:
    home = os.environ.get("XDG_DATA_HOME") or Path("~/.local/share").expanduser()
    return Path(home, "uedlab", "credentials")


def _stow(name: str, value: str) -> str:
    if value == _HIDDEN or _KEPT.fullmatch(value):
        return value
    try:
        _folder().mkdir(0o700, parents=True, exist_ok=True)
        known = (
            file for file in sorted(_folder().iterdir()) if file.read_bytes() == value.encode()
        )
        if (path := next(known, None)) is None:
            (path := _folder() / secrets.token_hex(8)).touch(0o600)
            path.write_bytes(value.encode())
    except OSError as error:
        warn(f"{name} is not stored ({error}). Later commands will need {_variable(name)}.")
        return _HIDDEN
    return f"<hidden-{path.name}>"


def _fetch(name: str, value: str) -> str:
    if not (kept := _KEPT.fullmatch(value)) and value != _HIDDEN:
        return value
    if given := os.environ.get(_variable(name)):
        return given
    if kept and (path := _folder() / kept[1]).is_file():
        return path.read_bytes().decode()
    raise UserError(
        f"{name} is a credential, so it was not stored with the other settings. Put it in the "
        f"environment variable {_variable(name)}."
    )


def _variable(name: str) -> str:
    return f"UEDLAB_{name.upper()}"
