"""Prioritised level replay, and Robust PLR, which learns from replay only (Jiang et al., 2021)."""

from typing import TYPE_CHECKING, ClassVar

from uedlab.envs.vector import Levels
from uedlab.methods.base import Arena, Cycle
from uedlab.methods.registry import register_method
from uedlab.methods.replaying import Replaying
from uedlab.samplers.base import Draw
from uedlab.samplers.replay import ReplaySampler
from uedlab.samplers.settings import BY_CHANCE, ReplaySettings, RobustSettings

if TYPE_CHECKING:
    from uedlab.algos.rollout import Rollout


class PLR(Replaying):
    """The methods `plr` and `robust_plr`. A variant overrides `score`, `observe` or `learn`.

    Attributes:
        settings: The `--level_replay_*` flags.
        replay: The `ReplaySampler`.
    """

    saved: ClassVar[tuple[str, ...]] = ("replay",)
    replay: ReplaySampler

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        fixed_set = None
        if not self.settings.train_full_distribution:
            fixed_set = arena.maker.sample(self.settings.level_replay_seed_buffer_size)
        rng = arena.rng("replay")
        self.replay = ReplaySampler(
            arena.domain, rng, fixed_set, settings=self.settings, score=self._own_score
        )
        # A carried episode on a new level must not run on into a replay, so it has its own lanes.
        self._trials = arena.collector
        if arena.collector.settings.carry_episodes and fixed_set is None:
            self._trials = arena.build.collector(arena.num_lanes, self.student, arena.collector)
            arena.collectors["trials"] = self._trials

    def cycle(self) -> Cycle:
        """Replay stored levels and learn from them, or else try out fresh ones."""
        # A fixed set decides between replay and an unplayed level at each draw.
        if not self.settings.train_full_distribution or self.replay.should_replay():
            rollout = self.play(self.student, self.replay.for_rollout(self.arena.num_lanes))
            self.observe(rollout)
            self.learn(rollout)
            return Cycle(rollout, replayed=self.settings.train_full_distribution)

        rollout = self.try_out(self.arena.maker.sample(self.arena.num_lanes))
        if self.settings.learns_from_new_levels:
            self.learn(rollout)
        return Cycle(rollout, new_levels=self.arena.num_lanes)

    def try_out(self, levels: Levels, parents: Levels | None = None) -> "Rollout":
        """Play new levels, and let the buffer keep those that score well.

        Args:
            levels: (lanes, ...) one level for each lane.
            parents: (lanes, ...) the stored levels that they were edited from.

        Returns:
            The rollout, which nothing has learned from.
        """
        # A lane that carried an episode through the last rollout never took its new level.
        self.replay.forget_proposals(but=self._trials.levels_in_play)
        ids = self.replay.propose(levels, parents)
        rollout = self._trials.collect(self.student, Draw(levels, ids))
        self.observe(rollout)
        return rollout


for _name, _section, _summary in (
    ("plr", ReplaySettings, "replays high-scoring levels"),
    ("robust_plr", RobustSettings, "PLR that learns from replay only"),
):
    register_method(
        _name,
        PLR,
        _summary,
        settings=[_section],
        can_carry=True,
        can_split=True,
        defaults=BY_CHANCE,
        unused=["mutate", "make_design_env"],
    )
