"""MiniGrid's benchmark. Its ids belong to the Gymnasium domain, whose other ids have none."""

from pathlib import Path

from uedlab.envs.adapters.gymnasium_ids.manifest import MANIFEST as GYMNASIUM
from uedlab.envs.manifest import Manifest

_HARD_TASKS = (
    "MultiRoom-N6-v0",
    "DoorKey-16x16-v0",
    "BlockedUnlockPickup-v0",
    "KeyCorridorS4R3-v0",
    "KeyCorridorS6R3-v0",
    "ObstructedMaze-2Dlhb-v1",
    "ObstructedMaze-Full-v1",
)

MANIFEST = Manifest(
    name="minigrid",
    env_ids=(),
    domain=GYMNASIUM.domain,
    suites={"minigrid_hard": [f"MiniGrid-{task}" for task in _HARD_TASKS]},
    pretrained={"minigrid": Path(__file__).parent / "pretrained-minigrid"},
)
