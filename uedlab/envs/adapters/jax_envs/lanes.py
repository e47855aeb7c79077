"""The lanes of a JAX env."""

from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from uedlab.envs.adapters.jax_envs.batching import draw_seeds, is_plain
from uedlab.envs.domain import checked_picture
from uedlab.envs.snapshots import packed, unpack
from uedlab.envs.vector import Levels, Observations, Snapshots, Step, VectorEnv
from uedlab.util.env_values import require_finite
from uedlab.util.errors import SimulatorFailed, UserError

# JAX compiles anew for each size of batch, so a few lanes are started in blocks of this many.
_RESET_AT_ONCE = 16


class JaxEnv(VectorEnv):
    """Idle lanes play on unseen, since a compiled step has one size."""

    saved = ("steps", "verdicts")
    saves_episodes = True
    restores = True

    def __init__(self, num_lanes: int, domain: Any) -> None:
        super().__init__(num_lanes)
        self._domain = domain
        self._compiled = domain.compiled
        self.observation_space = domain.conversion.observation_space
        self.action_space = domain.conversion.action_space
        self._types = {name: part.dtype for name, part in self.observation_space.items()}
        self.steps = np.full(num_lanes, -1)  # -1 in an idle lane
        self.verdicts = np.full(num_lanes, np.nan)
        # Only `reset` and `step` give observations, so a snapshot must hold its own.
        self._observations = {
            name: np.zeros((num_lanes, *(part.shape or ())), part.dtype)
            for name, part in self.observation_space.items()
        }
        counter = jax.ShapeDtypeStruct((), jnp.uint32)
        self._held = jax.tree.map(
            lambda like: jnp.zeros((num_lanes, *like.shape), like.dtype),
            (self._compiled.state, counter, counter),
        )

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        count = len(lanes)
        blocks = []
        size = (
            self.num_lanes if count > max(self.num_lanes // 4, _RESET_AT_ONCE) else _RESET_AT_ONCE
        )
        for rows in np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size):
            seen, self._held = self._compiled.reset(self._held, lanes[rows], levels[rows])
            blocks.append(seen)
        self.steps[lanes] = 0
        self.verdicts[lanes] = np.nan
        observations = {
            name: np.concatenate([np.asarray(block[name]) for block in blocks], dtype=dtype)[:count]
            for name, dtype in self._types.items()
        }
        _require_finite(observations, np.ones(count, bool))
        for name, rows in observations.items():
            self._observations[name][lanes] = rows
        return observations

    def step(self, actions: np.ndarray) -> Step:
        played = self._domain.conversion.parts_of(actions)[0]
        self._held, seen, table = self._compiled.step(self._held, played)
        rewards, done, cut, verdicts = np.asarray(table).T
        running = self.steps >= 0
        self.steps += running
        terminated = running & (done > cut)
        ended = (running & (done + cut > 0)) | (self.steps == self._domain.game.max_steps)
        self.steps[ended] = -1
        if self._compiled.success_key:
            np.copyto(self.verdicts, verdicts > 0, where=running)
        observations = {name: np.array(seen[name], dtype) for name, dtype in self._types.items()}
        rewards = np.where(running, rewards, 0.0)
        if not np.isfinite(rewards).all():
            raise SimulatorFailed("`step` gave a reward that is not finite.")
        _require_finite(observations, running & ~terminated)
        for name, rows in observations.items():
            self._observations[name][:] = rows
        return Step(observations, rewards, terminated, ended ^ terminated)

    def snapshot(self, lanes: np.ndarray) -> Snapshots:
        leaves = [np.ascontiguousarray(_as_data(leaf)) for leaf in jax.tree.leaves(self._held)]
        return packed([*leaves, self.steps, *self._observations.values()], lanes)

    def restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> Observations:
        leaves = self._copied_leaves()
        unpack(snapshots, [*leaves, self.steps, *self._observations.values()], lanes)
        if rng is not None:
            seeds = leaves[-2]  # a lane holds its state, its seed and its steps
            seeds[lanes] = draw_seeds(len(lanes), rng)
        self._hold(leaves)
        self.verdicts[lanes] = np.nan
        return {name: rows[lanes] for name, rows in self._observations.items()}

    def reported_successes(self) -> np.ndarray | None:
        return self.verdicts.copy() if self._compiled.success_key else None

    def render(self, lane: int) -> np.ndarray | None:
        if not self._domain.has("picture"):
            return None
        state = jax.tree.map(lambda rows: rows[lane], self._held[0])
        return checked_picture(self._domain.game.functions["draw"](state))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"held": self._copied_leaves()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._hold(state["held"])

    def _copied_leaves(self) -> list[np.ndarray]:
        return [np.array(_as_data(leaf), order="C") for leaf in jax.tree.leaves(self._held)]

    def _hold(self, arrays: list[np.ndarray]) -> None:
        """Undo `_copied_leaves`."""
        examples, tree = jax.tree.flatten(self._held)
        leaves = [
            jnp.array(array, example.dtype)
            if is_plain(example)
            else jax.random.wrap_key_data(jnp.array(array))
            for example, array in zip(examples, arrays, strict=True)
        ]
        self._held = jax.tree.unflatten(tree, leaves)


def _as_data(leaf: Any) -> Any:
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(leaf) if is_key else leaf


def _require_finite(observations: Observations, acting: np.ndarray) -> None:
    """Only in the lanes that a student acts on, since idle ones may play on into nonsense."""
    floats = {name: rows[acting] for name, rows in observations.items() if rows.dtype.kind == "f"}
    try:
        require_finite(floats)
    except UserError as error:
        raise SimulatorFailed(str(error)) from None
