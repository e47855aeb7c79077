"""JAX functions of one episode behind the domain contract."""

import json
from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from jax import numpy as jnp

from uedlab.envs.adapters.games import Game, box_like
from uedlab.envs.adapters.jax_settings import JaxSettings
from uedlab.envs.conversion import Conversion
from uedlab.envs.domain import Domain, checked_picture
from uedlab.envs.fidelity import Moment, PlainPlayer, Shake
from uedlab.envs.nesting import BARE
from uedlab.envs.random_play import random_play
from uedlab.envs.snapshots import packed, unpack
from uedlab.envs.start_checks import Adapted, check_play, require_playable
from uedlab.envs.vector import Levels, Observations, Snapshots, Step, VectorEnv
from uedlab.util.env_values import (
    ONE_AGENT_ONLY,
    SUCCESS_KEYS,
    array_from_file,
    is_success,
    one_number,
    require_finite,
)
from uedlab.util.errors import SimulatorFailed, UserError
from uedlab.util.sections import Settings

# JAX compiles anew for each size of batch, so levels are made and started in blocks of these.
_MADE_AT_ONCE, _RESET_AT_ONCE = 256, 16
_SEED_BYTES = 4
# Far beyond the number of keys that anybody splits from one.
_FIRST_STEP_FOLD = np.uint32(0x9E3779B9)
_OPTIONAL = {"mutate": "mutate", "picture": "draw"}


def _named(tree: Any) -> dict[str, Any]:
    """A pytree's leaves by their paths."""
    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return {jax.tree_util.keystr(at, simple=True, separator="/") or BARE: x for at, x in leaves}


def _as_data(leaf: Any) -> Any:
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(leaf) if is_key else leaf


class _Compiled:
    """A user's functions over batches. A level is its leaves' bytes, and then a seed's.

    Attributes:
        level: The shapes and types of a level.
        observation: Those of an observation's parts, by name.
        state: Those of a state.
        success_key: The entry of `info` that gives verdicts, if any does.
    """

    def __init__(self, game: Game, sees_all_parts: bool) -> None:
        self._functions = game.functions
        self._sees_all_parts = sees_all_parts
        key = jax.random.key(0)
        self.level = self._traced("generate", key)
        if not all(_is_plain(leaf) for leaf in jax.tree.leaves(self.level)):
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
        parts = _named(observation)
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
        seed = level[-_SEED_BYTES:].view(jnp.uint32)[0]
        seen, state = self._functions["reset"](jax.random.key(seed), self.from_bytes(level))
        observation = _typed_like(self.observation, self.seen_parts(seen))
        return observation, (_typed_like(self.state, state), seed, jnp.uint32(0))

    def _step(self, held: Any, action: Any) -> Any:
        state, seed, steps = held
        key = _step_key(seed, steps)
        seen, state, reward, done, info = self._functions["step"](key, state, action)
        results = reward, done != 0, *self.read_info(info)
        table = jnp.stack([jnp.asarray(one, jnp.float32).reshape(()) for one in results])
        return (_typed_like(self.state, state), seed, steps + 1), self.seen_parts(seen), table

    def read_info(self, info: Any) -> tuple[Any, Any]:
        """Whether a step was truncated, and its verdict."""
        truncated = (info or {}).get("truncated", False) != 0
        if self.success_key is None:
            return truncated, np.nan
        return truncated, is_success(self.success_key, info[self.success_key])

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


def _step_key(seed: Any, steps: Any) -> Any:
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
        {name: leaf.shape for name, leaf in _named(tree).items()} for tree in (later, first)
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
        self.game = game
        self.compiled = _compiled(game, settings.of(JaxSettings).sees_all_parts)
        # All that decides how trials turn out, for `once_per_run`.
        self.task_key = env_id, self.compiled
        parts: Any = {name: box_like(part) for name, part in self.compiled.observation.items()}
        space = parts[BARE] if [*parts] == [BARE] else spaces.Dict(parts)
        self.conversion = Conversion(space, game.action_space)

    def has(self, part: str) -> bool:
        if part == "solved":
            return self.compiled.success_key is not None
        return _OPTIONAL[part] in self.game.functions if part in _OPTIONAL else super().has(part)

    @cached_property
    def dense_rewards(self) -> bool:  # type: ignore[override]
        """Whether a positive return says nothing of success."""
        return not self.has("solved") or random_play(self).is_dense

    def plain_player(self) -> PlainPlayer:
        """The hook of `require_same_play`."""
        return _PlainFunctions(self)

    def try_out(self) -> None:
        """Play random and edited levels at random, so that faults show before training."""
        if self.has("mutate") and self.settings.uses("mutate"):
            rng = np.random.default_rng(0)
            # As many lanes as the record has, so that one compiled step serves both.
            require_playable(self, self.mutate(self.generate(self.trial_lanes, rng), 4, rng))
        check_play(self, Adapted(self.plain_player))

    def make_env(self, num_lanes: int) -> VectorEnv:
        return _Lanes(num_lanes, self)

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        return _seeded(_in_blocks(self.compiled.generate, _seeds(count, rng)), rng)

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        def edit(seeds: np.ndarray, rows: np.ndarray) -> Any:
            children, are_held = self.compiled.mutate(seeds, rows, num_edits)
            if not np.all(are_held):
                raise UserError(
                    "`mutate` gave values that the types of `generate`'s level cannot hold: "
                    f"{self._level_types()}. Have `generate` give wider types, such as floats."
                )
            return children

        return _seeded(_in_blocks(edit, _seeds(len(levels), rng), levels[:, :-_SEED_BYTES]), rng)

    def with_new_luck(self, levels: Levels, rng: np.random.Generator) -> Levels:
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
            leaves = [array_from_file(given.pop(name), like) for name, like in wanted.items()]
            if given:
                raise ValueError
        except (AttributeError, LookupError, TypeError, ValueError):
            raise UserError(f"expected a JSON object of {self._level_types()}.") from None
        return np.frombuffer(
            b"".join(map(np.ndarray.tobytes, leaves)) + bytes(_SEED_BYTES), np.uint8
        )

    def _level_types(self) -> str:
        leaves = _named(self.compiled.level).items()
        return ", ".join(f"{name} {leaf.dtype}{[*leaf.shape]}" for name, leaf in leaves)

    def episodes_of(self, text: str, count: int, rng: np.random.Generator) -> Levels:
        return self.with_new_luck(self.from_text(text)[None].repeat(count, axis=0), rng)


class _PlainFunctions(PlainPlayer):
    """`reset` and `step` under `jax.jit` alone, so that a state keeps the types that they give."""

    advice = "Give each part of the state one type, in `reset` and in `step` alike."

    def __init__(self, domain: JaxDomain) -> None:
        self._domain = domain
        self._compiled = domain.compiled

    def reset(self, level: np.ndarray, shake: Shake) -> Moment:
        self._seed = level[-_SEED_BYTES:].view(np.uint32)[0]
        self._shake = shake
        self._steps = 0
        given = self._shaken(self._compiled.from_bytes(level))
        observation, self._state = self._compiled.plain_reset(jax.random.key(self._seed), given)
        return Moment(self._compiled.seen_parts(observation))

    def step(self, action: np.ndarray) -> Moment:
        key = _step_key(self._seed, self._steps)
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
            if not (_is_plain(leaf) and leaf.dtype.kind == "f"):
                return leaf
            # An unchanged leaf stays as it is, with any weak type.
            moved = self._shake(leaf)
            return leaf if np.array_equal(moved, leaf) else moved

        return jax.tree.map(shaken, tree)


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


def _require_finite(observations: Observations, acting: np.ndarray) -> None:
    """Only in the lanes that a student acts on, since idle ones may play on into nonsense."""
    floats = {name: rows[acting] for name, rows in observations.items() if rows.dtype.kind == "f"}
    try:
        require_finite(floats)
    except UserError as error:
        raise SimulatorFailed(str(error)) from None


class _Lanes(VectorEnv):
    """Idle lanes play on unseen, since a compiled step has one size."""

    saved = ("steps", "verdicts")
    saves_episodes = True
    restores = True

    def __init__(self, num_lanes: int, domain: JaxDomain) -> None:
        super().__init__(num_lanes)
        self._domain, self._compiled = domain, domain.compiled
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
        count, blocks = len(lanes), []
        size = (
            self.num_lanes if count > max(self.num_lanes // 4, _RESET_AT_ONCE) else _RESET_AT_ONCE
        )
        for rows in np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size):
            seen, self._held = self._compiled.reset(self._held, lanes[rows], levels[rows])
            blocks.append(seen)
        self.steps[lanes], self.verdicts[lanes] = 0, np.nan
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
            seeds[lanes] = _seeds(len(lanes), rng)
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
            if _is_plain(example)
            else jax.random.wrap_key_data(jnp.array(array))
            for example, array in zip(examples, arrays, strict=True)
        ]
        self._held = jax.tree.unflatten(tree, leaves)
