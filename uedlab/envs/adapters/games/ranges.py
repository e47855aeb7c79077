"""A game whose functions' further parameters vary from level to level."""

from typing import Any

import numpy as np

from uedlab.envs.adapters.compiled import CompiledRanges
from uedlab.envs.adapters.games import Game
from uedlab.envs.adapters.games.domain import GameDomain
from uedlab.envs.adapters.games.lanes import GameEnv
from uedlab.envs.adapters.games.plain import PlainGame
from uedlab.envs.domain import Domain
from uedlab.envs.fidelity import Moment, Shake
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.vector import Levels, Observations, Snapshots
from uedlab.util.errors import SimulatorFailed, UserError
from uedlab.util.sections import Settings

_TRIED_LEVELS = 16


def domain_for(env_id: str, settings: Settings, game: Game) -> Domain:
    """The domain of an id that `register_game` added."""
    options = RangeSettings.for_id(env_id, settings)
    if options.ranges or "generate" not in game.functions:
        return RangedGame(env_id, settings, game, options)
    return GameDomain(env_id, settings, game, options)


class RangedGame(CompiledRanges):
    """A game under `--level_ranges`, or one with no `generate`."""

    inner: GameDomain

    def __init__(self, env_id: str, settings: Settings, game: Game, options: RangeSettings) -> None:
        super().__init__(env_id, settings, options)
        columns = self.columns_of(self.example_level(0)[None])
        for name, column in columns.items():
            if column.dtype == object:
                raise UserError(
                    f"--level_ranges: a game's choices of {name} must be all numbers, all texts "
                    "or all lists of one length."
                )
        self.inner = GameDomain(env_id, settings, game, options, columns)

    def game_at(self, level: np.ndarray) -> GameDomain:
        """The game, whose plain functions get this level's values."""
        return self.inner.with_values(self.parameters_of(level))

    def own_levels(self, levels: Levels) -> Levels:
        """(n, ...) what `generate` gives for these levels' values and seeds."""
        if "generate" not in self.inner.game.functions:
            return self.inner.own_levels(len(levels), np.random.default_rng(0))
        each = [
            self.game_at(level).own_levels(1, np.random.default_rng(int(level[-1])))
            for level in levels
        ]
        return np.concatenate(each)

    def make_env(self, num_lanes: int) -> GameEnv:
        return _RangedLanes(num_lanes, self)

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        columns = super().metrics(levels)
        if "metrics" not in self.inner.game.functions:
            return columns
        games = map(self.game_at, levels)
        return self.inner.own_metrics(games, self.own_levels(levels)) | columns

    def picture(self, level: np.ndarray) -> np.ndarray:
        game = self.game_at(level)
        return game.drawn(game.first_state(self.own_levels(level[None])[0]))

    def plain_player(self) -> PlainGame:
        return _PlainRangedGame(self)

    def try_out(self) -> None:
        levels = self.generate(_TRIED_LEVELS, np.random.default_rng(0))
        self.inner.repeatable("generate", lambda _: self.own_levels(levels))
        self.inner.try_step()
        self.metrics(levels[:2])
        if self.has("picture"):
            self.picture(levels[0])
        super().try_out()


class _RangedLanes(GameEnv):
    """Each lane also holds its level's numbers, from which `columns` has its values."""

    saved = ("numbers",)

    def __init__(self, num_lanes: int, domain: RangedGame) -> None:
        super().__init__(num_lanes, domain.inner)
        self._ranged = domain
        self.numbers = np.tile(domain.example_level(0), (num_lanes, 1))
        self._follow_numbers()

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        self.numbers[lanes] = levels
        self._follow_numbers()
        try:
            own_levels = self._ranged.own_levels(levels)
        except UserError as error:
            raise SimulatorFailed(str(error)) from None
        return self.start(lanes, own_levels, levels[:, -1].astype(np.int64))

    def restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> Observations:
        observations = super().restore(lanes, snapshots, rng)
        self._follow_numbers()
        return observations

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._follow_numbers()

    def _game_in(self, lane: int) -> GameDomain:
        return self._ranged.game_at(self.numbers[lane])

    def _follow_numbers(self) -> None:
        self.columns = tuple(self._ranged.columns_of(self.numbers).values())


class _PlainRangedGame(PlainGame):
    def __init__(self, domain: RangedGame) -> None:
        super().__init__(domain.inner)
        self._ranged = domain

    def reset(self, level: np.ndarray, shake: Shake) -> Moment | None:
        self._domain = self._ranged.game_at(level)
        return self.start(self._ranged.own_levels(level[None])[0], int(level[-1]), shake)
