"""The Atari domain's ids and presets. Importing this is cheap."""

from uedlab.config.recipes import built_in_recipes
from uedlab.envs.adapters.gymnasium_ids.manifest import GymnasiumSettings
from uedlab.envs.manifest import Manifest

MANIFEST = Manifest(
    name="atari",
    env_ids=("ALE/Pong-v5",),
    id_prefix="ALE/",
    domain="uedlab.envs.domains.atari.domain:AtariDomain",
    settings=GymnasiumSettings,
    networks={"nature": "uedlab.envs.domains.atari.networks:NatureCNN"},
    recipes=built_in_recipes("atari"),
    metric="return",
)
