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
from uedlab.util.jit import jit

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
        self._action_type = jax.dtypes.canonicalize_dtype(self.action_space.dtype)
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
        is_most = len(lanes) > max(self.num_lanes // 4, _RESET_AT_ONCE)
        size = self.num_lanes if is_most else _RESET_AT_ONCE
        for first in range(0, len(lanes), size):
            self._reset_block(lanes[first : first + size], levels[first : first + size], size)
        self.steps[lanes] = 0
        self.verdicts[lanes] = np.nan
        observations = {name: rows.take(lanes, axis=0) for name, rows in self._observations.items()}
        _require_finite(observations, ...)
        return observations

    def _reset_block(self, lanes: np.ndarray, levels: Levels, size: int) -> None:
        # The last lane fills up the block. JAX would take longer to narrow the indices itself.
        rows = np.arange(size)
        all_lanes = lanes.astype(np.int32).take(rows, mode="clip")
        all_levels = levels.take(rows, axis=0, mode="clip")
        seen, self._held = self._compiled.reset(self._held, all_lanes, all_levels)
        for name, observations in self._observations.items():
            observations[lanes] = np.asarray(seen[name])[: len(lanes)]

    def step(self, actions: np.ndarray) -> Step:
        [played] = self._domain.conversion.parts_of(actions)
        played = played.astype(self._action_type, copy=False)
        self._held, seen, table = self._compiled.step(self._held, played)
        rewards = np.zeros(self.num_lanes)
        terminated = np.zeros(self.num_lanes, bool)
        truncated = np.zeros(self.num_lanes, bool)
        results = rewards, terminated, truncated
        max_steps = self._domain.game.max_steps
        if not _settle(np.asarray(table), max_steps, self.steps, self.verdicts, results):
            raise SimulatorFailed("`step` gave a reward that is not finite.")

        observations = {}
        for name, rows in self._observations.items():
            rows[:] = np.asarray(seen[name])
            observations[name] = rows.copy()
        _require_finite(observations, (self.steps >= 0) | truncated)
        return Step(observations, rewards, terminated, truncated)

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
            jax.device_put(np.array(array, example.dtype))
            if is_plain(example)
            else jax.random.wrap_key_data(jnp.array(array))
            for example, array in zip(examples, arrays, strict=True)
        ]
        self._held = jax.tree.unflatten(tree, leaves)


def _as_data(leaf: Any) -> Any:
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(leaf) if is_key else leaf


@jit
def _settle(
    table: np.ndarray, max_steps: int, steps: np.ndarray, verdicts: np.ndarray, results: Any
) -> bool:
    """Count a step in the running lanes, and fill in their rewards and how their episodes end.

    `table` has each lane's reward, `done`, `truncated` and verdict. Returns whether all rewards
    are finite.
    """
    rewards, terminated, truncated = results
    are_finite = True
    for lane in range(len(steps)):
        if steps[lane] < 0:
            continue
        steps[lane] += 1
        rewards[lane] = table[lane, 0]
        are_finite &= np.isfinite(rewards[lane])
        is_done = table[lane, 1] > 0
        is_cut = table[lane, 2] > 0
        if not np.isnan(table[lane, 3]):
            verdicts[lane] = table[lane, 3]
        if is_done or is_cut or steps[lane] == max_steps:
            terminated[lane] = is_done and not is_cut
            truncated[lane] = not terminated[lane]
            steps[lane] = -1
    return are_finite


def _require_finite(observations: Observations, acting: Any) -> None:
    """Only in the lanes that a student acts on, since idle ones may play on into nonsense."""
    for name, rows in observations.items():
        # Picking those lanes out is slow, so it waits until there is something to find.
        if rows.dtype.kind == "f" and np.count_nonzero(np.isfinite(rows)) < rows.size:
            try:
                require_finite({name: rows[acting]})
            except UserError as error:
                raise SimulatorFailed(str(error)) from None
