"""Demonstrations as a PyTorch dataset."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch.utils.data import Dataset

from uedlab.demos.episodes import Demonstration
from uedlab.demos.formats import open_dataset
from uedlab.envs.nesting import BARE
from uedlab.util.errors import UserError, unknown

_CACHE_BYTES = 256 * 2**20


class DemonstrationDataset(Dataset[Any]):
    """A torch dataset whose items are (observation, action, next observation).

    Episodes are read on demand, and the last 256 MB of them are kept.

    Args:
        source: Whatever `open_dataset` takes.
        part: Which episodes: the first `num_train`, or the rest.
        num_train: How many episodes are for training; by default all.
        transform: Applied to each observation, which is a tensor or a dict of them.
        whole_episodes: Whether an item is an episode, with a first axis over its steps.
        split: The split of a Hugging Face dataset.

    Attributes:
        mean_return: The mean return of its episodes.
    """

    def __init__(
        self,
        source: Any,
        part: Literal["train", "eval"] = "train",
        num_train: int | None = None,
        *,
        transform: Callable[[Any], Any] | None = None,
        whole_episodes: bool = False,
        split: str = "train",
    ) -> None:
        self.episodes = open_dataset(source, split)
        if part not in ("train", "eval"):
            raise unknown("part", part, ("train", "eval"))
        every = range(len(self.episodes))
        cut = len(every) if num_train is None else num_train
        self.indices = every[:cut] if part == "train" else every[cut:]
        if not (self.indices and 0 <= cut <= len(every)):
            raise UserError(f"with num_train {cut}, {len(every)} episodes leave no {part} part.")
        self.mean_return = float(self.episodes.returns[self.indices].mean())
        self._transform = transform
        self._whole = whole_episodes
        self._cache: dict[int, Demonstration] = {}
        self._cached_bytes = 0
        first = self._episode(0)
        pairs = self.episodes.lengths[self.indices] - (first.num_observations == len(first))
        self._firsts = np.concatenate([[0], pairs.cumsum()])

    def __len__(self) -> int:
        return len(self.indices) if self._whole else int(self._firsts[-1])

    def __getitem__(self, index: int) -> tuple[Any, torch.Tensor, Any]:
        index = range(len(self))[index]
        if self._whole:
            episode = self._episode(index)
            seen = [self._observation(episode, t) for t in range(episode.num_observations)]
            stacked = torch.utils.data.default_collate(seen)
            before, after = (_rows(stacked, rows) for rows in (slice(-1), slice(1, None)))
            return before, torch.tensor(episode.actions[: len(seen) - 1]), after
        place = int(np.searchsorted(self._firsts, index, "right")) - 1
        episode = self._episode(place)
        t = index - self._firsts[place]
        action = torch.tensor(episode.actions[t])
        return self._observation(episode, t), action, self._observation(episode, t + 1)

    def _observation(self, episode: Demonstration, t: int) -> Any:
        parts = {name: torch.tensor(rows[t]) for name, rows in episode.observations.items()}
        observation = parts[BARE] if list(parts) == [BARE] else parts
        return self._transform(observation) if self._transform else observation

    def _episode(self, place: int) -> Demonstration:
        if place not in self._cache:
            while self._cached_bytes > _CACHE_BYTES:
                self._cached_bytes -= _size(self._cache.pop(next(iter(self._cache))))
            self._cache[place] = episode = self.episodes[self.indices[place]]
            episode.frames = None
            episode.extras = {}
            self._cached_bytes += _size(episode)
        return self._cache[place]


def _rows(tensors: Any, rows: slice) -> Any:
    if isinstance(tensors, dict):
        return {name: tensor[rows] for name, tensor in tensors.items()}
    return tensors[rows]


def _size(episode: Demonstration) -> int:
    return sum(rows.nbytes for rows in (*episode.observations.values(), episode.actions))
