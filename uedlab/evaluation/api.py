"""Evaluating one policy from Python."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from uedlab.arguments import EvalSettings
from uedlab.evaluation.trials import Result, Trial, chosen_trials
from uedlab.runs.policy import Policy, load_policy
from uedlab.util.compute import tuned_torch
from uedlab.util.settings import build


class Results(dict[str, Result]):
    """Results by env id or file stem. The two properties are means over those."""

    @property
    def solved_rate(self) -> float | None:
        """None unless every environment has a success test."""
        rates = [rate for result in self.values() if (rate := result.solved_rate) is not None]
        return float(np.mean(rates)) if 0 < len(rates) == len(self) else None

    @property
    def mean_return(self) -> float:
        return float(np.mean([result.mean_return for result in self.values()]))


def play_trials(policy: Policy, trials: Iterable[Trial], options: EvalSettings) -> Results:
    with tuned_torch(options.num_threads):
        return Results((trial.name, trial.evaluate(policy.network, options)) for trial in trials)


def evaluate(
    policy: Policy | str | Path,
    env_names: str | Sequence[str] | None = None,
    *,
    benchmark: str | None = None,
    levels: str | Path | None = None,
    num_episodes: int = 100,
    deterministic: bool = False,
    seed: int = 1,
) -> Results:
    """Play a policy, or a run folder's, as `uedlab eval` does. Nothing is written."""
    chosen = {"env_names": env_names, "benchmark": benchmark, "levels": levels}
    how = {"num_episodes": num_episodes, "deterministic": deterministic, "seed": seed}
    options = build(EvalSettings, chosen | how)
    policy = policy if isinstance(policy, Policy) else load_policy(policy)
    return play_trials(policy, chosen_trials(options, policy), options)
