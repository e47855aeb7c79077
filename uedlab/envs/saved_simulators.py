"""Snapshots of simulators, by a copy of each or else by playing its actions again."""

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from uedlab.envs.random_play import random_actions
from uedlab.envs.vector import Levels, Snapshots, Step, VectorEnv
from uedlab.util.errors import SimulatorFailed

CHECKED_STEPS = 24


def padded(records: Sequence[Any], size: int) -> Snapshots:
    """Pack Python objects into (n, size) rows, which are never written to a file."""
    rows = np.zeros((len(records), size), np.uint8)
    for row, record in zip(rows, records, strict=True):
        data = np.frombuffer(pickle.dumps(record), np.uint8)
        if len(data) > size:
            raise SimulatorFailed(f"an episode has outgrown the {size:,} bytes of a snapshot.")
        row[: len(data)] = data
    return rows


def unpadded(snapshots: Snapshots) -> list[Any]:
    """Undo `padded`."""
    return [pickle.loads(row) for row in np.ascontiguousarray(snapshots)]


def plays_on_alike(env: VectorEnv, levels: Levels, length: int = CHECKED_STEPS) -> bool:
    """Check an env's snapshots, after random play has changed all that they could share.

    Args:
        env: An env of two lanes.
        levels: (2, ...) different levels.
        length: How many steps to compare.

    Returns:
        Whether a saved episode goes on as the original did, in its own lane and in another.
    """
    rng = np.random.default_rng(0)
    steps = 0
    try:
        # An episode that ends at once shows nothing, so short ones are many.
        while steps < length:
            actions = random_actions(env.action_space, length, rng)[:, None].repeat(2, 1)
            env.reset(np.arange(2), levels)
            original = _steps_of_first_lane(env, actions)
            steps += len(original)
            if not _second_half_is_alike(env, levels, actions, original):
                return False
    except SimulatorFailed:
        return False
    return True


def _second_half_is_alike(
    env: VectorEnv, levels: Levels, actions: np.ndarray, original: list[Step]
) -> bool:
    lanes = np.arange(2)
    half = len(original) // 2
    env.reset(lanes, levels)
    _steps_of_first_lane(env, actions[:half])
    snapshots = env.snapshot(lanes[:1]).repeat(2, axis=0)

    # Whatever a snapshot misses is then further on in one lane, and at its start in the other.
    _steps_of_first_lane(env, actions[::-1][:half])
    env.reset(lanes[1:], levels[1:])
    env.restore(lanes, snapshots)
    for action, expected in zip(actions[half:], original[half:], strict=False):
        pairs = zip(_arrays(env.step(action)), _arrays(expected), strict=True)
        if not all((rows == expected_rows[0]).all() for rows, expected_rows in pairs):
            return False
    return True


def _steps_of_first_lane(env: VectorEnv, actions: np.ndarray) -> list[Step]:
    """Play until that lane's episode ends."""
    steps = []
    for action in actions:
        steps.append(env.step(action))
        if steps[-1].done[0]:
            break
    return steps


def _arrays(step: Step) -> list[np.ndarray]:
    return [*step.observations.values(), step.rewards, step.terminated, step.truncated]
