"""What a finished run does last: thin its archives, test, record, and say what to run next."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from uedlab.arguments import CommandSettings, RunSettings, TestSettings, comma_list
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.trials import Trial, id_trials
from uedlab.evaluation.watching import episode_frames
from uedlab.models.network import Network
from uedlab.runs.checkpoint import load_from_run
from uedlab.runs.folder import RunFolder, evenly_spaced
from uedlab.runs.policy import load_policy
from uedlab.runs.written import newest, place_for, write_in_run
from uedlab.util.cores import launched_as
from uedlab.util.errors import UserError, warn
from uedlab.util.files import expand, log_message, write_text
from uedlab.util.images import is_our_gif, save_gif
from uedlab.util.sections import Settings

_MADE_ABSOLUTE = ("log_dir", "config")
FORMAT_VERSION = 1
_RECORD = "final_eval.json"
FINAL_SETTINGS = ("keep_checkpoints", "final_episodes", "final_videos")


def command_line(words: Iterable[str], flags: Mapping[str, Any], used: Mapping[str, Any]) -> str:
    """A `uedlab` command for a shell.

    Args:
        words: What follows `uedlab`, before the flags.
        flags: Values by flag name. Those that only say where things are become absolute paths.
        used: The settings that the command will work with. If one names a file relative to the
            working folder, the command first changes to that folder.
    """
    plugins = [
        str(expand(name)) if name.endswith(".py") else name
        for name in comma_list(flags.get("plugin"))
    ]
    spelled = [
        f"--{name}={expand(value) if name in _MADE_ABSOLUTE and value else value}"
        for name, value in flags.items()
        if name != "plugin"
    ]
    line = shlex.join([*_program(), *words, *(f"--plugin={name}" for name in plugins), *spelled])
    others = (v for k, v in used.items() if k not in (*_MADE_ABSOLUTE, "plugin", "xpid"))
    modules = (name.partition(".")[0] for name in plugins)
    is_local = any(map(_is_here, (*others, *modules)))
    return f"cd {shlex.quote(str(Path.cwd()))} && {line}" if is_local else line


def _program() -> list[str]:
    ranks = launched_as().size
    if ranks > 1:
        torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={ranks}"]
        return [*torchrun, "-m", "uedlab"]
    found = shutil.which("uedlab")
    is_ours = found and Path(found).parent == Path(sysconfig.get_path("scripts"))
    return ["uedlab"] if is_ours else [sys.executable, "-m", "uedlab"]


def _is_here(value: Any) -> bool:
    """Whether a value names a file or a module of the working folder."""
    names = filter(None, re.split("[,:]", value)) if isinstance(value, str) else ()
    return any(
        not os.path.isabs(name) and (os.path.exists(name) or os.path.exists(f"{name}.py"))  # noqa: PTH110, PTH117
        for name in names
    )


def is_finished(folder: RunFolder, settings: Mapping[str, Any]) -> bool:
    """Whether the run has ended, with the final outputs that these settings ask for."""
    meta = folder.read_meta() if folder.meta_file.is_file() else {}
    return (
        bool(meta.get("successful"))
        and all(meta["args"].get(k) == settings[k] for k in FINAL_SETTINGS if settings.get(k))
        and (not settings.get("final_episodes") or newest(folder.path / _RECORD).is_file())
    )


def finish(folder: RunFolder, settings: Settings, network: Network, judged_id: str | None) -> None:
    """It can be cut short anywhere and done again, with the same result."""
    testing = settings.of(TestSettings)
    count = settings.of(RunSettings).keep_checkpoints
    if count:
        _thin_archives(folder, settings, count)
    if not (testing.final_episodes or testing.final_videos):
        return
    seed = settings.of(CommandSettings).seed
    trial = id_trials([settings.env_name], settings)[0].knowing(judged_id)
    if testing.final_episodes:
        log_message(folder.path, _test_greedily(folder, trial, network, testing, seed))
    if testing.final_videos:
        students = {
            name: load_policy(folder.path, name).network for name in _own_archives(folder, settings)
        }
        options = EvalSettings(deterministic=True, seed=seed)
        for name, student in (students | {"model": network}).items():
            frames = episode_frames(trial, student, options)
            if not frames:
                return warn(f"{trial.name} cannot draw itself, so there is no video.")
            path = place_for(folder.path / "videos" / f"{name}.gif", is_our_gif)
            save_gif(path, frames, trial.domain.frames_per_second)


def place_for_archive(folder: RunFolder, settings: Settings, count: int) -> Path:
    """Where the checkpoint of this count is kept. A user's copy of that name is not replaced."""
    path = folder.checkpoint(f"model_{count}")
    return place_for(path, lambda file: _is_archive(folder, settings, file.stem, count))


def _is_archive(folder: RunFolder, settings: Settings, name: str, count: int) -> bool:
    """Whether the checkpoint of this name is the run's own, from this count."""
    by_cycles = settings.of(RunSettings).checkpoint_basis == "num_updates"
    try:
        counters = load_from_run(folder, name)["counters"]
    except UserError:  # it is no checkpoint, or another run's
        return False
    return bool(counters["cycles" if by_cycles else "student_grad_updates"] == count)


def _own_archives(folder: RunFolder, settings: Settings) -> list[str]:
    """The names of the checkpoints that `--archive_interval` kept. A user's copies are not."""
    saving = settings.of(RunSettings)
    names = []
    for count, name in folder.archives().items():
        if saving.archive_interval and count % saving.archive_interval:
            continue
        if _is_archive(folder, settings, name, count):
            names.append(name)
    return names


def _thin_archives(folder: RunFolder, settings: Settings, count: int) -> None:
    """The choice is written down first: among those left after a kill, it would differ."""
    names = _own_archives(folder, settings)
    note = folder.path / ".surplus"
    if not note.exists():
        write_text(note, "\n".join(set(names) - set(evenly_spaced(names, count))))
    surplus = set(note.read_text("utf-8").split()) & set(names)
    for name in surplus:
        folder.checkpoint(name).unlink()
    note.unlink()
    if len(names) - len(surplus) > count:  # the run has gone on since that kill
        _thin_archives(folder, settings, count)


def _test_greedily(
    folder: RunFolder, trial: Trial, network: Network, testing: TestSettings, seed: int
) -> str:
    count = testing.final_episodes
    result = trial.play(network, count, testing.test_num_processes, seed, deterministic=True)
    record = {"format_version": FORMAT_VERSION, **result.summary(), "accuracy": result.solved_rate}
    solved = None if result.solved_rate is None else result.solved.tolist()
    record |= {"returns": result.returns.tolist(), "solved": solved}
    if trial.domain.has("instruction"):
        record["instructions"] = [*map(trial.domain.instruction, trial.levels(count, seed))]
    write_in_run(folder.path, folder.path / _RECORD, f"{json.dumps(record)}\n".encode())
    spread = f"{result.mean_return:.3f} +/- {result.returns.std():.3f}"
    accuracy = "" if result.solved_rate is None else f", accuracy {result.solved_rate:.2f}"
    return f"{count} greedy episodes: return {spread}{accuracy}."
