"""What resolving settings needs to know of a domain and of a method, as plain records."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class DomainFacts:
    """What one inspection of a domain has found.

    Attributes:
        name: The name in its manifest.
        defaults: Its values for the settings that nothing else sets, such as the network and
            the measured `step_seconds`.
        has_own_networks: Whether it brings networks of its own.
        is_dense: Whether rewards come before an episode's end.
        is_slow: Whether a step costs more than learning from it.
        has_only_seeds: Whether its levels are only seeds, and the scout can run on them.
        runnable_methods: Those of its recipe's methods that it can run, in the recipe's order.
        recipe_presets: The names of its presets that are just a recipe with one of its methods.
    """

    name: str
    defaults: Mapping[str, Any] = field(default_factory=dict)
    has_own_networks: bool = False
    is_dense: bool = False
    is_slow: bool = False
    has_only_seeds: bool = False
    runnable_methods: tuple[str, ...] = ()
    recipe_presets: Collection[str] = ()


@dataclass(frozen=True)
class MethodFacts:
    """What a method has registered.

    Attributes:
        name: Its name.
        defaults: By name, the table of defaults of each method that it is like, and last its own.
        can_carry: Whether it works with `--carry_episodes`.
        whole_lane_scores: The scores with which it cannot carry episodes all the same.
    """

    name: str
    defaults: Mapping[str, Mapping[str, Any]]
    can_carry: bool = False
    whole_lane_scores: Collection[str] = ()
