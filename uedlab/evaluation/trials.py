"""What a student is tested on: an env id's levels, or a level from a user's file."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uedlab.algos.attempts import attempt_levels
from uedlab.arguments import CommandSettings, EvalSettings, comma_list
from uedlab.envs.domain import Domain
from uedlab.envs.registry import make_domain, manifest_for, suite
from uedlab.envs.vector import Levels
from uedlab.models.network import Network
from uedlab.runs.policy import Policy
from uedlab.util.errors import UserError, warn
from uedlab.util.files import expand
from uedlab.util.readers import read_text
from uedlab.util.seeding import stream
from uedlab.util.settings import Settings
from uedlab.util.summaries import summary_of

# What lies beside levels in a folder without being one.
_NOT_LEVELS = (".png", ".gif", ".jpg", ".md", ".pdf", ".db", ".ini")


@dataclass(frozen=True)
class Result:
    """One entry per episode."""

    returns: np.ndarray
    solved: np.ndarray
    lengths: np.ndarray

    def summary(self) -> dict[str, Any]:
        """`episodes`, `steps`, and the min, mean, std and max of return and length."""
        return summary_of(self.returns, self.lengths)

    @property
    def solved_rate(self) -> float:
        return float(self.solved.mean())

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())


@dataclass(frozen=True)
class Trial:
    name: str
    domain: Domain
    # The one level to play; None draws a level from the domain for each episode.
    level: np.ndarray | None = None

    def check(self, network: Network) -> None:
        if self.level is None and (missing := self.domain.missing_data()):
            raise UserError(f"cannot play {self.name}: {missing}.")
        with closing(self.domain.make_env(1)) as env:
            if not network.can_play(env.observation_space, env.action_space):
                raise UserError(
                    f"the student cannot play {self.name}: its observations or actions differ "
                    "from those of the training environment."
                )

    def levels(self, count: int, seed: int) -> Levels:
        if self.level is None:
            return self.domain.generate(count, stream(seed, "test levels", self.name))
        return self.level[None].repeat(count, axis=0)

    def play(
        self, network: Network, episodes: int, lanes: int, seed: int, deterministic: bool = False
    ) -> Result:
        rng = None if deterministic else stream(seed, "test actions", self.name)
        with closing(self.domain.make_env(min(lanes, episodes))) as env:
            played = attempt_levels(network, env, self.levels(episodes, seed), rng)
        return Result(
            played.returns[:, 0], self.domain.solved(played.returns[:, 0]), played.lengths[:, 0]
        )


def id_trials(env_ids: Sequence[str], run_settings: Settings) -> list[Trial]:
    """Test environments follow the run's own observation and action settings."""
    return [Trial(env_id, make_domain(env_id, run_settings).for_testing()) for env_id in env_ids]


def file_trials(path: Path, domain: Domain) -> list[Trial]:
    files = [path]
    if path.is_dir():
        listed = (file for file in sorted(path.iterdir()) if not file.name.startswith("."))
        files = [f for f in listed if f.is_file() and f.suffix.lower() not in _NOT_LEVELS]
        if not files:
            raise UserError(f"--levels: {path} holds no level file.")
    trials: dict[str, Trial] = {}
    for file in files:
        if file.stem in trials:
            raise UserError(f"--levels: two files in {path} are named {file.stem!r}; rename one.")
        text = read_text(file)
        try:
            level = domain.from_text(text)
        except UserError as error:
            raise UserError(f"{file}: {error}") from None
        if domain.has("solvable") and not domain.solvable(level[None])[0]:
            warn(f"{file} cannot be solved.")
        trials[file.stem] = Trial(file.stem, domain.rules_for(level), level)
    return list(trials.values())


def chosen_trials(options: EvalSettings, policy: Policy) -> list[Trial]:
    """The trials that the options ask for, each checked against the policy."""
    settings = Settings({**policy.settings, "num_workers": options.num_workers})
    trained_on = str(policy.settings.of(CommandSettings).env_name)
    if options.levels is not None:
        if options.benchmark or options.env_names:
            raise UserError("--levels takes the place of --benchmark and --env_names; give one.")
        trials = file_trials(
            expand(options.levels), make_domain(trained_on, settings).for_testing()
        )
    else:
        asked = suite(options.benchmark) if options.benchmark else comma_list(options.env_names)
        usual = manifest_for(trained_on).eval_env_ids or [trained_on]
        watches = options.render or options.record_video or options.strip
        trials = id_trials(asked or (usual if watches or not options.cvar else []), settings)
    for trial in trials:
        trial.check(policy.network)
    return trials
