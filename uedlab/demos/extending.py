"""Whether a collection may go on in a folder: only if it would have made the episodes there."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from uedlab.demos.episodes import Demonstration, Description
from uedlab.demos.experts.choosing import HUMAN
from uedlab.demos.fingerprints import differ
from uedlab.demos.playing import Game
from uedlab.demos.spaces import from_json, to_json
from uedlab.demos.store import HEADER, Store
from uedlab.envs.gymnasium_ids.credentials import masked
from uedlab.runs.folder import evenly_spaced
from uedlab.util.errors import UserError, warn
from uedlab.util.files import expand

_EPISODES_PLAYED_AGAIN = 5
# So many steps do not repeat by chance.
_STEPS_TO_REPEAT = 64
# Entries of a recipe that only say where to find what a fingerprint stands for.
_NAMES = ("expert", "expert_checkpoint", "buffer")


def store_for(path: Path, game: Game, threshold: float | None) -> Store:
    """A new dataset at `path`, or the one that is there if `game` carries it on."""
    recipe = game.options.model_dump(
        include={"expert_checkpoint", "greedy", "epsilon", "seed", "frames"}
    )
    recipe |= {"expert": game.choice.name, "threshold": threshold}
    recipe["buffer"] = game.options.buffer and expand(game.options.buffer).name
    recipe["fingerprints"] = game.fingerprints
    if (path / HEADER).is_file() and len(store := Store(path)):
        if change := _recorded_changes(store, game, recipe) or _played_change(store, game):
            raise UserError(f"{path} was collected otherwise: {change}. Give another --out.")
        if store.recipe == recipe:
            return store
    return Store.create(path, game.description, recipe)


def _recorded_changes(store: Store, game: Game, recipe: dict[str, Any]) -> str:
    before = store.recipe | masked(store.description.environment)
    now = recipe | masked(game.environment)
    # Datasets of the first release have none.
    theirs, ours = before.pop("fingerprints", {}), now.pop("fingerprints")
    others = [name for name in ours if differ(theirs.get(name), ours[name])]
    renamed = [name for name in before | now if before.get(name) != now.get(name)]
    changes = [
        f"--{name} {before.get(name)} -> {now.get(name)}"
        for name in renamed
        if name in others or name not in _NAMES or not theirs
    ]
    changes += [f"--{name} has changed since" for name in others if name not in renamed]
    if not changes and _spaces(store.description) != _spaces(game.description):
        return "the environment's spaces have changed since"
    return ", ".join(changes)


def _spaces(described: Description) -> list[Any]:
    """As a dataset stores them."""
    return [
        from_json(to_json(one)) for one in (described.observation_space, described.action_space)
    ]


def _played_change(store: Store, game: Game) -> str:
    """No fingerprint covers an environment's code, or the data that a function reads."""
    if game.choice.name == HUMAN:
        return ""
    indices = evenly_spaced(range(len(store)), _EPISODES_PLAYED_AGAIN)
    with closing(game.attempts([*map(store.attempt_of, indices)])) as attempts:
        pairs = zip(indices, attempts, strict=True)
        found = next(((i, one) for i, one in pairs if not _same(store[i], one.episode)), None)
    if not found:
        return ""
    index, first = found
    repeats = [first.number] * (1 + _STEPS_TO_REPEAT // len(first.episode))
    with closing(game.attempts(repeats)) as attempts:
        if all(_same(first.episode, one.episode) for one in attempts):
            return f"the expert or the environment has changed, and plays episode {index} otherwise"
    warn(
        "the expert or the environment does not play the same twice, so it cannot be checked "
        f"against the episodes in {store.path}."
    )
    return ""


def _same(one: Demonstration, other: Demonstration) -> bool:
    """Two that part by a rounding error count as the same, as on two kinds of processor."""
    columns = [
        [*episode.observations.values(), episode.actions, episode.rewards]
        for episode in (one, other)
    ]
    for t in range(min(one.num_observations, other.num_observations)):
        for ours, theirs in zip(*columns, strict=True):
            if t < min(len(ours), len(theirs)) and not np.array_equal(ours[t], theirs[t]):
                return ours.dtype.kind == "f" and np.allclose(ours[t], theirs[t], 1e-5, 1e-6)
    return len(one) == len(other)
