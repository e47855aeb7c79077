"""JAX functions of one episode behind the domain contract."""

import json
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from jax import numpy as jnp

from uedlab.config.sections import Settings
from uedlab.envs.conversion import Conversion
from uedlab.envs.domain import Domain, checked_picture
from uedlab.envs.games import Game, box_like
from uedlab.envs.nesting import BARE
from uedlab.envs.random_play import Played, random_play
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.util.errors import UserError

# JAX compiles anew for each size of batch, so levels are made and started in blocks of these.
_MADE_AT_ONCE, _RESET_AT_ONCE = 256, 16
_SEED_BYTES = 4
_OPTIONAL = {"mutate": "mutate", "picture": "draw"}


def _named(tree: Any) -> dict[str, Any]:
    """A pytree's leaves by their paths."""
    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return {jax.tree_util.keystr(at, simple=True, separator="/") or BARE: x for at, x in leaves}


def _as_data(leaf: Any) -> Any:
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(leaf) if is_key else leaf


class _Compiled:
    """A user's functions over batches. A level is its leaves' bytes, and then a seed's."""

    def __init__(self, game: Game) -> None:
        self._functions, key = game.functions, jax.random.key(0)
        self.level = self._traced("generate", key)
        if not all(_is_plain(leaf) for leaf in jax.tree.leaves(self.level)):
            raise UserError("`generate` must give arrays of numbers. Keep keys out of a level.")
        self.observation, self.state = self._traced("reset", key, self.level, results=2)
        space = game.action_space
        action = jnp.zeros(space.shape or (), jax.dtypes.canonicalize_dtype(space.dtype))
        seen, state, *_, info = self._traced("step", key, self.state, action, results=5)
        alike = {"`step`'s state": (state, self.state), "its observation": (seen, self.observation)}
        if "mutate" in self._functions:
            alike["`mutate`'s level"] = self._traced("mutate", key, self.level), self.level
        for what, (one, other) in alike.items():
            shapes = [{name: x.shape for name, x in _named(tree).items()} for tree in (one, other)]
            if shapes[0] != shapes[1]:
                raise UserError(f"{what} has the shapes {shapes[0]}, and began as {shapes[1]}.")
        self.is_judged = "is_success" in (info or {})
        self.generate = jax.jit(jax.vmap(self._generate))
        self.mutate = jax.jit(jax.vmap(self._mutate, (0, 0, None)))
        self.reset = jax.jit(self._reset_lanes, donate_argnums=0)
        self.step = jax.jit(jax.vmap(self._step), donate_argnums=0)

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
        def edit(index: Any, row: Any) -> Any:
            key = jax.random.fold_in(jax.random.key(seed), index)
            return self.to_bytes(self._functions["mutate"](key, self.from_bytes(row)))

        return jax.lax.fori_loop(0, num_edits, edit, row)

    def _reset_lanes(self, held: Any, lanes: Any, levels: Any) -> Any:
        seen, started = jax.vmap(self.start)(levels)
        return seen, jax.tree.map(lambda rows, new: rows.at[lanes].set(new), held, started)

    def start(self, level: Any) -> Any:
        """The first observation, and what a lane holds: its state, its seed and its steps."""
        seed = level[-_SEED_BYTES:].view(jnp.uint32)[0]
        seen, state = self._functions["reset"](jax.random.key(seed), self.from_bytes(level))
        return _named(seen), (_typed_like(self.state, state), seed, jnp.uint32(0))

    def _step(self, held: Any, action: Any) -> Any:
        state, seed, steps = held
        key = jax.random.fold_in(jax.random.key(seed), steps)
        seen, state, reward, done, info = self._functions["step"](key, state, action)
        info = info or {}
        results = reward, done, info.get("truncated", False), info.get("is_success", jnp.nan)
        table = jnp.stack([jnp.asarray(one, jnp.float32).reshape(()) for one in results])
        return (_typed_like(self.state, state), seed, steps + 1), _named(seen), table

    def to_bytes(self, level: Any) -> Any:
        leaves = jax.tree.leaves(_typed_like(self.level, level))
        flat = [one.astype(jnp.uint8) if one.dtype == bool else one for one in leaves]
        return jnp.concatenate([one.ravel().view(jnp.uint8) for one in flat])

    def from_bytes(self, row: Any) -> Any:
        """For JAX's arrays and NumPy's alike."""
        (shapes, tree), leaves, start = jax.tree.flatten(self.level), [], 0
        for like in shapes:
            stop = start + like.size * like.dtype.itemsize
            own, start = row[start:stop], stop
            leaves.append(
                (own > 0 if like.dtype == bool else own.view(like.dtype)).reshape(like.shape)
            )
        return jax.tree.unflatten(tree, leaves)


def _is_plain(leaf: Any) -> bool:
    return not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.extended)


def _typed_like(example: Any, tree: Any) -> Any:
    def typed(like: Any, leaf: Any) -> Any:
        return jnp.asarray(leaf).astype(like.dtype) if _is_plain(like) else leaf

    return jax.tree.map(typed, example, tree)


_compiled = cache(_Compiled)


class JaxDomain(Domain):
    """What `register_jax_env` registers."""

    conversion: Conversion
    text_is_rounded = True

    def __init__(self, env_id: str, settings: Settings, game: Game) -> None:
        super().__init__(env_id, settings)
        self.game, self.compiled = game, _compiled(game)
        parts: Any = {
            name: box_like(one) for name, one in _named(self.compiled.observation).items()
        }
        self.conversion = Conversion(parts.get(BARE) or spaces.Dict(parts), game.action_space)

    def has(self, part: str) -> bool:
        if part == "solved":
            return self.compiled.is_judged
        return _OPTIONAL[part] in self.game.functions if part in _OPTIONAL else super().has(part)

    @property
    def dense_rewards(self) -> bool:  # type: ignore[override]
        return self._played.is_dense

    @cached_property
    def _played(self) -> Played:
        return random_play(self)

    def make_env(self, num_lanes: int) -> VectorEnv:
        return _Lanes(num_lanes, self)

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        return _seeded(_in_blocks(self.compiled.generate, _seeds(count, rng)), rng)

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        def edit(seeds: np.ndarray, rows: np.ndarray) -> Any:
            return self.compiled.mutate(seeds, rows, num_edits)

        return _seeded(_in_blocks(edit, _seeds(len(levels), rng), levels[:, :-_SEED_BYTES]), rng)

    def reload(self, levels: Levels, rng: np.random.Generator) -> Levels:
        return _seeded(levels[:, :-_SEED_BYTES], rng)

    def key(self, level: np.ndarray) -> bytes:
        return level[:-_SEED_BYTES].tobytes()

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        """Each leaf of a level that is one number."""
        names = [name for name, one in _named(self.compiled.level).items() if not one.shape]
        each = [_named(self.compiled.from_bytes(level)) for level in levels] if names else []
        return {f"level_{name}": np.array([one[name] for one in each], float) for name in names}

    def picture(self, level: np.ndarray) -> np.ndarray:
        state = jax.jit(self.compiled.start)(level)[1][0]
        return checked_picture(self.game.functions["draw"](state))

    def to_text(self, level: np.ndarray) -> str:
        leaves = _named(self.compiled.from_bytes(level))
        return json.dumps({name: leaf.tolist() for name, leaf in leaves.items()})

    def from_text(self, text: str) -> np.ndarray:
        wanted = _named(self.compiled.level)
        try:
            given = json.loads(text)
            read = [np.array(given.pop(name)).reshape(one.shape) for name, one in wanted.items()]
            leaves = [one.astype(x.dtype) for one, x in zip(read, wanted.values(), strict=True)]
            if given or not all(map(np.allclose, read, leaves)):
                raise ValueError
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            shapes = ", ".join(f"{name} {one.dtype}{[*one.shape]}" for name, one in wanted.items())
            raise UserError(f"expected a JSON object of {shapes}.") from None
        return np.frombuffer(
            b"".join(map(np.ndarray.tobytes, leaves)) + bytes(_SEED_BYTES), np.uint8
        )

    def episodes_of(self, text: str, count: int, rng: np.random.Generator) -> Levels:
        return self.reload(self.from_text(text)[None].repeat(count, axis=0), rng)


def _seeds(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**32, size=count, dtype=np.uint32)


def _seeded(rows: np.ndarray, rng: np.random.Generator) -> Levels:
    return np.hstack([rows, _seeds(len(rows), rng)[:, None].view(np.uint8)])


def _in_blocks(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    count = len(arrays[0])
    blocks = (
        np.arange(count + -count % _MADE_AT_ONCE).clip(max=count - 1).reshape(-1, _MADE_AT_ONCE)
    )
    return np.concatenate([function(*(one[rows] for one in arrays)) for rows in blocks])[:count]


class _Lanes(VectorEnv):
    """Idle lanes play on unseen, since a compiled step has one size."""

    saved = ("steps", "verdicts")
    saves_episodes = True

    def __init__(self, num_lanes: int, domain: JaxDomain) -> None:
        super().__init__(num_lanes)
        self._domain, self._compiled = domain, domain.compiled
        self.observation_space = domain.conversion.observation_space
        self.action_space = domain.conversion.action_space
        self._types = {name: part.dtype for name, part in self.observation_space.items()}
        self.steps = np.full(num_lanes, -1)  # -1 in an idle lane
        self.verdicts = np.full(num_lanes, np.nan)
        counter = jax.ShapeDtypeStruct((), jnp.uint32)
        self._held = jax.tree.map(
            lambda like: jnp.zeros((num_lanes, *like.shape), like.dtype),
            (self._compiled.state, counter, counter),
        )

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        count, blocks = len(lanes), []
        size = (
            self.num_lanes if count > max(self.num_lanes // 4, _RESET_AT_ONCE) else _RESET_AT_ONCE
        )
        for rows in np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size):
            seen, self._held = self._compiled.reset(self._held, lanes[rows], levels[rows])
            blocks.append(seen)
        self.steps[lanes], self.verdicts[lanes] = 0, np.nan
        return {
            name: np.concatenate([np.asarray(one[name]) for one in blocks], dtype=dtype)[:count]
            for name, dtype in self._types.items()
        }

    def step(self, actions: np.ndarray) -> Step:
        played = self._domain.conversion.parts_of(actions)[0]
        self._held, seen, table = self._compiled.step(self._held, played)
        rewards, done, cut, verdicts = np.asarray(table).T
        running = self.steps >= 0
        self.steps += running
        terminated = running & (done > cut)
        ended = (running & (done + cut > 0)) | (self.steps == self._domain.game.max_steps)
        self.steps[ended] = -1
        if self._compiled.is_judged:
            np.copyto(self.verdicts, verdicts > 0, where=running)
        observations = {name: np.array(seen[name], dtype) for name, dtype in self._types.items()}
        return Step(observations, np.where(running, rewards, 0.0), terminated, ended ^ terminated)

    def reported_successes(self) -> np.ndarray | None:
        return self.verdicts.copy() if self._compiled.is_judged else None

    def render(self, lane: int) -> np.ndarray | None:
        if not self._domain.has("picture"):
            return None
        state = jax.tree.map(lambda rows: rows[lane], self._held[0])
        return checked_picture(self._domain.game.functions["draw"](state))

    def state_dict(self) -> dict[str, Any]:
        leaves = [np.array(_as_data(leaf)) for leaf in jax.tree.leaves(self._held)]
        return super().state_dict() | {"held": leaves}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        ours, tree = jax.tree.flatten(self._held)
        leaves = [
            jnp.array(saved) if _is_plain(like) else jax.random.wrap_key_data(jnp.array(saved))
            for like, saved in zip(ours, state["held"], strict=True)
        ]
        self._held = jax.tree.unflatten(tree, leaves)
