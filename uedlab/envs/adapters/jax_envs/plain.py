"""JAX functions as their author would play them: one episode, with no batch and no casts."""

from typing import Any

import jax
import numpy as np

from uedlab.envs.adapters.jax_envs.batching import SEED_BYTES, is_plain, step_key
from uedlab.envs.fidelity import Moment, PlainPlayer, Shake
from uedlab.util.env_values import one_number


class PlainFunctions(PlainPlayer):
    """`reset` and `step` under `jax.jit` alone, so that a state keeps the types that they give."""

    advice = "Give each part of the state one type, in `reset` and in `step` alike."

    def __init__(self, domain: Any) -> None:
        self._domain = domain
        self._compiled = domain.compiled

    def reset(self, level: np.ndarray, shake: Shake) -> Moment:
        self._seed = level[-SEED_BYTES:].view(np.uint32)[0]
        self._shake = shake
        self._steps = 0
        given = self._shaken(self._compiled.from_bytes(level))
        observation, self._state = self._compiled.plain_reset(jax.random.key(self._seed), given)
        return Moment(self._compiled.seen_parts(observation))

    def step(self, action: np.ndarray) -> Moment:
        key = step_key(self._seed, self._steps)
        [[played]] = self._domain.conversion.parts_of(action[None])
        results = self._compiled.plain_step(key, self._shaken(self._state), played)
        observation, self._state, reward, done, info = results
        truncated, verdict = self._compiled.read_info(jax.device_get(info))
        self._steps += 1
        return Moment(
            self._compiled.seen_parts(observation),
            one_number(reward, "the reward"),
            terminated=bool(done) and not truncated,
            truncated=bool(truncated) or self._steps == self._domain.game.max_steps,
            verdict=one_number(verdict, "the verdict"),
        )

    def _shaken(self, tree: Any) -> Any:
        def shaken(leaf: Any) -> Any:
            if not (is_plain(leaf) and leaf.dtype.kind == "f"):
                return leaf
            # An unchanged leaf stays as it is, with any weak type.
            moved = self._shake(leaf)
            return leaf if np.array_equal(moved, leaf) else moved

        return jax.tree.map(shaken, tree)
