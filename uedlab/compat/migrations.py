"""What earlier releases stored, brought up to date as a file is loaded."""

from collections.abc import Mapping
from typing import Any

from uedlab.compat.ids import copy_id


def settings_of_version_1(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of dcd, of a run or eval record of version 1, or of a checkpoint before version 3."""
    changed = dict(settings)
    if isinstance(env_id := settings.get("env_name"), str):
        changed["env_name"] = copy_id(env_id)
    if settings.get("solved_above") == 0:  # the default, by which a car that never steered won
        changed["solved_above"] = None
    return changed


def checkpoint_of_version_2(content: dict[str, Any]) -> dict[str, Any]:
    """The content of a checkpoint file of version 1 or 2, changed in place."""
    if not (origin := content.get("origin")):
        return content
    origin["settings"] = settings_of_version_1(origin["settings"])
    for weights in content["runner_state_dict"]["agent_state_dict"].values():
        # These students learned with high codes merged and missions cut short, and go on so.
        if origin["settings"].get("network") == "cells" and "encoder.weight" in weights:
            weights["_extra_state"] = weights["encoder.weight"].new_zeros(())
    return content
