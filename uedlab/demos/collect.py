"""`uedlab collect`: play until enough episodes pass, then collate them."""

from contextlib import closing
from pathlib import Path
from typing import Any

from uedlab.demos.playing import Game, split_flags
from uedlab.demos.settings import CollectSettings
from uedlab.demos.store import HEADER, Store
from uedlab.util.compute import tuned_torch
from uedlab.util.errors import SimulatorFailed, Unfinished, UserError
from uedlab.util.files import claimed, expand, is_used, log_message
from uedlab.util.plugins import import_path
from uedlab.util.progress import ProgressLine
from uedlab.util.settings import build
from uedlab.util.summaries import describe

_ATTEMPTS_PER_EPISODE = 10
# A killed collector's workers hold its lock until they notice.
_SECONDS_FOR_LOCK = 10


def collect(expert: Any = None, **flags: Any) -> Store:
    """Keywords are the command's flags. `expert` may also be a `Policy` or a function from an
    observation to an action. Raises `Unfinished` at the attempt limit."""
    plain, objects, of_domain = split_flags(CollectSettings, flags | {"expert": expert})
    options = build(CollectSettings, plain)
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
            store = _store_for(path, game, threshold) if game else Store(path)
            shortfall = _play(store, game, options, threshold) if game else None
            if options.stage != "play":
                collate(store)
            log_message(path, f"{path}: {describe(store.info())}.")
    if shortfall:
        raise Unfinished(shortfall)
    return store


def _store_for(path: Path, game: Game, threshold: float | None) -> Store:
    recipe = game.options.model_dump(
        include={"expert_checkpoint", "greedy", "epsilon", "seed", "frames"}
    )
    recipe |= {"expert": game.choice.name, "threshold": threshold}
    recipe["buffer"] = game.options.buffer and expand(game.options.buffer).name
    if not (path / HEADER).is_file():
        return Store.create(path, game.description, recipe)
    store = Store(path)
    before, now = store.recipe | dict(store.description.environment), recipe | game.environment
    if changed := [name for name in before | now if before.get(name) != now.get(name)]:
        changes = ", ".join(f"--{name} {before.get(name)} -> {now.get(name)}" for name in changed)
        if len(store):
            raise UserError(f"{path} was collected otherwise: {changes}. Give another --out.")
        return Store.create(path, game.description, recipe)
    return store


def _play(
    store: Store, game: Game, options: CollectSettings, threshold: float | None
) -> str | None:
    """Episodes are stored in the order of their attempts. Returns what fell short, if anything."""
    wanted, played = options.episodes, store.attempts
    if len(store) >= wanted:
        return None
    limit = options.max_attempts or _ATTEMPTS_PER_EPISODE * wanted
    best = max(store.returns, default=-float("inf"))
    try:
        with closing(game.attempts(range(played, limit))) as attempts, ProgressLine() as line:
            for number, episode, messages in attempts:
                played, best = number + 1, max(best, episode.total_reward)
                if messages:
                    log_message(store.path, f"Attempt {number}: {messages.rstrip()}", show=False)
                if threshold is None or episode.total_reward >= threshold:
                    store.append(episode, number)
                line.show(
                    len(store) / wanted,
                    f"{len(store):,} of {wanted:,} episodes, {played:,} attempts",
                )
                if len(store) == wanted:
                    return None
    except SimulatorFailed as error:
        log_message(store.path, f"Attempt {played} failed: {error}", show=False)
        raise
    shortfall = (
        f"the attempt limit was reached: {len(store):,} of {played:,} attempts "
        f"({len(store) / played:.1%}) were kept, short of {wanted:,}. The threshold is {threshold} "
        f"and the best return was {best:g}. Raise --max_attempts, or lower --threshold."
    )
    log_message(store.path, shortfall, show=False)
    return shortfall
