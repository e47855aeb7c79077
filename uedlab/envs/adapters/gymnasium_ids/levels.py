"""What Gymnasium's single envs and its vector envs have in common."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from uedlab.envs.adapters.gymnasium_ids.arguments import DictArguments
from uedlab.envs.adapters.gymnasium_ids.manifest import GymnasiumSettings
from uedlab.envs.adapters.gymnasium_ids.preflight import try_out
from uedlab.envs.ranges.domain import RangeDomain
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings


class GymnasiumLevels(RangeDomain):
    """A level is the values of its `--level_ranges`, and then the seed for `reset`."""

    options: GymnasiumSettings
    arguments: DictArguments
    is_slow = True
    hints: ClassVar[Mapping[str, str]] = {
        **RangeDomain.hints,
        "restore": "A Gymnasium env can if a copy of it, or a replay of its actions, plays on "
        "exactly as the original does. A vector env cannot.",
    }
    # Why its wrappers cannot be used, if they cannot: in tests, and in training.
    _normalisers: Sequence[str | None] = (None, None)

    def __init__(self, env_id: str, settings: Settings) -> None:
        super().__init__(env_id, settings, GymnasiumSettings.for_id(env_id, settings))
        self.allows_hidden_state = settings.of(GymnasiumSettings).allow_hidden_state

    def try_ranges(self) -> None:
        try_out(self)

    def _refuse_normalisers(self, rewards_too: bool) -> None:
        problem = self._normalisers[rewards_too]
        if problem and not self.allows_hidden_state:
            raise UserError(f"{self.env_id}: {problem}")

    def suitable_network(self) -> str:
        """The name of the default network for this environment's spaces."""
        return "general"

    def suitable_values(self) -> dict[str, Any]:
        """For `Manifest.choose_values`."""
        return {}

    def suitable_recipe(self) -> str:
        """For `Manifest.choose_recipe`."""
        return "general"
