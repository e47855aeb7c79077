"""What a sweep calls its runs: dcd's names or short ones, and a hash of the settings."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from uedlab.compat import dcd_sweeps
from uedlab.config.sections import Settings
from uedlab.runs.identity import experiment_of
from uedlab.util.files import MAX_NAME_BYTES

# Leaves room for the trial's number, and for what `eval` adds while it writes its record.
MAX_BYTES = MAX_NAME_BYTES - len("._0-model-agent.json.partial")
_HASH_BYTES = len("-01234567")
_FIRST_RELEASE_BYTES = 235


def short_name(settings: Settings, prefix: str) -> str:
    """Without the hash and the trial's number."""
    return _plain(f"{prefix}-{settings['method']}" if prefix else settings["method"])


def dcd_name(settings: Settings, written: Mapping[str, Any], prefix: str) -> str:
    """Without the trial's number."""
    return _plain(dcd_sweeps.dcd_name(settings, written, prefix))


def hashed(name: str, digest: str) -> str:
    """The name with a hash, cut to fit."""
    return f"{_cut(name, MAX_BYTES - _HASH_BYTES)}-{digest}"


def stems(name: str) -> set[str]:
    """What this or an earlier release may have left of a name, before any hash."""
    return {_cut(name, MAX_BYTES - _HASH_BYTES), _cut(name, _FIRST_RELEASE_BYTES)}


def _plain(name: str) -> str:
    return re.sub(r"[/\\]", "-", name)


def _cut(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore")


def settings_hash(settings: Settings) -> str:
    text = json.dumps([experiment_of(settings), settings["seed"]])
    return hashlib.sha256(text.encode()).hexdigest()[:8]
