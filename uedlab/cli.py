"""The `uedlab` command. Torch is imported only once the flags have been read."""

import gc
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from uedlab.arguments import CommandSettings, PluginSettings, comma_list
from uedlab.config.flags import parse_flags, plugins_named
from uedlab.demos import commands as demos
from uedlab.demos.experts.catalog import experts
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.registry import domains
from uedlab.evaluation.settings import EvalSettings
from uedlab.probing import ProbeSettings
from uedlab.probing.clock import Clock
from uedlab.reports.settings import ReportSettings
from uedlab.runs.export_settings import ExportSettings, PolicyExportSettings
from uedlab.runs.folder import PRETRAINED, RunFolder
from uedlab.runs.identity import train_sections
from uedlab.sweeps.settings import CompareSettings, SweepSettings
from uedlab.training.listing import listing
from uedlab.training.resolve import resolve
from uedlab.util.cores import launched_as
from uedlab.util.credentials import restored
from uedlab.util.errors import (
    Diverged,
    Interrupted,
    SimulatorFailed,
    Unfinished,
    UserError,
    notice,
    unknown,
)
from uedlab.util.plugins import load_plugins
from uedlab.util.registry import load
from uedlab.util.sections import Section, build
from uedlab.version import __version__

_SIGPIPE = 13  # Windows has no such signal
_SECONDS_TO_START_AND_END = 3


def _train(words: Sequence[str]) -> None:
    """Train a student under a curriculum."""
    flags = parse_flags("uedlab train", _train.__doc__, train_sections(), words)
    if launched_as().rank > 0:
        from uedlab.training.ranks import follow

        return follow()
    plan = resolve(restored(flags))  # `sweep --print` gives a stand-in for each credential
    from uedlab.training.loop import carry_out

    run = carry_out(plan)
    if run.settings.of(CommandSettings).dry_run:
        print(json.dumps(dict(run.settings), indent=2))


def _eval(words: Sequence[str]) -> None:
    """Evaluate a run, given by its path or name, or else the latest."""
    flags = parse_flags("uedlab eval", _eval.__doc__, [EvalSettings], words, "run", "?")
    options = build(EvalSettings, flags)
    if "run" in flags:
        if flags.keys() & {"xpid", "prefix"}:
            raise UserError("RUN takes the place of --xpid and --prefix; give one.")
        path = RunFolder.found(flags["run"], options.base_path).path
        is_shipped = flags["run"].startswith(PRETRAINED)
        place = {"base_path": str(path.parent), "xpid": path.name}
        options = options.model_copy(update={"xpid": flags["run"]} if is_shipped else place)
    from uedlab.evaluation.command import run_eval

    run_eval(options)


def _list(words: Sequence[str]) -> None:
    """Show the methods, scores, domains, presets, ids and experts."""
    parse_flags("uedlab list", _list.__doc__, [PluginSettings], words)
    print(listing(experts))


def _check(words: Sequence[str]) -> None:
    """Test an environment id against the domain contract."""
    sections: list[type[Section]] = [PluginSettings, RangeSettings]
    flags = parse_flags("uedlab check", _check.__doc__, sections, words, argument="id")
    from uedlab.envs.checker import report

    report(flags["id"], {name: flags[name] for name in RangeSettings.model_fields if name in flags})


def _sweep(words: Sequence[str]) -> None:
    """Train and evaluate every setting of a grid, over several seeds."""
    sections: list[type[Section]] = [SweepSettings, *train_sections()]
    flags = parse_flags(
        "uedlab sweep", _sweep.__doc__, sections, words, "grid", hidden=SweepSettings.refused
    )
    from uedlab.sweeps.command import sweep

    sweep(flags.pop("grid"), **flags)


def _report(words: Sequence[str]) -> None:
    """Make tables, figures and a page from runs and their evaluations."""
    flags = parse_flags("uedlab report", _report.__doc__, [ReportSettings], words, "runs", "+")
    options = build(ReportSettings, flags)
    from uedlab.reports.command import write_report

    print(f"Wrote {write_report(flags['runs'], options)}")


def _probe(words: Sequence[str]) -> None:
    """Show how often a run's policy fails, where, and on which levels."""
    flags = parse_flags("uedlab probe", _probe.__doc__, [ProbeSettings], words, argument="run")
    # A budget includes the time that torch takes to load, and that Python takes to start and end.
    clock = Clock(reserve=_SECONDS_TO_START_AND_END)
    from uedlab.probing.command import probe_since

    if not probe_since(clock, flags.pop("run"), flags).passed:
        raise Unfinished(
            f"the failure rate is above --max_failure_rate {flags['max_failure_rate']}."
        )


def _compare(words: Sequence[str]) -> None:
    """Train the default curriculum beside DR at equal time, and say whether it helped."""
    sections: list[type[Section]] = [CompareSettings, *train_sections()]
    flags = parse_flags(
        "uedlab compare", _compare.__doc__, sections, words, hidden=CompareSettings.refused
    )
    from uedlab.sweeps.compare import compare

    compare(**flags)


def _levels(words: Sequence[str]) -> None:
    """Export the top levels of a run's buffer, as files and a picture."""
    flags = parse_flags("uedlab levels", _levels.__doc__, [ExportSettings], words, argument="run")
    options = build(ExportSettings, flags)
    from uedlab.training.stored_levels import export_top_levels

    print(f"Wrote {export_top_levels(flags['run'], options)}")


def _export(words: Sequence[str]) -> None:
    """Write a run's policy as an ONNX or torch file that runs without uedlab."""
    flags = parse_flags("uedlab export", _export.__doc__, [PolicyExportSettings], words, "run")
    from uedlab.runs.export import export

    export(flags.pop("run"), **flags)


_COMMANDS: dict[str, Callable[[Sequence[str]], None]] = {
    "train": _train,
    "eval": _eval,
    "probe": _probe,
    "compare": _compare,
    "sweep": _sweep,
    "report": _report,
    "levels": _levels,
    "export": _export,
    "play": demos.play,
    "collect": demos.collect,
    "dataset": demos.dataset,
    "replay": demos.replay,
    "imitate": demos.imitate,
    "pipeline": demos.pipeline,
    "list": _list,
    "check": _check,
}


def _dispatch(words: Sequence[str]) -> None:
    of_domains = {
        name: entry for manifest in domains.values() for name, entry in manifest.commands.items()
    }
    if not words or words[0] in ("-h", "--help"):
        print("usage: uedlab COMMAND [--help | --name value ...]\n")
        for name, command in _COMMANDS.items():
            print(f"  {name:10}{command.__doc__}")
        for name, (_, summary) in of_domains.items():
            print(f"  {name:10}{summary}")
    elif words[0] == "--version":
        print(f"uedlab {__version__}")
    elif words[0] in _COMMANDS:
        load_plugins(comma_list(",".join(plugins_named(words[1:]))))
        _COMMANDS[words[0]](words[1:])
    elif words[0] in of_domains:
        load(of_domains[words[0]][0])(words[1:])
    else:
        raise unknown("command", words[0], [*_COMMANDS, *of_domains])


def main(words: Sequence[str] | None = None) -> int:
    """The exit status: 2 for a user's mistake, 1 for a failure, 128 + n after signal n."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)  # importing torch would set off hundreds of collections
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _status_of(sys.argv[1:] if words is None else words)
    finally:
        gc.set_threshold(*thresholds)
        _drop_unwritable_output()


def _status_of(words: Sequence[str]) -> int:
    try:
        try:
            _dispatch(words)
        except SystemExit:  # after --help
            print(end="", flush=True)
            raise
        print(end="", flush=True)  # output that cannot be written is a failure too
    except UserError as error:
        return _failed(str(error), 2)
    except Diverged as error:
        return _failed(f"training stopped, because {error}. The last checkpoint is untouched.")
    except BrokenPipeError:
        return 128 + _SIGPIPE
    except OSError as error:
        cause = (
            f"{error.filename}: {error.strerror}." if error.filename and error.strerror else error
        )
        return _failed(" ".join([str(cause), *getattr(error, "__notes__", ())]))
    except (SimulatorFailed, Unfinished) as error:
        return _failed(str(error))
    except KeyboardInterrupt as interrupt:
        return 128 + (interrupt.signal if isinstance(interrupt, Interrupted) else signal.SIGINT)
    return 0


def _failed(message: str, status: int = 1) -> int:
    with suppress(OSError):  # the full disk may hold the log too
        notice(f"error: {message}")
    return status


def _drop_unwritable_output() -> None:
    """Python would try it again at exit, report the exception and change the status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
