"""From facts, a recipe, a preset and the flags to a run's settings. It builds and plays nothing.

There are five layers, and each overrides those before it:

1. the defaults: each section's, then the domain's;
2. the recipe, with the method's defaults (`starting_point.py`);
3. a preset;
4. the config file;
5. the flags.

For a run that is resumed, its stored settings take the place of the first three. A layer may come
in several parts, such as a recipe's student and its levels, and `--explain` names the part.
"""

import math
from collections.abc import Sequence

from uedlab.config.facts import DomainFacts, MethodFacts
from uedlab.config.layers import Layer, Request, defaults_of
from uedlab.config.recipes import Recipe
from uedlab.config.starting_point import starting_point
from uedlab.util.sections import Sections, Values, build

# The name of the layer that fits the minibatches to the lanes, of which the user is told.
LANE_COUNT = "the choice of a lane count"


def resolved_layers(
    request: Request,
    domain: DomainFacts,
    method: MethodFacts,
    recipe: Recipe | None,
    sections: Sections,
) -> list[Layer]:
    """Decide a run's settings.

    Args:
        request: The preset, the config file and the flags.
        domain: What is known of the domain.
        method: What is known of the run's method.
        recipe: The domain's recipe. A paper's preset and a command of dcd's have none.
        sections: Every section of flags.

    Returns:
        The layers, weakest first. `values_of` merges them.
    """
    layers = starting_point(request, domain, method, recipe, sections)
    layers += request.layers
    values = Layer.merged(layers)
    # The domain's defaults come last only so that they also replace an explicit None.
    unset = {name: value for name, value in domain.defaults.items() if values.get(name) is None}
    layers.append(Layer(f"the domain {domain.name}", unset))
    return layers + _fitted_minibatches(request.users_values, defaults_of(sections) | values)


def values_of(layers: Sequence[Layer], sections: Sections) -> Values:
    """Every setting's checked value. Of sections that share a name, the first gives its default."""
    values = Layer.merged(layers)
    for section in sections:
        values = build(section, values).model_dump() | values
    return dict(sorted(values.items()))


def _fitted_minibatches(asked: Values, values: Values) -> list[Layer]:
    """The number of minibatches gives way to the user's number of lanes."""
    if "num_processes" not in asked or "num_mini_batch" in asked or values["algo"] == "a2c":
        return []
    minibatches = math.gcd(values["num_processes"], values["num_mini_batch"])
    if minibatches == values["num_mini_batch"]:
        return []
    return [Layer(LANE_COUNT, {"num_mini_batch": minibatches})]
