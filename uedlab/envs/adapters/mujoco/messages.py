"""MuJoCo's warnings, each told once."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco

from uedlab.util.errors import warn

# MuJoCo ends with the time those warnings that it also counts, and the env acts on the counts.
_COUNTED = "Time = "
# What this process has told already, without the numbers.
_told: set[str] = set()


def warn_once(message: str) -> None:
    """Warn, unless the same was said before with other numbers."""
    kind = re.sub(r"(?<= )[-+.\d][-+.\de]*", "", message)
    if kind not in _told:
        _told.add(kind)
        warn(message)


@contextmanager
def mujoco_warnings(env_id: str | None) -> Iterator[None]:
    """MuJoCo would print every warning of every lane, and write it to the working folder.

    Args:
        env_id: The id under which to pass each kind on, or None to drop them.
    """
    messages: list[str] = []
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(messages.append)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)
        for message in messages:
            if env_id and _COUNTED not in message:
                warn_once(f"MuJoCo says of {env_id}: {message}")
