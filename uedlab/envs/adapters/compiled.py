"""What games and JAX envs have in common: a user's functions of one episode, which we compile."""

from abc import abstractmethod
from collections.abc import Collection, Iterable
from contextlib import closing
from functools import cached_property

import numpy as np

from uedlab.envs.adapters.games import Game
from uedlab.envs.conversion import Conversion
from uedlab.envs.domain import Domain
from uedlab.envs.fidelity import PlainPlayer
from uedlab.envs.random_play import Player
from uedlab.envs.ranges.domain import RangeDomain
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.start_checks import Adapted, check_play
from uedlab.envs.trial_record import random_play
from uedlab.envs.vector import Levels, VectorEnv
from uedlab.util.errors import SimulatorFailed, UserError, unknown
from uedlab.util.sections import Settings

# For each optional part of a domain, the user's function that gives it.
_FUNCTION_FOR = {"mutate": "mutate", "picture": "draw"}
# How long a range gets to show that it changes something.
_CONTRAST_STEPS = 500


class CompiledDomain(Domain):
    """Its levels are what the user's `generate` gives.

    Attributes:
        game: The user's functions.
        options: The flags that hold for this id.
        can_judge: Whether `step` gives verdicts.
    """

    conversion: Conversion
    can_judge: bool

    def __init__(self, env_id: str, settings: Settings, game: Game, options: RangeSettings) -> None:
        super().__init__(env_id, settings)
        self.game = game
        self.options = options

    def has(self, part: str) -> bool:
        if part == "solved":
            return self.can_judge or self.options.solved_return is not None
        if part in _FUNCTION_FOR:
            return _FUNCTION_FOR[part] in self.game.functions
        return super().has(part)

    def solved(self, returns: np.ndarray) -> np.ndarray:
        threshold = self.options.solved_return
        return super().solved(returns) if threshold is None else returns >= threshold

    def judge_episodes(self, returns: np.ndarray, reported: np.ndarray | None = None) -> np.ndarray:
        """Without `--solved_return` only a verdict counts, which may be given only for a win."""
        if self.options.solved_return is not None:
            return self.solved(returns).astype(float)
        if reported is None or not self.can_judge:
            return np.full(len(returns), np.nan)
        return np.nan_to_num(reported)

    @cached_property
    def dense_rewards(self) -> bool:  # type: ignore[override]
        """Whether a positive return says nothing of success."""
        return not self.can_judge or random_play(self).is_dense


class CompiledRanges(RangeDomain):
    """The same functions under `--level_ranges`. A level's seed fixes what `generate` gives.

    Attributes:
        inner: The functions' own domain, which is compiled to take each range's value.
    """

    inner: CompiledDomain

    @property
    def conversion(self) -> Conversion:  # type: ignore[override]
        return self.inner.conversion

    @cached_property
    def dense_rewards(self) -> bool:  # type: ignore[override]
        return not self.inner.can_judge or random_play(self).is_dense

    @property
    def trial_lanes(self) -> int:
        """An even number, since ranges are tried in pairs of lanes."""
        return self.inner.trial_lanes // 2 * 2

    def has(self, part: str) -> bool:
        return self.inner.has(part) if part in ("solved", "picture") else super().has(part)

    def judge_episodes(self, returns: np.ndarray, reported: np.ndarray | None = None) -> np.ndarray:
        return self.inner.judge_episodes(returns, reported)

    def reset_seed(self, level: np.ndarray) -> None:  # type: ignore[override]
        """There is no Gymnasium env that it would be the seed of."""

    @abstractmethod
    def plain_player(self) -> PlainPlayer:
        """The hook of `require_same_play`."""

    def try_out(self) -> None:
        check_play(self, Adapted(self.plain_player))
        self.try_ranges()

    def try_ranges(self) -> None:
        with closing(self.make_env(self.trial_lanes)) as env:
            for index, (name, given) in enumerate(self.space.ranges.items()):
                extremes = given.extremes()
                if len(extremes) == 1:
                    continue
                try:
                    has_effect = _pairs_differ(env, self._pairs(index, extremes))
                except SimulatorFailed as error:
                    place = f"--level_ranges: {self.env_id} fails at an end of {name}"
                    raise UserError(f"{place}: {error}") from None
                if not (has_effect or self.options.allow_idle_ranges):
                    raise UserError(
                        f"--level_ranges: {name} has no effect on {self.env_id}: it changed no "
                        f"observation, reward or ending in {env.num_lanes} random episodes. If "
                        "only a skilled policy would meet it, give --allow_idle_ranges."
                    )

    def _pairs(self, index: int, extremes: np.ndarray) -> Levels:
        """Neighbours differ in one range alone. The others vary, since one may switch it on."""
        count = self.trial_lanes // 2
        levels = self.generate(count, np.random.default_rng(0)).repeat(2, axis=0)
        levels[0::2, index] = extremes[0]
        levels[1::2, index] = np.resize(extremes[1:], count)
        return levels


def _pairs_differ(env: VectorEnv, levels: Levels) -> bool:
    """Whether the same actions give different episodes in any pair of neighbouring lanes."""
    player = Player(env, np.random.default_rng(0))
    running = np.ones(len(levels) // 2, bool)

    def differ(arrays: Iterable[np.ndarray]) -> bool:
        pairs = ((rows[0::2][running], rows[1::2][running]) for rows in arrays)
        return not all(np.array_equal(first, second, equal_nan=True) for first, second in pairs)

    found = differ(player.reset(np.arange(len(levels)), levels).values())
    # It plays on after a difference, so that an end of the range that fails late still shows.
    for _ in range(_CONTRAST_STEPS):
        step = player.step(player.choose()[0::2].repeat(2, axis=0))
        verdicts = env.reported_successes()
        results = [*step.observations.values(), step.rewards, step.terminated, step.truncated]
        found = found or differ(results if verdicts is None else [*results, verdicts])
        running &= ~step.done[0::2]
        if not running.any():
            break
    return found


def require_known(env_id: str, options: RangeSettings, names: Collection[str]) -> None:
    """Refuse a name in the flags that is not among these. `max_steps` may be fixed, too."""
    names = {*names} - {"max_steps"}
    for name in options.keywords.keys() - {*names, "max_steps"}:
        raise unknown(f"--env_kwargs name for {env_id}", name, sorted({*names, "max_steps"}))
    for name in options.ranges.keys() - names:
        error = unknown(f"--level_ranges name for {env_id}", name, sorted(names))
        raise UserError(
            f"{error} A range names a further parameter of one of its functions, such as `wind` "
            "in `step(..., action, wind=0.0)`."
        )
