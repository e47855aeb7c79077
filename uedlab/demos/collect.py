"""`uedlab collect`: play until enough episodes pass, then collate them."""

from contextlib import closing
from typing import Any

from uedlab.config.sections import build, parse_value
from uedlab.demos.extending import store_for
from uedlab.demos.playing import Game, split_flags
from uedlab.demos.settings import CollectSettings, environment_sections
from uedlab.demos.store import HEADER, Store
from uedlab.models.compute import tuned_torch
from uedlab.util.errors import SimulatorFailed, Unfinished, UserError, warn
from uedlab.util.files import claimed, expand, is_used, log_message
from uedlab.util.plugins import import_path
from uedlab.util.progress import ProgressLine
from uedlab.util.summaries import describe

_ATTEMPTS_PER_EPISODE = 10
# A killed collector's workers hold its lock until they notice.
_SECONDS_FOR_LOCK = 10
_OF_COLLATING = {"out", "stage", "collate_function", "plugin"}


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
    wanted, played = options.episodes, store.attempts
    if len(store) >= wanted:
        return None
    limit = options.max_attempts or _ATTEMPTS_PER_EPISODE * wanted
    best, guessed = max(store.returns, default=-float("inf")), 0
    try:
        with closing(game.attempts(range(played, limit))) as attempts, ProgressLine() as line:
            for number, episode, messages, guesses in attempts:
                played, best = number + 1, max(best, episode.total_reward)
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
