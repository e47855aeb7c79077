"""A sweep's `search`: as many trials for every setting, judged on validation levels.

The sampler keeps no state on disk. It is seeded and asked in waves of one size, so a sweep that is
started again tells it the same scores, from the trials' evaluations, and comes to the same trials.
"""

import io
import json
import math
import statistics
from contextlib import redirect_stderr
from dataclasses import dataclass, field, replace
from typing import Any

from uedlab.envs.registry import manifest_for
from uedlab.evaluation.settings import EvalSettings
from uedlab.reports.wording import counted
from uedlab.sampling.ranges import Bounds, Choices, Range, WholeBounds
from uedlab.sweeps.grid import NO_LIMIT, Flags, Grid, with_config
from uedlab.sweeps.jobs import Job, Relay
from uedlab.sweeps.plan import in_effect
from uedlab.sweeps.running import carry_out, jobs_of
from uedlab.sweeps.scores import Score
from uedlab.sweeps.settings import SweepSettings
from uedlab.sweeps.validation import require_apart, require_one_task
from uedlab.training.resolve import resolve
from uedlab.util.credentials import masked
from uedlab.util.errors import Unfinished, UserError, needs_extra, notice, warn
from uedlab.util.files import expand
from uedlab.util.sections import Settings, build

_WAVE = 4
_RANDOM_TRIALS = 4
# A trial is first judged at this share of its budget, and ends there if it is under the median.
_FIRST_LOOK = 1 / 3
# Trials train on a seed, and are judged on levels, that no final run has.
_TRIAL_SEED = 1_000_003
_VALIDATION_SEED = 1_000_003
_WITHOUT_TESTS = {"test_env_names": "", "test_levels": None, "screenshot_interval": 0}


@dataclass
class _Trial:
    """One choice of values, and what became of it."""

    # Optuna's handle for it.
    ticket: Any
    values: Flags
    # None if the values cannot work together.
    job: Job | None = None
    early: Score | None = None
    was_stopped: bool = False
    score: Score | None = None

    def record(self, metric: str) -> dict[str, Any]:
        """Its entry in `tuning.json`, with its scores in this metric."""

        def value(score: Score | None) -> float | None:
            if score is None:
                return None
            return score.mean_return if metric == "return" else score.solve_rate or 0.0

        end = "finished" if self.score else "stopped" if self.was_stopped else "failed"
        scores = {"early": value(self.early), "score": value(self.score), "measure": metric}
        # Both measures, since the return decides between equal solve rates.
        means = self.score._asdict() if self.score else dict.fromkeys(Score._fields)
        return {"values": self.values, "end": end, **scores, **means}


@dataclass
class _Study:
    """One setting of the grid."""

    flags: Flags
    settings: Settings
    ranges: dict[str, Range]
    optuna: Any
    trials: list[_Trial] = field(default_factory=list)

    def ask(self) -> _Trial:
        ticket = self.optuna.ask()
        values = {}
        for name, allowed in self.ranges.items():
            if isinstance(allowed, Choices):
                values[name] = ticket.suggest_categorical(name, allowed.values)
            elif isinstance(allowed, WholeBounds):
                drawn = ticket.suggest_int(name, allowed.low, allowed.high, log=allowed.is_log)
                values[name] = drawn
            else:
                drawn = ticket.suggest_float(name, allowed.low, allowed.high, log=allowed.is_log)
                values[name] = _rounded(drawn, allowed)
        self.trials.append(_Trial(ticket, values))
        return self.trials[-1]

    def conclude(self) -> dict[str, Any]:
        """Say which trial is chosen, and why. Returns the record for `tuning.json`."""
        method = self.settings["method"]
        finished = [(trial.score, trial) for trial in self.trials if trial.score]
        if not finished:
            raise Unfinished(f"every trial of --method {method} failed.")
        top = max(score.exact_rank for score, _ in finished)
        leaders = [trial for score, trial in finished if score.exact_rank == top]
        best = leaders[0]
        among = f"{counted(len(finished), 'finished trial')} of {method}"
        outcome = f"{best.score} on the validation levels"
        if len(finished) == 1:
            sentence = f"The only finished trial of {method} has {outcome}"
        elif len(leaders) == 1:
            sentence = f"The best of {among} has {outcome}"
        else:
            sentence = f"{len(leaders)} of {among} tie, with {outcome}. The first is taken"
        notice(f"{sentence}: {masked(best.values)}")
        rates = {score.solve_rate or 0 for score, _ in finished}
        metric = "solved_rate" if len(rates) > 1 else "return"
        return {
            "trials": [trial.record(metric) for trial in self.trials],
            "chosen": best.values,
            "best": best.record(metric)["score"],
        }


def _rounded(value: float, bounds: Bounds) -> float:
    """Short enough to read, but with about a hundred values or more left between the bounds."""
    low = bounds.low
    high = bounds.high
    if low == high:
        return low
    shared_digits = math.floor(math.log10(max(abs(low), abs(high)) / (high - low)))
    rounded = float(f"{value:.{3 + max(shared_digits, 0)}g}")
    return min(max(rounded, low), high)


class Tuner:
    """Checks a grid's `search` on creation, and trains nothing until `run`.

    Args:
        grid: A sweep file that has a `search` block.
        overrides: The command's flags of `train`.
        options: The command's own flags.
        plugins: What each run must import.
        relay: Shows the runs' warnings.

    Attributes:
        untuned: For each setting, a run that leaves the tuned flags at their defaults.
    """

    def __init__(
        self, grid: Grid, overrides: Flags, options: SweepSettings, plugins: list[str], relay: Relay
    ) -> None:
        assert grid.search
        self._search = grid.search
        self._options = options
        self._plugins = plugins
        self._relay = relay
        self._trial_options = options.model_copy(
            update={"num_trials": 1, "start_index": 0, "short_names": True}
        )
        # By what has an effect, so that no two trials differ only in what has none.
        self._jobs: dict[str, Job] = {}
        for name in overrides.keys() & self._search.ranges.keys():
            raise UserError(f"`search` tunes {name}, which the command also sets.")
        settings = [_budgeted(flags | overrides) for flags in grid.settings]
        self._grid = replace(grid, settings=settings)
        one_seed = options.model_copy(update={"num_trials": 1})
        self.untuned = jobs_of(self._grid, {}, one_seed, plugins, relay)
        self._studies = [self._study(job) for job in self.untuned]
        self._require_fair()

    def run(self) -> list[Job]:
        """Tune every setting, then train and test the best of each on fresh seeds.

        Returns:
            Those last runs.
        """
        for first in range(0, self._search.trials, _WAVE):
            self._wave(min(_WAVE, self._search.trials - first))
        winners = []
        for study in self._studies:
            record = study.conclude()
            grid = replace(self._grid, settings=[study.flags | record["chosen"]])
            jobs = jobs_of(grid, {}, self._options, self._plugins, self._relay)
            winners += [(job, record) for job in jobs]
        finals = [job for job, _ in winners]
        carry_out(finals, self._options, self._relay)
        for job, record in winners:
            job.folder.write_tuning(record)
        return finals

    def _study(self, untuned: Job) -> _Study:
        with needs_extra("a sweep's `search`", "optuna"):
            import optuna
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        flags = {name: value for name, value in untuned.flags.items() if name != "xpid"}
        flags["seed"] -= self._options.start_index
        settings = _quietly_resolved(flags)
        assert settings and untuned.evaluation
        self._job(flags)  # checks the validation's flags
        validation = build(EvalSettings, self._validation(settings["env_name"]))
        tests = build(EvalSettings, untuned.evaluation)
        require_apart(settings, validation, tests)
        for name, variants in self._variants_of_the_task(flags, settings).items():
            require_one_task(name, variants, validation, "validation")
            require_one_task(name, variants, tests, "eval")
        # A wave is asked for before any of it is scored. The liar keeps its trials apart.
        sampler = optuna.samplers.TPESampler(
            seed=0, n_startup_trials=_RANDOM_TRIALS, constant_liar=True
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        return _Study(flags, settings, self._effective_ranges(flags), study)

    def _validation(self, env_id: str) -> Flags:
        """Flags of `eval`. By default they play other levels of the training generator."""
        asked = self._search.validation
        has_levels = asked.keys() & {"env_names", "benchmark", "levels"}
        return {"seed": _VALIDATION_SEED} | ({} if has_levels else {"env_names": env_id}) | asked

    def _variants_of_the_task(self, flags: Flags, settings: Settings) -> dict[str, list[Settings]]:
        """For each tuned flag that the domain reads, the settings under its choices or bounds."""
        section = manifest_for(settings["env_name"]).settings
        of_domain = {"recipe", *(section.model_fields if section else ())}
        variants = {}
        for name, allowed in self._search.ranges.items():
            if name in of_domain:
                values = allowed.values if isinstance(allowed, Choices) else _spread(allowed)
                resolved = (_quietly_resolved(flags | {name: value}) for value in values)
                variants[name] = [variant for variant in resolved if variant]
        return variants

    def _effective_ranges(self, flags: Flags) -> dict[str, Range]:
        """The ranges that can change a setting's runs, by themselves or under another's choice."""
        ranges = self._search.ranges
        variants = [flags]
        for name, allowed in ranges.items():
            variants += [flags | {name: value} for value in getattr(allowed, "values", ())]
        resolved = filter(None, map(_quietly_resolved, variants))
        names = {name for settings in resolved for name in in_effect(settings)}
        return {name: allowed for name, allowed in ranges.items() if name in names}

    def _require_fair(self) -> None:
        for name in self._search.ranges:
            if not any(name in study.ranges for study in self._studies):
                raise UserError(f"`search` tunes {name}, which has no effect on any setting.")
        for study in self._studies:
            if not study.ranges:
                raise UserError(
                    f"`search` has nothing to tune for --method {study.settings['method']}, which "
                    "would be unfair to it. Add a flag that every method has, such as lr."
                )
        minutes = {study.settings["max_core_minutes"] for study in self._studies}
        if len(minutes) > 1:
            raise UserError(
                "a `search` gives every setting the same max_core_minutes; set it in `base`."
            )
        if minutes == {None}:
            warn(
                "without max_core_minutes, trials get their budget of steps and not the same time."
            )

    def _wave(self, size: int) -> None:
        """Run so many more trials of each study."""
        asked = [(study, study.ask()) for study in self._studies for _ in range(size)]
        for study, trial in asked:
            trial.job = self._job(study.flags | trial.values)
        going_on = [trial for _, trial in asked]
        if self._search.stops_early:
            self._take_first_look(going_on)
            for study, trial in asked:
                ranks = [other.early.rank for other in study.trials if other.early]
                if trial.early and trial.early.rank < statistics.median(ranks):
                    trial.was_stopped = True
            going_on = [trial for trial in going_on if _has_passed_first_look(trial)]
        self._carry_out([trial.job for trial in going_on if trial.job])
        for trial in going_on:
            if trial.job and trial.job.is_done():
                trial.score = Score.of(trial.job.means())
        for study, trial in asked:
            # One that did not finish ranks under all that did.
            study.optuna.tell(trial.ticket, trial.score.rank if trial.score else -math.inf)

    def _take_first_look(self, trials: list[_Trial]) -> None:
        """Fill in each one's `early`."""
        jobs = [trial.job for trial in trials if trial.job]
        unseen = [job for job in jobs if not job.means_at_pause()]
        self._carry_out([replace(job, until=_FIRST_LOOK) for job in unseen])
        for trial in trials:
            means = trial.job.means_at_pause() if trial.job else {}
            trial.early = Score.of(means) if means else None

    def _carry_out(self, jobs: list[Job]) -> None:
        to_do = {job.folder.path: job for job in jobs if not job.is_done()}
        if to_do:
            carry_out(list(to_do.values()), self._trial_options, self._relay, may_fail=True)

    def _job(self, flags: Flags) -> Job | None:
        """None for values that cannot work together."""
        folder = str(expand(flags["log_dir"]) / "trials")
        flags = flags | _WITHOUT_TESTS | {"seed": flags["seed"] + _TRIAL_SEED, "log_dir": folder}
        settings = _quietly_resolved(flags)
        if settings is None:
            notice("A trial's values cannot work together, so it counts as failed.")
            return None
        key = json.dumps(dict(in_effect(settings)), sort_keys=True)
        if key not in self._jobs:
            grid = Grid(self._grid.prefix, [flags], self._validation(settings["env_name"]))
            with redirect_stderr(io.StringIO()):
                [self._jobs[key]] = jobs_of(grid, {}, self._trial_options, self._plugins, Relay())
        return self._jobs[key]


def _has_passed_first_look(trial: _Trial) -> bool:
    if trial.early:
        return not trial.was_stopped
    # It failed, unless it was whole before it could pause.
    return trial.job is not None and trial.job.is_done()


def _spread(bounds: Bounds) -> list[float]:
    """Both ends and the middle, in case an end cannot work."""
    return [bounds.low, bounds.value_at((bounds.low + bounds.high) / 2), bounds.high]


def _budgeted(flags: Flags) -> Flags:
    """A recipe's count of steps must not end the quicker trials before their time."""
    asked = with_config(flags)
    if asked.get("max_core_minutes") and "num_env_steps" not in asked:
        return {"num_env_steps": NO_LIMIT} | flags
    return flags


def _quietly_resolved(flags: Flags) -> Settings | None:
    try:
        with redirect_stderr(io.StringIO()):
            return resolve(flags).settings
    except UserError:
        return None
