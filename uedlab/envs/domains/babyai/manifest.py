"""The BabyAI domain's ids, settings and presets. Importing this is cheap."""

import re

from uedlab.config.recipes import built_in_recipes
from uedlab.envs.manifest import Manifest
from uedlab.util.sections import Section, setting

# An id may end in one of these, to test on held-out or on other levels' instructions.
HELD_OUT = "+held_out"
SHUFFLED = "+shuffled"


class InstructionSettings(Section):
    """BabyAI"""

    held_out_instructions: str | None = setting(
        None,
        "Comma list of phrases, such as 'red ball'. Instructions that hold one appear only in "
        f"<id>{HELD_OUT}.",
    )


def shortened(instruction: str) -> str:
    """The same meaning in fewer words, for the few instructions that would not fit."""
    return re.sub(r"\b(in|of|on|you|your|to)\b ?", "", instruction)


MANIFEST = Manifest(
    name="babyai",
    env_ids=("BabyAI-GoToLocal-v0", "BabyAI-GoToObj-v0"),
    id_prefix="BabyAI-",
    domain="uedlab.envs.domains.babyai.domain:BabyAIDomain",
    settings=InstructionSettings,
    networks={"gated_attention": "uedlab.envs.domains.babyai.networks:GatedAttention"},
    recipes=built_in_recipes("babyai"),
    tests_on_own_id=True,
    best_return=1,
    keys="left=0,right=1,up=2,p=3,d=4,space=5,return=6",
)
