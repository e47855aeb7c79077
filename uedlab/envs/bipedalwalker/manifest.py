"""The walker domain's ids, suites and presets. Importing this is cheap."""

from pathlib import Path
from typing import Literal

from uedlab.config.recipes import built_in_presets, built_in_recipes
from uedlab.config.sections import Section, setting
from uedlab.envs.bipedalwalker.ids import TASKS
from uedlab.envs.bipedalwalker.scores import REFERENCES
from uedlab.envs.manifest import Manifest, WorstCaseSet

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
    domain="uedlab.envs.bipedalwalker.domain:WalkerDomain",
    settings=WalkerSettings,
    networks={
        **_NETWORKS,
        "wide": "uedlab.envs.bipedalwalker.networks:WideTowers",
        "deep": "uedlab.envs.bipedalwalker.networks:DeepTowers",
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
