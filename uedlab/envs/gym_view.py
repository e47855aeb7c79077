"""Any registered id as an ordinary Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from uedlab.envs.registry import make_domain, manifest_for
from uedlab.envs.vector import Observations
from uedlab.util.errors import unknown
from uedlab.util.sections import Settings, parse_value

_ONLY_LANE = np.zeros(1, np.int64)


class GymView(gymnasium.Env):
    """Each reset draws a level, or plays `options={"level": text}`; `info["level"]` is its text.

    Keyword arguments are the domain's own settings.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, env_id: str, render_mode: str | None = None, **settings: Any) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise unknown("render mode", str(render_mode), ["rgb_array"])
        sections = [section for section in (manifest_for(env_id).settings,) if section]
        values = {name: parse_value(name, value, sections) for name, value in settings.items()}
        self.domain = make_domain(env_id, Settings(values))
        self.render_mode = render_mode
        self._env = self.domain.make_env(1)
        self.observation_space = self._env.observation_space
        self.action_space = self._env.action_space
        self._running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        for name in options or {}:
            if name != "level":
                raise unknown("reset option", name, ["level"])
        if options:
            text = options["level"]
            level = self.domain.from_text(text if isinstance(text, str) else "\n".join(text))
        else:
            level = self.domain.generate(1, self.np_random)[0]
        self._running = True
        observations = self._env.reset(_ONLY_LANE, level[None])
        return _first(observations), {"level": self.domain.to_text(level)}

    def step(self, action: Any) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("No episode is under way: call reset().")
        step = self._env.step(np.asarray(action)[None])
        self._running = not step.done[0]
        reward = step.rewards[0]
        terminated = step.terminated[0]
        truncated = step.truncated[0]
        verdicts = None if self._running else self._env.reported_successes()
        info = (
            {} if verdicts is None or np.isnan(verdicts[0]) else {"is_success": bool(verdicts[0])}
        )
        return _first(step.observations), float(reward), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return self._env.render(0) if self.render_mode else None

    def close(self) -> None:
        self._env.close()


def _first(observations: Observations) -> dict[str, Any]:
    return {name: array[0] for name, array in observations.items()}
