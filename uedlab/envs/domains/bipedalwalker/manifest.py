"""The walker domain's ids, suites and presets. Importing this is cheap."""

from pathlib import Path
from typing import Literal

from uedlab.config.recipes import built_in_presets, built_in_recipes
from uedlab.envs.domains.bipedalwalker.ids import TASKS
from uedlab.envs.manifest import ACCEL_PAPER, Manifest, WorstCaseSet, references
from uedlab.util.sections import Section, setting

_SOLVED = {
    "bipedal_accel": (0.655, 0.667, 0.577, 0.562, 0.563, 0.638, 0.548, 0.602, 0.47, 0.382),
    "bipedal_dr": (0.18, 0.188, 0.108, 0.157, 0.167, 0.168, 0.098, 0.087, 0.153, 0.18),
    "bipedal_robust_plr": (0.232, 0.197, 0.175, 0.198, 0.225, 0.283, 0.328, 0.282, 0.22, 0.335),
}
_RETURNS = {
    "bipedal_accel": (214.7, 220.4, 199.1, 188.6, 192.3, 220.1, 183.6, 204.6, 158.0, 137.5),
    "bipedal_dr": (64.9, 77.6, 48.3, 59.0, 59.6, 60.8, 44.1, 37.7, 60.1, 76.9),
    "bipedal_robust_plr": (106.0, 87.1, 68.4, 94.1, 102.0, 103.1, 127.8, 115.6, 97.8, 131.5),
}
REFERENCES = [
    *references(_SOLVED, "bipedal", ACCEL_PAPER, "20,000 updates"),
    *references(_RETURNS, "bipedal", ACCEL_PAPER, "20,000 updates", "return"),
]
_STOCK = ("BipedalWalker-v3", "BipedalWalkerHardcore-v3")
_MEDIUM = ("Stairs", "PitGap", "StumpHeight", "Roughness")
_NETWORKS = {"towers": "uedlab.models.towers:Towers"}


class WalkerSettings(Section):
    """BipedalWalker"""

    training_only = ("physics", "max_stall_steps")

    physics: Literal["box2d", "batched"] = setting(
        "box2d",
        "What training runs on. batched is our own, far faster solver. Tests always use Box2D.",
    )
    max_stall_steps: int | None = setting(
        None,
        "In training, truncate an episode whose return has had no new high for this many steps.",
        ge=1,
    )


MANIFEST = Manifest(
    name="bipedalwalker",
    env_ids=tuple(TASKS),
    domain="uedlab.envs.domains.bipedalwalker.domain:WalkerDomain",
    settings=WalkerSettings,
    networks={
        **_NETWORKS,
        "wide": "uedlab.envs.domains.bipedalwalker.networks:WideTowers",
        "deep": "uedlab.envs.domains.bipedalwalker.networks:DeepTowers",
    },
    teacher_networks=_NETWORKS,
    suites={
        "bipedal": (*_STOCK, *(f"BipedalWalker-Med-{name}-v0" for name in _MEDIUM)),
        "poetrose": tuple(env_id for env_id in TASKS if "Rose" in env_id),
    },
    eval_env_ids=_STOCK[:1],
    test_env_ids=_STOCK[:1],
    recipes=built_in_recipes("walker"),
    presets=built_in_presets("walker_", "bipedal_"),
    references=REFERENCES,
    worst_case=WorstCaseSet("BipedalWalker-Adversarial-v0", 1000, by_return=True),
    best_return=300,
    pretrained={"walker": Path(__file__).parent / "pretrained-walker"},
)
