"""A student that reads MiniGrid's cells."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from uedlab.arguments import NetworkSettings
from uedlab.models.inputs import Utf8, read_codes
from uedlab.models.mlp import MLP, flat_features, flat_size, flat_tensors
from uedlab.models.network import Inputs
from uedlab.util.errors import UserError
from uedlab.util.jit import jit
from uedlab.util.sections import Settings

# How many kinds, colours and states have a plane each. A higher code is a pattern over all planes.
_CODES = (12, 6, 4)
# A mission is the set of its runs of 4 and of 8 bytes, which span words, hashed to this many bits.
_MISSION_BITS = 251
_RUNS = (4, 8)
# Beyond these first bytes the bits would fill up. All runs also leave a trace that has their place.
_MISSION_BYTES = 64
_TRACE = 0.125


def is_cells(space: spaces.Space) -> bool:
    """Whether a part of an observation has the shape of MiniGrid's grid of codes."""
    shape = space.shape or ()
    return space.dtype == np.uint8 and len(shape) >= 3 and shape[-1] == 3


class CellStudent(MLP):
    """Each cell's kind, colour and state one-hot, with the mission and any other observations."""

    trunk_width = 96
    # False in a stored student that learned without the patterns and the traces.
    _reads_all = True

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        listed = read_codes(settings.of(NetworkSettings).coded_observations, observation_space)
        parts = [(name, part) for name, part in observation_space.items() if listed.get(name) != []]
        self._grids = [name for name, part in parts if is_cells(part)]
        self._texts = [name for name, part in parts if isinstance(part, Utf8)]
        self._rest = {name: part for name, part in parts if name not in self._grids + self._texts}
        if not self._grids:
            raise UserError("--network cells needs MiniGrid's observation, a grid of three codes.")
        super().__init__(observation_space, action_space, settings)
        self.rnn.spread_time_scales()

    def get_extra_state(self) -> Tensor:
        return torch.tensor(float(self._reads_all))

    def set_extra_state(self, state: Tensor) -> None:
        self._reads_all = bool(state)

    def feature_size(self) -> int:
        cells = flat_size({name: self.observation_space[name] for name in self._grids}) // 3
        return cells * sum(_CODES) + _MISSION_BITS * len(self._texts) + flat_size(self._rest)

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """The features are bytes, which are quicker, unless a part needs floats."""
        parts = [self._cell_features(observations[name]) for name in self._grids]
        for name in self._texts:
            texts = np.asarray(observations[name], np.uint8)
            parts.append(np.stack([_bits_of(text.tobytes(), self._reads_all) for text in texts]))
        if self._rest:
            rest = flat_features(self._rest, observations)
            is_one_hot = not any(isinstance(part, spaces.Box) for part in self._rest.values())
            parts.append(rest.astype(np.uint8) if is_one_hot else rest)
        return {"features": np.concatenate(parts, axis=1)}

    def _cell_features(self, grids: np.ndarray) -> np.ndarray:
        cells = np.ascontiguousarray(grids, np.uint8).reshape(-1, 3)
        planes = np.zeros((len(cells), sum(_CODES)), np.uint8)
        if _set_planes(cells, planes):
            return planes.reshape(len(grids), -1)
        return _planes(torch.tensor(grids), self._reads_all).numpy()

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        parts = [_planes(observations[name], self._reads_all) for name in self._grids]
        parts += [_mission_bits(observations[name], self._reads_all) for name in self._texts]
        parts += [flat_tensors(self._rest, observations)] if self._rest else []
        return {"features": torch.cat(parts, dim=1)}


def _table(has_patterns: bool) -> Tensor:
    """(3 * 256, planes): what each kind, colour and state adds to its cell's planes."""
    signs = (
        np.random.RandomState(0).randint(2, size=(3, 256, sum(_CODES))) * 2 - 1
    )  # a fixed stream
    table = signs / sum(_CODES) ** 0.5
    first = 0
    for rows, count in zip(table, _CODES, strict=True):
        codes = np.arange(count if has_patterns else 256)
        rows[codes] = np.eye(sum(_CODES))[first + codes.clip(max=count - 1)]
        first += count
    return torch.tensor(table, dtype=torch.float32).flatten(0, 1)


_TABLES = _table(False), _table(True)


def _planes(grids: Tensor, has_patterns: bool) -> Tensor:
    codes = grids.flatten(1, -2).long()
    kinds, colours, states = (
        functional.embedding(codes[..., index] + 256 * index, _TABLES[has_patterns])
        for index in range(3)
    )
    return (kinds + colours + states).flatten(1)


@jit
def _set_planes(cells: np.ndarray, planes: np.ndarray) -> bool:
    """Do `_planes` for (cells, 3) codes. False if one of them has no plane of its own."""
    for cell in range(len(cells)):
        first = 0
        for channel in range(3):
            code = cells[cell, channel]
            if code >= _CODES[channel]:
                return False
            planes[cell, first + code] = 1
            first += _CODES[channel]
    return True


@lru_cache(4096)
def _bits_of(text: bytes, has_traces: bool) -> np.ndarray:
    """`_mission_bits` of one text. An episode shows the same one at every step."""
    return _mission_bits(torch.tensor([list(text)], dtype=torch.uint8), has_traces)[0].numpy()


def _mission_bits(texts: Tensor, has_traces: bool) -> Tensor:
    places = torch.cat(_hashed_runs(texts[:, :_MISSION_BYTES]), dim=1) % _MISSION_BITS
    bits = places.new_zeros(places.shape[0], _MISSION_BITS, dtype=torch.float32)
    bits = bits.scatter(1, places, torch.ones_like(places, dtype=torch.float32))
    if not has_traces:
        return bits
    hashes = _hashed_runs(texts, _RUNS[:1])[0] + 97 * torch.arange(texts.shape[1])
    signs = (hashes // _MISSION_BITS % 2 * 2 - 1) * (texts > 0)
    return bits.scatter_add(1, hashes % _MISSION_BITS, _TRACE * signs.float())


def _hashed_runs(texts: Tensor, lengths: tuple[int, ...] = _RUNS) -> list[Tensor]:
    """For each length, the hash of the run that starts at each byte."""
    text = functional.pad(texts.long(), (0, max(lengths)))
    found = []
    hashes = torch.zeros_like(text[:, : texts.shape[1]])
    for offset in range(max(lengths)):
        hashes = hashes * 31 + text[:, offset : offset + texts.shape[1]]
        if offset + 1 in lengths:
            found.append(hashes)
    return found
