"""Before the first episode: does a user's env really play the ids or levels that it is given?

An env is reset on different levels with one seed. A level counts if it changes what the env gives
back. Random actions may never meet its effect, as with a reward behind a door, so it also counts if
it changes an attribute that the env's code reads. Each start is made twice, to tell noise apart.
"""

import copy
import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np

from uedlab.sampling.single_envs import Apply, set_level
from uedlab.sampling.sources import Contrasts
from uedlab.util.fingerprints import Fingerprints, attributes, differences, fingerprints, names_read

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
        observation, _ = _reset(env, seed, dict(options))
        return fingerprints(observation, (_STEP,))

    if start(seed) == start(seed):
        return None
    # The seed may still fix the level, with noise of another source on top.
    if env.unwrapped.np_random_seed == seed:
        read = names_read(env)
        if read[-1] & {"np_random", "_np_random"}:
            return None
        first, again, other = (start(each) | attributes(env) for each in (seed, seed, seed + 1))
        if any(_counts(path, read) for path in differences(first, again, other)):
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
) -> str | None:
    """What the env ignores of its levels, if anything.

    Args:
        env: One env, with its wrappers.
        apply: The user's function that sets a level, or None.
        option: Without `apply`, the key in `reset`'s options that holds the level.
        contrasts: The levels to try.
        options: The user's own options for `reset`.

    Returns:
        A message, or None. That is also the answer where the env is too noisy to tell.
    """
    with _generators_kept(env):
        for what, sets in contrasts.items():
            trial = _Trial(env, apply, option, options)
            try:
                if trial.shows_a_difference(sets):
                    continue
            except _CannotStart:  # if the real levels fail too, they will say why
                continue
            problem = trial.problem(what)
            if problem:
                return problem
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
    """Plays one env on levels that differ in one way, and gathers why they may all look alike."""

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
        self._read = names_read(env)
        # Whether the env looked at its option. `apply` always gets the level.
        self._was_handed_over = apply is not None
        self._has_compared = False
        # Whether the same start played differently, or could not be played.
        self._is_noisy = False
        # An attribute that follows the level, but that nothing reads.
        self._unread: Hashable = None

    def shows_a_difference(self, sets: Sequence[Sequence[Any]]) -> bool:
        """Whether the levels of any one set make different episodes."""
        for steps in _EPISODE_LENGTHS:
            for seed in range(max(len(sets), _SEEDS)):
                if self._compare(sets[seed % len(sets)], seed, steps):
                    return True
            if steps and not self._was_handed_over:
                break
        return False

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
        cause = f"It sets the attribute {self._unread!r} where nothing reads it. "
        return (
            f"the env ignores {what}, which it gets through {route}: no observation, reward or "
            f"state of its own changed with it. {cause if self._unread else ''}Set values on "
            "`env.unwrapped`, with all that is derived from them, and do not overwrite them in "
            "`reset`. If the effect is real but out of sight, return the level in `reset`'s info."
        )

    def _compare(self, levels: Sequence[Any], seed: int, steps: int) -> bool:
        first = self._play(levels[0], seed, steps)
        again = self._play(levels[0], seed, steps)
        unsteady = {path[0] for path in first | again if first.get(path) != again.get(path)}
        # Under a wrapper with running statistics, the env's own state can still be compared.
        own_place = len(self._read) - 1
        own_digests = [digest for path, digest in first.items() if path[0] == own_place]
        is_state_steady = own_place not in unsteady and None not in own_digests
        self._is_noisy |= _STEP in unsteady and not is_state_steady
        for level in levels[1:]:
            self._has_compared = True
            for path in differences(first, again, self._play(level, seed, steps)):
                if _counts(path, self._read):
                    return True
                self._unread = path[1]
        return False

    def _play(self, level: Any, seed: int, steps: int) -> Fingerprints:
        """What the env gave back in one episode of random actions, and its state afterwards."""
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
            observation, info = _reset(env, seed, options)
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
        return found | attributes(env)


def _counts(path: Path, read: Sequence[set[str]]) -> bool:
    """Whether a part is something that the env gave back, or an attribute that it reads."""
    place = path[0]
    return not isinstance(place, int) or path[1] in read[place]


def _reset(env: gymnasium.Env, seed: int, options: dict[str, Any]) -> tuple[Any, Any]:
    return env.reset(seed=seed, options=options) if options else env.reset(seed=seed)


@contextmanager
def _generators_kept(env: gymnasium.Env) -> Iterator[None]:
    """Or else the trials' seeds would decide the episodes that follow, alike in every lane."""
    base = env.unwrapped
    generator = base._np_random
    seed = base._np_random_seed
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)
    try:
        yield
    finally:
        base._np_random = generator
        base._np_random_seed = seed
        random.setstate(python_state)
        np.random.set_state(numpy_state)
