"""`uedlab compare`: a curriculum beside DR, at equal time, as one report and one sentence."""

import io
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from uedlab.arguments import (
    CompareSettings,
    PluginSettings,
    ReportSettings,
    SweepSettings,
    comma_list,
)
from uedlab.config.sections import Settings, build, respelled
from uedlab.envs.registry import make_domain, manifest_for
from uedlab.reports.command import report_folder, write_report
from uedlab.runs.identity import train_sections
from uedlab.sweeps.grid import Flags, Grid
from uedlab.sweeps.jobs import Relay, mean_score
from uedlab.sweeps.running import carry_out, jobs_of
from uedlab.training.resolve import resolve
from uedlab.util.errors import UserError
from uedlab.util.plugins import load_plugins

_MINUTES, _NO_LIMIT = 2, 10**12
_WORST_SHARE, _LEVELS, _SLOW_LEVELS, _EPISODES = 10, 2000, 100, 4


class Verdict(NamedTuple):
    """What `compare` returns.

    Attributes:
        sentence: Whether the curriculum helped, did harm, or the seeds cannot tell.
        gain: Its mean score less DR's, and the low and high end of a 95% interval.
        page: The report's path.
    """

    sentence: str
    gain: tuple[float, float, float]
    page: Path


def compare(**flags: Any) -> Verdict:
    """Train a curriculum and DR over several seeds, as `uedlab compare` does.

    They are scored on `test_env_names` or `test_levels`, or else on the domain's suite, or else on
    each student's worst tenth of random levels.

    Args:
        **flags: The command's flags. Any flag of `train` holds for both sides, but `method` names
            the curriculum. By default each run has 2 core minutes.

    Returns:
        The sentence, the gain and the report.

    Raises:
        UserError: If the environment has no levels for a curriculum to choose among.
    """
    plugins = comma_list(build(PluginSettings, respelled(flags, [])).plugin)
    load_plugins(plugins)
    flags = respelled(flags, [CompareSettings, *train_sections()])
    options = build(CompareSettings, flags)
    shared = {name: one for name, one in flags.items() if name not in CompareSettings.model_fields}
    for name in shared.keys() & {"xpid", "dry_run", "num_threads", "num_workers"}:
        raise UserError(f"compare takes no --{name}: it names its runs, and gives each one core.")
    # Time is the budget, unless the user has given steps alone.
    if "num_env_steps" not in shared:
        shared = {"max_core_minutes": _MINUTES, "num_env_steps": _NO_LIMIT} | shared
    with redirect_stderr(io.StringIO()):
        settings = resolve(shared).settings
    method = _curriculum(settings, "method" in shared)
    shared.pop("method", None)
    grid = Grid("compare", [{"method": method}, {"method": "dr"}], _tests(shared, settings))
    sweep = SweepSettings(
        num_trials=options.num_trials, num_parallel=options.num_parallel, short_names=True
    )
    look = ReportSettings(out=options.out, title=f"{method} beside DR on {settings['env_name']}")
    report_folder(look)
    jobs = jobs_of(grid, shared, sweep, plugins, relay := Relay())
    carry_out(jobs, sweep, relay)
    means = [job.means() for job in jobs]
    sentence, gain = verdict(method, [means[: options.num_trials], means[options.num_trials :]])
    page = write_report([job.folder.path for job in jobs], look, sentence)
    print(f"Wrote {page}\n{sentence}")
    return Verdict(sentence, gain, page)


def _curriculum(settings: Settings, is_named: bool) -> str:
    if settings["method"] != "dr":
        return settings["method"]
    if is_named:
        raise UserError("compare sets a curriculum beside DR, so --method must be another.")
    if not make_domain(settings["env_name"], settings).suits_curricula:
        raise UserError(
            f"{settings['env_name']} has no levels but its seeds, so its default is DR. Give "
            "--level_ranges, or name a --method that replays seeds, such as auto."
        )
    return "auto"


def _tests(shared: Flags, settings: Settings) -> Flags:
    if shared.get("test_levels") and shared.get("test_env_names"):
        raise UserError("compare scores on --test_levels or on --test_env_names; give one.")
    if shared.get("test_levels"):
        return {"levels": settings["test_levels"]}
    if shared.get("test_env_names"):
        return {"env_names": settings["test_env_names"]}
    if manifest_for(settings["env_name"]).suites:
        return {}
    is_slow = make_domain(settings["env_name"], settings).is_slow_to_test
    sizes = {
        "cvar_num_levels": _SLOW_LEVELS if is_slow else _LEVELS,
        "cvar_num_episodes": _EPISODES,
    }
    return {"env_names": settings["env_name"], "cvar": True, "cvar_alphas": "10,50,100", **sizes}


def verdict(
    method: str, sides: list[list[dict[str, float]]]
) -> tuple[str, tuple[float, float, float]]:
    """The sentence and the gain, from each run's evaluation: first the method's, and then DR's."""
    worst = f"cvar:{_WORST_SHARE}"
    # Where a tenth of the levels are impossible, or all are easy, every worst case is the same.
    if len({one.get(worst) for side in sides for one in side}) > 1:
        what, scores = (
            f"on the worst {_WORST_SHARE}% of levels",
            [[m[worst] for m in s] for s in sides],
        )
    else:
        what, scores = "on the tests", [[*map(mean_score, side)] for side in sides]
    own, other = np.array(scores)
    low = high = gain = float(own.mean() - other.mean())
    if own.var() + other.var():
        errors = np.array([own.var(ddof=1), other.var(ddof=1)]) / len(own)
        freedom = (len(own) - 1) * errors.sum() ** 2 / (errors @ errors)  # Welch's
        reach = float(stats.t.ppf(0.975, freedom) * errors.sum() ** 0.5)
        low, high = gain - reach, gain + reach
    start = f"{len(own)} seeds cannot tell whether the curriculum helped"
    if low > 0 or high < 0:
        start = "The curriculum helped" if low > 0 else "The curriculum did harm"
    sentence = (
        f"{start}: {what}, {method} scored {own.mean():.3g} and DR {other.mean():.3g}, a "
        f"difference of {gain:+.3g} (95% interval {low:+.3g} to {high:+.3g})."
    )
    return sentence, (gain, low, high)
