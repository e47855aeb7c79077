"""Formats with one row for each step: `obs`, `actions`, `rewards` and `episode_starts`."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from PIL import Image

from uedlab.demos.episodes import Demonstration, Description, Episodes
from uedlab.demos.spaces import space_holding
from uedlab.envs.nesting import BARE, flattened, nested
from uedlab.models.inputs import Utf8, text_of
from uedlab.util.errors import UserError

COLUMNS = ("obs", "actions", "rewards", "episode_starts")
# Optional. It is text, because many readers of JSON would round a 64-bit number.
SEED = "episode_seed"
_IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp")


class StepRows(Episodes):
    """They keep no last observation and no end flags. The first episode suggests the spaces."""

    def __init__(self, name: str, folder: Path, starts: np.ndarray, rewards: np.ndarray) -> None:
        """Image paths count from `folder`."""
        if not len(starts):
            raise UserError(f"{name} holds no steps.")
        if not starts[0]:
            raise UserError(f"{name}: the first row must have episode_starts set.")
        if len(starts) != len(rewards) or not np.isfinite(rewards).all():
            raise UserError(f"{name}: each row needs one finite reward.")
        self.name = name
        self._folder = folder
        self._texts = set[str]()
        firsts = np.flatnonzero(starts)
        self._bounds = np.append(firsts, len(starts)).tolist()
        returns = np.add.reduceat(rewards, firsts, dtype=np.float64)
        self.totals = np.stack([returns, np.diff(self._bounds)], axis=1)
        first = self[0]
        seen = [
            (key, Utf8() if key in self._texts else space_holding(rows))
            for key, rows in first.observations.items()
        ]
        self.description = Description(spaces.Dict(seen), space_holding(first.actions))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @abstractmethod
    def columns(self, index: int, rows: slice) -> Mapping[str, Any]:
        """`obs`, `actions` and `rewards` of an episode, whose rows are these, and any `SEED`."""

    def read(self, index: int) -> Demonstration:
        columns = self.columns(index, slice(*self._bounds[index : index + 2]))
        seen = {BARE: columns["obs"]}
        if isinstance(columns["obs"][0], Mapping):
            rows = [flattened(row) for row in columns["obs"]]
            seen = {name: [row[name] for row in rows] for name in rows[0]}
        actions = _numbers(columns["actions"], "actions")
        rewards = np.array(columns["rewards"], float)
        if actions.dtype.kind == "f" and actions.ndim == 1:
            actions = actions[:, None]
        observations = {name: self._array(name, values) for name, values in seen.items()}
        terminations, truncations = np.zeros((2, len(rewards)), bool)
        seed = None if (text := columns.get(SEED, [None])[0]) is None else int(text)
        return Demonstration(
            observations, actions, rewards.ravel(), terminations, truncations, seed
        )

    def _array(self, name: str, values: Any) -> np.ndarray:
        if isinstance(values[0], str) and values[0].lower().endswith(_IMAGE_ENDINGS):
            return np.stack([*map(self._image, values)])
        if isinstance(values[0], str):
            self._texts.add(name)
            return np.stack([*map(Utf8().encode, values)])
        return _numbers([*map(np.asarray, values)] if isinstance(values, list) else values, "obs")

    def _image(self, name: str) -> np.ndarray:
        with Image.open(self._folder / name) as image:
            return np.asarray(image.convert("RGB") if image.mode == "P" else image)


def _numbers(values: Any, column: str) -> np.ndarray:
    try:
        array = np.array(values)
        if array.dtype.kind in "biuf":
            return array
    except ValueError:
        pass
    raise ValueError(f"`{column}` must hold numbers, equally many in each row")


def rows_of(source: Episodes) -> Iterator[dict[str, Any]]:
    space = source.description.observation_space
    seeded = source[0].seed is not None
    for episode in source:
        seed = {SEED: None if episode.seed is None else str(episode.seed)} if seeded else {}
        seen = {
            name: [*map(text_of, rows)] if isinstance(space[name], Utf8) else rows.tolist()
            for name, rows in episode.observations.items()
        }
        pairs = zip(episode.actions.tolist(), episode.rewards.tolist(), strict=True)
        for t, (action, reward) in enumerate(pairs):
            observation = {name: rows[t] for name, rows in seen.items()}
            observation = observation if "0" in observation else nested(observation)
            yield dict(zip(COLUMNS, (observation, action, reward, t == 0), strict=True)) | seed
