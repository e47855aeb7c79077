"""A sweep's `search`: as many trials for every setting, judged on validation levels.

Only the scores are stored. The sampler is seeded and asked in waves of one size, so a sweep that is
started again is told the same scores and comes to the same trials.
"""

import io
import json
import statistics
from contextlib import redirect_stderr
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from uedlab.arguments import EvalSettings, SweepSettings, comma_list
from uedlab.config.sections import Settings, build
from uedlab.envs.ranges import Choices, Range, is_whole
from uedlab.envs.registry import suite
from uedlab.evaluation.records import protocol_of
from uedlab.evaluation.trials import level_files
from uedlab.sweeps.grid import Flags, Grid, Search
from uedlab.sweeps.jobs import Job, Relay, mean_score
from uedlab.sweeps.plan import in_effect
from uedlab.sweeps.running import carry_out, jobs_of
from uedlab.training.resolve import resolve
from uedlab.util.errors import Unfinished, UserError, needs_extra, notice, warn
from uedlab.util.files import expand, write_text
from uedlab.util.readers import read_text

_WAVE, _RANDOM_TRIALS = 4, 4
# A trial is first judged at this share of its budget, and ends there if it is under the median.
_FIRST_LOOK = 1 / 3
# Trials train on a seed, and are judged on levels, that no final run has.
_TRIAL_SEED, _VALIDATION_SEED = 1_000_003, 1_000_003
_NO_LIMIT = 10**12
_WITHOUT_TESTS = {"test_env_names": "", "test_levels": None, "screenshot_interval": 0}


@dataclass
class _Study:
    """One setting of the grid."""

    flags: Flags
    ranges: dict[str, Range]
    optuna: Any
    # Each has its `values`, how it came to an `end`, and its `early` and final `score`.
    trials: list[dict[str, Any]] = field(default_factory=list)

    def ask(self) -> tuple[Any, Flags]:
        trial, values = self.optuna.ask(), {}
        for name, one in self.ranges.items():
            if isinstance(one, Choices):
                values[name] = trial.suggest_categorical(name, one.values)
            elif is_whole(one):
                values[name] = trial.suggest_int(name, *one, log=one.is_log)
            else:
                rounded = float(f"{trial.suggest_float(name, *one, log=one.is_log):.3g}")
                values[name] = min(max(rounded, one[0]), one[1])
        return trial, values


def tuned_jobs(
    grid: Grid, overrides: Flags, options: SweepSettings, plugins: list[str], relay: Relay
) -> list[Job]:
    """Tune every setting, then train and test the best of each on fresh seeds. Gives those runs."""
    search = grid.search
    assert search
    with needs_extra("a sweep's `search`", "optuna"):
        import optuna
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for name in overrides.keys() & search.ranges.keys():
        raise UserError(f"`search` tunes {name}, which the command also sets.")
    grid = replace(grid, settings=[_budgeted(one | overrides) for one in grid.settings])
    tuner, studies = _Tuner(grid, options, plugins, relay), []
    for job in jobs_of(grid, {}, options.model_copy(update={"num_trials": 1}), plugins, relay):
        flags = {name: one for name, one in job.flags.items() if name != "xpid"}
        flags["seed"] -= options.start_index
        tuner.require_apart(job)
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=_RANDOM_TRIALS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        studies.append(_Study(flags, _effective(search, flags), study))
    _require_fair(search, studies)
    for first in range(0, search.trials, _WAVE):
        tuner.wave(studies, min(_WAVE, search.trials - first))
    records = [*map(_record, studies)]
    best = [study.flags | one["chosen"] for study, one in zip(studies, records, strict=True)]
    each = [jobs_of(replace(grid, settings=[one]), {}, options, plugins, relay) for one in best]
    carry_out(finals := [job for jobs in each for job in jobs], options, relay)
    for jobs, record in zip(each, records, strict=True):
        for job in jobs:
            job.folder.write_tuning(record)
    return finals


def _budgeted(flags: Flags) -> Flags:
    """A recipe's count of steps must not end the quicker trials before their time."""
    return {"num_env_steps": _NO_LIMIT} | flags if flags.get("max_core_minutes") else flags


def _quietly_resolved(flags: Flags) -> Settings | None:
    try:
        with redirect_stderr(io.StringIO()):
            return resolve(flags).settings
    except UserError:
        return None


def _effective(search: Search, flags: Flags) -> dict[str, Range]:
    """The ranges that can change this setting's runs, by themselves or under another's choice."""
    variants = [flags]
    for name, one in search.ranges.items():
        variants += [flags | {name: value} for value in getattr(one, "values", ())]
    names = {
        name for one in filter(None, map(_quietly_resolved, variants)) for name in in_effect(one)
    }
    return {name: one for name, one in search.ranges.items() if name in names}


def _require_fair(search: Search, studies: list[_Study]) -> None:
    for name in search.ranges:
        if not any(name in study.ranges for study in studies):
            raise UserError(f"`search` tunes {name}, which has no effect on any setting.")
    for study in studies:
        if not study.ranges:
            raise UserError(
                f"`search` has nothing to tune for --method {study.flags.get('method')}, which "
                "would be unfair to it. Add a flag that every method has, such as lr."
            )
    minutes = {study.flags.get("max_core_minutes") for study in studies}
    if len(minutes) > 1:
        raise UserError(
            "a `search` gives every setting the same max_core_minutes; set it in `base`."
        )
    if minutes == {None}:
        warn("without max_core_minutes, trials get their budget of steps and not the same time.")


def _record(study: _Study) -> dict[str, Any]:
    if not (whole := [one for one in study.trials if one["end"] == "finished"]):
        raise Unfinished(f"every trial of --method {study.flags.get('method')} failed.")
    best = max(whole, key=lambda one: one["score"])
    notice(f"The best of {len(study.trials)} trials has {best['score']:.4g}: {best['values']}")
    return {"trials": study.trials, "chosen": best["values"], "best": best["score"]}


class _Tuner:
    def __init__(
        self, grid: Grid, options: SweepSettings, plugins: list[str], relay: Relay
    ) -> None:
        assert grid.search
        self._search, self._plugins, self._relay = grid.search, plugins, relay
        self._options = options.model_copy(
            update={"num_trials": 1, "start_index": 0, "short_names": True}
        )
        self._prefix = grid.prefix
        # By what has an effect, so that no two trials differ only in what has none.
        self._jobs: dict[str, Job] = {}

    def _validation(self, env_id: str) -> Flags:
        own = self._search.validation
        names = {} if own.keys() & {"env_names", "benchmark", "levels"} else {"env_names": env_id}
        return {"seed": _VALIDATION_SEED} | names | own

    def require_apart(self, final: Job) -> None:
        """Refuse validation levels that a test has too."""
        settings = _quietly_resolved(final.flags)
        assert settings and final.evaluation
        env_id = settings["env_name"]
        ours, theirs = (
            build(EvalSettings, one) for one in (self._validation(env_id), final.evaluation)
        )
        self._job(final.flags)  # checks the validation's flags
        shared = _sources(ours) & (_sources(theirs) or {env_id})
        if ours.seed != theirs.seed:  # the training generator then gives other levels
            shared -= {env_id}
        if shared or ours.cvar:
            name = min(shared) if shared else "the worst-case set"
            raise UserError(
                f"`validation` would tune on {name}, which is a test. Give other levels."
            )

    def wave(self, studies: list[_Study], size: int) -> None:
        """Run so many more trials of each study."""
        asked = [(study, *study.ask()) for study in studies for _ in range(size)]
        jobs = [self._job(study.flags | values) for study, _, values in asked]
        rows: list[dict[str, Any]] = [{"values": values, "end": "failed"} for *_, values in asked]
        for (study, *_), row in zip(asked, rows, strict=True):
            study.trials.append(row)
        if self._search.stops_early:
            for row, score in zip(rows, self._scores(jobs, _FIRST_LOOK), strict=True):
                row["early"] = score
            for index, ((study, *_), row) in enumerate(zip(asked, rows, strict=True)):
                known = [one["early"] for one in study.trials if one["early"] is not None]
                if row["early"] is None:
                    jobs[index] = None
                elif row["early"] < statistics.median(known):
                    row["end"], jobs[index] = "stopped", None
        for row, score in zip(rows, self._scores(jobs, 1), strict=True):
            row |= {"score": score} | ({} if score is None else {"end": "finished"})
        for (study, trial, _), row in zip(asked, rows, strict=True):
            # One that did not finish ranks under all that did.
            study.optuna.tell(trial, -float("inf") if row["score"] is None else row["score"])

    def _job(self, flags: Flags) -> Job | None:
        """None for values that cannot work together."""
        folder = str(expand(flags["log_dir"]) / "trials")
        own = flags | _WITHOUT_TESTS | {"seed": flags["seed"] + _TRIAL_SEED, "log_dir": folder}
        own.pop("xpid", None)
        if (settings := _quietly_resolved(own)) is None:
            notice("A trial's values cannot work together, so it counts as failed.")
            return None
        key = json.dumps(dict(in_effect(settings)), sort_keys=True)
        if key not in self._jobs:
            grid = Grid(self._prefix, [own], self._validation(settings["env_name"]))
            with redirect_stderr(io.StringIO()):
                [self._jobs[key]] = jobs_of(grid, {}, self._options, self._plugins, Relay())
        return self._jobs[key]

    def _scores(self, jobs: list[Job | None], until: float) -> list[float | None]:
        """Each one's validation score at that share of its budget, or None if it failed."""
        name = "score" if until == 1 else "early"

        def path_of(job: Job) -> Path:
            return job.folder.path / f"validation-{name}.json"

        def stored(job: Job) -> float | None:
            found = json.loads(read_text(path_of(job))) if path_of(job).is_file() else {}
            return found["score"] if found.get("evaluation") == _said(job) else None

        to_do = {job.folder.path: job for job in jobs if job and stored(job) is None}
        if to_do:
            paused = [replace(job, until=until) for job in to_do.values()]
            carry_out(paused, self._options, self._relay, may_fail=True)
        for job in to_do.values():
            is_due = job.folder.checkpoint().exists() and (until < 1 or job.is_trained())
            if is_due and (means := job.means()):
                found = {"score": mean_score(means), "evaluation": _said(job)}
                write_text(path_of(job), json.dumps(found) + "\n")
        return [stored(job) if job else None for job in jobs]


def _said(job: Job) -> str:
    return json.dumps(protocol_of(build(EvalSettings, job.evaluation or {})), sort_keys=True)


def _sources(options: EvalSettings) -> set[str]:
    if options.levels:
        return {str(path.resolve()) for path in level_files(expand(options.levels))}
    return set(suite(options.benchmark) if options.benchmark else comma_list(options.env_names))
