"""Value targets."""

import numpy as np

# How an episode ends at a step.
RUNNING, TERMINATED, TIME_LIMIT, CUT_OFF = range(4)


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
    goes_on, values = ends == RUNNING, values.astype(float)
    following = np.where(goes_on, np.roll(values, -1, axis=0), final_values * (ends != TERMINATED))
    advantages, decays = rewards + gamma * following - values, gamma * gae_lambda * goes_on
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += decays[t] * advantages[t + 1]
    return (advantages + values).astype(np.float32)
