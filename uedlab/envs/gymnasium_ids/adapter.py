"""An environment of Gymnasium's API, or of gym's old one, as a `Simulator`."""

import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from uedlab.envs.conversion import Conversion
from uedlab.envs.gymnasium_ids.keywords import plain
from uedlab.envs.old_gym import FromOldGym
from uedlab.envs.simulators import Simulator
from uedlab.envs.values import one_number, warn_once
from uedlab.util.errors import UserError

Parameters = dict[str, Any]


class Adapter(Simulator):
    """Parameters go to `apply(env, **parameters)` before each reset, or else to `make`."""

    def __init__(
        self,
        make: Callable[..., Any],
        apply: Callable[..., None] | None,
        parameters_of: Callable[[np.ndarray], Parameters],
        example: Parameters,
        max_steps: int | None,
    ) -> None:
        self._make, self._apply, self._parameters_of = make, apply, parameters_of
        self._build({} if apply else example)
        if apply:
            self._applied(example)
        self._max_steps = max_steps or getattr(self.spec, "max_episode_steps", None) or 1000
        self.conversion = Conversion(self._modern.observation_space, self._modern.action_space)
        self.observation_space = self.conversion.observation_space
        self.action_space = self.conversion.action_space
        self._own_actions = self._modern.action_space
        drawing = partial(make, render_mode="rgb_array")
        self._make_twin = partial(Adapter, drawing, apply, parameters_of, example, max_steps)
        self._twin: Adapter | None = None
        self._draws_itself = self._can_draw = True

    def _build(self, parameters: Parameters) -> None:
        try:
            self.env = self._make(**parameters)
        except TypeError as error:
            if "required" not in str(error) or "'render_mode'" not in str(error):
                raise
            self.env = self._make(**parameters, render_mode="rgb_array")
        self._modern, self._parameters = FromOldGym(self.env), parameters

    def _applied(self, parameters: Parameters) -> None:
        assert self._apply
        try:
            self._apply(self.env, **parameters)
        except Exception as error:  # a user's code may raise anything
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"`apply` failed for {parameters!r:.200}: {cause}") from error

    @property
    def spec(self) -> Any:
        return getattr(self.env, "spec", None)

    def reset(self, level: np.ndarray) -> Mapping[str, Any]:
        parameters = self._parameters_of(level)
        self._level, self._actions, self._verdict = level.copy(), list[Any](), math.nan
        self._twin_is_reset = False
        if self._apply:
            self._applied(parameters)
        elif plain(parameters) != plain(self._parameters):
            self._modern.close()
            self._build(parameters)
            if self._modern.action_space != self._own_actions:
                warn_once(
                    "--level_ranges changes the action space. On every level the student acts "
                    f"in that of the ranges' middle, {self._own_actions}."
                )
        return self.conversion.observation(self._modern.reset(seed=int(level[-1]))[0])

    def step(self, action: Any) -> tuple[Mapping[str, Any], float, bool, bool]:
        self._actions.append(action)
        seen, reward, terminated, truncated, info = self._modern.step(
            self.conversion.action(action)
        )
        if info and (success := info.get("is_success")) is not None:
            self._verdict = float(one_number(success, "info['is_success']") > 0)
        truncated = truncated or len(self._actions) >= self._max_steps
        return self.conversion.observation(seen), reward, terminated, truncated

    def verdict(self) -> float:
        """The episode's latest `info["is_success"]`."""
        return self._verdict

    def render(self) -> np.ndarray | None:
        """Training never pays for drawing, so the env is made with no render mode. If it then
        cannot draw, a twin that is made with one plays the same episode."""
        problem = None
        if self._draws_itself:
            try:
                if (picture := self._modern.render()) is not None:
                    return picture
            except Exception as error:  # what it needs may be missing without a render mode
                problem = error
            self._draws_itself = False
        if self._can_draw:
            try:
                return self._caught_up_twin()._modern.render()
            except Exception as error:
                self._can_draw = False
                if problem or self._twin:
                    warn_once(f"the environment could not draw itself: {problem or error!r}")
        return None

    def _caught_up_twin(self) -> "Adapter":
        if self._twin is None:
            with warnings.catch_warnings(action="ignore"):  # of a mode that it does not list
                self._twin = self._make_twin()
        if not self._twin_is_reset:
            self._twin.reset(self._level)
            self._twin_is_reset = True
        for action in self._actions[len(self._twin._actions) :]:
            self._twin.step(action)
        return self._twin

    def close(self) -> None:
        self._modern.close()
        if self._twin:
            self._twin.close()
