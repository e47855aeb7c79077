"""One CarRacing id behind the domain contract."""

import copy
import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from PIL import Image, ImageDraw

from uedlab.arguments import LevelSettings, RolloutSettings
from uedlab.envs.domain import Domain
from uedlab.envs.domains.carracing import curves, f1, raster
from uedlab.envs.domains.carracing.design import TrackDesignEnv
from uedlab.envs.domains.carracing.manifest import (
    BEZIER_ID,
    F1_IDS,
    F1_LIMITS,
    TRAINING_ID,
    VANILLA_ID,
    CarSettings,
)
from uedlab.envs.domains.carracing.simulator import CarSimulator, Rules
from uedlab.envs.domains.carracing.track import (
    centre_line,
    line_from_text,
    line_to_text,
    make_track,
)
from uedlab.envs.simulators import SimulatorEnv
from uedlab.envs.vector import Levels, VectorEnv
from uedlab.envs.wrappers import FrameStack
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

_USUAL_LIMIT = 1000
# dcd has no limit on this id, so that a parked car would never finish.
_LONG_LIMIT = 10_000
_PICTURE_SIDE = 320
# Gymnasium's threshold, for returns that come without a verdict.
_RETURN_OF_A_LAP = 900


class CarDomain(Domain):
    is_slow_to_test = True

    def __init__(self, env_id: str, settings: Settings) -> None:
        super().__init__(env_id, settings)
        self.options = settings.of(CarSettings)
        self._circuit = F1_IDS.get(env_id, "")
        self.dense_rewards = self.success_is_a_high_score = not self.options.sparse_rewards
        limit = F1_LIMITS.get(self._circuit, _LONG_LIMIT if env_id == BEZIER_ID else _USUAL_LIMIT)
        self.rules = Rules(self.options, limit, frame_clip=settings.of(RolloutSettings).clip_reward)
        direct = self.options.track_generator == "direct"
        direct |= settings.of(LevelSettings).use_reset_random_dr
        self._on_grid = env_id == TRAINING_ID and not direct

    def has(self, part: str) -> bool:
        if part in ("mutate", "make_design_env"):
            return self.env_id in (TRAINING_ID, BEZIER_ID)
        return super().has(part)

    @cached_property
    def _f1_line(self) -> np.ndarray | None:
        return f1.load(self._circuit)

    def missing_data(self) -> str | None:
        return f1.MISSING if self._circuit and self._f1_line is None else None

    def make_env(self, num_lanes: int) -> VectorEnv:
        make = partial(CarSimulator, self.rules)
        count = self.options.frame_stack
        env = SimulatorEnv(num_lanes, make, self.settings)
        return FrameStack(env, count, "image", axis=0) if count > 1 else env

    def make_design_env(self, num_lanes: int) -> TrackDesignEnv:
        return TrackDesignEnv(num_lanes, self.options)

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        if self._circuit:
            if self._f1_line is None:
                raise UserError(f"{self.env_id}: {f1.MISSING}.")
            return self._f1_line[None].repeat(count, axis=0)
        if self.env_id == VANILLA_ID:
            return rng.integers(2**32, size=(count, 1))
        size = self.options.num_control_points
        if self._on_grid:
            points = curves.cell_points(rng.integers(curves.GRID, size=(count, size, 2)))
        else:
            points = np.array([curves.spaced_points(size, rng) for _ in range(count)])
        levels = curves.levels_of(points)
        if self.options.sparse_rewards:
            levels[:, curves.GOAL] = rng.integers(1, self.options.num_goal_bins, count)
        return levels

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        return curves.nudged(levels, num_edits, rng)

    def solved(self, returns: np.ndarray) -> np.ndarray:
        bar = self.options.solved_above
        return returns > (_RETURN_OF_A_LAP if bar is None else bar)

    def judge_episodes(self, returns: np.ndarray, reported: np.ndarray | None = None) -> np.ndarray:
        """`--solved_above` outranks the lap."""
        return super().judge_episodes(
            returns, reported if self.options.solved_above is None else None
        )

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        each = [curves.curve_metrics(centre_line(level)) for level in levels]
        return {
            f"track_{name}": np.array([measures[name] for measures in each]) for name in each[0]
        }

    def picture(self, level: np.ndarray) -> np.ndarray:
        track = make_track(level)
        scale = _PICTURE_SIDE / 2 / (np.abs(track.tiles).max() + 5) * np.array([1, -1])
        colours = [tuple(colour) for colour in raster.PALETTE.tolist()]
        image = Image.new("RGB", (_PICTURE_SIDE,) * 2, colours[raster.GRASS])
        draw = ImageDraw.Draw(image)
        for corners in track.tiles * scale + _PICTURE_SIDE / 2:
            draw.polygon(corners.ravel().tolist(), colours[raster.ROAD])
        start = track.nodes[track.start] * scale + _PICTURE_SIDE / 2
        draw.ellipse([*(start - 4), *(start + 4)], colours[raster.HULL])
        return np.asarray(image)

    def to_text(self, level: np.ndarray) -> str:
        return line_to_text(level) if level.ndim == 2 else super().to_text(level)

    def from_text(self, text: str) -> np.ndarray:
        if self._circuit or not text.lstrip().startswith("["):
            return line_from_text(text)
        level = super().from_text(text)
        if len(level) == 1:
            valid = level[0] >= 0
        else:
            points = curves.control_points(level)
            valid = (
                len(points)
                and np.isfinite(level).all()
                and np.abs(points).max() <= curves.PLAYFIELD + 1e-6
            )
        if not valid:
            raise UserError(f"expected a seed, or control points from 0 to {curves.PLAYFIELD:.0f}.")
        return level

    def for_testing(self) -> "CarDomain":
        return self._with_rules(replace(self.rules, training=False))

    def rules_for(self, level: np.ndarray) -> "CarDomain":
        """One frame for each unit of a long track's length."""
        limit = max(_USUAL_LIMIT, math.ceil(curves.length_of(level)) if level.ndim == 2 else 0)
        return self._with_rules(replace(self.rules, max_frames=limit))

    def _with_rules(self, rules: Rules) -> "CarDomain":
        domain = copy.copy(self)
        domain.rules = rules
        return domain
