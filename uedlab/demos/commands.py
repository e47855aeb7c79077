"""The command lines of demonstrations. Torch is imported only once the flags have been read."""

import json
from collections.abc import Sequence
from typing import Any

from uedlab.arguments import PluginSettings
from uedlab.config.flags import parse_flags
from uedlab.demos.settings import (
    CollectSettings,
    ConvertSettings,
    EpochSettings,
    FrameSettings,
    HandSettings,
    InfoSettings,
    ViewSettings,
    environment_sections,
)
from uedlab.runs.identity import train_sections
from uedlab.util.errors import UserError, unknown
from uedlab.util.sections import build


def collect(words: Sequence[str]) -> None:
    """Record an expert's episodes."""
    sections: list[Any] = [CollectSettings, *environment_sections()]
    flags = parse_flags("uedlab collect", collect.__doc__, sections, words)
    from uedlab.demos.collect import collect as run

    run(**flags)


def play(words: Sequence[str]) -> None:
    """Play a level file, or a folder of them, at the keyboard."""
    sections: list[Any] = [HandSettings, *environment_sections()]
    flags = parse_flags("uedlab play", play.__doc__, sections, words, "levels")
    from uedlab.demos.playing import play_files

    play_files(flags.pop("levels"), flags)


def _info(words: Sequence[str]) -> None:
    """Count a dataset's episodes and steps, and give its returns and shapes."""
    words = ["--as_json=true" if word == "--json" else word for word in words]
    flags = parse_flags("uedlab dataset info", _info.__doc__, [InfoSettings], words, "path")
    options = build(InfoSettings, flags)
    from uedlab.demos.formats import open_dataset

    info = open_dataset(flags["path"], options.split).info()
    print(json.dumps(info) if options.as_json else "\n".join(f"{k:20}{v}" for k, v in info.items()))


def _convert(words: Sequence[str]) -> None:
    """Write a dataset in another format."""
    flags = parse_flags(
        "uedlab dataset convert", _convert.__doc__, [ConvertSettings], words, "path", "+"
    )
    options = build(ConvertSettings, flags)
    paths = [*flags["path"], *filter(None, [options.out])]
    if len(paths) != 2:
        raise UserError("give the dataset to read, and one --out.")
    from uedlab.demos.formats import convert

    print(f"Wrote {convert(paths[0], paths[1], options.format, options.split)}")


def _frames(words: Sequence[str]) -> None:
    """Export PNG frames with their actions and their mean."""
    sections: list[Any] = [FrameSettings, *environment_sections()]
    flags = parse_flags("uedlab dataset frames", _frames.__doc__, sections, words, "path", "?")
    from uedlab.demos.frames import export_frames

    print(f"Wrote {export_frames(flags.pop('path', None), **flags)}")


def dataset(words: Sequence[str]) -> None:
    """Describe or convert a dataset, or export frames."""
    actions = {"info": _info, "convert": _convert, "frames": _frames}
    if not words or words[0] in ("-h", "--help"):
        print("usage: uedlab dataset ACTION PATH [--help | --name value ...]\n")
        print("\n".join(f"  {name:10}{action.__doc__}" for name, action in actions.items()))
    elif words[0] in actions:
        actions[words[0]](words[1:])
    else:
        raise unknown("dataset action", words[0], actions)


def replay(words: Sequence[str]) -> None:
    """Show a dataset's episodes, and label them."""
    flags = parse_flags("uedlab replay", replay.__doc__, [ViewSettings], words, "path")
    from uedlab.demos.replay import replay as run

    run(flags.pop("path"), **flags)


def imitate(words: Sequence[str]) -> None:
    """Train a student on a dataset (BC) or with an expert (DAgger)."""
    sections: list[Any] = [EpochSettings, *train_sections()]
    flags = parse_flags("uedlab imitate", imitate.__doc__, sections, words, "path", "?")
    if "path" in flags:
        flags["dataset"] = flags.pop("path")
    from uedlab.demos.imitation.command import imitate as run

    if (settings := run(**flags).settings)["dry_run"]:
        print(json.dumps(dict(settings), indent=2))


def pipeline(words: Sequence[str]) -> None:
    """Run the stages of a YAML file. Any key=value after it overrides the file."""
    flags = parse_flags("uedlab pipeline", pipeline.__doc__, [PluginSettings], words, "file", "+")
    from uedlab.demos.pipelines.running import run_pipeline

    print(f"Wrote {run_pipeline(*flags['file']).path}")
