"""Reading whole numbers that are codes, such as the kinds of a grid's cells, one-hot."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

# Codes from -256 to 255 are looked up in tables. The negative ones stand last, where NumPy finds
# them by their own value.
_SMALL = 256
_SMALL_CODES = np.concatenate([np.arange(_SMALL), np.arange(-_SMALL, 0)])
# In a table of bytes, this marks the row of a code that is not listed.
_UNLISTED = 255
_HASH_MODULUS = 2**31 - 1
# Beyond this size, the logarithms of neighbouring numbers round to the same float32.
_LARGEST_ORDERED = 2**16


class CodeReader(nn.Module):
    """Turns the observations of `--coded_observations` into one row of inputs.

    Each cell of a channel gets an input for every listed code but the first, which is the
    commonest and reads as all zeros. Any other whole number gets a pattern of its own over those
    same inputs, so that it is never taken for another.

    Args:
        codes: By name, the listed codes of each channel.
        space: The observations.

    Attributes:
        size: How many inputs it gives.
    """

    def __init__(self, codes: Mapping[str, Sequence[Sequence[int]]], space: spaces.Dict) -> None:
        super().__init__()
        self._channels = {name: [_Channel(listed) for listed in codes[name]] for name in codes}
        self._cells = {
            name: math.prod(space[name].shape or ()) // len(codes[name]) for name in codes
        }
        self.size = sum(
            self._cells[name] * channel.width
            for name, channels in self._channels.items()
            for channel in channels
        )
        # True in a stored student that learned to read codes modulo 256.
        self._wraps = False

    def get_extra_state(self) -> Tensor:
        return torch.tensor(float(self._wraps))

    def set_extra_state(self, state: Tensor) -> None:
        self._wraps = bool(state)

    def read(self, observations: Mapping[str, np.ndarray]) -> np.ndarray:
        """Read a batch of arrays.

        Args:
            observations: By name, (N, ...) arrays as the env gave them.

        Returns:
            (N, size) inputs. They are bytes, which are quicker to store and to read, unless a code
            that is not listed makes them float32.
        """
        columns = []
        for name, channels in self._channels.items():
            cells = observations[name].reshape(-1, self._cells[name], len(channels))
            for index, channel in enumerate(channels):
                codes = cells[..., index]
                if self._wraps:
                    rows = channel.wrapping_table.take(codes.astype(np.uint8), axis=0)
                else:
                    rows = channel.read(codes)
                columns.append(rows.reshape(len(cells), -1))
        return np.concatenate(columns, axis=1)

    def read_tensors(self, observations: Mapping[str, Tensor]) -> Tensor:
        """Do `read` in torch, for an export.

        Args:
            observations: By name, (N, ...) tensors as the env gave them.

        Returns:
            (N, size) float32 inputs.
        """
        columns = []
        for name, channels in self._channels.items():
            cells = observations[name].long().reshape(-1, self._cells[name], len(channels))
            for index, channel in enumerate(channels):
                codes = cells[..., index]
                if self._wraps:
                    rows = torch.tensor(channel.wrapping_table).float()[codes % 256]
                else:
                    rows = channel.read_tensor(codes)
                columns.append(rows.flatten(1))
        return torch.cat(columns, dim=1)


class _Channel:
    """Gives each code a row of `width` inputs."""

    def __init__(self, listed: Sequence[int]) -> None:
        self._listed = list(listed)
        self._is_flag = self._listed == [0, 1]
        self.width = max(len(listed) - 1, 1)
        self._floats = self.read_tensor(torch.from_numpy(_SMALL_CODES)).numpy()
        is_listed = np.isin(_SMALL_CODES, listed)
        self._bytes = np.where(is_listed[:, None], self._floats, _UNLISTED).astype(np.uint8)
        self.wrapping_table = _wrapping_table(listed, self.width)

    def read(self, codes: np.ndarray) -> np.ndarray:
        """For (...) codes, (..., width) inputs: bytes if all are listed, and else floats."""
        is_bytes = codes.dtype.kind in "biu" and codes.itemsize == 1
        if self._is_flag and is_bytes and codes.view(np.uint8).max() <= 1:
            return codes.view(np.uint8)[..., None]  # flags are their own inputs
        if codes.dtype.kind == "f":  # `Policy.act` passes on what its caller gave
            codes = codes.astype(np.int64)
        if codes.itemsize > 1 and not -_SMALL <= codes.min() <= codes.max() < _SMALL:
            distinct, places = np.unique(codes.astype(np.int64), return_inverse=True)
            table = self.read_tensor(torch.from_numpy(distinct)).numpy()
            return table.take(places.reshape(codes.shape), axis=0)
        codes = codes.astype(np.intp)
        rows = self._bytes.take(codes, axis=0)
        return self._floats.take(codes, axis=0) if rows.max() == _UNLISTED else rows

    def read_tensor(self, codes: Tensor) -> Tensor:
        """The rule itself, from which the tables are made."""
        codes = codes[..., None]
        matches = (codes == torch.tensor(self._listed)).float()
        is_listed = matches.sum(dim=-1, keepdim=True) > 0
        one_hot = matches[..., 1:] if len(self._listed) > 1 else matches * 0
        return torch.where(is_listed, one_hot, _patterns(codes, self.width))


def _patterns(codes: Tensor, width: int) -> Tensor:
    """For (..., 1) codes, (..., width) modest numbers that differ from code to code.

    The first grows with the code, which suits a count, and is never 0 or 1. The others are a hash.
    """
    multipliers = [pow(48271, 2 + column, _HASH_MODULUS) for column in range(width)]
    hashes = codes % _HASH_MODULUS * torch.tensor(multipliers) % _HASH_MODULUS
    noise = hashes.double() / _HASH_MODULUS * 2 - 1
    values = codes.double()
    sizes = 1.25 + (1 + values.abs()).log() / 4
    sizes = sizes + (values.abs() > _LARGEST_ORDERED) * noise[..., :1] / 4
    first = torch.where(codes < 0, -sizes, sizes)
    return torch.cat([first, noise[..., 1:] / math.sqrt(width)], dim=-1).float()


def _wrapping_table(listed: Sequence[int], width: int) -> np.ndarray:
    """The row of each byte in students of checkpoint format 4. It tells few other codes apart."""
    table = np.zeros((256, width), np.uint8)
    table[:, 0] = 2 + np.arange(256) % 32
    table[np.mod(listed, 256)] = np.eye(len(listed), width, -1)
    return table
