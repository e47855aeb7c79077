"""The domain contract: what an environment gives so that curricula can work on it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from uedlab.config.sections import Section, Settings
from uedlab.envs.conversion import Conversion
from uedlab.envs.vector import DesignEnv, Levels, RecallEnv, VectorEnv
from uedlab.util.errors import UserError

Metric = Literal["solved_rate", "return"]
REPLAY_PAPER, ACCEL_PAPER = "Jiang et al., 2021", "Parker-Holder et al., 2022"
# The parts that a domain may lack, as messages name them.
OPTIONAL_PARTS = {
    "mutate": "a level mutator",
    "make_design_env": "a design env",
    "make_recall_env": "a recall env",
    "solvable": "a solvability test",
    "picture": "level pictures",
    "best_episode": "an exact solver",
    "from_unit": "levels that are a box of numbers",
    "instruction": "instructions",
    "solved": "a success test of its own",
}


class Domain(ABC):
    """One environment id: its levels and how they are played.

    `make_env` and `generate` are required. The rest have defaults or are `OPTIONAL_PARTS`.
    """

    # Dense rewards make the grounded scores read an episode's first step only.
    dense_rewards = False
    # Log column -> the metric that it averages over the levels that the student solved.
    solved_metrics: ClassVar[Mapping[str, str]] = {}
    # The range of returns that ALP-GMM scales to [0, 1]; by default, the range seen so far.
    return_bounds: tuple[float, float] | None = None
    # Whether a screenshot also lists its levels' metrics.
    screenshots_as_csv = False
    # Whether its env has `oracle`.
    has_oracle = False
    # The pace of videos.
    frames_per_second = 20.0
    # Optional part -> how a user can supply it.
    hints: ClassVar[Mapping[str, str]] = {}
    # If it wraps an environment with other spaces: how `Policy.act` speaks with that one.
    conversion: Conversion | None = None
    # Whether its level files leave out detail that makes no difference to play.
    text_is_rounded = False

    def __init__(self, env_id: str, settings: Settings) -> None:
        self.env_id, self.settings = env_id, settings

    @abstractmethod
    def make_env(self, num_lanes: int) -> VectorEnv:
        """A new env in which `num_lanes` students play levels side by side."""

    @abstractmethod
    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        """Random levels, using no randomness but `rng`."""

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        """One child of each level. The parents stay as they are."""
        raise NotImplementedError

    def make_design_env(self, num_lanes: int) -> DesignEnv:
        """A new env in which teachers build `num_lanes` levels side by side."""
        raise NotImplementedError

    def make_recall_env(self, num_lanes: int) -> RecallEnv:
        """It must play as `make_env`'s does. Only training uses it."""
        raise NotImplementedError

    def solvable(self, levels: Levels) -> np.ndarray:
        """(count,) whether any policy can succeed on each level."""
        raise NotImplementedError

    def picture(self, level: np.ndarray) -> np.ndarray:
        """(height, width, 3) uint8."""
        raise NotImplementedError

    def best_episode(self, level: np.ndarray) -> tuple[float, int]:
        """The highest return that any policy can get on a level, and the steps that it takes."""
        raise NotImplementedError

    def from_unit(self, points: np.ndarray, rng: np.random.Generator) -> Levels:
        """The levels at points of the unit cube of `unit_size()` dimensions."""
        raise NotImplementedError

    def instruction(self, level: np.ndarray) -> str:
        """What the agent is told to do."""
        raise NotImplementedError

    def reset_seed(self, level: np.ndarray) -> int | None:
        """The seed with which the underlying Gymnasium env plays this level, if there is one."""
        return None

    def unit_size(self) -> int:
        """How many numbers `from_unit` takes for one level."""
        raise NotImplementedError

    def has(self, part: str) -> bool:
        """Whether this domain overrides the method named `part`."""
        return getattr(type(self), part) is not getattr(Domain, part)

    def require(self, part: str, user: str) -> None:
        """Raise `UserError`, saying that `user` needs it, if one of `OPTIONAL_PARTS` is missing."""
        if not self.has(part):
            lack = f"{user} needs {OPTIONAL_PARTS[part]}, which {self.env_id} lacks."
            raise UserError(f"{lack} {self.hints.get(part, '')}".strip())

    def solved(self, returns: np.ndarray) -> np.ndarray:
        """Which episodes were successes, by their undiscounted returns."""
        return returns > 0

    def judge_episodes(self, returns: np.ndarray, reported: np.ndarray | None = None) -> np.ndarray:
        """Judge finished episodes. Every solve rate comes from this.

        Args:
            returns: (episodes,) undiscounted returns.
            reported: (episodes,) verdicts from `VectorEnv.reported_successes`, if there are any.

        Returns:
            (episodes,) of 1 for a success, 0 for a failure and NaN where there is no success test.
        """
        # With dense rewards, a positive return does not mean success.
        judges = self.has("solved") or not self.dense_rewards
        by_return = self.solved(returns) if judges else np.full(len(returns), np.nan)
        if reported is None:
            return by_return.astype(float)
        return np.where(np.isnan(reported), by_return, reported)

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        """Log column -> one number per level."""
        return {}

    def reload(self, levels: Levels, rng: np.random.Generator) -> Levels:
        """Stored levels as they are replayed. `key` must not notice the change."""
        return levels

    def key(self, level: np.ndarray) -> bytes:
        """A level's identity."""
        return level.tobytes()

    def to_text(self, level: np.ndarray) -> str:
        """One level as the text of a level file. By default, a JSON array."""
        return json.dumps(level.tolist())

    def from_text(self, text: str) -> np.ndarray:
        """The level that `to_text` wrote. Bad text raises `UserError`."""
        example = self.generate(1, np.random.default_rng(0))[0]
        try:
            return np.array(json.loads(text), example.dtype).reshape(example.shape)
        except (ValueError, TypeError, OverflowError):
            raise UserError(f"expected a JSON array like {self.to_text(example)}") from None

    def missing_data(self) -> str | None:
        """What has to be fetched before it can generate levels, and how."""
        return None

    def for_testing(self) -> "Domain":
        """The domain as tests play it: without any help that only training gets."""
        return self

    def rules_for(self, level: np.ndarray) -> "Domain":
        """The domain in which a level from a user's file is evaluated."""
        return self


def solve_rate(outcomes: np.ndarray) -> float | None:
    """The share of successes among `Domain.judge_episodes`, or None if no episode was judged.

    Some envs speak only when they succeed, so beside a verdict, no verdict is a failure.
    """
    return None if np.isnan(outcomes).all() else float(np.mean(outcomes == 1))


@dataclass(frozen=True)
class Reference:
    """What a preset is known to score on a suite. `eval` prints it beside a run's own score."""

    preset: str
    suite: str
    # One mean over the suite per training seed, with sampled actions.
    scores: Sequence[float]
    source: str
    budget: str = "its whole budget"
    metric: Metric = "solved_rate"
    published: bool = True


def references(
    scores: Mapping[str, Sequence[float]],
    suite: str,
    source: str,
    budget: str,
    metric: Metric = "solved_rate",
) -> list[Reference]:
    return [Reference(preset, suite, own, source, budget, metric) for preset, own in scores.items()]


@dataclass(frozen=True)
class WorstCaseSet:
    """The levels of `eval --cvar`. They are the same for every run, whatever it trained on."""

    # Its rules apply, and by default its generator does, with default settings.
    env_id: str
    size: int
    # Instead: `(count, rng) -> levels`, or "module:function".
    generate: Any = None
    # Whether levels are judged by return, not success.
    by_return: bool = False


@dataclass(frozen=True)
class Manifest:
    """What is known of a domain without importing it. `register` takes one."""

    name: str
    env_ids: Sequence[str]
    # A `Domain` subclass, or "module:Class" to import it on first use.
    domain: str | Callable[[str, Settings], Domain]
    settings: type[Section] | None = None
    # Name -> `Network` subclass or "module:Class". The first is the default.
    networks: Mapping[str, Any] = field(default_factory=dict)
    # The same, for the teacher in the design env.
    teacher_networks: Mapping[str, Any] = field(default_factory=dict)
    # Benchmark name -> env ids.
    suites: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # What `eval` plays by default, else the training id; and what tests during training play.
    eval_env_ids: Sequence[str] = ()
    test_env_ids: Sequence[str] = ()
    # Preset name -> YAML file.
    presets: Mapping[str, Path] = field(default_factory=dict)
    # Method -> the preset that it starts from. The first is the recommended method.
    recommended: Mapping[str, str] = field(default_factory=dict)
    references: Sequence[Reference] = ()
    # Whether its first id is what `train` uses when no id is given.
    is_default: bool = False
    # The preset that other methods start from, with their own working values added.
    fallback_preset: str | None = None
    # `uedlab` subcommand -> ("module:function" that takes the words after it, a line of help).
    commands: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # Gives more ids that it takes, if no other domain has them.
    other_ids: Callable[[], Sequence[str]] = list
    # Whether, without `test_env_ids`, tests during training play the training id.
    tests_on_own_id: bool = False
    # It also takes every id that starts with this, and checks it when the domain is made.
    id_prefix: str | None = None
    # A person's controls: key=action pairs. `none` is for no key, and makes play run in real time.
    keys: str | None = None
    worst_case: WorstCaseSet | None = None
    # What reports compare by default, and the return from which their optimality gap is 0.
    metric: Metric = "solved_rate"
    best_return: float | None = None
    # Name -> a run folder that ships with the domain, to be named `pretrained:<name>`.
    pretrained: Mapping[str, Path] = field(default_factory=dict)
    # Names a new student's network, if the first of `networks` does not suit every id.
    choose_network: Callable[[Any], str] | None = None
    # Gives another `recommended` and `fallback_preset` for a domain that they do not suit, or None.
    choose_presets: Callable[[Any], tuple[Mapping[str, str], str] | None] | None = None
    # Gives values for settings that a new run has left at None, so that the run stores them.
    choose_values: Callable[[Any], Mapping[str, Any]] | None = None


def built_in_presets(folder: str) -> dict[str, Path]:
    files = (Path(__file__).parents[1] / "presets" / folder).glob("*.yaml")
    return {path.stem: path for path in sorted(files)}
