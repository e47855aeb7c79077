"""What the `info` of a Gymnasium vector env says of each lane."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uedlab.util.env_values import SUCCESS_KEYS, is_success
from uedlab.util.errors import UserError


def batched_info(info: Any) -> Mapping[str, Any]:
    """The usual dict of arrays, also if the env gives a list with a dict for each lane.

    Args:
        info: What one step gave.

    Returns:
        A dict. From a list it has only the verdicts and what is said of ended episodes.
    """
    if not isinstance(info, list | tuple):
        return info or {}
    batched: dict[str, Any] = {}
    for key in (*SUCCESS_KEYS, "final_obs", "final_observation", "final_info"):
        values = [lane.get(key) for lane in info]
        if all(value is None for value in values):
            continue
        if key == "final_info":
            batched[key] = batched_info([value or {} for value in values])
        elif key in SUCCESS_KEYS:
            batched[key] = [np.nan if value is None else value for value in values]
        else:
            batched[key] = values
    return batched


def final_observations(info: Mapping[str, Any]) -> Any:
    """By lane, the last observations of episodes that restarted within this step, or None."""
    return info.get("final_obs", info.get("final_observation"))


def lane_verdicts(info: Mapping[str, Any], ended: np.ndarray) -> np.ndarray | None:
    """Read the env's own verdicts.

    Args:
        info: What one step gave.
        ended: (lanes,) whether that step ended each lane's episode.

    Returns:
        (lanes,) of 1 for a success, 0 for a failure and NaN for no verdict, or None for none.
    """
    verdicts = _verdicts_in(info, len(ended))
    final_info = info.get("final_info")
    if not isinstance(final_info, Mapping):
        return verdicts
    # Where a lane has restarted, `info` itself is about its next episode.
    final = _verdicts_in(final_info, len(ended))
    if verdicts is None and final is None:
        return None
    return np.where(
        ended, np.nan if final is None else final, np.nan if verdicts is None else verdicts
    )


def _verdicts_in(info: Mapping[str, Any], lanes: int) -> np.ndarray | None:
    verdicts = None
    for key in reversed(SUCCESS_KEYS):  # so that the one of higher rank is written last
        if info.get(key) is None:
            continue
        try:
            values = np.broadcast_to(np.asarray(info[key], float).ravel(), lanes)
        except (TypeError, ValueError):
            if key == "success":  # which may mean something else
                continue
            raise UserError(f"info[{key!r}] must be one number for each lane.") from None
        is_given = np.logical_and(info.get(f"_{key}", True), ~np.isnan(values))
        earlier = np.nan if verdicts is None else verdicts
        verdicts = np.where(is_given, is_success(key, values), earlier)
    return verdicts
