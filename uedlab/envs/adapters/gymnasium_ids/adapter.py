"""An environment of Gymnasium's API, or of gym's old one, as a `Simulator`."""

import math
import random
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from numpy.random import mtrand

from uedlab.envs.adapters.gymnasium_ids.copies import copy_of, put_back
from uedlab.envs.adapters.gymnasium_ids.step_limit import (
    USUAL_LIMIT,
    extend_limit,
    layers_of,
    likely_limit,
    limit_to_apply,
    say_cut_short,
)
from uedlab.envs.adapters.old_gym import FromOldGym, gymnasium_space
from uedlab.envs.conversion import Conversion
from uedlab.envs.simulators import Simulator
from uedlab.util.causes import cause_of
from uedlab.util.env_values import require_one_agent, verdict_in, warn_once
from uedlab.util.errors import UserError
from uedlab.util.images import without_display
from uedlab.util.json_values import plain

# An environment that has made no such draw in this many calls is left alone from then on.
_WATCHED_CALLS = 64
Parameters = dict[str, Any]


class OwnGlobals:
    """Gives one simulator global generators of its own, which each reset seeds.

    Attributes:
        is_on: Whether calls should still go through `call`.
    """

    def __init__(self) -> None:
        self.is_on = True
        self._calls_left = _WATCHED_CALLS
        self._has_drawn = False
        # Where the streams stood when they were seeded, if nothing had been drawn by then.
        self._first_mark: Any = None

    @property
    def has_drawn(self) -> bool:
        """Whether any call has drawn from them. Finding out takes as long as several steps."""
        if self.is_on and not self._has_drawn and self._first_mark is not None:
            self._has_drawn = self._mark() != self._first_mark
        return self._has_drawn

    def seed(self, seed: int) -> None:
        """Start both streams anew. They differ from those that `np_random` gets from this seed."""
        has_drawn = self.has_drawn
        self._of_numpy = np.random.MT19937(seed)
        self._of_python = random.Random(seed).getstate()
        self._first_mark = None if has_drawn else self._mark()

    @property
    def streams(self) -> tuple[Any, Any]:
        """The states of both."""
        return self._of_numpy, self._of_python

    @streams.setter
    def streams(self, states: tuple[Any, Any]) -> None:
        self._of_numpy, self._of_python = states
        self._has_drawn = self.is_on = True

    def call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """`function(...)`, with these generators standing in for the global ones."""
        outer_numpy = mtrand.get_bit_generator()
        outer_python = random.getstate()
        mtrand.set_bit_generator(self._of_numpy)
        random.setstate(self._of_python)
        try:
            return function(*arguments, **keywords)
        finally:
            self._of_python = random.getstate()
            mtrand.set_bit_generator(outer_numpy)
            random.setstate(outer_python)
            self._calls_left -= 1
            self.is_on = self._calls_left > 0 or self.has_drawn

    def _mark(self) -> Any:
        state = self._of_numpy.state["state"]
        return state["pos"], state["key"].tobytes(), self._of_python


def made_by(make: Callable[..., Any], parameters: Parameters) -> Any:
    """`make(**parameters)`, if that is one environment with one agent."""
    try:
        env = make(**parameters)
    except TypeError as error:
        if "required" not in str(error) or "'render_mode'" not in str(error):
            raise
        env = make(**parameters, render_mode="rgb_array")
    if isinstance(env, gymnasium.vector.VectorEnv) or hasattr(env, "step_async"):
        raise UserError(
            f"`make` gave {type(env).__name__}, which is many environments. Register a Gymnasium "
            "vector env by `uedlab.register_vector_env(id, make)`, with `make(num_envs)`."
        )
    require_one_agent(env)
    return env


class Adapter(Simulator):
    """Parameters go to `apply(env, **parameters)` before each reset, or else to `make`.

    An episode is cut at `max_steps`, and otherwise at the env's own limit. If it declares none,
    `fallback` applies, unless it shows signs of a longer one.
    """

    def __init__(
        self,
        make: Callable[..., Any],
        apply: Callable[..., None] | None,
        parameters_of: Callable[[np.ndarray], Parameters],
        example: Parameters,
        max_steps: int | None,
        fallback: int = USUAL_LIMIT,
    ) -> None:
        self._make = make
        self._apply = apply
        self._parameters_of = parameters_of
        self._asked_limit = max_steps
        self._fallback = fallback
        self._globals = OwnGlobals()
        self._build({} if apply else example)
        if apply:
            self._applied(example)
        self.conversion = Conversion(self._modern.observation_space, self._modern.action_space)
        self.observation_space = self.conversion.observation_space
        self.action_space = self.conversion.action_space
        self._own_actions = self._modern.action_space
        self._acting = self.conversion
        self._seen_actions: Any = None
        drawing = partial(make, render_mode="rgb_array")
        self._make_twin = partial(
            Adapter, drawing, apply, parameters_of, example, max_steps, fallback
        )
        self._twin: Adapter | None = None
        self._draws_itself = self._can_draw = True
        self._level = np.empty(0)
        self._likely_limit: int | None = None

    def _build(self, parameters: Parameters) -> None:
        self.env = made_by(self._make, parameters)
        self._modern = FromOldGym(self.env)
        self._parameters = parameters
        if self._asked_limit:
            extend_limit(self.env, self._asked_limit)
        self._layers, self._limit = (
            list(layers_of(self.env)),
            self._asked_limit or self._own_limit(),
        )
        modules = (type(layer).__module__ for layer in self._layers)
        self._is_stock = all(name.startswith("gymnasium.") for name in modules)

    def _own_limit(self) -> int | None:
        return limit_to_apply(self.env)

    @property
    def has_limit(self) -> bool:
        """Whether `fallback` is sure to go unused."""
        return self._limit is not None

    def _applied(self, parameters: Parameters) -> None:
        assert self._apply
        try:
            self._apply(self.env, **parameters)
        except Exception as error:  # a user's code may raise anything
            cause = cause_of(error)
            raise UserError(f"`apply` failed for {parameters!r:.200}: {cause}") from error

    @property
    def spec(self) -> Any:
        return getattr(self.env, "spec", None)

    def reset(self, level: np.ndarray) -> Mapping[str, Any]:
        parameters = self._parameters_of(level)
        self._level = level.copy()
        self._actions = list[Any]()
        self._verdict = math.nan
        self._twin_is_reset = False
        seed = int(level[-1])
        if self._globals.is_on:
            self._globals.seed(seed)
            return self._globals.call(self._reset, parameters, seed)
        return self._reset(parameters, seed)

    def _reset(self, parameters: Parameters, seed: int) -> Mapping[str, Any]:
        if self._apply:
            self._applied(parameters)
        elif plain(parameters) != plain(self._parameters):
            self._modern.close()
            self._build(parameters)
        if self.env.action_space is not self._seen_actions:
            self._seen_actions = self.env.action_space
            self._follow(gymnasium_space(self._seen_actions))
        if not self._is_stock and isinstance(self._layers[-1], gymnasium.Env):
            gymnasium.Env.reset(self._layers[-1], seed=seed)  # a wrapper or `reset` may drop it
        return self.conversion.observation(self._modern.reset(seed=seed)[0])

    def _follow(self, actions: gymnasium.Space) -> None:
        """A level may change the bounds of actions, but not what there is to choose from."""
        if actions != self._own_actions:
            acting = Conversion(self._modern.observation_space, actions)
            own = acting.action_space
            are_boxes = isinstance(own, Box) and isinstance(self.action_space, Box)
            if not (are_boxes and own.shape == self.action_space.shape):
                raise UserError(
                    f"a level changes the action space from {self.action_space} to {own}, and one "
                    "student cannot act in both."
                )
            self._acting = acting
        self._own_actions = actions

    def step(self, action: Any) -> tuple[Mapping[str, Any], float, bool, bool]:
        self._actions.append(action)
        own = self._acting.action(action)
        step = self._modern.step
        result = self._globals.call(step, own) if self._globals.is_on else step(own)
        seen, reward, terminated, truncated, info = result
        verdict = verdict_in(info) if info else math.nan
        if not math.isnan(verdict):
            self._verdict = verdict
        if len(self._actions) >= (self._limit or self._fallback) and not (terminated or truncated):
            truncated = bool(self._limit) or self._is_past_likely_limit()
        return self.conversion.observation(seen), reward, terminated, truncated

    def _is_past_likely_limit(self) -> bool:
        steps = len(self._actions)
        if steps == self._fallback or self._likely_limit is None:
            self._likely_limit = likely_limit(self.env)
        is_out = steps >= self._likely_limit
        if is_out:
            say_cut_short(type(self._layers[-1]).__name__, steps)
        return is_out

    def save(self) -> bytes:
        streams = self._globals.streams if self._globals.has_drawn else None
        return copy_of(self._layers, self, (np.array(self._actions), self._verdict, streams))

    def load(self, level: np.ndarray, saved: bytes, seed: int | None) -> None:
        # A level may decide more than attributes, such as how the env is built.
        if not np.array_equal(level, self._level):
            self.reset(level)
        actions, self._verdict, streams = put_back(saved, self._layers, self, seed)
        self._actions = list(actions)
        self._twin_is_reset = False
        if streams:
            self._globals.streams = streams
        if seed is not None and self._globals.is_on:
            self._globals.seed(seed)

    def verdict(self) -> float:
        """The episode's latest `info["is_success"]` or `info["success"]`."""
        return self._verdict

    @without_display()
    def render(self) -> np.ndarray | None:
        """Training never pays for drawing, so the env is made with no render mode. If it then
        cannot draw, a twin that is made with one plays the same episode."""
        problem = None
        if self._draws_itself:
            try:
                picture = self._modern.render()
                if picture is not None:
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
                    # A twin has a render mode, so its failure is the one that says why.
                    cause = error if self._twin else problem
                    warn_once(f"the environment could not draw itself: {cause!r}")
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
