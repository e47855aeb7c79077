"""Before the first episode: does a user's env really play the ids or levels that it is given?

An env is reset on different levels with one seed. A level counts if it changes what the env gives
back. Random actions may never meet its effect, as with a reward behind a door, so it also counts if
it changes an attribute that an episode may read. Each start is made twice, to tell noise apart.
"""

import copy
import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from uedlab.sampling.single_envs import Apply, generators_kept, reset_env, set_level
from uedlab.sampling.sources import Contrasts
from uedlab.util.attribute_reads import AttributeReads
from uedlab.util.errors import warn
from uedlab.util.fingerprints import (
    Fingerprints,
    attributes,
    differences,
    fingerprints,
    layers_of,
    varying_names,
)

Path = tuple[Hashable, ...]
# Most envs show at their reset that they take a level. Only the others are played.
_EPISODE_LENGTHS = (0, 10, 1000)
_SEEDS = 4
# Paths that start with these are of what the env gave back, and not of its attributes.
_STEP = "step"
_INFO = "info"


def seed_problem(
    env: gymnasium.Env, apply: None, seed: int, options: Mapping[str, Any]
) -> str | None:
    """Why ids cannot serve as this env's reset seeds, if they cannot."""

    def start(seed: int) -> Fingerprints:
        observation, _ = reset_env(env, seed, dict(options))
        return fingerprints(observation, (_STEP,))

    if start(seed) == start(seed):
        return None
    # The seed may still fix the level, with noise of another source on top.
    if env.unwrapped.np_random_seed == seed:
        first, again, other = (start(each) | attributes(env) for each in (seed, seed, seed + 1))
        reads = AttributeReads(env, varying_names(first, again, other))
        own_place = len(layers_of(env)) - 1
        if reads.is_read(own_place, "np_random") or reads.is_read(own_place, "_np_random"):
            return None
        if any(_counts(path, reads) for path in differences(first, again, other)):
            return None
    return (
        "the env starts differently from the same seed, so episodes would not be played on "
        "their ids. Every wrapper's `reset` must pass `seed` on, and the env must call "
        "`super().reset(seed=seed)` and draw from `self.np_random`."
    )


def level_problem(
    env: gymnasium.Env,
    apply: Apply | None,
    option: str | None,
    contrasts: Contrasts,
    options: Mapping[str, Any],
    is_thorough: bool,
) -> str | None:
    """What the env ignores of its levels, if anything.

    Args:
        env: One env, with its wrappers.
        apply: The user's function that sets a level, or None.
        option: Without `apply`, the key in `reset`'s options that holds the level.
        contrasts: The levels to try.
        options: The user's own options for `reset`.
        is_thorough: Whether to play on once the env is known to read a value, and to warn if no
            effect shows.

    Returns:
        A message, or None. That is also the answer where the env is too noisy to tell.
    """
    with generators_kept(env):
        for what, sets in contrasts.items():
            trial = _Trial(env, apply, option, options)
            try:
                trial.compare(sets, is_thorough)
            except _CannotStart:  # if the real levels fail too, they will say why
                continue
            if trial.shows_in_play:
                continue
            if not trial.is_read:
                problem = trial.problem(what)
                if problem:
                    return problem
            elif is_thorough:
                warn(
                    f"{what} changed no random episode. The env's code may read it, so uedlab "
                    "cannot tell whether a better policy would meet an effect."
                )
    return None


class _CannotStart(Exception):
    """The env or `apply` raised an error on a level."""


class _Options(dict[str, Any]):
    """`reset`'s options, which note whether anybody looked at the level in them."""

    level_key: str | None = None
    was_read = False

    def __getitem__(self, key: str) -> Any:
        self.was_read |= key == self.level_key
        return super().__getitem__(key)

    def __getattribute__(self, name: str) -> Any:
        if name in ("items", "values", "copy", "popitem", "setdefault", "__reduce_ex__"):
            self.was_read = True
        return super().__getattribute__(name)

    def __iter__(self) -> Iterator[str]:
        # With this, `**options` and `dict(options)` go through `__getitem__`.
        return super().__iter__()

    def get(self, key: str, default: Any = None) -> Any:
        self.was_read |= key == self.level_key
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.was_read |= key == self.level_key
        return super().pop(key, *default)


class _Trial:
    """Plays one env on levels that differ in one way, and gathers why they may all look alike.

    Attributes:
        shows_in_play: Whether the levels changed what the env gave back.
        is_read: Whether they changed an attribute that an episode may read.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        apply: Apply | None,
        option: str | None,
        options: Mapping[str, Any],
    ) -> None:
        self._env = env
        self._apply = apply
        self._option = option
        self._options = options
        self.shows_in_play = False
        self.is_read = False
        # Whether the env looked at its option. `apply` always gets the level.
        self._was_handed_over = apply is not None
        self._has_compared = False
        # Whether the same start played differently, or could not be played.
        self._is_noisy = False
        # The attributes that follow the level, each as its layer's place and its name.
        self._changed: list[Any] = []
        # The attributes that have differed for any reason, and so switch nothing off for good.
        self._varying: set[Hashable] = set()
        self._first_play: Fingerprints = {}

    def compare(self, sets: Sequence[Sequence[Any]], is_thorough: bool) -> None:
        """Play ever longer episodes, until the levels of some set are known to differ."""
        self.shows_in_play = self._shows_at_reset(sets[0])
        if self.shows_in_play:
            return
        for steps in _EPISODE_LENGTHS:
            for seed in range(max(len(sets), _SEEDS)):
                self._compare(sets[seed % len(sets)], seed, steps)
                if self.shows_in_play:
                    return
                if self._changed and not self.is_read:
                    reads = AttributeReads(self._env, self._varying)
                    self.is_read = any(reads.is_read(*attribute) for attribute in self._changed)
                # From here on only a warning is at stake, so one episode of each length will do.
                if self.is_read:
                    break
            if (self.is_read and not is_thorough) or (steps and not self._was_handed_over):
                return

    def problem(self, what: str) -> str | None:
        """The message for levels that showed no difference, or None if that proves nothing."""
        if not self._was_handed_over:
            return (
                f"the env never reads options[{self._option!r}] in its reset, so episodes would "
                "not be played on their levels. Read it there, and pass `options` on in every "
                "wrapper. Or give apply=, a function (env, **level) that sets a level's values."
            )
        if not self._has_compared or self._is_noisy:
            return None
        route = "`apply`" if self._apply else f"options[{self._option!r}]"
        cause = ""
        if self._changed:
            cause = AttributeReads(self._env, self._varying).why_unread(*self._changed[0]) + " "
        return (
            f"the env ignores {what}, which it gets through {route}: no observation, reward or "
            f"state of its own changed with it. {cause}Set values on `env.unwrapped`, with all "
            "that is derived from them or switches them on, and do not overwrite them in `reset`. "
            "If the effect is real but out of sight, return the level in `reset`'s info."
        )

    def _shows_at_reset(self, levels: Sequence[Any]) -> bool:
        """The usual case. It reads no attribute, since an env may hold large ones."""
        first = self._episode(levels[0], seed=0, steps=0)
        again = self._episode(levels[0], seed=0, steps=0)
        others = (self._episode(level, seed=0, steps=0) for level in levels[1:])
        return any(differences(first, again, other) for other in others)

    def _compare(self, levels: Sequence[Any], seed: int, steps: int) -> None:
        first = self._play(levels[0], seed, steps)
        again = self._play(levels[0], seed, steps)
        unsteady = {path[0] for path in first | again if first.get(path) != again.get(path)}
        # Under a wrapper with running statistics, the env's own state can still be compared.
        own_place = len(layers_of(self._env)) - 1
        own_digests = [digest for path, digest in first.items() if path[0] == own_place]
        is_state_steady = own_place not in unsteady and None not in own_digests
        self._is_noisy |= _STEP in unsteady and not is_state_steady
        for level in levels[1:]:
            self._has_compared = True
            for path in differences(first, again, self._play(level, seed, steps)):
                if not isinstance(path[0], int):
                    self.shows_in_play = True
                    return
                if path[:2] not in self._changed:
                    self._changed.append(path[:2])

    def _play(self, level: Any, seed: int, steps: int) -> Fingerprints:
        """What the env gave back in one episode of random actions, and its state afterwards."""
        found = self._episode(level, seed, steps) | attributes(self._env, of_classes=True)
        self._first_play = self._first_play or found
        self._varying |= varying_names(self._first_play, found)
        return found

    def _episode(self, level: Any, seed: int, steps: int) -> Fingerprints:
        env = self._env
        level = copy.deepcopy(level)
        options = _Options(self._options)
        random.seed(seed)
        np.random.seed(seed)
        if self._option is not None:
            options[self._option] = level
            options.level_key = self._option
        try:
            if self._apply:
                set_level(env, self._apply, level)
            observation, info = reset_env(env, seed, options)
        except Exception as error:  # a user's code may raise anything
            raise _CannotStart from error
        found = fingerprints(observation, (_STEP, 0)) | fingerprints(info, (_INFO, 0))

        actions = copy.deepcopy(env.action_space)
        actions.seed(seed)
        for step in range(1, steps + 1):
            try:
                observation, reward, terminated, truncated, info = env.step(actions.sample())
            except Exception:  # a random action may be illegal
                self._is_noisy = True
                break
            found |= fingerprints((observation, reward, terminated, truncated), (_STEP, step))
            found |= fingerprints(info, (_INFO, step))
            if terminated or truncated:
                break
        self._was_handed_over |= options.was_read
        return found


def _counts(path: Path, reads: AttributeReads) -> bool:
    """Whether a part is something that the env gave back, or an attribute that it reads."""
    place = path[0]
    return not isinstance(place, int) or reads.is_read(place, path[1])
