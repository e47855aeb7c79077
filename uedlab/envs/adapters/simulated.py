"""The base of a new adapter: it writes one simulator, and gets the rest."""

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np

from uedlab.envs.fidelity import Moment, PlainPlayer, Shake
from uedlab.envs.random_play import failure_on
from uedlab.envs.ranges.checks import play_alike, require_own_levels
from uedlab.envs.ranges.domain import RangeDomain
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.simulators import Simulator, SimulatorEnv
from uedlab.envs.start_checks import Adapted, check_play
from uedlab.envs.trial_record import record_of
from uedlab.envs.vector import Step, VectorEnv
from uedlab.util.env_values import SAFETY_NET
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings, setting

# How long each end of each range is played.
_STEPS_AT_AN_END = 16


class SimulatedSettings(RangeSettings):
    """Your environment's arguments, ranges and step limit"""

    max_episode_steps: int = setting(
        SAFETY_NET, "Cut off an episode that the simulator has not ended by then.", ge=1
    )


class SimulatedDomain(RangeDomain):
    """A domain of one `Simulator` for each lane. A subclass needs only `make_simulator`.

    It gives `--level_ranges`, `--env_kwargs`, `--solved_return` and `--max_episode_steps`, workers,
    the checks before training, snapshots for the scout, exact resume and level files. Its
    `Manifest` must have this module's `SimulatedSettings` as its `settings`.

    Args:
        env_id: The id.
        settings: Every flag's value.
    """

    is_slow = True
    # For the message about lanes that share a level.
    suspects = "its simulator"
    how_to_set_one_lane = "Keep a level's values in the simulator, not in a class or a module."

    def __init__(self, env_id: str, settings: Settings) -> None:
        options = SimulatedSettings.for_id(env_id, settings)
        super().__init__(env_id, settings, options)
        self.step_limit = options.max_episode_steps

    @abstractmethod
    def make_simulator(self) -> Simulator:
        """Make one lane's simulator.

        Returns:
            A simulator that plays `self.options.keywords` and `self.parameters_of(level)`, with all
            its luck drawn from `self.reset_seed(level)`.
        """

    def make_env(self, num_lanes: int) -> VectorEnv:
        return _Lanes(self, num_lanes, self.settings)

    def make_env_in_one_process(self) -> VectorEnv:
        """Make an env in which a value that leaks between lanes would show.

        Returns:
            An env of two lanes.
        """
        return _Lanes(self, 2, Settings({"num_workers": 1}))

    def has(self, part: str) -> bool:
        if part == "solved":
            return self.threshold is not None or record_of(self).is_judged
        return super().has(part)

    def try_out(self) -> None:
        adapted = Adapted(
            plain_player=partial(_PlainSimulator, self),
            is_only_a_seed=self.is_only_a_seed,
            require_own_levels=partial(require_own_levels, self),
        )
        if check_play(self, adapted):
            self.try_ranges()

    def try_ranges(self) -> None:
        for what, levels in self.contrasts().items():
            failure = failure_on(self, levels, _STEPS_AT_AN_END)
            if failure:
                raise UserError(f"{what} has an end at which {self.env_id} fails: {failure}")
            if len(levels) > 1 and not self.options.allow_idle_ranges and play_alike(self, levels):
                raise UserError(
                    f"{what} changed no random episode of {self.env_id}. If only a skilled policy "
                    "would meet its effect, give --allow_idle_ranges."
                )


class _Lanes(SimulatorEnv):
    """A domain's simulators, under its step limit."""

    def __init__(self, domain: SimulatedDomain, num_lanes: int, settings: Settings) -> None:
        super().__init__(num_lanes, domain.make_simulator, settings)
        self._step_limit = domain.step_limit

    def _step(self, actions: np.ndarray, stepping: np.ndarray) -> Step:
        step = super()._step(actions, stepping)
        is_cut_off = self._running & (self._log.lengths >= self._step_limit)
        self._running[is_cut_off] = False
        step.truncated[is_cut_off] = True
        return step


class _PlainSimulator(PlainPlayer):
    """A new simulator for each episode, whose observations are not cast to their spaces' types."""

    advice = "Give each observation a space whose type can hold it."

    def __init__(self, domain: SimulatedDomain) -> None:
        self._domain = domain
        self._simulator = domain.make_simulator()
        self._steps = 0

    def reset(self, level: np.ndarray, shake: Shake) -> Moment:
        self._simulator.close()
        self._simulator = self._domain.make_simulator()
        self._steps = 0
        return Moment(self._declared(self._simulator.reset(level)))

    def step(self, action: np.ndarray) -> Moment:
        observation, reward, terminated, truncated = self._simulator.step(action.copy())
        self._steps += 1
        truncated = truncated or self._steps >= self._domain.step_limit
        moment = Moment(self._declared(observation), reward, bool(terminated), bool(truncated))
        if terminated or truncated:
            return moment._replace(verdict=self._simulator.verdict())
        return moment

    def close(self) -> None:
        self._simulator.close()

    def _declared(self, observation: Any) -> dict[str, Any]:
        return {name: observation[name] for name in self._simulator.observation_space}
