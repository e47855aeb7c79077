"""The paths that the scout has found, and the states along them from which episodes start."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from uedlab.envs.vector import Levels, Snapshots
from uedlab.samplers.starts import Starts
from uedlab.scouting.search import Finding, Search

_MOST_PATHS = 300
_MOST_BYTES = 2**26
# A start lies a share u ** this of its path from the end, where u is uniform. The student learns
# backwards from the win, and the starts that it has mastered cost it few steps.
_NEARNESS = 2.0
# Some tasks have no sure way to win, so even a path that owes all to luck keeps some weight.
_LEAST_RELIABILITY = 0.05
# This share of starts begins with the path's own action, which a student may have ceased to try.
_LED_SHARE = 0.5


@dataclass
class Path:
    """A way through one level.

    Attributes:
        level: The level.
        actions: (T, ...) the actions.
        states: (T, size) the snapshot before each of them.
        reliability: The share of tries, each with new luck, in which its last action wins.
    """

    level: np.ndarray
    actions: np.ndarray
    states: Snapshots
    reliability: float


class Paths:
    """The latest paths, as many as fit.

    Args:
        search: It plays a path again to get its states, which a checkpoint leaves out.
    """

    def __init__(self, search: Search) -> None:
        self._search = search
        self.paths: list[Path] = []
        self.mean_length = 0.0
        self._weights = np.empty(0)

    def __len__(self) -> int:
        return len(self.paths)

    def add(self, levels: Levels, findings: list[Finding], bar: float) -> None:
        """Keep paths that a search with this bar has just found."""
        paths = [finding.actions for finding in findings]
        states = self._search.states_along(levels, paths, bar)
        reliabilities = self._search.reliabilities(findings, states, bar)
        self._keep([*self.paths, *map(Path, levels, paths, states, reliabilities)])

    def clear(self) -> None:
        """Forget them all."""
        self._keep([])

    def draw(self, count: int, rng: np.random.Generator) -> Starts:
        """Pick the states for `count` episodes."""
        indices = self._weights.searchsorted(rng.random(count) * self._weights[-1])
        shares_left = rng.random(count) ** _NEARNESS
        levels = []
        states = []
        actions = []
        for index, share_left in zip(indices.tolist(), shares_left.tolist(), strict=True):
            path = self.paths[index]
            time = -1 - int(share_left * len(path.actions))
            levels.append(path.level)
            states.append(path.states[time])
            actions.append(path.actions[time])
        # Each rank draws luck for its own lanes only, and their `rng` must stay alike.
        luck = np.random.default_rng(rng.integers(2**63))
        is_led = rng.random(count) < _LED_SHARE
        return Starts(np.array(levels), np.array(states), luck, np.array(actions), is_led)

    def state_dict(self) -> dict[str, Any]:
        """Their levels and actions. Snapshots would be large, and would tie it to this release."""
        return {
            "levels": [path.level.copy() for path in self.paths],
            "actions": [path.actions.copy() for path in self.paths],
            "reliabilities": [path.reliability for path in self.paths],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        levels = state["levels"]
        actions = state["actions"]
        states = self._search.states_along(np.array(levels), actions) if levels else []
        self._keep([*map(Path, levels, actions, states, state["reliabilities"])])

    def _keep(self, paths: list[Path]) -> None:
        paths = paths[-_MOST_PATHS:]
        size = sum(path.states.nbytes for path in paths)
        while size > _MOST_BYTES and len(paths) > 1:
            size -= paths.pop(0).states.nbytes
        self.paths = paths
        self.mean_length = float(np.mean([len(path.actions) for path in paths])) if paths else 0.0
        weights = [len(path.actions) * max(path.reliability, _LEAST_RELIABILITY) for path in paths]
        self._weights = np.cumsum(weights)
