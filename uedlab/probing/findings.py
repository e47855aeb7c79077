"""What a probe has found, as its parts hand it on."""

from dataclasses import dataclass, field

import numpy as np

from uedlab.envs.vector import Levels
from uedlab.probing.failures import Failure
from uedlab.probing.maps import Box

# With fewer failures or successes than this, the returns say more.
_FEWEST_MAPPED = 5


@dataclass
class Findings:
    """One episode on each random level, and what a probe makes of them."""

    levels: Levels
    returns: np.ndarray
    failed: np.ndarray
    # The ranges or level metrics that vary, by name.
    columns: dict[str, np.ndarray]
    # How many episodes there would have been, given the time.
    planned: int = 0
    rate: tuple[float, float, float] | None = None
    importance: dict[str, float] = field(default_factory=dict)
    box: Box | None = None
    # The map, as a PNG.
    picture: bytes | None = None
    shown: list[Failure] = field(default_factory=list)

    @property
    def maps_failures(self) -> bool:
        """Whether the map is of failures, and not of returns."""
        fewest = min((self.failed == 1).sum(), (self.failed == 0).sum())
        return bool(fewest >= _FEWEST_MAPPED or (fewest and not self.returns.var()))

    @property
    def scores(self) -> np.ndarray:
        """(episodes,) what the map is of."""
        return self.failed if self.maps_failures else self.returns

    @property
    def measure(self) -> str:
        """The name of the scores' mean."""
        return "Failure rate" if self.maps_failures else "Return"

    @property
    def safe_ranges(self) -> dict[str, tuple[float, float]]:
        """The box's ranges if it was shown to be safe, and otherwise none."""
        return self.box.ranges if self.box and self.box.is_safe else {}
