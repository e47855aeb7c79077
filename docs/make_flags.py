"""Writes flags.md from the settings. `make docs` runs it, and a test checks that it is current."""

import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path

from uedlab.config.flags import describe
from uedlab.demos import settings as demos
from uedlab.evaluation.settings import EvalSettings
from uedlab.probing import ProbeSettings
from uedlab.reports.settings import ReportSettings
from uedlab.runs.export_settings import ExportSettings, PolicyExportSettings
from uedlab.runs.identity import train_sections
from uedlab.sweeps.settings import CompareSettings, SweepSettings
from uedlab.util.sections import Section, flag

OTHER_COMMANDS: dict[str, type[Section]] = {
    "eval": EvalSettings,
    "probe": ProbeSettings,
    "compare": CompareSettings,
    "sweep": SweepSettings,
    "report": ReportSettings,
    "levels": ExportSettings,
    "export": PolicyExportSettings,
    "collect": demos.CollectSettings,
    "dataset info": demos.InfoSettings,
    "dataset convert": demos.ConvertSettings,
    "dataset frames": demos.FrameSettings,
    "replay": demos.ViewSettings,
    "play": demos.HandSettings,
    "imitate": demos.EpochSettings,
}
INTRODUCTION = """# Flags

This page is generated from the settings. Defaults are those of a run without a preset;
`uedlab train --dry_run` prints what a command resolves to. Switches are off unless stated, and
every command takes `--plugin`. `sweep`, `compare` and `imitate` also take the flags of `train`,
and `collect` and `dataset frames` those of new levels and of the domains.
"""


def table(title: str, section: type[Section], names: Sequence[str]) -> Iterator[str]:
    yield f"{title}\n\n| Flag | Meaning |\n|---|---|"
    for name in names:
        text = describe(section.model_fields[name]).replace("<", "&lt;").replace("*", r"\*")
        text = text.removesuffix(" Default: false.")
        spelled = ", ".join(f"`{one}`" for one in dict.fromkeys([flag(name), f"--{name}"]))
        yield f"| {spelled} | {text} |"
    yield ""


def page() -> str:
    lines, seen = [INTRODUCTION, "## uedlab train\n"], set[str]()
    for section in train_sections():
        names = [name for name in section.model_fields if name not in seen]
        if names and section.__module__.startswith("uedlab."):
            lines += table(f"### {inspect.getdoc(section)}", section, names)
            seen.update(names)
    for command, section in OTHER_COMMANDS.items():
        lines += table(
            f"## uedlab {command}",
            section,
            [name for name in section.model_fields if name != "plugin"],
        )
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("flags.md").write_text(page(), encoding="utf-8")
