"""`uedlab collect`: play until enough episodes pass, then collate them."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from uedlab.demos.episodes import Demonstration, Description
from uedlab.demos.experts.choosing import HUMAN
from uedlab.demos.fingerprints import differ
from uedlab.demos.playing import Game, split_flags
from uedlab.demos.settings import CollectSettings, environment_sections
from uedlab.demos.spaces import from_json, to_json
from uedlab.demos.store import HEADER, Store
from uedlab.models.compute import tuned_torch
from uedlab.runs.folder import evenly_spaced
from uedlab.util.credentials import masked
from uedlab.util.errors import SimulatorFailed, Unfinished, UserError, warn
from uedlab.util.files import claimed, expand, is_used, log_message
from uedlab.util.plugins import import_path
from uedlab.util.progress import ProgressLine
from uedlab.util.sections import build, parse_value
from uedlab.util.summaries import describe

_EPISODES_PLAYED_AGAIN = 5
# So many steps do not repeat by chance.
_STEPS_TO_REPEAT = 64
# Entries of a recipe that only say where to find what a fingerprint stands for.
_NAMES = ("expert", "expert_checkpoint", "buffer")
_ATTEMPTS_PER_EPISODE = 10
# A killed collector's workers hold its lock until they notice.
_SECONDS_FOR_LOCK = 10
_OF_COLLATING = {"out", "stage", "collate_function", "plugin"}


def store_for(path: Path, game: Game, threshold: float | None) -> Store:
    """A new dataset at `path`, or the one that is there if `game` carries it on."""
    recipe = game.options.model_dump(
        include={"expert_checkpoint", "greedy", "epsilon", "seed", "frames"}
    )
    recipe |= {"expert": game.choice.name, "threshold": threshold}
    recipe["buffer"] = game.options.buffer and expand(game.options.buffer).name
    recipe["fingerprints"] = game.fingerprints
    if (path / HEADER).is_file() and len(store := Store(path)):
        change = _recorded_changes(store, game, recipe) or _played_change(store, game)
        if change:
            raise UserError(f"{path} was collected otherwise: {change}. Give another --out.")
        if store.recipe == recipe:
            return store
    return Store.create(path, game.description, recipe)


def _recorded_changes(store: Store, game: Game, recipe: dict[str, Any]) -> str:
    before = store.recipe | masked(store.description.environment)
    now = recipe | masked(game.environment)
    # Older datasets have none.
    theirs = before.pop("fingerprints", {})
    ours = now.pop("fingerprints")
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
        from_json(to_json(space)) for space in (described.observation_space, described.action_space)
    ]


def _played_change(store: Store, game: Game) -> str:
    """No fingerprint covers an environment's code, or the data that a function reads."""
    if game.choice.name == HUMAN:
        return ""
    indices = evenly_spaced(range(len(store)), _EPISODES_PLAYED_AGAIN)
    with closing(game.attempts([*map(store.attempt_of, indices)])) as attempts:
        pairs = zip(indices, attempts, strict=True)
        found = next(
            ((i, attempt) for i, attempt in pairs if not _same(store[i], attempt.episode)), None
        )
    if not found:
        return ""
    index, first = found
    repeats = [first.number] * (1 + _STEPS_TO_REPEAT // len(first.episode))
    with closing(game.attempts(repeats)) as attempts:
        if all(_same(first.episode, attempt.episode) for attempt in attempts):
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


def collect(expert: Any = None, **flags: Any) -> Store:
    """Record an expert's episodes, or carry on with a collection in `out`.

    Args:
        expert: Anything that `--expert` takes, a `Policy`, or a function from an observation to
            an action.
        **flags: The flags of `uedlab collect`.

    Returns:
        The dataset.

    Raises:
        Unfinished: The attempt limit was reached. What passed is kept.
        UserError: `out` holds episodes of another expert or environment.

    Examples:
        >>> import uedlab
        >>> dataset = uedlab.collect("random", env_name="CartPole-v1", episodes=2, out="demos")
        >>> len(dataset), dataset[0].actions.ndim
        (2, 1)
    """
    plain, objects, of_domain = split_flags(CollectSettings, flags | {"expert": expert})
    options = build(CollectSettings, plain)
    for name, value in of_domain.items():
        parse_value(name, value, [*environment_sections(), CollectSettings])
    given = {name for name, value in (plain | objects | of_domain).items() if value is not None}
    idle = {"play": {"collate_function"}, "collate": given - _OF_COLLATING}.get(options.stage, ())
    for name in sorted(given.intersection(idle)):
        warn(f"--{name} has no effect with --stage {options.stage}.")
    if not options.out:
        raise UserError("give --out, the dataset's folder.")
    path = expand(options.out)
    collate = import_path(
        objects.get("collate_function") or options.collate_function or Store.collate
    )
    if not (path / HEADER).is_file() and (options.stage == "collate" or is_used(path)):
        raise UserError(
            f"--out {path} is not a dataset of ours. Give one, or to play, a new folder."
        )
    with tuned_torch(1):
        game = (
            Game(options, objects, of_domain, options.frames)
            if options.stage != "collate"
            else None
        )
        threshold = options.threshold if "threshold" in plain or not game else game.choice.threshold
        with claimed(path, _SECONDS_FOR_LOCK):
            store = store_for(path, game, threshold) if game else Store(path)
            shortfall = _play(store, game, options, threshold) if game else None
            if options.stage != "play":
                collate(store)
            log_message(path, f"{path}: {describe(store.info())}.")
    if shortfall:
        raise Unfinished(shortfall)
    return store


def _play(
    store: Store, game: Game, options: CollectSettings, threshold: float | None
) -> str | None:
    """Episodes are stored in the order of their attempts. Returns what fell short, if anything."""
    wanted = options.episodes
    played = store.attempts
    if len(store) >= wanted:
        return None
    limit = options.max_attempts or _ATTEMPTS_PER_EPISODE * wanted
    best = max(store.returns, default=-float("inf"))
    guessed = 0
    try:
        with closing(game.attempts(range(played, limit))) as attempts, ProgressLine() as line:
            for number, episode, messages, guesses in attempts:
                played = number + 1
                best = max(best, episode.total_reward)
                if messages:
                    log_message(store.path, f"Attempt {number}: {messages.rstrip()}", show=False)
                if threshold is None or episode.total_reward >= threshold:
                    store.append(episode, number)
                    guessed += guesses > 0
                line.show(
                    len(store) / wanted,
                    f"{len(store):,} of {wanted:,} episodes, {played:,} attempts",
                )
                if len(store) == wanted:
                    return None
    except SimulatorFailed as error:
        log_message(store.path, f"Attempt {played} failed: {error}", show=False)
        raise
    finally:
        if guessed:
            log_message(
                store.path,
                f"warning: in {guessed:,} of the episodes kept, the oracle saw no way at some "
                "steps and acted at random. --threshold drops those that then fail.",
            )
    shortfall = (
        f"the attempt limit was reached: {len(store):,} of {played:,} attempts "
        f"({len(store) / played:.1%}) were kept, short of {wanted:,}. The threshold is {threshold} "
        f"and the best return was {best:g}. Raise --max_attempts, or lower --threshold."
    )
    log_message(store.path, shortfall, show=False)
    return shortfall
