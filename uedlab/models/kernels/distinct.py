"""Finding the repeated rows of a batch, so that each is encoded once."""

from collections.abc import Iterable

import numpy as np
import torch
from numba import njit
from torch import Tensor

from uedlab.models.fusing import is_traced


def distinct_rows(tensors: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """The first row of each kind, and each row's kind. Rows are compared across all tensors."""
    if is_traced():  # later batches repeat other rows
        every = torch.arange(next(iter(tensors)).shape[0])
        return every, every
    parts = [tensor.reshape(len(tensor), -1).numpy().view(np.uint8) for tensor in tensors]
    padding = np.zeros((len(parts[0]), -sum(part.shape[1] for part in parts) % 8), np.uint8)
    firsts, kinds = _group(np.concatenate([*parts, padding], axis=1).view(np.uint64))
    return torch.from_numpy(firsts), torch.from_numpy(kinds)


@njit(cache=True)
def _group(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A hash table with linear probing: sorting the rows would cost more than it saves."""
    table = np.full(2 * len(rows), -1)
    firsts, kinds, count = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64), 0
    for index, row in enumerate(rows):
        mixed = np.uint64(0)
        for word in row:
            mixed = (mixed ^ word) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(32)
        place = np.int64(mixed >> np.uint64(1)) % len(table)
        while table[place] >= 0 and not _equal(rows[firsts[table[place]]], row):
            place = (place + 1) % len(table)
        if table[place] < 0:
            table[place], firsts[count], count = count, index, count + 1
        kinds[index] = table[place]
    return firsts[:count], kinds


@njit(cache=True, inline="always")
def _equal(one: np.ndarray, other: np.ndarray) -> bool:
    differences = np.uint64(0)
    for k in range(len(one)):
        differences |= one[k] ^ other[k]
    return differences == 0
