"""The file in which a run keeps one of its scout's paths, beside the student's own episode."""

import base64
import io
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from uedlab.runs.folder import RunFolder, require_known_version
from uedlab.runs.written import newest, write_in_run
from uedlab.util.errors import UserError
from uedlab.util.readers import read_text

FORMAT_VERSION = 1
_MAX_SIDE = 320
_MAX_BYTES = 2**26


@dataclass(frozen=True)
class Attempt:
    """One episode from a level's true start.

    Attributes:
        actions: Each step's action, as a number or as nested lists.
        total_reward: Its return.
        won: Whether it was a success, or None where there is no success test.
        pictures: By the steps taken so far, (height, width, 3) uint8. Empty if none can be drawn.
    """

    actions: list[Any]
    total_reward: float
    won: bool | None
    pictures: dict[int, np.ndarray]


@dataclass(frozen=True)
class ScoutPath:
    """Two attempts at one level.

    Attributes:
        cycles: How many the student had trained for.
        level: The level file's text.
        scout: The scout's path.
        student: The student's episode.
    """

    cycles: int
    level: str
    scout: Attempt
    student: Attempt

    @property
    def has_pictures(self) -> bool:
        """Whether the episodes could be drawn."""
        return bool(self.scout.pictures or self.student.pictures)


def save_scout_path(run: RunFolder, example: ScoutPath) -> None:
    """Write it, in place of any earlier one."""
    record = {
        "format_version": FORMAT_VERSION,
        "cycles": example.cycles,
        "level": example.level,
        "scout": _record_of(example.scout),
        "student": _record_of(example.student),
    }
    write_in_run(run.path, run.scout_path, f"{json.dumps(record)}\n".encode())


def read_scout_path(run: RunFolder) -> ScoutPath | None:
    """What `save_scout_path` wrote, or None if the run has no such file."""
    path = newest(run.scout_path)
    if not path.is_file():
        return None
    try:
        record = json.loads(read_text(path, _MAX_BYTES))
        require_known_version(record["format_version"], FORMAT_VERSION, path)
        attempts = map(_attempt_of, (record["scout"], record["student"]))
        return ScoutPath(int(record["cycles"]), str(record["level"]), *attempts)
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OSError):
        raise UserError(f"{path} is damaged.") from None


def _record_of(attempt: Attempt) -> dict[str, Any]:
    return {
        "actions": attempt.actions,
        "return": attempt.total_reward,
        "won": attempt.won,
        "pictures": {steps: _encoded(picture) for steps, picture in attempt.pictures.items()},
    }


def _attempt_of(record: dict[str, Any]) -> Attempt:
    actions = np.array(record["actions"], float).tolist()
    pictures = {int(steps): _decoded(text) for steps, text in record["pictures"].items()}
    return Attempt(list(actions), float(record["return"]), record["won"], pictures)


def _encoded(picture: np.ndarray) -> str:
    image = Image.fromarray(picture.astype(np.uint8))
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    file = io.BytesIO()
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _decoded(text: str) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]))
