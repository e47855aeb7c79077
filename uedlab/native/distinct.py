"""Finding the equal rows of a batch."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from uedlab.util.jit import jit


def distinct_rows(tensors: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """The first row of each kind, and each row's kind. Rows are compared across all tensors."""
    parts = [
        tensor.reshape(len(tensor), -1).contiguous().numpy().view(np.uint8) for tensor in tensors
    ]
    padding = np.zeros((len(parts[0]), -sum(part.shape[1] for part in parts) % 8), np.uint8)
    rows = np.concatenate([*parts, padding], axis=1).view(np.uint64)
    firsts, kinds = np.empty((2, len(rows)), np.int64)
    count = _group(rows, np.full(2 * len(rows), -1), firsts, kinds)
    return torch.from_numpy(firsts[:count]), torch.from_numpy(kinds)


@jit
def _group(rows: np.ndarray, table: np.ndarray, firsts: np.ndarray, kinds: np.ndarray) -> int:
    """A hash table with linear probing: sorting the rows would cost more than it saves."""
    count = 0
    words = rows.shape[1]
    for index in range(len(rows)):
        mixed = np.uint64(0)
        for k in range(words):
            # No word waits for the one before it, so the loop is vectorised.
            word = rows[index, k] + np.uint64(k) * np.uint64(0x9E3779B97F4A7C15)
            word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
            mixed += word ^ word >> np.uint64(27)
        place = np.int64(mixed >> np.uint64(1)) % len(table)
        while table[place] >= 0:
            differences = np.uint64(0)
            for k in range(words):
                differences |= rows[firsts[table[place]], k] ^ rows[index, k]
            if not differences:
                break
            place = (place + 1) % len(table)
        if table[place] < 0:
            table[place] = count
            firsts[count] = index
            count += 1
        kinds[index] = table[place]
    return count
