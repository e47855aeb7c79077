"""The domain contract: what an environment gives so that curricula can work on it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing
from typing import Any, ClassVar

import numpy as np

from uedlab.envs.conversion import Conversion
from uedlab.envs.vector import DesignEnv, Levels, RecallEnv, VectorEnv
from uedlab.util.env_values import array_from_file
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

_LEAST_SIDE = 128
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
    """One environment id: its levels, and how they are played.

    A level is one numeric array of a fixed shape, and a batch of levels has one more leading axis.
    A subclass must write `make_env` and `generate`. Each other method has a default, or is needed
    only by some curricula.

    Args:
        env_id: The id, which is one of the manifest's.
        settings: Every flag's value. `settings.of(MySettings)` gives the domain's own section.

    Attributes:
        dense_rewards: Whether rewards come all along an episode. A positive return is then no
            success, and the grounded scores read an episode's first step only.
        success_is_a_high_score: Whether success only means that a score passed some bar, so that
            a failure says nothing of whether the level can be solved.
        solved_metrics: For each log column, the metric that it averages over the solved levels.
        return_bounds: The returns that ALP-GMM scales to [0, 1]; by default, those seen so far.
        screenshots_as_csv: Whether a screenshot also lists its levels' metrics.
        has_oracle: Whether its env has `oracle`.
        frames_per_second: The pace of videos.
        hints: For each optional method, how a user can supply it. Error messages repeat this.
        conversion: If it wraps an env with other spaces, how `Policy.act` speaks with that one.
        text_is_rounded: Whether level files leave out detail that makes no difference to play.
        is_slow: Whether a step costs more than learning from it, as in a physics simulator. The
            general recipe then learns more from each.
        suits_curricula: Whether there are levels to choose among. If not, the default curriculum
            replays none, and has only its scout.
    """

    dense_rewards = success_is_a_high_score = is_slow = False
    suits_curricula = True
    solved_metrics: ClassVar[Mapping[str, str]] = {}
    return_bounds: tuple[float, float] | None = None
    screenshots_as_csv = False
    has_oracle = False
    frames_per_second = 20.0
    hints: ClassVar[Mapping[str, str]] = {}
    conversion: Conversion | None = None
    text_is_rounded = False

    def __init__(self, env_id: str, settings: Settings) -> None:
        self.env_id = env_id
        self.settings = settings

    @property
    def is_slow_to_test(self) -> bool:
        """Whether probes and comparisons should play few episodes. By default it is `is_slow`."""
        return self.is_slow

    @property
    def trial_lanes(self) -> int:
        """How many lanes, at least two, play at random before training."""
        return 2 if self.is_slow else 128

    @property
    def restores(self) -> bool:
        """Whether its env can save and restore a lane, as the scout needs."""
        with closing(self.make_env(1)) as env:
            return env.restores

    @abstractmethod
    def make_env(self, num_lanes: int) -> VectorEnv:
        """Make the env in which students play.

        Args:
            num_lanes: How many levels it plays side by side.

        Returns:
            A new env, with every lane idle.
        """

    @abstractmethod
    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        """Draw random levels.

        Args:
            count: How many.
            rng: The only source of randomness that it may use.

        Returns:
            (count, ...) levels.
        """

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        """Edit levels, for ACCEL and its kin.

        Args:
            levels: (count, ...) parents, which must stay as they are.
            num_edits: How many edits each child gets.
            rng: The only source of randomness that it may use.

        Returns:
            (count, ...) one child of each parent.
        """
        raise NotImplementedError

    def make_design_env(self, num_lanes: int) -> DesignEnv:
        """Make the env in which a teacher builds levels, for PAIRED and its kin.

        Args:
            num_lanes: How many levels it builds side by side.

        Returns:
            A new env.
        """
        raise NotImplementedError

    def make_recall_env(self, num_lanes: int) -> RecallEnv:
        """Make the training env for `--recall_coef`.

        Args:
            num_lanes: How many levels it plays side by side.

        Returns:
            A new env that plays as `make_env`'s does, and also answers questions.
        """
        raise NotImplementedError

    def solvable(self, levels: Levels) -> np.ndarray:
        """Test levels with a solver, for `--solvable_only`.

        Args:
            levels: (count, ...) levels.

        Returns:
            (count,) whether any policy can succeed on each.
        """
        raise NotImplementedError

    def picture(self, level: np.ndarray) -> np.ndarray:
        """Draw a level, for screenshots and reports.

        Args:
            level: One level.

        Returns:
            (height, width, 3) uint8.
        """
        raise NotImplementedError

    def best_episode(self, level: np.ndarray) -> tuple[float, int]:
        """Solve a level exactly, for the exact regret scores.

        Args:
            level: One level.

        Returns:
            The highest return that any policy can get, and the steps that it takes.
        """
        raise NotImplementedError

    def from_unit(self, points: np.ndarray, rng: np.random.Generator) -> Levels:
        """Turn points of the unit cube into levels, for ALP-GMM.

        Args:
            points: (count, `unit_size()`) numbers from 0 to 1.
            rng: The source of whatever the points leave open, such as a seed.

        Returns:
            (count, ...) levels.
        """
        raise NotImplementedError

    def instruction(self, level: np.ndarray) -> str:
        """Say what the agent is told to do.

        Args:
            level: One level.

        Returns:
            The instruction's text.
        """
        raise NotImplementedError

    def reset_seed(self, level: np.ndarray) -> int | None:
        """Find the seed with which the underlying Gymnasium env plays a level.

        Args:
            level: One level.

        Returns:
            The seed, or None if there is no such env.
        """
        return None

    def unit_size(self) -> int:
        """Give the dimension of the cube that `from_unit` maps.

        Returns:
            How many numbers make one level.
        """
        raise NotImplementedError

    def has(self, part: str) -> bool:
        """Ask whether the domain gives an optional method.

        Args:
            part: The method's name, such as `"mutate"`.

        Returns:
            Whether this domain overrides it.
        """
        return getattr(type(self), part) is not getattr(Domain, part)

    def require(self, part: str, user: str) -> None:
        """Insist on an optional method.

        Args:
            part: The method's name, such as `"mutate"`.
            user: What needs it, for the message.

        Raises:
            UserError: If the domain lacks it.
        """
        if not self.has(part):
            lack = f"{user} needs {OPTIONAL_PARTS[part]}, which {self.env_id} lacks."
            raise UserError(f"{lack} {self.hints.get(part, '')}".strip())

    def solved(self, returns: np.ndarray) -> np.ndarray:
        """Test episodes for success. By default a return above 0 is one.

        Args:
            returns: (episodes,) undiscounted returns.

        Returns:
            (episodes,) whether each was a success.
        """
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

    def blew_up(self, reported: np.ndarray) -> np.ndarray:
        """Find the episodes that a simulator cut short. They fail, whatever their returns.

        Args:
            reported: (episodes,) verdicts from `VectorEnv.reported_successes`.

        Returns:
            (episodes,) whether each one's simulation blew up. By default none did.
        """
        return np.zeros(len(reported), bool)

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        """Measure levels, for the logs.

        Args:
            levels: (count, ...) levels.

        Returns:
            For each log column, (count,) numbers.
        """
        return {}

    def reload(self, levels: Levels, rng: np.random.Generator) -> Levels:
        """Vary stored levels as they are replayed. By default they get `with_new_luck`.

        Args:
            levels: (count, ...) stored levels.
            rng: The only source of randomness that it may use.

        Returns:
            (count, ...) levels with the same `key` as those given.
        """
        return self.with_new_luck(levels, rng)

    def with_new_luck(self, levels: Levels, rng: np.random.Generator) -> Levels:
        """Throw the dice anew, if levels carry a seed that is no part of their identity.

        Args:
            levels: (count, ...) levels, which may repeat.
            rng: The only source of randomness that it may use.

        Returns:
            (count, ...) the same levels, whose episodes are independent. By default they stay as
            they are.
        """
        return levels

    def key(self, level: np.ndarray) -> bytes:
        """Identify a level, so that a buffer stores it once.

        Args:
            level: One level.

        Returns:
            Bytes that are equal for levels that count as the same.
        """
        return level.tobytes()

    def to_text(self, level: np.ndarray) -> str:
        """Write a level file.

        Args:
            level: One level.

        Returns:
            The file's text; by default, a JSON array.
        """
        return json.dumps(level.tolist())

    def from_text(self, text: str) -> np.ndarray:
        """Read a level file.

        Args:
            text: What `to_text` wrote, or a person typed.

        Returns:
            One level.

        Raises:
            UserError: If the text is no level.
        """
        example = self.generate(1, np.random.default_rng(0))[0]
        try:
            return array_from_file(json.loads(text), example)
        except ValueError as error:
            wanted = f"expected a JSON array like {self.to_text(example)}"
            raise UserError(f"{wanted} ({error})") from None

    def levels_in(self, text: str) -> Levels:
        """Read a level file that may hold many levels. By default it holds one.

        Args:
            text: The file's text.

        Returns:
            (count, ...) levels, which a test plays equally often.

        Raises:
            UserError: If the text holds no level.
        """
        return self.from_text(text)[None]

    def episodes_of(self, text: str, count: int, rng: np.random.Generator) -> Levels | None:
        """Fill in afresh for each episode what a level file leaves open, such as its seed.

        Args:
            text: A file that `from_text` reads.
            count: How many episodes.
            rng: The only source of randomness that it may use.

        Returns:
            (count, ...) levels, or None if the file leaves nothing open.
        """
        return None

    def missing_data(self) -> str | None:
        """Check for data that must be fetched before levels can be generated.

        Returns:
            What is missing and how to get it, or None if nothing is.
        """
        return None

    def try_out(self) -> None:  # noqa: B027
        """Look for faults before training starts. By default it does nothing.

        Raises:
            UserError: If training would fail or go wrong.
        """

    def for_trials(self) -> "Domain":
        """Take away any state that it keeps between episodes on purpose, such as visit counts.

        Returns:
            The domain as the checks before training play it.
        """
        return self

    def for_testing(self) -> "Domain":
        """Take away any help that only training gets, such as shaped rewards.

        Returns:
            The domain as tests play it.
        """
        return self

    def rules_for(self, level: np.ndarray) -> "Domain":
        """Fit the rules, such as the step limit, to a level from a user's file.

        Args:
            level: One level, which may have another size than the training levels.

        Returns:
            The domain in which it is evaluated.
        """
        return self


def solve_rate(outcomes: np.ndarray) -> float | None:
    """The share of successes among `Domain.judge_episodes`, or None if no episode was judged.

    Some envs speak only when they succeed, so beside a verdict, no verdict is a failure.
    """
    return None if np.isnan(outcomes).all() else float(np.mean(outcomes == 1))


def checked_picture(drawn: Any) -> np.ndarray:
    """What a user's `draw` gave, as (height, width, 3) uint8. A small picture is enlarged."""
    picture = np.asarray(drawn)
    if picture.ndim == 2:
        picture = picture[..., None].repeat(3, axis=2)
    is_numbers = picture.dtype.kind in "biuf" and picture.size > 0
    most = 255 if picture.dtype.kind in "iu" else 1
    if not (is_numbers and picture.ndim == 3 and picture.shape[2] in (3, 4)):
        raise UserError(f"`draw` must give a (height, width, 3) array, not {picture.shape}.")
    if not 0 <= picture.min() <= picture.max() <= most:
        raise UserError("`draw` must give whole numbers from 0 to 255, or floats from 0 to 1.")
    scale = max(_LEAST_SIDE // max(picture.shape[:2]), 1)
    return (picture[..., :3] * (255 / most)).astype(np.uint8).repeat(scale, 0).repeat(scale, 1)
