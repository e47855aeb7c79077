"""What a student is tested on: an env id's levels, or a level from a user's file."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.algos.play_levels import play_levels
from uedlab.algos.policies import LanePolicy
from uedlab.algos.repeatable import OwnStreams
from uedlab.arguments import CommandSettings, comma_list
from uedlab.compat.ids import dcds_id
from uedlab.envs.domain import Domain, solve_rate
from uedlab.envs.ranges.domain import RangeDomain
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.registry import make_domain, manifest_for, suite, tested_id
from uedlab.envs.vector import Levels
from uedlab.evaluation.settings import EvalSettings
from uedlab.models.network import Network
from uedlab.runs.policy import Policy
from uedlab.util.credentials import restored
from uedlab.util.errors import UserError, warn
from uedlab.util.files import expand
from uedlab.util.readers import read_text
from uedlab.util.sections import Settings
from uedlab.util.seeding import stream
from uedlab.util.summaries import summary_of

# What lies beside levels in a folder without being one.
_NOT_LEVELS = (".png", ".gif", ".jpg", ".md", ".pdf", ".db", ".ini")


@dataclass(frozen=True)
class Result:
    """The episodes on one environment or level file.

    Attributes:
        returns: (episodes,) undiscounted returns.
        solved: (episodes,) booleans, or all NaN where there is no success test.
        lengths: (episodes,) steps.
        levels: (episodes, ...) each one's level, which the domain's `to_text` writes out. None if
            several runs played levels of different shapes.
    """

    returns: np.ndarray
    solved: np.ndarray
    lengths: np.ndarray
    levels: Levels | None = None

    @classmethod
    def joined(cls, results: Sequence["Result"]) -> "Result":
        """Several runs' episodes, one run after another. A solved rate needs one from each."""
        *columns, each = zip(*map(astuple, results), strict=True)
        returns, solved, lengths = map(np.concatenate, columns)
        fit = len({None if array is None else array.shape[1:] for array in each}) == 1
        levels = np.concatenate(each) if fit and each[0] is not None else None
        judged = all(result.solved_rate is not None for result in results)
        return cls(returns, solved if judged else np.full(len(solved), np.nan), lengths, levels)

    def summary(self) -> dict[str, Any]:
        """`episodes`, `steps`, and the min, mean, std and max of return and length."""
        return summary_of(self.returns, self.lengths)

    @property
    def solved_rate(self) -> float | None:
        """The share of successes, or None where there is no success test."""
        return solve_rate(self.solved)

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())


@dataclass(frozen=True)
class Trial:
    """One row of an evaluation: an id's random levels, or one level file."""

    name: str
    domain: Domain
    # The one level to play; None draws a level from the domain for each episode.
    level: np.ndarray | None = None
    # That level's file, which may leave the seed open.
    text: str = ""
    # All of that file's levels, if it has several.
    several: Levels | None = None
    # Whether no verdict is a failure, as in an environment that speaks only when it is won.
    is_judged: bool = False

    @property
    def key(self) -> str:
        """What its random streams are named after: the id, or a file's content."""
        if self.level is None:
            return dcds_id(self.name)
        return digest(self.level if self.several is None else self.several)

    def check(self, network: Network | LanePolicy) -> None:
        """Raise `UserError` if its data is missing, or if a network is for other spaces."""
        if self.level is None and (missing := self.domain.missing_data()):
            raise UserError(f"cannot play {self.name}: {missing}.")
        if not isinstance(network, Network):
            return
        with closing(self.domain.make_env(1)) as env:
            offered = env.observation_space, env.action_space
        if network.can_play(*offered):
            return
        known = network.observation_space, network.action_space
        if not network.can_play(*map(_with_bounds_of, known, offered)):
            raise UserError(
                f"the student cannot play {self.name}: its observations or actions differ "
                f"from those of the training environment. {_first_difference(known, offered)}"
            )
        warn(f"{self.name} declares other bounds than the training environment.")

    def levels(self, count: int, seed: int) -> Levels:
        rng = stream(seed, "test levels", self.key)
        if self.level is None:
            return self.domain.generate(count, rng)
        varied = self.domain.episodes_of(self.text, count, rng) if self.text else None
        own = self.level[None] if self.several is None else self.several
        return own[np.arange(count) % len(own)] if varied is None else varied

    def play(
        self,
        policy: Network | LanePolicy,
        episodes: int,
        lanes: int,
        seed: int,
        deterministic: bool = False,
    ) -> Result:
        """Each episode has its own random stream, so the number of lanes changes none."""
        rng = OwnStreams(None if deterministic else seed, "test actions", self.key)
        if self.several is not None:  # every level equally often
            episodes += -episodes % len(self.several)
        levels = self.levels(episodes, seed)
        with closing(self.domain.make_env(min(lanes, episodes))) as env:
            played = play_levels(policy, env, levels, rng)
        outcomes = self.domain.judge_episodes(played.returns[:, 0], played.reported[:, 0])
        solved = outcomes == 1 if self.is_judged or solve_rate(outcomes) is not None else outcomes
        return Result(played.returns[:, 0], solved, played.lengths[:, 0], levels)

    def evaluate(self, policy: Network | LanePolicy, options: EvalSettings) -> Result:
        """`play`, as the options ask."""
        episodes = options.num_episodes
        lanes = options.lanes
        return self.play(policy, episodes, lanes, options.seed, options.deterministic)

    def knowing(self, judged_id: str | None) -> "Trial":
        """The same, given the id of an environment that has been seen to report successes."""
        return replace(self, is_judged=self.domain.env_id == judged_id)


def digest(levels: np.ndarray) -> str:
    """Names levels by their content."""
    return hashlib.sha256(str(levels.shape).encode() + levels.tobytes()).hexdigest()[:16]


def _with_bounds_of(known: Any, offered: Any) -> Any:
    """The offered space, with the known one's boxes where only their bounds differ."""
    if isinstance(known, spaces.Dict) and isinstance(offered, spaces.Dict):
        return spaces.Dict({k: _with_bounds_of(known.get(k), part) for k, part in offered.items()})
    boxes = type(known) is type(offered) is spaces.Box
    alike = boxes and (known.shape, known.dtype) == (offered.shape, offered.dtype)
    return known if alike else offered


def id_trials(env_ids: Sequence[str], run_settings: Settings) -> list[Trial]:
    """Test environments follow the run's own observation and action settings."""
    played = {name: tested_id(name, run_settings.get("env_name")) for name in env_ids}
    return [Trial(name, make_domain(played[name], run_settings).for_testing()) for name in env_ids]


def level_files(path: Path) -> list[Path]:
    """The file that `--levels` names, or the level files in its folder."""
    if not path.is_dir():
        return [path]
    listed = (file for file in sorted(path.iterdir()) if not file.name.startswith("."))
    return [file for file in listed if file.is_file() and file.suffix.lower() not in _NOT_LEVELS]


def _first_difference(known: tuple[Any, Any], offered: tuple[Any, Any]) -> str:
    """Each has an observation space and an action space."""
    trained, tested = (
        {**observations, "actions": actions} for observations, actions in (known, offered)
    )
    for name in trained | tested:
        was, now = (_in_brief(parts.get(name)) for parts in (trained, tested))
        if was != now:
            return f"It was trained with {name} {was}, and this has {now}."
    return ""


def _in_brief(space: spaces.Space | None) -> str:
    if isinstance(space, spaces.Box):
        return f"{space.dtype} {space.shape}"
    return "none" if space is None else str(space)


def file_trials(path: Path, domain: Domain, flag: str = "--levels") -> list[Trial]:
    """One trial for each level file at `path`, which messages call `flag`."""
    if not path.exists():
        raise UserError(f"{flag}: there is no file or folder {path}.")
    files = level_files(path)
    if not files:
        raise UserError(f"{flag}: {path} holds no level file.")
    trials: dict[str, Trial] = {}
    for file in files:
        if file.stem in trials:
            raise UserError(f"{flag}: two files in {path} are named {file.stem!r}; rename one.")
        text = read_text(file)
        try:
            level, *others = levels = domain.levels_in(text)
        except UserError as error:
            raise UserError(f"{file}: {error}") from None
        if domain.has("solvable") and not domain.solvable(level[None])[0]:
            warn(f"{file} cannot be solved.")
        trials[file.stem] = Trial(
            file.stem, domain.rules_for(level), level, text, levels if others else None
        )
    return list(trials.values())


def settings_for(env_id: str, settings: Settings, options: EvalSettings) -> Settings:
    """The run's, with any `--level_ranges` and `--env_kwargs` of the evaluation for this id."""
    given = [name for name in options.blocks if getattr(options, name)]
    if not given:
        return settings
    section = manifest_for(tested_id(env_id, settings["env_name"])).settings
    if not (section and issubclass(section, RangeSettings)):
        raise UserError(
            f"--{given[0]} is for an environment with arguments, and {env_id} has none."
        )
    own = settings.of(section) if settings["env_name"] == env_id else section()
    # A command that uedlab printed has a stand-in for each credential.
    given_flags = restored(options.model_dump(include=set(options.blocks)))
    changed = own.model_dump() | own.overridden(**given_flags)
    if options.allow_idle_ranges:
        changed["allow_idle_ranges"] = True
    return Settings({**settings, **changed, "env_name": env_id}, unused=["reload"])


def trials_for(options: EvalSettings, run_settings: Settings) -> list[Trial]:
    """The trials that the options ask for, as a run with these settings plays them."""
    settings = Settings({**run_settings, "num_workers": options.num_workers})
    trained_on = str(run_settings.of(CommandSettings).env_name)
    if options.levels is not None:
        if options.benchmark or options.env_names:
            raise UserError("--levels takes the place of --benchmark and --env_names; give one.")
        domain = make_domain(trained_on, settings_for(trained_on, settings, options))
        trials = file_trials(expand(options.levels), domain.for_testing())
    else:
        asked = suite(options.benchmark) if options.benchmark else comma_list(options.env_names)
        usual = manifest_for(trained_on).eval_env_ids or [trained_on]
        watches = options.render or options.record_video or options.strip
        env_ids = asked or (usual if watches or not options.cvar else [])
        trials = [
            id_trials([env_id], settings_for(env_id, settings, options))[0] for env_id in env_ids
        ]
    if options.cvar:
        settings_for(trained_on, settings, options)
    return trials


def chosen_trials(options: EvalSettings, policy: Policy) -> list[Trial]:
    """The trials that the options ask for, each checked against the policy."""
    trials = trials_for(options, policy.settings)
    for trial in trials:
        if options.level_ranges and trial.level is None and isinstance(trial.domain, RangeDomain):
            trial.domain.try_ranges()
        trial.check(policy.network)
    return [trial.knowing(policy.judged_id) for trial in trials]
