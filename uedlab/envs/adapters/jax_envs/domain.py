"""A JAX env whose levels are what its own `generate` gives."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar

import jax
import numpy as np
from gymnasium import spaces

from uedlab.envs.adapters.compiled import CompiledDomain
from uedlab.envs.adapters.games import Game, box_like
from uedlab.envs.adapters.jax_envs.batching import SEED_BYTES, Compiled, draw_seeds, named_leaves
from uedlab.envs.adapters.jax_envs.lanes import JaxEnv
from uedlab.envs.adapters.jax_envs.plain import PlainFunctions
from uedlab.envs.adapters.jax_envs.settings import JaxSettings
from uedlab.envs.conversion import Conversion
from uedlab.envs.domain import checked_picture
from uedlab.envs.fidelity import PlainPlayer
from uedlab.envs.nesting import BARE
from uedlab.envs.start_checks import Adapted, check_play, require_playable
from uedlab.envs.vector import Levels, VectorEnv
from uedlab.util.env_values import array_from_file
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

# JAX compiles anew for each size of batch, so levels are made in blocks of this many.
_MADE_AT_ONCE = 256

_compiled = cache(Compiled)


class JaxDomain(CompiledDomain):
    """What `register_jax_env` registers."""

    text_is_rounded = True
    hints: ClassVar[Mapping[str, str]] = {
        "mutate": "Give `register_jax_env` a `mutate`, or give --level_ranges.",
        "from_unit": "Give --level_ranges.",
        "solved": "Give --solved_return, or set info['is_success'] in `step`.",
    }

    def __init__(self, env_id: str, settings: Settings, game: Game, options: JaxSettings) -> None:
        super().__init__(env_id, settings, game, options)
        self.compiled = _compiled(game, settings.of(JaxSettings).sees_all_parts)
        self.can_judge = self.compiled.success_key is not None
        # All that decides how trials turn out, for `once_per_run`.
        self.task_key = env_id, self.compiled
        parts: Any = {name: box_like(part) for name, part in self.compiled.observation.items()}
        space = parts[BARE] if [*parts] == [BARE] else spaces.Dict(parts)
        self.conversion = Conversion(space, game.action_space)

    def plain_player(self) -> PlainPlayer:
        """The hook of `require_same_play`."""
        return PlainFunctions(self)

    def try_out(self) -> None:
        """Play random and edited levels at random, so that faults show before training."""
        if self.has("mutate") and self.settings.uses("mutate"):
            rng = np.random.default_rng(0)
            # As many lanes as the record has, so that one compiled step serves both.
            require_playable(self, self.mutate(self.generate(self.trial_lanes, rng), 4, rng))
        check_play(self, Adapted(self.plain_player))

    def make_env(self, num_lanes: int) -> VectorEnv:
        return JaxEnv(num_lanes, self)

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        return _seeded(_in_blocks(self.compiled.generate, draw_seeds(count, rng)), rng)

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        def edit(seeds: np.ndarray, rows: np.ndarray) -> Any:
            children, are_held = self.compiled.mutate(seeds, rows, num_edits)
            if not np.all(are_held):
                raise UserError(
                    "`mutate` gave values that the types of `generate`'s level cannot hold: "
                    f"{self._level_types()}. Have `generate` give wider types, such as floats."
                )
            return children

        return _seeded(_in_blocks(edit, draw_seeds(len(levels), rng), levels[:, :-SEED_BYTES]), rng)

    def with_new_luck(self, levels: Levels, rng: np.random.Generator) -> Levels:
        return _seeded(levels[:, :-SEED_BYTES], rng)

    def key(self, level: np.ndarray) -> bytes:
        return level[:-SEED_BYTES].tobytes()

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        """Each leaf of a level that is one number."""
        names = [name for name, leaf in named_leaves(self.compiled.level).items() if not leaf.shape]
        each = [named_leaves(self.compiled.from_bytes(level)) for level in levels] if names else []
        return {
            f"level_{name}": np.array([parameters[name] for parameters in each], float)
            for name in names
        }

    def picture(self, level: np.ndarray) -> np.ndarray:
        state = jax.jit(self.compiled.start)(level)[1][0]
        return checked_picture(self.game.functions["draw"](state))

    def to_text(self, level: np.ndarray) -> str:
        leaves = named_leaves(self.compiled.from_bytes(level))
        return json.dumps({name: leaf.tolist() for name, leaf in leaves.items()})

    def from_text(self, text: str) -> np.ndarray:
        wanted = named_leaves(self.compiled.level)
        try:
            given = json.loads(text)
            leaves = [array_from_file(given.pop(name), like) for name, like in wanted.items()]
            if given:
                raise ValueError
        except (AttributeError, LookupError, TypeError, ValueError):
            raise UserError(f"expected a JSON object of {self._level_types()}.") from None
        return np.frombuffer(
            b"".join(map(np.ndarray.tobytes, leaves)) + bytes(SEED_BYTES), np.uint8
        )

    def _level_types(self) -> str:
        leaves = named_leaves(self.compiled.level).items()
        return ", ".join(f"{name} {leaf.dtype}{[*leaf.shape]}" for name, leaf in leaves)

    def episodes_of(self, text: str, count: int, rng: np.random.Generator) -> Levels:
        return self.with_new_luck(self.from_text(text)[None].repeat(count, axis=0), rng)


def _seeded(rows: np.ndarray, rng: np.random.Generator) -> Levels:
    return np.hstack([rows, draw_seeds(len(rows), rng)[:, None].view(np.uint8)])


def _in_blocks(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    count = len(arrays[0])
    blocks = (
        np.arange(count + -count % _MADE_AT_ONCE).clip(max=count - 1).reshape(-1, _MADE_AT_ONCE)
    )
    return np.concatenate([function(*(array[rows] for array in arrays)) for rows in blocks])[:count]
