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

from uedlab.algos.actor import OwnStreams
from uedlab.algos.play_levels import play_levels
from uedlab.arguments import EvalSettings, comma_list
from uedlab.config.sections import Settings
from uedlab.envs.domain import solve_rate
from uedlab.envs.manifest import WorstCaseSet
from uedlab.envs.registry import make_domain, manifest_for
from uedlab.evaluation.conditions import LEVELS, Conditions, followed_settings
from uedlab.evaluation.records import result_folder, worst_case_folder, write_results
from uedlab.evaluation.students import refuse, students_of_call
from uedlab.evaluation.trials import digest, id_trials
from uedlab.models.compute import tuned_torch
from uedlab.native import at_most
from uedlab.runs.policy import Policy
from uedlab.runs.top_levels import save_levels
from uedlab.util.errors import UserError
from uedlab.util.files import write_text
from uedlab.util.registry import load
from uedlab.util.seeding import stream

FORMAT_VERSION = 1
# No preset is tuned on the levels of this seed.
LEVEL_SEED = 2408_15099
_ALPHAS = (0.01, 0.1, 1, 2, 5, 10, 20, 50, 100)
_SAVED_LEVELS = 16
_LEVELS_AT_ONCE = 10_000
_OF_OTHER_TESTS = (
    *("env_names", "benchmark", "levels", "num_episodes", "expert_return"),
    *("render", "record_video", "strip", "singleton_env"),
)


def levels_selected(alpha: float, count: int) -> int:
    return math.floor(Fraction(str(alpha)) * count / 100)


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


class WorstCaseStudy:
    """Checks everything on creation; `measure` does the work."""

    def __init__(self, policy: Policy, options: EvalSettings) -> None:
        manifest = manifest_for(policy.settings["env_name"])
        if manifest.worst_case is None:
            raise UserError(
                f"--cvar needs a fixed level set, which the domain {manifest.name} lacks."
            )
        self._set, self._network, self._options = manifest.worst_case, policy.network, options
        self._count = options.cvar_num_levels or self._set.size
        if self._count > self._set.size:
            raise UserError(f"--cvar_num_levels is at most {self._set.size:,} for {manifest.name}.")
        self._alphas = _alphas(options.cvar_alphas, self._count)
        settings = Settings({**policy.settings, "num_workers": options.num_workers})
        [self.trial] = id_trials([self._set.env_id], settings)
        self.trial.check(policy.network)
        self._seeds = options.seed, options.seed + 1

    @property
    def levels(self) -> np.ndarray:
        return _levels_of(self._set)[: self._count]

    @cached_property
    def conditions(self) -> Conditions:
        rules = followed_settings(self._set.env_id, self.trial.domain.settings)
        return rules | {LEVELS: digest(self.levels)}

    def measure(self) -> WorstCase:
        bar = track(self._seeds, "worst case", console=Console(stderr=True))
        with tuned_torch(self._options.num_threads), at_most(self._options.fuse):
            seeds = bar if self._options.verbose else self._seeds
            ranking, measured = (self._play(self.levels, seed) for seed in seeds)
        return WorstCase(ranking, measured, self._alphas)

    def _play(self, levels: np.ndarray, seed: int) -> np.ndarray:
        options, domain, scores = self._options, self.trial.domain, []
        episodes = options.cvar_num_episodes
        with closing(domain.make_env(min(options.lanes, len(levels) * episodes))) as env:
            for first in range(0, len(levels), _LEVELS_AT_ONCE):
                part = levels[first : first + _LEVELS_AT_ONCE]
                rng = OwnStreams(None if options.deterministic else seed, "cvar", first)
                played = play_levels(self._network, env, part.repeat(episodes, 0), rng)
                returns, reported = played.returns[:, 0], played.reported[:, 0]
                scores.append(
                    returns if self._set.by_return else domain.judge_episodes(returns, reported)
                )
        each = np.concatenate(scores).reshape(-1, episodes)
        if solve_rate(each) is None:
            raise UserError(
                f"--cvar ranks levels by success, and {self.trial.name} has no success test. "
                "Give it one, or give its WorstCaseSet `by_return=True`."
            )
        return np.nan_to_num(each).mean(axis=1)

    def save(self, result: WorstCase, folder: Path) -> None:
        levels, worst = self.levels, result.worst_first[:_SAVED_LEVELS]
        captions = [
            f"level {i}: {result.ranking[i]:.3g}, then {result.measured[i]:.3g}" for i in worst
        ]
        save_levels(folder, self.trial.domain, levels[worst], captions)
        record = {
            "format_version": FORMAT_VERSION,
            "env_id": self._set.env_id,
            "metric": "return" if self._set.by_return else "solved_rate",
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
    if writes := "result_path" in flags or options.accumulator:
        result_folder(options)
    worst = study.measure()
    if writes:
        rows = {name: [value] for name, value in worst.rows.items()}
        conditions = [dict.fromkeys(rows, study.conditions)]
        table = write_results(options, [student], rows, rows, conditions)
        study.save(worst, worst_case_folder(table) / student.name)
    return worst
