"""`uedlab play`: a person plays level files."""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np

from uedlab.config.sections import build
from uedlab.demos.environment import domain_in_process, environment_for
from uedlab.demos.experts.keyboard import Person
from uedlab.demos.playing import play_episode
from uedlab.demos.settings import HandSettings
from uedlab.envs.registry import default_env_id
from uedlab.evaluation.trials import file_trials
from uedlab.runs.folder import RunFolder
from uedlab.util.files import expand


def play_files(path: str, flags: Mapping[str, Any]) -> None:
    """Play each level file at `path` once, under `eval`'s rules, and print how it went."""
    options = build(HandSettings, flags)
    of_run = RunFolder.found(options.xpid, options.base_path).settings() if options.xpid else {}
    given = {name: value for name, value in flags.items() if name not in HandSettings.model_fields}
    env_id = options.env_name or of_run.get("env_name") or default_env_id()
    domain = domain_in_process(environment_for(env_id, given, of_run))
    with suppress(KeyboardInterrupt):  # Escape
        for trial in file_trials(expand(path), domain, "uedlab play"):
            assert trial.level is not None
            with (
                closing(trial.domain.make_env(1)) as env,
                closing(Person(options.keys, options.fps, trial.domain, env, False)) as person,
            ):
                rewards = play_episode(env, person, trial.level, np.random.default_rng(0)).rewards
                [outcome] = trial.domain.judge_episodes(
                    rewards.sum()[None], env.reported_successes()
                )
            verdict = "" if np.isnan(outcome) else ", solved" if outcome else ", not solved"
            print(f"{trial.name}: return {rewards.sum():.3f} in {len(rewards):,} steps{verdict}")
