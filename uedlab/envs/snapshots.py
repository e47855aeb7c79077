"""Snapshots for an env that keeps its episodes in arrays with one row for each lane."""

from collections.abc import Sequence

import numpy as np

from uedlab.envs.vector import Snapshots


def packed(arrays: Sequence[np.ndarray], lanes: np.ndarray) -> Snapshots:
    """Join some lanes' rows of several arrays.

    Args:
        arrays: C-contiguous (all lanes, ...) arrays.
        lanes: (n,) the lanes' indices.

    Returns:
        (n, size) their bytes.
    """
    return np.concatenate([_bytes(array).take(lanes, axis=0) for array in arrays], axis=1)


def unpack(snapshots: Snapshots, arrays: Sequence[np.ndarray], lanes: np.ndarray) -> None:
    """Undo `packed`, in place.

    Args:
        snapshots: (n, size) what `packed` gave.
        arrays: Arrays like those that it was given, with any number of lanes.
        lanes: (n,) the lanes to overwrite.
    """
    start = 0
    for array in arrays:
        rows = _bytes(array)
        rows[lanes] = snapshots[:, start : start + rows.shape[1]]
        start += rows.shape[1]


def _bytes(array: np.ndarray) -> np.ndarray:
    return np.frombuffer(array, np.uint8).reshape(len(array), -1)
