"""Wrappers for any vector env."""

from uedlab.envs.wrappers.frame_stack import FrameStack
from uedlab.envs.wrappers.monitor import Monitor
from uedlab.envs.wrappers.rewards import ClipRewards, NormalizeReturns
from uedlab.envs.wrappers.time_limit import StallLimit, TimeLimit
from uedlab.envs.wrappers.watch import Watch

__all__ = [
    "ClipRewards",
    "FrameStack",
    "Monitor",
    "NormalizeReturns",
    "StallLimit",
    "TimeLimit",
    "Watch",
]
