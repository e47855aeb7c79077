"""From a grid to named jobs. Every setting is checked before any run starts."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stderr
from typing import Any

from uedlab.arguments import SweepSettings, comma_list
from uedlab.envs.registry import make_domain, manifest_for, suite
from uedlab.runs.folder import RunFolder
from uedlab.runs.identity import experiment_of, train_sections
from uedlab.training.resolve import resolve
from uedlab.training.sweeps.grid import Flags, Grid
from uedlab.training.sweeps.names import run_name, settings_hash
from uedlab.util.errors import UserError, warn
from uedlab.util.files import expand
from uedlab.util.settings import Settings, parse_value


def planned_runs(
    grid: Grid, overrides: Flags, options: SweepSettings
) -> Iterator[tuple[Flags, Settings]]:
    """Each run's flags, and its setting resolved."""
    sections = train_sections()
    distinct: dict[str, tuple[str, Flags, Settings]] = {}
    for number, written in enumerate((one | overrides for one in grid.settings), 1):
        flags = {name: parse_value(name, value, sections) for name, value in written.items()}
        try:
            with redirect_stderr(io.StringIO()):
                settings = resolve(flags).settings
        except UserError as error:
            raise UserError(f"setting {number} of the sweep: {error}") from None
        if (digest := settings_hash(settings)) in distinct:
            warn(f"setting {number} repeats an earlier one, so it is left out.")
        distinct.setdefault(digest, (run_name(settings, written, grid.prefix), flags, settings))
    uses = Counter(name for name, *_ in distinct.values())
    for digest, (name, flags, settings) in distinct.items():
        holds_it = _holds(name, settings)
        is_free = uses[name] == 1 if holds_it is None else holds_it
        if not is_free or _holds(f"{name}-{digest}", settings):
            name = f"{name}-{digest}"
        for trial in range(options.start_index, options.start_index + options.num_trials):
            RunFolder.named(settings["log_dir"], xpid := f"{name}_{trial}")
            yield flags | {"seed": settings["seed"] + trial, "xpid": xpid}, settings


def _holds(name: str, settings: Settings) -> bool | None:
    """Whether the runs of this name are all trials of these settings; None if there is none."""
    folders = expand(settings["log_dir"]).glob("*_*")
    found = (
        (re.fullmatch(rf"{re.escape(name)}_(\d+)", path.name), RunFolder(path)) for path in folders
    )
    same = [
        _is_trial(run, settings, int(match[1])) for match, run in found if match and run.is_used
    ]
    return all(same) if same else None


def _is_trial(run: RunFolder, settings: Settings, trial: int) -> bool:
    if not run.meta_file.is_file() or run.is_from_dcd:
        return False
    stored = run.settings(needed=())
    return (experiment_of(stored), stored["seed"]) == (
        experiment_of(settings),
        settings["seed"] + trial,
    )


def evaluation_for(asked: Flags, settings: Settings) -> Flags:
    """By default the domain's first suite, if its data is here."""
    flags: dict[str, Any] = {"accumulator": "mean"} | asked
    if flags.get("levels") and not expand(flags["levels"]).exists():
        raise UserError(
            f"the sweep's `eval` names levels in {flags['levels']}, which does not exist."
        )
    manifest = manifest_for(settings["env_name"])
    if flags.get("cvar") and manifest.worst_case is None:
        raise UserError(f"cvar needs a fixed level set, which the domain {manifest.name} lacks.")
    chosen = (
        suite(flags["benchmark"]) if flags.get("benchmark") else comma_list(flags.get("env_names"))
    )
    for env_id in chosen:
        if missing := make_domain(env_id).missing_data():
            raise UserError(f"the sweep cannot evaluate on {env_id}: {missing}.")
    if not (chosen or flags.get("levels")):
        for name, env_ids in manifest.suites.items():
            if not any(make_domain(env_id).missing_data() for env_id in env_ids):
                return flags | {"benchmark": name}
    return flags
