"""`uedlab compare`: a curriculum beside DR, at equal time, as one report and one sentence."""

import io
import math
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uedlab.arguments import PluginSettings, comma_list
from uedlab.envs.manifest import Metric
from uedlab.envs.registry import make_domain, manifest_for
from uedlab.evaluation.worst_case import worst_case_metric
from uedlab.reports import statistics
from uedlab.reports.command import FILES, report_folder, write_report
from uedlab.reports.headline import Headline
from uedlab.reports.settings import ReportSettings
from uedlab.reports.wording import MEASURES, number
from uedlab.runs.identity import train_sections
from uedlab.sweeps.grid import NO_LIMIT, Flags, Grid, with_config
from uedlab.sweeps.jobs import Job, Relay
from uedlab.sweeps.running import carry_out, jobs_of, rehearse
from uedlab.sweeps.scores import Score
from uedlab.sweeps.settings import CompareSettings, SweepSettings
from uedlab.training.resolve import resolve
from uedlab.util.errors import UserError
from uedlab.util.plugins import load_plugins
from uedlab.util.sections import Settings, build, respelled

_MINUTES = 2
# The worst case: its share of the levels in percent, their number, and the episodes on each.
_WORST_SHARE = 10
_LEVELS = 2000
_SLOW_LEVELS = 100
_FEWEST_LEVELS = 20
_EPISODES = 4
_ASSUMED_EPISODE_STEPS = 100

# Each run's means by the rows of its eval CSV: first the curriculum's runs, and then DR's.
Sides = Sequence[Sequence[Mapping[str, float]]]


class Verdict(NamedTuple):
    """What `compare` returns.

    Attributes:
        sentence: Whether the curriculum helped, did harm, or the seeds cannot tell, and in which
            measure. After a dry run, it says what would be done.
        gain: Its mean in that measure less DR's, and the low and high end of a 95% interval. The
            ends are infinite if every run had the same return. After a dry run, all are NaN.
        page: The report's path.
    """

    sentence: str
    gain: tuple[float, float, float]
    page: Path


class _Measure(NamedTuple):
    """What the two sides are compared in."""

    metric: Metric
    levels: str
    # (2, seeds)
    scores: np.ndarray

    def __str__(self) -> str:
        return f"mean {MEASURES[self.metric]} on {self.levels}"


def compare(**flags: Any) -> Verdict:
    """Train a curriculum and DR over several seeds, as `uedlab compare` does.

    They are scored on `test_env_names` or `test_levels`, or else on the domain's suite, or else on
    each student's worst tenth of random levels.

    Args:
        **flags: The command's flags. Any flag of `train` holds for both sides, but `method` names
            the curriculum. By default each run has 2 core minutes. With `dry_run`, the runs are
            only checked and listed.

    Returns:
        The sentence, the gain and the report.

    Raises:
        UserError: If the environment has no levels for a curriculum to choose among.
    """
    plugins = comma_list(build(PluginSettings, respelled(flags, [])).plugin)
    load_plugins(plugins)
    flags = respelled(flags, [CompareSettings, *train_sections()])
    options = build(CompareSettings, flags)
    shared = {k: value for k, value in flags.items() if k not in CompareSettings.model_fields}
    asked = with_config(shared)
    for name, reason in CompareSettings.refused.items():
        is_one_core = name.startswith("num_") and asked.get(name) == 1
        if asked.get(name) and not is_one_core:
            raise UserError(f"compare takes no --{name}: {reason}.")
    shared = _budget(asked) | shared | {"dry_run": False}
    with redirect_stderr(io.StringIO()):
        settings = resolve(shared).settings
    method = _curriculum(settings, is_named=bool(asked.get("method")))
    shared.pop("method", None)
    if settings["step_seconds"]:  # one measurement, so that every run gets the same rollouts
        shared["step_seconds"] = settings["step_seconds"]
    grid = Grid("compare", [{"method": method}, {"method": "dr"}], _tests(asked, settings))
    sweep = SweepSettings(
        num_trials=options.num_trials, num_parallel=options.num_parallel, short_names=True
    )
    look = ReportSettings(out=options.out, title=f"{method} beside DR on {settings['env_name']}")
    folder = report_folder(look)
    folder.check(FILES)
    relay = Relay()
    jobs = jobs_of(grid, shared, sweep, plugins, relay)
    if asked.get("dry_run"):
        rehearse(jobs)
        sentence = f"A dry run: {method} and DR would be compared in {folder.page}."
        print(sentence)
        return Verdict(sentence, (math.nan, math.nan, math.nan), folder.page)
    carry_out(jobs, sweep, relay)
    worst_metric = worst_case_metric(make_domain(settings["env_name"], settings).for_testing())
    return _conclude(method, jobs, worst_metric, look)


def _budget(asked: Flags) -> Flags:
    """Time is the budget, unless the user has given steps or updates alone."""
    if asked.get("num_env_steps"):
        return {}
    if asked.get("max_core_minutes") or asked.get("max_student_updates"):
        return {"num_env_steps": NO_LIMIT}
    return {"max_core_minutes": _MINUTES, "num_env_steps": NO_LIMIT}


def _curriculum(settings: Settings, is_named: bool) -> str:
    if settings["method"] != "dr":
        return settings["method"]
    if is_named:
        raise UserError("compare sets a curriculum beside DR, so --method must be another.")
    domain = make_domain(settings["env_name"], settings)
    if not (domain.suits_curricula or domain.restores):
        raise UserError(
            f"{settings['env_name']} has no levels but its seeds, and no scout can run on it, so "
            "its default is DR. Give --level_ranges, or name a --method that replays seeds."
        )
    return "auto"


def _tests(asked: Flags, settings: Settings) -> Flags:
    """The flags of `eval` that score each run."""
    if asked.get("test_levels") and asked.get("test_env_names"):
        raise UserError("compare scores on --test_levels or on --test_env_names; give one.")
    if asked.get("test_levels"):
        return {"levels": settings["test_levels"]}
    if asked.get("test_env_names"):
        return {"env_names": settings["test_env_names"]}
    if manifest_for(settings["env_name"]).suites:
        return {}
    sizes = _sizes_of_worst_case(settings)
    return {"env_names": settings["env_name"], "cvar": True, "cvar_alphas": "10,50,100", **sizes}


def _sizes_of_worst_case(settings: Settings) -> Flags:
    """Fewer episodes where they are costly, so that a test takes about as long as its run."""
    levels = _LEVELS
    episodes = _EPISODES
    if make_domain(settings["env_name"], settings).is_slow_to_test:
        levels = _SLOW_LEVELS
    if settings["step_seconds"]:
        seconds = 60 * (settings["max_core_minutes"] or _MINUTES)
        affordable = int(seconds / (settings["step_seconds"] * _ASSUMED_EPISODE_STEPS))
        episodes = min(max(affordable // _SLOW_LEVELS, 1), _EPISODES)
        levels = min(max(affordable, _FEWEST_LEVELS), _SLOW_LEVELS)
    return {"cvar_num_levels": levels, "cvar_num_episodes": episodes}


def _conclude(method: str, jobs: list[Job], worst_metric: Metric, look: ReportSettings) -> Verdict:
    """Write the report of finished jobs, of which the first half are the curriculum's."""
    evaluations = [job.evaluated() for job in jobs]
    means = [evaluation.means for evaluation in evaluations if evaluation]
    seeds = [job.flags["seed"] for job in jobs[: len(jobs) // 2]]
    sides = [means[: len(seeds)], means[len(seeds) :]]
    sentence, gain = verdict(method, sides, worst_metric)
    measure = _measure(sides, worst_metric)
    scores = {method: measure.scores[0], "dr": measure.scores[1]}
    tables = [evaluation.table for evaluation in evaluations if evaluation]
    # The report's tables are in the sentence's metric too, and over the same tests.
    has_rates = all(Score.of(run).solve_rate is not None for run in means)
    same_tests = {
        "metric": measure.metric if has_rates else "return",
        "env_names": (jobs[0].evaluation or {}).get("env_names"),
    }
    page = write_report(
        [job.folder.path for job in jobs],
        look.model_copy(update=same_tests),
        Headline(sentence, str(measure), seeds, scores, tables),
    )
    print(f"Wrote {page}\n{sentence}")
    return Verdict(sentence, gain, page)


def verdict(
    method: str, sides: Sides, worst_metric: Metric = "return"
) -> tuple[str, tuple[float, float, float]]:
    """Say whether the curriculum helped.

    Args:
        method: The curriculum's name.
        sides: Its runs' evaluations, and DR's.
        worst_metric: What the rows of the worst case are means of, if there are any.

    Returns:
        The sentence and the gain, as in `Verdict`.
    """
    measure = _measure(sides, worst_metric)
    curriculum, baseline = measure.scores
    gain, low, high = statistics.difference(curriculum, baseline, measure.metric == "solved_rate")
    start = f"{len(curriculum)} seeds cannot tell whether the curriculum helped"
    if low is None or high is None:
        sentence = f"{start}: in {measure}, every run scored {number(baseline[0])}."
        return sentence, (gain, -math.inf, math.inf)
    if low > 0:
        start = "The curriculum helped"
    elif high < 0:
        start = "The curriculum did harm"
    by, least, most = (number(value, 3, signed=True) for value in (gain, low, high))
    sentence = (
        f"{start}: in {measure}, {method} scored {number(curriculum.mean())} and DR "
        f"{number(baseline.mean())}, a difference of {by} (95% interval {least} to {most})."
    )
    return sentence, (gain, low, high)


def _measure(sides: Sides, worst_metric: Metric) -> _Measure:
    """The first of the worst case, the solve rate and the return in which the runs differ.

    Where a tenth of the levels are impossible, every worst case is the same. So is every solve
    rate, where no run reaches the environment's threshold.
    """
    worst = np.array([[run.get(f"cvar:{_WORST_SHARE}") for run in side] for side in sides], float)
    if _differ(worst):
        return _Measure(worst_metric, f"the worst {_WORST_SHARE}% of levels", worst)
    tests = [row.partition(":")[2] for row in sides[0][0] if row.startswith("test_returns:")]
    levels = tests[0] if len(tests) == 1 else f"the {len(tests)} tests"
    scores = np.array([[Score.of(run) for run in side] for side in sides], float)
    rates = scores[..., 0]
    returns = scores[..., 1]
    if _differ(rates) or not (np.isnan(rates).any() or _differ(returns)):
        return _Measure("solved_rate", levels, rates)
    return _Measure("return", levels, returns)


def _differ(scores: np.ndarray) -> bool:
    """Whether every run has a score, and not all the same one."""
    return bool(np.ptp(scores) > 0)
