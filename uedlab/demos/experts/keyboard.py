"""A person at the keyboard."""

import re
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.algos.policies import LanePolicy
from uedlab.arguments import comma_list
from uedlab.envs.domain import Domain
from uedlab.envs.registry import manifest_for
from uedlab.envs.vector import Observations, VectorEnv
from uedlab.util.errors import UserError, notice
from uedlab.util.images import Window

_NO_KEY = frozenset(["none"])
# What asks for the window, and what to use where there is no display.
_IN_COLLECT = "--expert human", "--expert random"
_IN_PLAY = "uedlab play", "uedlab eval --levels FILE --record_video"


class Person(LanePolicy):
    """If `none` has an action, the game runs on by itself; otherwise it waits for each key."""

    def __init__(
        self, keys: str | None, fps: float, domain: Domain, env: VectorEnv, records: bool = True
    ) -> None:
        self._env = env
        self._space = env.action_space
        # A domain has `keys` of its own where they differ between its ids.
        keys = keys or getattr(domain, "keys", manifest_for(domain.env_id).keys) or self._digits()
        self._actions = dict(map(self._binding, comma_list(keys)))
        self._window = Window(fps, *(_IN_COLLECT if records else _IN_PLAY))
        for key in frozenset().union(*self._actions.keys() - {_NO_KEY}):
            if not self._window.knows(key):
                raise UserError(f"--keys: {key!r} is not a key. Names are like left, space and a.")
        notice(f"Keys: {keys}. Escape stops{'; finished episodes are kept' * records}.")

    def _digits(self) -> str:
        if not (isinstance(self._space, spaces.Discrete) and self._space.n <= 10):
            raise UserError(
                "this environment needs --keys, such as 'none=0 0,left=-1 0,right=1 0'."
            )
        return ",".join(f"{digit}={self._space.start + digit}" for digit in range(self._space.n))

    def _binding(self, pair: str) -> tuple[frozenset[str], Any]:
        """The keys that are held together, as in `up+space=3`, and their action."""
        key, _, text = pair.rpartition("=")
        try:
            action = np.array(text.split(), self._space.dtype).reshape(self._space.shape or ())
            if self._space.contains(action):
                return frozenset(re.split(r"(?<=\w)\s*\+\s*(?=\w)", key.strip().lower())), action
        except (ValueError, OverflowError):
            pass
        raise UserError(f"--keys: {pair!r} is not key=action, with an action in {self._space}.")

    def act(
        self, observations: Observations, starts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        picture = self._env.render(0)
        if picture is None:
            raise UserError("this environment cannot draw itself, so a person cannot play it.")
        window = self._window
        runs_on = _NO_KEY in self._actions
        while True:
            pressed = window.show(picture)
            if "escape" in pressed or not window.is_open:
                raise KeyboardInterrupt
            down = window.held + pressed
            chosen = [
                keys
                for latest in (down if runs_on else pressed)
                for keys in self._actions
                if latest in keys and keys.issubset(down)
            ]
            # Keys that are held together overrule each of them alone.
            chosen = [keys for keys in chosen if not any(keys < other for other in chosen)]
            if chosen and runs_on and isinstance(self._space, spaces.Box):
                total = sum(self._actions[keys] for keys in dict.fromkeys(chosen))
                return np.clip(total, self._space.low, self._space.high)[None]
            if chosen or runs_on:
                return self._actions[(chosen or [_NO_KEY])[-1]][None]

    def close(self) -> None:
        self._window.close()
