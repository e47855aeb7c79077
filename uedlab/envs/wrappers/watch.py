"""Pictures of play."""

from collections.abc import Callable

import numpy as np

from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper
from uedlab.util.errors import UserError


class Watch(Wrapper):
    """Hands `show` a picture of lane 0 after each reset and step. It adds no state."""

    def __init__(self, env: VectorEnv, show: Callable[[np.ndarray], object]) -> None:
        super().__init__(env)
        if type(env).render is VectorEnv.render:
            raise UserError("this environment cannot draw itself: it has no `render`.")
        self._show = show
        self.state_dict = env.state_dict  # type: ignore[method-assign]
        self.load_state_dict = env.load_state_dict  # type: ignore[method-assign]

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        observations = self.env.reset(lanes, levels)
        if 0 in lanes:
            self._draw()
        return observations

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions)
        self._draw()
        return step

    def _draw(self) -> None:
        if (picture := self.env.render(0)) is not None:
            self._show(picture)
