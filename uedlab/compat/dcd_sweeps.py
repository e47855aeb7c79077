"""The defaults and run names of dcd's command maker."""

import re
from collections.abc import Mapping
from typing import Any

from uedlab.compat.switches import MethodSwitches, method_named_by
from uedlab.config.sections import Settings
from uedlab.envs.registry import manifest_for

# Where dcd's command maker differs from its train.py, whose defaults `ued_algo` selects.
MAKER_DEFAULTS = {
    "ued_algo": "paired",
    "seed": "88",
    "recurrent_adversary_env": "true",
    "num_env_steps": "1000000000",
    "ppo_epoch": "20",
    "level_replay_seed_buffer_size": "5000",
    "log_interval": "25",
    "screenshot_interval": "1000",
}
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


def dcd_name(settings: Settings, written: Mapping[str, Any], prefix: str) -> str:
    """Without the trial's number. A method that dcd lacks stands in place of `ued_algo`."""
    spelled = {name: spelling(value, written.get(name)) for name, value in settings.items()}
    section, switches = manifest_for(settings["env_name"]).settings, settings.of(MethodSwitches)
    own = settings.of(section).name_parts(spelled, settings) if section else {}
    method = (
        switches.ued_algo if method_named_by(settings) == settings["method"] else settings["method"]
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
    return "".join(parts)
