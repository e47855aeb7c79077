"""A user's JAX functions, checked by tracing and compiled over batches."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from uedlab.envs.adapters.games import Game
from uedlab.envs.nesting import BARE
from uedlab.util.env_values import ONE_AGENT_ONLY, SUCCESS_KEYS, is_success
from uedlab.util.errors import UserError

SEED_BYTES = 4
# Far beyond the number of keys that anybody splits from one.
_FIRST_STEP_FOLD = np.uint32(0x9E3779B9)


def named_leaves(tree: Any) -> dict[str, Any]:
    """A pytree's leaves by their paths."""
    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return {jax.tree_util.keystr(at, simple=True, separator="/") or BARE: x for at, x in leaves}


class Compiled:
    """A user's functions over batches. A level is its leaves' bytes, and then a seed's.

    Attributes:
        level: The shapes and types of a level.
        observation: Those of an observation's parts, by name.
        state: Those of a state.
        success_key: The entry of `info` that gives verdicts, if any does.
    """

    def __init__(self, game: Game, sees_all_parts: bool) -> None:
        _dispatch_in_this_thread()
        self._functions = game.functions
        self._sees_all_parts = sees_all_parts
        key = jax.random.key(0)
        self.level = self._traced("generate", key)
        if not all(is_plain(leaf) for leaf in jax.tree.leaves(self.level)):
            raise UserError("`generate` must give arrays of numbers. Keep keys out of a level.")
        if "mutate" in self._functions:
            _require_alike("`mutate`'s level", self._traced("mutate", key, self.level), self.level)
        observation, self.state = self._traced("reset", key, self.level, results=2)
        self.observation = self.seen_parts(observation)
        info = self._settle_types(game.action_space)
        self.success_key = _success_key(info)
        self.generate = jax.jit(jax.vmap(self._generate))
        self.mutate = jax.jit(jax.vmap(self._mutate, (0, 0, None)))
        self.reset = jax.jit(self._reset_lanes, donate_argnums=0)
        self.step = jax.jit(jax.vmap(self._step), donate_argnums=0)
        self.plain_reset = jax.jit(self._functions["reset"])
        self.plain_step = jax.jit(self._functions["step"])

    def seen_parts(self, observation: Any) -> dict[str, Any]:
        """The parts of an observation that the student gets, by name."""
        parts = named_leaves(observation)
        return parts if self._sees_all_parts or BARE not in parts else {BARE: parts[BARE]}

    def _settle_types(self, space: Any) -> Any:
        """Widen the types until they hold all that `step` gives, as when 0 becomes 0.25.

        One leaf may widen another at the next step. Gives the shapes of `info`.
        """
        action = jnp.zeros(space.shape or (), jax.dtypes.canonicalize_dtype(space.dtype))
        while True:
            results = self._traced("step", jax.random.key(0), self.state, action, results=5)
            observation, state, reward, done, info = results
            _require_one_agent(reward, done)
            _require_alike("`step`'s state", state, self.state)
            _require_alike("`step`'s observation", self.seen_parts(observation), self.observation)
            self.observation = _widened(self.observation, self.seen_parts(observation))
            wider = _widened(self.state, state)
            if jax.tree.leaves(wider) == jax.tree.leaves(self.state):
                return info
            self.state = wider

    def _traced(self, role: str, *arguments: Any, results: int = 0) -> Any:
        try:
            found = jax.eval_shape(self._functions[role], *arguments)
        except Exception as error:  # a user's code may raise anything
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            raise UserError(f"JAX cannot trace `{role}`: {cause}") from error
        if results and not (isinstance(found, tuple) and len(found) == results):
            raise UserError(f"`{role}` must give a tuple of {results}; see `register_jax_env`.")
        return found

    def _generate(self, seed: Any) -> Any:
        return self.to_bytes(self._functions["generate"](jax.random.key(seed)))

    def _mutate(self, seed: Any, row: Any, num_edits: Any) -> Any:
        """The child, and whether a level's types could hold every edit."""

        def edit(index: Any, so_far: Any) -> Any:
            row, is_held = so_far
            key = jax.random.fold_in(jax.random.key(seed), index)
            child = self._functions["mutate"](key, self.from_bytes(row))
            stored = _typed_like(self.level, child)
            for kept, given in zip(jax.tree.leaves(stored), jax.tree.leaves(child), strict=True):
                if not jnp.issubdtype(kept.dtype, jnp.floating):
                    is_held &= jnp.all(kept == jnp.asarray(given))
            return self.to_bytes(stored), is_held

        return jax.lax.fori_loop(0, num_edits, edit, (row, True))

    def _reset_lanes(self, held: Any, lanes: Any, levels: Any) -> Any:
        seen, started = jax.vmap(self.start)(levels)
        return seen, jax.tree.map(lambda rows, new: rows.at[lanes].set(new), held, started)

    def start(self, level: Any) -> Any:
        """The first observation, and what a lane holds: its state, its seed and its steps."""
        seed = level[-SEED_BYTES:].view(jnp.uint32)[0]
        seen, state = self._functions["reset"](jax.random.key(seed), self.from_bytes(level))
        observation = _typed_like(self.observation, self.seen_parts(seen))
        return observation, (_typed_like(self.state, state), seed, jnp.uint32(0))

    def _step(self, held: Any, action: Any) -> Any:
        state, seed, steps = held
        key = step_key(seed, steps)
        seen, state, reward, done, info = self._functions["step"](key, state, action)
        results = reward, done != 0, *self.read_info(info)
        table = jnp.stack([jnp.asarray(result, jnp.float32).reshape(()) for result in results])
        return (_typed_like(self.state, state), seed, steps + 1), self.seen_parts(seen), table

    def read_info(self, info: Any) -> tuple[Any, Any]:
        """Whether a step was truncated, and its verdict."""
        truncated = (info or {}).get("truncated", False) != 0
        if self.success_key is None:
            return truncated, np.nan
        return truncated, is_success(self.success_key, info[self.success_key])

    def to_bytes(self, level: Any) -> Any:
        """A level's leaves, one after another."""
        leaves = jax.tree.leaves(_typed_like(self.level, level))
        flat = [leaf.astype(jnp.uint8) if leaf.dtype == bool else leaf for leaf in leaves]
        rows = [leaf.ravel().view(jnp.uint8) for leaf in flat]
        return jnp.concatenate(rows) if rows else jnp.zeros(0, jnp.uint8)

    def from_bytes(self, row: Any) -> Any:
        """For JAX's arrays and NumPy's alike."""
        shapes, tree = jax.tree.flatten(self.level)
        leaves = []
        start = 0
        for like in shapes:
            stop = start + like.size * like.dtype.itemsize
            own = row[start:stop]
            start = stop
            leaves.append(
                (own > 0 if like.dtype == bool else own.view(like.dtype)).reshape(like.shape)
            )
        return jax.tree.unflatten(tree, leaves)


def _dispatch_in_this_thread() -> None:
    """Every result is read at once, so handing a step to another thread only doubles its cost.

    JAX reads this when it first computes on the CPU, and it changes no result.
    """
    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def step_key(seed: Any, steps: Any) -> Any:
    """`reset` gets the seed's own key, and what it splits from that are the first few folds."""
    return jax.random.fold_in(jax.random.key(seed), _FIRST_STEP_FOLD + steps)


def _success_key(info: Any) -> str | None:
    if not isinstance(info, Mapping | None):
        raise UserError(f"`step` must give a dict as its `info`, not {type(info).__name__}.")
    for key in SUCCESS_KEYS:
        value = (info or {}).get(key)
        if getattr(value, "size", None) == 1:
            return key
        if value is not None and key != "success":  # which may mean something else
            raise UserError(f"info[{key!r}] must be one number.")
    return None


def _require_one_agent(reward: Any, done: Any) -> None:
    if not all(getattr(leaf, "size", None) == 1 for leaf in (reward, done)):
        raise UserError(f"`step` must give one reward and one `done`. {ONE_AGENT_ONLY}")


def _require_alike(what: str, later: Any, first: Any) -> None:
    shapes, began = (
        {name: leaf.shape for name, leaf in named_leaves(tree).items()} for tree in (later, first)
    )
    if shapes != began:
        raise UserError(f"{what} has the shapes {shapes}, and began as {began}.")
    if jax.tree.structure(later) != jax.tree.structure(first):
        raise UserError(
            f"{what} is {jax.tree.structure(later)}, and began as {jax.tree.structure(first)}."
        )


def _widened(first: Any, later: Any) -> Any:
    """The types that JAX's own promotion gives to each pair of leaves."""
    return jax.eval_shape(partial(jax.tree.map, partial(jnp.where, True)), first, later)


def is_plain(leaf: Any) -> bool:
    """Whether it holds numbers, and no keys."""
    return not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.extended)


def _typed_like(example: Any, tree: Any) -> Any:
    def typed(like: Any, leaf: Any) -> Any:
        return jnp.asarray(leaf).astype(like.dtype) if is_plain(like) else leaf

    return jax.tree.map(typed, example, tree)


def draw_seeds(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count,) seeds for keys."""
    return rng.integers(2**32, size=count, dtype=np.uint32)
