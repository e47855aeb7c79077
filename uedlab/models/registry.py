"""Networks by name, for any domain. A domain's own are in its manifest."""

from typing import Any

from uedlab.util.registry import Registry

# Values are `Network` subclasses, or "module:Class" strings that are imported on first use.
networks: Registry[Any] = Registry("network", "uedlab.networks")
networks.register("mlp", "uedlab.models.mlp:MLP")
networks.register("general", "uedlab.models.general:General")
networks.register("towers", "uedlab.models.towers:Towers")
networks.register("fitted_towers", "uedlab.models.towers:FittedTowers")
networks.mark_built_in()
