"""The base of a new adapter: it writes one simulator, and gets the rest."""

from abc import abstractmethod
from functools import partial

from uedlab.envs.random_play import failure_on, record_of
from uedlab.envs.ranges.checks import play_alike, require_own_levels
from uedlab.envs.ranges.domain import RangeDomain
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.simulators import Simulator, SimulatorEnv
from uedlab.envs.start_checks import Adapted, check_play
from uedlab.envs.vector import VectorEnv
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

# How long each end of each range is played.
_STEPS_AT_AN_END = 16


class SimulatedDomain(RangeDomain):
    """A domain of one `Simulator` for each lane. A subclass needs only `make_simulator`.

    It gives `--level_ranges`, `--env_kwargs` and `--solved_return`, workers, the checks before
    training, snapshots for the scout, exact resume and level files. Its `Manifest` must have
    `uedlab.envs.ranges.settings.RangeSettings` as its `settings`.

    Args:
        env_id: The id.
        settings: Every flag's value.
    """

    is_slow = True
    # For the message about lanes that share a level.
    suspects = "its simulator"
    how_to_set_one_lane = "Keep a level's values in the simulator, not in a class or a module."

    def __init__(self, env_id: str, settings: Settings) -> None:
        super().__init__(env_id, settings, RangeSettings.for_id(env_id, settings))

    @abstractmethod
    def make_simulator(self) -> Simulator:
        """Make one lane's simulator, which must end its episodes.

        Returns:
            A simulator that plays `self.options.keywords` and `self.parameters_of(level)`, with all
            its luck drawn from `self.reset_seed(level)`.
        """

    def make_env(self, num_lanes: int) -> VectorEnv:
        return SimulatorEnv(num_lanes, self.make_simulator, self.settings)

    def make_env_in_one_process(self) -> VectorEnv:
        """Make an env in which a value that leaks between lanes would show.

        Returns:
            An env of two lanes.
        """
        return SimulatorEnv(2, self.make_simulator, Settings({"num_workers": 1}))

    def has(self, part: str) -> bool:
        if part == "solved":
            return self.threshold is not None or record_of(self).is_judged
        return super().has(part)

    def try_out(self) -> None:
        adapted = Adapted(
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
