"""A new score: uedlab train --plugin examples/letdown_score.py --method accel
--level_replay_strategy letdown"""

import numpy as np

import uedlab


def letdown(seen: uedlab.Evidence) -> np.ndarray:
    """At each step, how far the outcome fell short of what the critic expected."""
    return np.maximum(seen.trace.values - seen.trace.targets, 0)


uedlab.register_score("letdown", letdown)
