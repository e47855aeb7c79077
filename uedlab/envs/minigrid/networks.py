"""A student that reads MiniGrid's cells."""

from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from uedlab.config.sections import Settings
from uedlab.models.inputs import Utf8
from uedlab.models.mlp import MLP, flat_size, flat_tensors
from uedlab.models.network import Inputs
from uedlab.util.errors import UserError

# How many kinds, colours and states there is room for. Higher codes read as the last.
_CODES = (12, 6, 4)
# A mission is the set of its runs of 4 and of 8 bytes, which span words, hashed to this many bits.
_MISSION_BITS, _MISSION_BYTES, _RUNS = 251, 64, (4, 8)


def is_cells(space: spaces.Space) -> bool:
    """Whether a part of an observation has the shape of MiniGrid's grid of codes."""
    shape = space.shape or ()
    return space.dtype == np.uint8 and len(shape) >= 3 and shape[-1] == 3


class CellStudent(MLP):
    """Each cell's kind, colour and state one-hot, with the mission and any other observations."""

    trunk_width = 96

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        parts = observation_space.items()
        self._grids = [name for name, part in parts if is_cells(part)]
        self._texts = [name for name, part in parts if isinstance(part, Utf8)]
        self._rest = {name: part for name, part in parts if name not in self._grids + self._texts}
        if not self._grids:
            raise UserError("--network cells needs MiniGrid's observation, a grid of three codes.")
        super().__init__(observation_space, action_space, settings)
        self.rnn.spread_time_scales()

    def feature_size(self) -> int:
        cells = flat_size({name: self.observation_space[name] for name in self._grids}) // 3
        return cells * sum(_CODES) + _MISSION_BITS * len(self._texts) + flat_size(self._rest)

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        tensors = {name: torch.tensor(np.asarray(part)) for name, part in observations.items()}
        return {name: part.numpy() for name, part in self.prepare_tensors(tensors).items()}

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        parts = [_planes(observations[name]) for name in self._grids]
        parts += [_mission_bits(observations[name]) for name in self._texts]
        parts += [flat_tensors(self._rest, observations)] if self._rest else []
        return {"features": torch.cat(parts, dim=1)}


def _planes(grids: Tensor) -> Tensor:
    codes = grids.flatten(1, -2)
    planes = [
        codes[..., index, None].clamp(max=count - 1) == torch.arange(count, dtype=torch.uint8)
        for index, count in enumerate(_CODES)
    ]
    return torch.cat(planes, dim=2).flatten(1).float()


def _mission_bits(texts: Tensor) -> Tensor:
    text = functional.pad(texts[:, :_MISSION_BYTES].long(), (0, max(_RUNS)))
    hashes, found = torch.zeros_like(text[:, : -max(_RUNS)]), []
    for offset in range(max(_RUNS)):
        hashes = hashes * 31 + text[:, offset : offset + hashes.shape[1]]
        found += [hashes % _MISSION_BITS] * (offset + 1 in _RUNS)
    places = torch.cat(found, dim=1)
    bits = places.new_zeros(places.shape[0], _MISSION_BITS, dtype=torch.float32)
    return bits.scatter(1, places, torch.ones_like(places, dtype=torch.float32))
