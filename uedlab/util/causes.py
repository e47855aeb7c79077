"""How an error in a user's code is named in ours."""

import traceback
from pathlib import Path

from uedlab.util.errors import UserError


def cause_of(error: BaseException) -> str:
    """Name an error's type and message. One with no message, as from `assert`, gets its place."""
    if isinstance(error, UserError):
        return str(error)
    kind = type(error).__name__
    if str(error).strip():
        return f"{kind}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return kind
    frame = frames[-1]
    place = f"{kind} in {frame.name} ({Path(frame.filename).name}, line {frame.lineno})"
    return f"{place}: {frame.line}" if frame.line else place
