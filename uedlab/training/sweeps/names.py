"""What a sweep calls its runs: dcd's names or short ones, and a hash of the settings."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from uedlab.arguments import MethodSwitches
from uedlab.curricula.registry import method_named_by
from uedlab.envs.registry import manifest_for
from uedlab.runs.identity import experiment_of
from uedlab.util.files import MAX_NAME_BYTES
from uedlab.util.settings import Settings

# Leaves room for the trial's number, and for what `eval` adds while it writes its record.
MAX_BYTES = MAX_NAME_BYTES - len("._0-model-agent.json.partial")
_HASH_BYTES = len("-01234567")
_FIRST_RELEASE_BYTES = 235
_LEARNER = "-lr{lr}-epoch{ppo_epoch}-mb{num_mini_batch}-v{value_loss_coef}-gc{max_grad_norm}"
_REPLAY = (
    "-plr{level_replay_prob}-rho{level_replay_rho}-n{level_replay_seed_buffer_size}"
    "-st{staleness_coef}-{level_replay_strategy}-{level_replay_score_transform}"
    "-t{level_replay_temperature}"
)
_EDITOR = "-editor{level_editor_prob}-{level_editor_method}-n{num_edits}-base{base_levels}"


def spelling(value: Any, written: Any = None) -> str:
    """Python's, in which a number that was written as a whole one stays whole."""
    if isinstance(value, float) and re.fullmatch(r"-?\d+", str(written)):
        return str(written)
    return str(value)


def short_name(settings: Settings, prefix: str) -> str:
    """Without the hash and the trial's number."""
    return _plain(f"{prefix}-{settings['method']}" if prefix else settings["method"])


def hashed(name: str, digest: str) -> str:
    """The name with a hash, cut to fit."""
    return f"{_cut(name, MAX_BYTES - _HASH_BYTES)}-{digest}"


def stems(name: str) -> set[str]:
    """What this or an earlier release may have left of a name, before any hash."""
    return {_cut(name, MAX_BYTES - _HASH_BYTES), _cut(name, _FIRST_RELEASE_BYTES)}


def dcd_name(settings: Settings, written: Mapping[str, Any], prefix: str) -> str:
    """Without the trial's number. A method that dcd lacks stands in place of `ued_algo`."""
    spelled = {name: spelling(value, written.get(name)) for name, value in settings.items()}
    section, switches = manifest_for(settings["env_name"]).settings, settings.of(MethodSwitches)
    own = settings.of(section).name_parts(spelled, settings) if section else {}
    method = (
        switches.ued_algo if method_named_by(switches) == settings["method"] else settings["method"]
    )
    has_teacher = switches.ued_algo in ("paired", "flexible_paired", "minimax")
    memory = "a" * settings["recurrent_agent"] + "e" * (
        has_teacher and settings["recurrent_adversary_env"]
    )
    parts = [
        "ued",
        prefix and f"-{prefix}",
        f"-{settings['env_name']}{own.get('env', '')}-{method}",
        "-noexpgrad" * switches.no_exploratory_grad_updates,
        f"-ft_{settings['xpid_finetune']}" * bool(settings["xpid_finetune"]),
        memory and f"-{settings['recurrent_arch']}{settings['recurrent_hidden_size']}{memory}",
        _LEARNER.format(**spelled) + own.get("learner", ""),
        "-henv{adv_entropy_coef}-ha{entropy_coef}".format(**spelled),
        _REPLAY.format(**spelled) * (switches.use_plr and settings["level_replay_prob"] > 0),
        _EDITOR.format(**spelled) * switches.use_editor,
        own.get("last", "") + "-tl" * settings["handle_timelimits"],
    ]
    return _plain("".join(parts))


def _plain(name: str) -> str:
    return re.sub(r"[/\\]", "-", name)


def _cut(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore")


def settings_hash(settings: Settings) -> str:
    text = json.dumps([experiment_of(settings), settings["seed"]])
    return hashlib.sha256(text.encode()).hexdigest()[:8]
