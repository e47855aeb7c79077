"""REPAIRED: a teacher's levels pass through replay buffers (Jiang et al., 2021)."""

from collections.abc import Mapping

from uedlab.algos.player import LevelSource
from uedlab.algos.rollout import Rollout
from uedlab.arguments import MethodSwitches
from uedlab.curricula.arena import ANTAGONIST, STUDENT, Arena, Cycle
from uedlab.curricula.methods.paired import PAIRED
from uedlab.curricula.replay import ReplaySampler
from uedlab.curricula.samplers import Sampler
from uedlab.curricula.settings import RepairedSettings
from uedlab.envs.vector import Levels


class REPAIRED(PAIRED):
    saved = ("buffers",)

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.robust = arena.settings.of(MethodSwitches).no_exploratory_grad_updates
        self.roles = [role for role in (STUDENT, ANTAGONIST) if role in arena.agents]
        asked = arena.settings.of(RepairedSettings)
        scorers = [STUDENT] * asked.protagonist_plr + [ANTAGONIST] * asked.antagonist_plr
        # By the student whose episodes score it. With only one, both students draw from it.
        self.buffers = {
            role: ReplaySampler(arena.domain, arena.rng(f"{role} replay"))
            for role in scorers or self.roles
        }

    def cycle(self) -> Cycle:
        buffers = list(self.buffers.values())
        if buffers[0].should_replay() and all(len(replay.buffer.store) for replay in buffers):
            rollouts = [self.turn(role, self.replay_source(role), True) for role in self.roles]
            return Cycle.of(rollouts, replayed=True)
        levels = self.teacher.design()
        for replay in buffers:
            replay.propose(levels)
        return self.pay_teacher([self.turn(role, levels, not self.robust) for role in self.roles])

    def turn(self, role: str, source: LevelSource | Levels, learns: bool) -> Rollout:
        rollout = self.play(self.arena.agents[role], source)
        if role in self.buffers:
            self.buffers[role].observe(rollout.episodes)
        if learns:
            self.train(self.arena.agents[role], rollout)
        return rollout

    def replay_source(self, role: str) -> LevelSource | Levels:
        """From a shared buffer, the antagonist starts where the protagonist's lanes ended."""
        replay = self.buffers.get(role) or next(iter(self.buffers.values()))
        if role == STUDENT or len(self.buffers) > 1:
            return replay.for_rollout(self.arena.num_lanes)
        last_levels = self.arena.player.levels.copy()
        return _StartingOn(last_levels, replay) if replay.redraws else last_levels

    def samplers(self) -> Mapping[str, Sampler]:
        return self.buffers


class _StartingOn:
    def __init__(self, first_levels: Levels, afterwards: LevelSource) -> None:
        self._waiting, self._afterwards = [first_levels], afterwards

    def sample(self, count: int) -> Levels:
        return self._waiting.pop() if self._waiting else self._afterwards.sample(count)
