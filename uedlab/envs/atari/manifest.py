"""The Atari domain's ids and presets. Importing this is cheap."""

from uedlab.envs.gymnasium_ids.manifest import GymnasiumSettings
from uedlab.envs.manifest import Manifest, built_in_presets

MANIFEST = Manifest(
    name="atari",
    env_ids=("ALE/Pong-v5",),
    id_prefix="ALE/",
    domain="uedlab.envs.atari.domain:AtariDomain",
    settings=GymnasiumSettings,
    networks={"nature": "uedlab.envs.atari.networks:NatureCNN"},
    presets=built_in_presets("atari"),
    recommended={"dr": "atari_a2c"},
    metric="return",
)
