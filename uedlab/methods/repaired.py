"""REPAIRED: a teacher's levels pass through replay buffers (Jiang et al., 2021)."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from uedlab.envs.vector import Levels
from uedlab.methods.base import ANTAGONIST, STUDENT, Arena, Cycle
from uedlab.methods.paired import PAIRED, CloningSettings, TeacherSettings
from uedlab.methods.registry import register_method
from uedlab.samplers.base import Draw, LevelSource, Sampler
from uedlab.samplers.replay import ReplaySampler
from uedlab.samplers.settings import BY_CHANCE, ExploringSettings
from uedlab.util.errors import UserError
from uedlab.util.sections import Section, Settings, setting

if TYPE_CHECKING:
    from uedlab.algos.rollout import Rollout


class RepairedSettings(Section):
    """REPAIRED. With neither buffer flag or both, each student has a buffer"""

    teacher_reward: Literal["paired", "flexible_paired", "minimax"] = setting(
        "paired", "The teacher is paid as in this method."
    )
    protagonist_plr: bool = setting(False, "One buffer, scored by the protagonist.")
    antagonist_plr: bool = setting(False, "One buffer, scored by the antagonist.")

    def idle(self, settings: Settings) -> Mapping[str, str]:
        if self.teacher_reward != "minimax":
            return {}
        return dict.fromkeys(
            [*CloningSettings.model_fields, "protagonist_plr"], "without an antagonist"
        )

    def check(self, settings: Settings) -> None:
        if self.antagonist_plr and self.teacher_reward == "minimax":
            raise UserError("--antagonist_plr needs an antagonist, which minimax does not have.")


class REPAIRED(PAIRED):
    """The method `repaired`. Each cycle replays stored levels, or tries out the teacher's."""

    saved = ("buffers",)

    def __init__(self, arena: Arena) -> None:
        asked = arena.section(RepairedSettings)
        self.settings = arena.section(ExploringSettings)
        self.reward = asked.teacher_reward
        super().__init__(arena)
        self.roles = [role for role in (STUDENT, ANTAGONIST) if role in arena.agents]
        flags = {STUDENT: asked.protagonist_plr, ANTAGONIST: asked.antagonist_plr}
        scorers = [role for role, is_on in flags.items() if is_on]
        # By the student whose episodes score it. With only one, both students draw from it.
        self.buffers = {
            role: ReplaySampler(arena.domain, arena.rng(f"{role} replay"), settings=self.settings)
            for role in scorers or self.roles
        }

    def cycle(self) -> Cycle:
        buffers = list(self.buffers.values())
        if buffers[0].should_replay() and all(len(replay.buffer) for replay in buffers):
            rollouts = [self.turn(role, self.replay_source(role), True) for role in self.roles]
            return Cycle.of(rollouts, replayed=True)
        levels = self.teacher.design()
        # Each buffer has ids of its own for the same levels.
        draws = {
            role: Draw(levels, replay.propose(levels)) for role, replay in self.buffers.items()
        }
        learns = self.settings.learns_from_new_levels
        rollouts = [self.turn(role, draws.get(role, levels), learns) for role in self.roles]
        for replay in buffers:
            replay.forget_proposals()
        return self.pay_teacher(rollouts)

    def turn(self, role: str, source: LevelSource, learns: bool) -> "Rollout":
        rollout = self.play(self.arena.agents[role], source)
        if role in self.buffers:
            self.buffers[role].observe(rollout.episodes)
        if learns:
            self.arena.agents[role].learn(rollout)
        return rollout

    def replay_source(self, role: str) -> LevelSource:
        """From a shared buffer, the antagonist starts where the protagonist's lanes ended."""
        replay = self.buffers.get(role) or next(iter(self.buffers.values()))
        if role == STUDENT or len(self.buffers) > 1:
            return replay.for_rollout(self.arena.num_lanes)
        collector = self.arena.collector
        last = Draw(collector.levels.copy(), collector.level_ids.copy())
        return _StartingOn(last, replay) if replay.redraws else last

    def samplers(self) -> Mapping[str, Sampler]:
        return self.buffers


class _StartingOn(Sampler):
    """Its first draw is given, and the rest are another sampler's."""

    def __init__(self, first: Draw, afterwards: Sampler) -> None:
        self._waiting = [first]
        self._afterwards = afterwards

    def sample(self, count: int) -> Levels:
        return self.sample_with_ids(count).levels

    def sample_with_ids(self, count: int) -> Draw:
        return self._waiting.pop() if self._waiting else self._afterwards.sample_with_ids(count)


register_method(
    "repaired",
    REPAIRED,
    "a teacher's levels pass through replay buffers",
    settings=[TeacherSettings, CloningSettings, ExploringSettings, RepairedSettings],
    needs=["make_design_env"],
    can_split=True,
    defaults=BY_CHANCE,
    unused=["generate", "mutate"],
)
