"""Worst-case evaluation: the conditional value at risk of Rutherford et al. (2024).

One pass finds the worst levels and a second measures them, so that bad luck is not weakness.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from uedlab.algos.play_levels import play_levels
from uedlab.algos.repeatable import OwnStreams
from uedlab.arguments import comma_list
from uedlab.envs.domain import Domain, solve_rate
from uedlab.envs.manifest import Metric, WorstCaseSet
from uedlab.envs.registry import make_domain, manifest_for
from uedlab.evaluation.conditions import LEVELS, MEASURE, Conditions, followed_settings
from uedlab.evaluation.records import result_folder, worst_case_folder, write_results
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.students import refuse, students_of_call
from uedlab.evaluation.trials import digest, id_trials, settings_for
from uedlab.models.compute import tuned_torch
from uedlab.native import for_many_episodes
from uedlab.runs.policy import Policy
from uedlab.runs.top_levels import save_levels
from uedlab.util.errors import UserError
from uedlab.util.files import write_text
from uedlab.util.registry import load
from uedlab.util.sections import Settings
from uedlab.util.seeding import stream

FORMAT_VERSION = 1
# No preset is tuned on the levels of this seed.
LEVEL_SEED = 2408_15099
_ALPHAS = (0.01, 0.1, 1, 2, 5, 10, 20, 50, 100)
_SAVED_LEVELS = 16
_LEVELS_AT_ONCE = 10_000
_SLOW_LEVELS = 200
_BLOCK = 100
_OF_OTHER_TESTS = (
    *("env_names", "benchmark", "levels", "num_episodes", "expert_return"),
    *("render", "record_video", "strip", "singleton_env"),
)


def levels_selected(alpha: float, count: int) -> int:
    """How many of `count` levels are the worst `alpha` per cent."""
    return math.floor(Fraction(str(alpha)) * count / 100)


# Where steps are cheap, this many lanes share the cost of Python's part in each.
_QUICK_LANES = 1024


@dataclass(frozen=True)
class WorstCase:
    """What `cvar` returns. A level's score is its solve rate or its mean return.

    Attributes:
        ranking: (levels,) scores in the pass that ranks the levels.
        measured: (levels,) scores in the second pass, which `cvar` averages.
        alphas: The shares of worst levels, in percent.
    """

    ranking: np.ndarray
    measured: np.ndarray
    alphas: Sequence[float]

    @property
    def worst_first(self) -> np.ndarray:
        return self.ranking.argsort(kind="stable")

    @property
    def cvar(self) -> dict[float, float]:
        """By the share of worst levels, in percent."""
        ordered = self.measured[self.worst_first]
        return {a: float(ordered[: levels_selected(a, len(ordered))].mean()) for a in self.alphas}

    @property
    def rows(self) -> dict[str, float]:
        """`cvar` by the names of the CSV's rows."""
        return {f"cvar:{alpha:g}": value for alpha, value in self.cvar.items()}


def worst_case_metric(domain: Domain) -> Metric:
    """What a level's score is in the worst case of a run on this domain."""
    fixed = manifest_for(domain.env_id).worst_case
    by_return = fixed.by_return if fixed else domain.dense_rewards
    return "return" if by_return else "solved_rate"


class WorstCaseStudy:
    """Checks everything on creation; `measure` does the work."""

    def __init__(self, policy: Policy, options: EvalSettings) -> None:
        manifest = manifest_for(policy.settings["env_name"])
        self._network = policy.network
        self._options = options
        trained_on = policy.settings["env_name"]
        settings = Settings({**policy.settings, "num_workers": options.num_workers})
        env_id = manifest.worst_case.env_id if manifest.worst_case else trained_on
        [trial] = id_trials([env_id], settings_for(env_id, settings, options))
        self.trial = trial.knowing(policy.judged_id)
        domain = trial.domain
        # Without a set of the domain's, the levels are those of the run's own generator.
        self.metric = worst_case_metric(domain)
        by_return = self.metric == "return"
        size = _SLOW_LEVELS if domain.is_slow else _LEVELS_AT_ONCE
        if not manifest.worst_case:
            size = options.cvar_num_levels or size
        self._set = manifest.worst_case or WorstCaseSet(env_id, size, self._own_levels, by_return)
        self._count = options.cvar_num_levels or self._set.size
        if self._count > self._set.size:
            raise UserError(f"--cvar_num_levels is at most {self._set.size:,} for {manifest.name}.")
        self._alphas = _alphas(options.cvar_alphas, self._count)
        self.trial.check(policy.network)
        self._seeds = options.seed, options.seed + 1

    def _own_levels(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """In blocks, so that a smaller set is the start of a larger one."""
        blocks = [self.trial.domain.generate(_BLOCK, rng) for _ in range(0, count, _BLOCK)]
        return np.concatenate(blocks)[:count]

    @property
    def levels(self) -> np.ndarray:
        return _levels_of(self._set)[: self._count]

    @cached_property
    def conditions(self) -> Conditions:
        rules = followed_settings(self._set.env_id, self.trial.domain.settings)
        return rules | {LEVELS: digest(self.levels), MEASURE: self.metric}

    def measure(self) -> WorstCase:
        bar = track(self._seeds, "worst case", console=Console(stderr=True))
        episodes = self._count * self._options.cvar_num_episodes
        backend = for_many_episodes(self._options.fuse, episodes, self._network)
        with tuned_torch(self._options.num_threads), backend:
            seeds = bar if self._options.verbose else self._seeds
            ranking, measured = (self._play(self.levels, seed) for seed in seeds)
        return WorstCase(ranking, measured, self._alphas)

    def _play(self, levels: np.ndarray, seed: int) -> np.ndarray:
        """(levels,) each one's mean score over its episodes."""
        options = self._options
        domain = self.trial.domain
        episodes = options.cvar_num_episodes
        parts = []
        is_chosen = options.max_num_processes or "num_processes" in options.model_fields_set
        lanes = options.lanes if is_chosen or domain.is_slow else _QUICK_LANES
        with closing(domain.make_env(min(lanes, len(levels) * episodes))) as env:
            for first in range(0, len(levels), _LEVELS_AT_ONCE):
                part = levels[first : first + _LEVELS_AT_ONCE]
                rng = OwnStreams(None if options.deterministic else seed, "cvar", first)
                luck = stream(seed, "cvar luck", first)
                repeated = domain.with_new_luck(part.repeat(episodes, 0), luck)
                parts.append(play_levels(self._network, env, repeated, rng))
        returns = np.concatenate([played.returns[:, 0] for played in parts])
        reported = np.concatenate([played.reported[:, 0] for played in parts])
        if self._set.by_return:
            scores = self._with_blow_ups_last(returns, domain.blew_up(reported))
        else:
            scores = domain.judge_episodes(returns, reported)
        each = scores.reshape(-1, episodes)
        if solve_rate(each) is None:
            raise UserError(
                f"--cvar ranks levels by success, and {self.trial.name} has no success test. "
                "Give it one, or give its WorstCaseSet `by_return=True`."
            )
        return np.nan_to_num(each).mean(axis=1)

    def _with_blow_ups_last(self, returns: np.ndarray, blew_up: np.ndarray) -> np.ndarray:
        """Where every step costs, an episode that blew up early would pass for the best."""
        if blew_up.all():
            raise UserError(
                f"--cvar has no returns to rank: {self.trial.name} blew up in every episode."
            )
        return np.where(blew_up, returns.min(), returns)

    def save(self, result: WorstCase, folder: Path) -> None:
        levels = self.levels
        worst = result.worst_first[:_SAVED_LEVELS]
        captions = [
            f"level {i}: {result.ranking[i]:.3g}, then {result.measured[i]:.3g}" for i in worst
        ]
        save_levels(folder, self.trial.domain, levels[worst], captions)
        record = {
            "format_version": FORMAT_VERSION,
            "env_id": self._set.env_id,
            "metric": self.metric,
            "level_seed": LEVEL_SEED,
            "levels_sha256": hashlib.sha256(levels.tobytes()).hexdigest(),
            "action_seeds": self._seeds,
            "episodes": self._options.cvar_num_episodes,
            "ranking": result.ranking.tolist(),
            "measured": result.measured.tolist(),
        }
        write_text(folder / "rates.json", json.dumps(record) + "\n")


@lru_cache(1)
def _levels_of(fixed: WorstCaseSet) -> np.ndarray:
    generate = load(fixed.generate) or make_domain(fixed.env_id).generate
    return generate(fixed.size, stream(LEVEL_SEED, "worst case"))


def _alphas(text: str | None, count: int) -> list[float]:
    if text is None:
        return [alpha for alpha in _ALPHAS if levels_selected(alpha, count)]
    try:
        alphas = sorted({float(word.rstrip("%")) for word in comma_list(text)})
    except ValueError:
        alphas = []
    if not alphas or not all(0 < alpha <= 100 for alpha in alphas):
        raise UserError(
            f"--cvar_alphas must list percentages above 0, like 1,10,100, not {text!r}."
        )
    if not levels_selected(alphas[0], count):
        raise UserError(f"--cvar_alphas: {alphas[0]:g}% of {count:,} levels selects none.")
    return alphas


def cvar(policy: Policy | str | Path | None = None, **flags: Any) -> WorstCase:
    """Measure one student's worst case, as `uedlab eval --cvar` does.

    Args:
        policy: A loaded policy or a run folder. Without one, `xpid` chooses the run.
        **flags: Flags of `uedlab eval`. Files are written only if `result_path` or `accumulator`
            is given.

    Returns:
        Each level's scores, (levels,) in both passes, and the CVaR by percentage.

    Raises:
        UserError: For a flag that is about other tests or several runs.

    Examples:
        >>> import uedlab
        >>> worst = uedlab.cvar("pretrained:maze", cvar_num_levels=100, cvar_num_episodes=2)
        >>> worst.measured.shape, worst.cvar[1] <= worst.cvar[100]
        ((100,), True)
    """
    instead = "call uedlab.evaluate(cvar=True)"
    refuse(flags, _OF_OTHER_TESTS, f"to the worst case alone; {instead}")
    refuse(flags, ("prefix", "max_seeds"), f"to one student's worst case; {instead}")
    [student], options = students_of_call(policy, {"cvar": True} | flags)
    if not options.cvar:
        raise UserError("cvar cannot be switched off in uedlab.cvar; call uedlab.evaluate.")
    study = WorstCaseStudy(student.policy, options)
    writes = "result_path" in flags or options.accumulator
    if writes:
        result_folder(options)
    worst = study.measure()
    if writes:
        rows = {name: [value] for name, value in worst.rows.items()}
        conditions = [dict.fromkeys(rows, study.conditions)]
        table = write_results(options, [student], rows, rows, conditions)
        study.save(worst, worst_case_folder(table) / student.name)
    return worst
