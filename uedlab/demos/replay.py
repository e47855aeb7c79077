"""`uedlab replay`: in a window, with or without feedback, or into a GIF."""

import re
import time
from contextlib import closing
from typing import Any

from uedlab.demos.episodes import Episodes
from uedlab.demos.feedback import (
    Press,
    add_labels,
    check_labels,
    feedback_file,
    read_presses,
    require_plain_labels,
)
from uedlab.demos.formats import open_dataset
from uedlab.demos.frames import pictures_of
from uedlab.demos.settings import ViewSettings
from uedlab.util.errors import UserError, notice, warn
from uedlab.util.files import expand, require_new
from uedlab.util.images import Window, is_our_gif, save_gif
from uedlab.util.sections import from_keywords

_VALUES = dict.fromkeys(["+", "=", "[+]", "up"], 1) | dict.fromkeys(["-", "[-]", "down"], -1)
_KEYS = "Space pauses, right and left step, r repeats, n goes on, and escape stops."


def replay(dataset: Any, **flags: Any) -> None:
    """Show a dataset's episodes in a window or a GIF, or add labels to them.

    Args:
        dataset: Anything that `open_dataset` takes.
        **flags: The flags of `uedlab replay`. `episodes` may also be a number or a list.
    """
    options = from_keywords(ViewSettings, flags)
    source = open_dataset(dataset, options.split, plugin=options.plugin)
    if options.feedback and options.gif:
        raise UserError("--feedback needs a window, so it cannot go with --gif.")
    if options.gif and not is_our_gif(expand(options.gif)):
        require_new(expand(options.gif), "--gif")
    indices = _indices(options.episodes or ("0" if options.gif else f"0-{len(source) - 1}"), source)
    if "credit_seconds" in flags and not options.feedback:
        warn("--credit_seconds has no effect without --feedback.")
    if options.labels or options.feedback:
        check_labels(source, feedback_file(source))
        require_plain_labels(feedback_file(source))
    if options.labels:
        check_labels(source, expand(options.labels))
        add_labels(source, presses := read_presses(expand(options.labels), source))
        notice(f"Added {len(presses):,} labels to {feedback_file(source)}.")
    if options.gif:
        pictures = (
            picture
            for index in indices
            for picture in pictures_of(source, index, options.resimulate)
        )
        save_gif(path := expand(options.gif), pictures, options.fps)
        notice(f"Wrote {path}")
    elif options.feedback or not options.labels:
        with closing(Window(options.fps, "replay", without="--gif FILE")) as window:
            notice(
                _KEYS + f" + and - add labels to {feedback_file(source)}."
                if options.feedback
                else _KEYS
            )
            for index in indices:
                if window.is_open:
                    _show(window, source, index, options)


def _indices(text: str, source: Episodes) -> list[int]:
    indices: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if not (match and int(match[1]) <= (last := int(match[2] or match[1])) < len(source)):
            raise UserError(
                f"--episodes {text}: give some like 0,3-5; {source.name} has {len(source):,}."
            )
        indices += range(int(match[1]), last + 1)
    return indices


def _show(window: Window, source: Episodes, index: int, options: ViewSettings) -> None:
    pictures = pictures_of(source, index, options.resimulate, must_match=options.feedback)
    frame = 0
    paused = False
    last = len(pictures) - 1
    while frame <= last and window.is_open:
        keys = window.show(pictures[frame], f"episode {index}, step {frame} of {last}")
        # A press judges the action that led to the picture; while paused, that one alone.
        step = max(frame - 1, 0)
        first = step if paused else max(step - round(options.credit_seconds * options.fps), 0)
        values = [_VALUES[key] for key in keys if key in _VALUES and options.feedback]
        if values:
            add_labels(source, [Press(index, step, value, first, time.time()) for value in values])
        if "escape" in keys:
            window.close()
        if "n" in keys:
            return
        paused ^= keys.count("space") % 2 == 1
        moves = keys.count("right") - keys.count("left")
        if moves:
            frame = min(max(frame + moves, 0), last)
            paused = True
        frame = 0 if "r" in keys else frame + (not paused)
