"""A recorded episode, and what every kind of dataset offers."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.compat.ids import COPIES
from uedlab.demos.environment import NO_STEP_LIMIT, lacking, settings_of
from uedlab.demos.spaces import to_json
from uedlab.envs.nesting import BARE
from uedlab.envs.vector import Observations
from uedlab.models.inputs import Utf8, text_of
from uedlab.util.credentials import restored, stowed
from uedlab.util.env_values import require_listed
from uedlab.util.errors import UserError
from uedlab.util.summaries import summary_of


@dataclass
class Demonstration:
    """A recorded episode of T steps.

    Formats that keep no last observation give T rows of observations, and set no end flag.

    Attributes:
        observations: By name, (T + 1, ...) one before each action, and the last.
        actions: (T, ...) actions.
        rewards: (T,) rewards.
        terminations: (T,) whether the task ended the episode.
        truncations: (T,) whether a time limit did.
        seed: The seed that it was reset with, if that is known.
        level: Its level, if that is known.
        frames: (T + 1, height, width, 3) pictures, if they were recorded.
        extras: What else its source held, such as Minari's infos.
    """

    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    seed: int | None = None
    level: np.ndarray | None = None
    frames: np.ndarray | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def total_reward(self) -> float:
        """The undiscounted return."""
        return float(self.rewards.sum(dtype=np.float64))

    @property
    def num_observations(self) -> int:
        """One per step, and one more if the last observation was kept."""
        return len(next(iter(self.observations.values())))

    def checked(self) -> "Demonstration":
        """Check that its arrays make up an episode.

        Returns:
            Itself.

        Raises:
            ValueError: If their lengths do not fit.
        """
        steps = len(self)
        seen = {len(rows) for rows in self.observations.values()}
        per_step = (self.rewards, self.terminations, self.truncations)
        if not steps or seen not in ({steps}, {steps + 1}) or {*map(len, per_step)} != {steps}:
            raise ValueError(
                f"{steps} actions do not fit {len(self.rewards)} rewards and "
                f"{max(seen, default=0)} observations"
            )
        return self

    def fitted_to(self, seen: spaces.Dict, acted: spaces.Space) -> "Demonstration":
        """Convert it to an env's shapes and types. Flat rows are cut into its parts, in order.

        Args:
            seen: The env's observation space.
            acted: Its action space.

        Returns:
            The converted episode.
        """
        given = self.observations
        sizes = [int(np.prod(part.shape or ())) for part in seen.values()]
        if list(given) == [BARE] and given[BARE][0].size == sum(sizes):
            flat = given[BARE].reshape(self.num_observations, -1)
            given = dict(zip(seen, np.split(flat, np.cumsum(sizes)[:-1], axis=1), strict=True))
        observations = {
            name: _fitted_observations(given.get(name), part, name) for name, part in seen.items()
        }
        actions = _fitted(self.actions, acted, "action")
        if not isinstance(acted, spaces.Box):
            exact = np.array_equal(actions.ravel(), self.actions.ravel())
            if not (exact and all(map(acted.contains, np.unique(actions, axis=0)))):
                raise UserError(f"the dataset has actions outside the environment's {acted}.")
        return replace(self, observations=observations, actions=actions)


def _fitted(rows: np.ndarray | None, space: spaces.Space, name: str) -> np.ndarray:
    shape = space.shape or ()
    if rows is not None and isinstance(space, Utf8):
        return np.stack([space.encode(text_of(row.astype(np.uint8))) for row in rows])
    if rows is None or rows[0].size != np.prod(shape):
        found = "none" if rows is None else f"shape {rows.shape[1:]}"
        raise UserError(f"the environment's {name} has shape {shape}, but the dataset has {found}.")
    return rows.reshape(-1, *shape).astype(space.dtype, copy=False)


def _fitted_observations(rows: np.ndarray | None, space: spaces.Space, name: str) -> np.ndarray:
    """Whole numbers must come through unchanged, or a student would take one for another."""
    fitted = _fitted(rows, space, name)
    if rows is None or isinstance(space, Utf8) or fitted.dtype.kind == "f":
        return fitted
    if not np.array_equal(fitted.ravel(), rows.ravel()):
        raise UserError(
            f"the dataset's {name} has values that the environment's type, {space.dtype}, "
            "cannot hold."
        )
    if not isinstance(space, spaces.Box):
        require_listed(name, fitted, space)
    return fitted


@dataclass(frozen=True)
class Description:
    observation_space: spaces.Dict
    action_space: spaces.Space
    # `env_name` and the domain's settings, where they are known.
    environment: Mapping[str, Any] = field(default_factory=dict)
    # Minari's metadata, kept for the way back.
    minari: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Here MiniGrid's own envs have the prefix `minigrid:`, since dcd's ids once meant copies.
        if self.environment.get("env_name") in COPIES:
            renamed = {**self.environment, "env_name": COPIES[self.environment["env_name"]]}
            object.__setattr__(self, "environment", renamed)

    def as_json(self) -> dict[str, Any]:
        return {
            "observation_space": to_json(self.observation_space),
            "action_space": to_json(self.action_space),
            "environment": stowed(self.environment),
            "minari": stowed(self.minari),
        }


class Episodes:
    """A dataset in any format: a sequence of `Demonstration`s, each read when it is asked for.

    Attributes:
        format: The format's name.
        name: Where it is, for messages.
        description: Its spaces, and the settings of its environment.
        split: The split that was read, if its source has several.
    """

    format: str
    name: str
    description: Description
    split: str | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int) -> Demonstration: ...

    def __getitem__(self, index: int) -> Demonstration:
        index = range(len(self))[index]
        with damage_explained(f"{self.name}, episode {index}"):
            return self.read(index).checked()

    def __iter__(self) -> Iterator[Demonstration]:
        return (self[index] for index in range(len(self)))

    @cached_property
    def environment(self) -> Mapping[str, Any]:
        """The settings in which to play its episodes. Raises `UserError` if there are none."""
        return self.environment_for({})

    def environment_for(self, asked: Mapping[str, Any]) -> Mapping[str, Any]:
        """Do `environment`, for a user who may have said what to play in its place.

        Args:
            asked: The user's flags.

        Returns:
            The settings that the dataset brings.
        """
        own = self.description.environment
        with damage_explained(f"the env_spec of {self.name}"):
            theirs = settings_of(self.description.minari, self.name)
            lost = lacking(self.description.minari)
        if asked.get("max_episode_steps"):
            lost = [part for part in lost if part != NO_STEP_LIMIT]
        if lost and asked.get("env_name") in (None, theirs["env_name"]):
            remedy = "an --env_name that includes that; see `uedlab.register_env`"
            raise UserError(
                f"{self.name} was recorded with {' and '.join(lost)}, unlike {theirs['env_name']} "
                f"here. Give {'--max_episode_steps' if lost == [NO_STEP_LIMIT] else remedy}."
            )
        if lost:  # the env that the user names stands for the recorded one, with its arguments
            return {}
        # A description holds only the id of another's spec, but all the settings of one of ours.
        is_bare_id = own.keys() <= {"env_name"} and ":" not in own.get("env_name", "")
        return restored(theirs if theirs and is_bare_id else own)

    @cached_property
    def totals(self) -> np.ndarray:
        """For each episode: its return and its length."""
        return np.array([(episode.total_reward, len(episode)) for episode in self]).reshape(-1, 2)

    @property
    def returns(self) -> np.ndarray:
        """(episodes,) undiscounted returns."""
        return self.totals[:, 0]

    @property
    def lengths(self) -> np.ndarray:
        """(episodes,) steps."""
        return self.totals[:, 1].astype(np.int64)

    def info(self) -> dict[str, Any]:
        """Describe it, as `uedlab dataset info` does.

        Returns:
            Its format, environment and shapes, and statistics of its returns and lengths.
        """
        described = self.description
        seen = {name: list(part.shape or ()) for name, part in described.observation_space.items()}
        return {
            "format": self.format,
            "env_name": described.environment.get("env_name"),
            **summary_of(self.returns, self.lengths),
            "action_shape": list(described.action_space.shape or ()),
            "action_dtype": str(described.action_space.dtype),
            "observation_shapes": seen,
        }


@contextmanager
def damage_explained(place: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # zipfile, NumPy and h5py raise many kinds for a damaged file
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"cannot read {place}: {cause}") from error
