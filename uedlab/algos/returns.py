"""Value targets."""

import numpy as np

from uedlab.util.jit import jit

# How an episode ends at a step.
RUNNING, TERMINATED, TIME_LIMIT, CUT_OFF = range(4)


@jit
def value_targets(
    rewards: np.ndarray,
    values: np.ndarray,
    ends: np.ndarray,
    final_values: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE's targets; with `gae_lambda` 1 they are discounted returns. Arrays are (T, N).

    Every lane ends at the last step. Where an episode ends by time limit or cut-off,
    `final_values` stands for what would have followed: zero turns bootstrapping off.
    """
    steps, lanes = rewards.shape
    targets = np.empty((steps, lanes), np.float32)
    for lane in range(lanes):
        advantage = following = 0.0
        for t in range(steps - 1, -1, -1):
            if ends[t, lane] != RUNNING:
                advantage = 0.0
                following = 0.0 if ends[t, lane] == TERMINATED else final_values[t, lane]
            td_error = rewards[t, lane] + gamma * following - values[t, lane]
            advantage = td_error + gamma * gae_lambda * advantage
            following = values[t, lane]
            targets[t, lane] = advantage + following
    return targets
