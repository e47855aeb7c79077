"""Steps of several frames, with shaping or a sparse goal, and the observation."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.envs.domains.carracing import raster
from uedlab.envs.domains.carracing.curves import GOAL
from uedlab.envs.domains.carracing.manifest import CarSettings
from uedlab.envs.domains.carracing.race import Race
from uedlab.envs.domains.carracing.track import make_track
from uedlab.envs.simulators import Simulator

_CROP = (slice(0, 84), slice(6, 90))
_GREY = (raster.PALETTE @ [0.299, 0.587, 0.114]).round().astype(np.uint8)[:, None]
_TOO_GREEN = 185
_GREEN_PENALTY = 0.05
_PATIENCE = 100
_NO_PROGRESS = -0.1 + 1e-9
_OFF_FIELD_REWARD = -100.0
# Gymnasium's share of the tiles for a lap, which forgives a cut corner.
_NEARLY_A_LAP = 0.95


@dataclass(frozen=True)
class Rules:
    options: CarSettings
    max_frames: int
    # Tests keep the run's observations and actions, but pay the plain score.
    training: bool = True
    frame_clip: float | None = None


class CarSimulator(Simulator):
    action_space = spaces.Box(np.array([-1, 0, 0], np.float32), np.ones(3, np.float32))
    race: Race

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._options = rules.options
        self._shapes = rules.training and rules.options.shapes_rewards
        self._palette = _GREY if rules.options.grayscale else raster.PALETTE
        side = 84 if rules.options.crop_frame else raster.SIDE
        image = spaces.Box(0, 255, (self._palette.shape[1], side, side), np.uint8)
        self.observation_space = spaces.Dict(image=image)

    def reset(self, level: np.ndarray) -> Mapping[str, Any]:
        self.close()
        self._sparse = self._rules.training and self._options.sparse_rewards and level.ndim == 1
        goal = int(level[GOAL]) if self._sparse else -1
        self.race = Race(make_track(level), goal, self._options.num_goal_bins)
        self._recent = deque([0.0] * _PATIENCE, _PATIENCE)
        self._withheld = 0.0
        return self._observe()

    def step(self, action: np.ndarray) -> tuple[Mapping[str, Any], float, bool, bool]:
        controls = np.clip(action, self.action_space.low, self.action_space.high).tolist()
        total = 0.0
        for _ in range(self._options.num_action_repeat):
            reward, terminated, truncated = self._frame(controls)
            total += reward
            if terminated or truncated:
                break
        return self._observe(), total, terminated, truncated

    def _frame(self, controls: list[float]) -> tuple[float, bool, bool]:
        race = self.race
        rules = self._rules
        reward = race.frame(*controls)
        terminated = race.lap_done
        truncated = race.frames >= rules.max_frames
        if race.off_field:
            reward = _OFF_FIELD_REWARD
            terminated = True
        if self._sparse:
            self._withheld += reward
            reward = self._withheld if race.contacts.reached_goal else 0.0
            terminated |= race.contacts.reached_goal
        if rules.training and rules.frame_clip:
            reward = max(-rules.frame_clip, min(reward, rules.frame_clip))
        if self._shapes:
            reward += self._options.end_bonus * (terminated or truncated)
            if not race.road_in_view and raster.mean_green(self._view()) > _TOO_GREEN:
                reward -= _GREEN_PENALTY
            self._recent.append(reward)
            terminated |= sum(self._recent) / _PATIENCE <= _NO_PROGRESS
        return reward, terminated, truncated

    def verdict(self) -> float:
        """Whether it has reached its goal, or else touched nearly every tile."""
        contacts = self.race.contacts
        if self._sparse:
            return float(contacts.reached_goal)
        return float(contacts.visited >= _NEARLY_A_LAP * len(self.race.track.nodes))

    def _view(self) -> np.ndarray:
        return self.race.view(show_score=not self._options.sparse_rewards)

    def _observe(self) -> dict[str, np.ndarray]:
        view = self._view()[_CROP] if self._options.crop_frame else self._view()
        return {"image": raster.coloured(view, self._palette)}

    def render(self) -> np.ndarray:
        return raster.PALETTE[self._view()].repeat(3, axis=0).repeat(3, axis=1)

    def close(self) -> None:
        race = vars(self).pop("race", None)
        if race:
            race.close()
