"""A `World` behind the domain contract."""

import copy
from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.envs.grid import edits, search
from uedlab.envs.grid.design import GridDesignEnv
from uedlab.envs.grid.env import GridEnv, goal_reward
from uedlab.envs.grid.text import from_text, to_text
from uedlab.envs.grid.world import WALL, World
from uedlab.envs.vector import Levels


class GridDomain(Domain):
    """A whole domain from a `world`: generator, mutator, editor, solver, pictures and text.

    Attributes:
        world: The cells and the step rule, which a subclass must give.
        size: A level's side, outer wall included.
        wall_draws: How many walls the generator draws, and a teacher places.
        max_steps: The step limit.
    """

    world: ClassVar[World]
    size = 15
    wall_draws = 60
    max_steps = 250
    has_oracle = True
    solved_metrics: ClassVar[Mapping[str, str]] = {"solved_path_length": "shortest_path_length"}

    def make_env(self, num_lanes: int) -> GridEnv:
        return GridEnv(num_lanes, self.world, self.size, self.max_steps)

    def make_design_env(self, num_lanes: int) -> GridDesignEnv:
        return GridDesignEnv(num_lanes, self.world, self.size, self.wall_draws)

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        return edits.random_levels(self.world, self.size, self.wall_draws, count, rng)

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        """An edit is, with equal chance, nothing, a wall toggle, or the move of any one piece."""
        kinds = [edits.NOTHING, edits.TOGGLE, *self.world.pieces]
        return edits.edited(levels, rng.choice(kinds, (len(levels), num_edits)), rng)

    def solvable(self, levels: Levels) -> np.ndarray:
        return search.fewest_moves(levels, self.world.effects) != search.UNREACHABLE

    def best_episode(self, level: np.ndarray) -> tuple[float, int]:
        steps = search.fewest_actions(level, self.world.effects)
        limit = self.max_steps
        return (goal_reward(steps, limit), steps) if 0 < steps <= limit else (0.0, limit)

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        """An unreachable goal counts as one move more than there are interior cells."""
        inner = levels[:, 1:-1, 1:-1]
        lengths = search.fewest_moves(levels, self.world.effects)
        passable = lengths != search.UNREACHABLE
        cells = inner.shape[1] * inner.shape[2]
        return {
            "num_blocks": (inner == WALL).sum(axis=(1, 2)),
            "passable_ratio": passable,
            "shortest_path_length": np.where(passable, lengths, cells + 1),
        }

    def picture(self, level: np.ndarray) -> np.ndarray:
        """With the agent's first view."""
        (env := self.make_env(1)).reset(np.zeros(1, np.int64), level[None])
        return env.render(0)

    def to_text(self, level: np.ndarray) -> str:
        return to_text(self.world, level)

    def from_text(self, text: str) -> np.ndarray:
        return from_text(self.world, text)

    def rules_for(self, level: np.ndarray) -> Self:
        """A level with more cells than the training ones gets as many more steps."""
        domain = copy.copy(self)
        growth = level[1:-1, 1:-1].size / (self.size - 2) ** 2
        domain.size = max(level.shape)
        domain.max_steps = round(self.max_steps * max(growth, 1))
        return domain
