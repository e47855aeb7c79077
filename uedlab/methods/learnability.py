"""The learnability curriculum: each episode's level is picked by its chance to teach.

The weight p(1-p) is that of Rutherford et al. (2024). Here p comes from the training episodes
themselves, so no step is spent on scoring alone.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from uedlab.config.sections import Settings, setting
from uedlab.methods.base import STUDENT, Arena, Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.sampling.curriculum import Rules
from uedlab.sampling.episodes import Endings
from uedlab.sampling.replay import Advice, BufferSampler
from uedlab.sampling.samplers import Prefetch, Sampler
from uedlab.sampling.settings import BufferSettings, MutationSettings
from uedlab.sampling.slots import EPISODES, SUCCESSES
from uedlab.util.errors import UserError, warn

_ENOUGH_FAILURES_TO_WARN = 2000


class LearnabilitySettings(BufferSettings, MutationSettings):
    """The learnability curriculum"""

    learnability_replay_prob: float = setting(
        0.6, "The share of episodes on a stored level.", ge=0, le=1
    )
    learnability_child_prob: float = setting(
        0.3, "The share on an edited stored level. The rest are fresh.", ge=0, le=1
    )
    learnability_power: float = setting(2.0, "Weights are p(1-p) to this power.", gt=0, le=20)
    learnability_decay: float = setting(
        0.9, "How much of a level's record each new episode keeps.", ge=0, le=1
    )
    learnability_hard_steps: int = setting(
        80, "A new level is stored if it was failed or took more steps than this.", ge=0
    )

    def idle(self, settings: Settings) -> Mapping[str, str]:
        return {} if self.learnability_child_prob else {"num_edits": "with no children"}

    def unused_parts(self) -> Sequence[str]:
        return () if self.learnability_child_prob else ("mutate",)

    def check(self, settings: Settings) -> None:
        if self.learnability_replay_prob + self.learnability_child_prob > 1 + 1e-9:
            raise UserError(
                "--learnability_replay_prob and --learnability_child_prob add up to more than 1."
            )
        if self.learnability_child_prob > 0:
            MutationSettings.check(self, settings)


class Learnability(Method):
    saved = ("sampler",)
    reads_traces = False

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.settings = settings = arena.section(LearnabilitySettings)
        domain, rng = arena.domain, arena.rng("learnability")
        if domain.dense_rewards:  # a positive return then does not mean success
            domain.require("solved", "--method learnability")
        if settings.learnability_child_prob > 0:
            domain.require("mutate", "--learnability_child_prob above 0")
        rules = Rules(
            replay_prob=settings.learnability_replay_prob,
            child_prob=settings.learnability_child_prob,
            make=arena.maker.sample,
            edit=lambda parents: arena.maker.mutate(
                domain.reload(np.array(parents), rng), settings.num_edits
            ),
            decay=settings.learnability_decay,
            power=settings.learnability_power,
            prior=0.5,
        )
        self.replay = BufferSampler(domain, rng, settings.level_replay_seed_buffer_size, rules)
        self.replay.advice = Advice(
            "Lower --learnability_replay_prob or --learnability_power, or raise "
            "--level_replay_seed_buffer_size.",
            "Lower --num_edits or --learnability_hard_steps.",
            "Lower --learnability_hard_steps.",
        )
        self.sampler, self._warned = Prefetch(self.replay, arena.num_lanes), False

    def cycle(self) -> Cycle:
        generated = self.arena.maker.generated
        rollout = self.play(self.student, self.sampler)
        self.take(rollout.endings)
        self.student.learn(rollout)
        return Cycle(rollout, new_levels=self.arena.maker.generated - generated)

    def take(self, endings: Endings) -> None:
        """Store the new levels that were hard, and weigh each stored one by its outcomes."""
        buffer, histories = self.replay.buffer, self.replay.count(endings)
        # Few levels may ever pass a bar on dense rewards, so there the returns are the outcomes.
        by_return = self.arena.domain.success_is_a_high_score
        outcomes = endings.returns if by_return else endings.solved.astype(float)
        is_easy = endings.solved & (endings.lengths <= self.settings.learnability_hard_steps)
        if by_return and endings.finished.any():
            buffer.outcomes.cover(outcomes[endings.finished])
        for index in np.flatnonzero(endings.finished).tolist():
            history = histories[index]
            if history is None or buffer.ledger.get(history.id) is None:
                history = buffer.ledger.propose(endings.levels[index])
            if is_easy[index] and history.id in buffer.ledger.candidates:
                buffer.ledger.turn_away(history.id)
            else:
                buffer.take_outcome(history.id, outcomes.item(index))
        if by_return:
            buffer.outcomes.rescale(buffer)
        elif not (self._warned or any(buffer.ledger.totals[SUCCESSES]) or endings.solved.any()):
            failures = sum(buffer.ledger.totals[EPISODES])
            self._warned = failures >= min(buffer.capacity, _ENOUGH_FAILURES_TO_WARN)
            if self._warned:
                warn("no level has been solved yet, so learnability cannot tell levels apart.")

    def samplers(self) -> dict[str, Sampler]:
        return {STUDENT: self.sampler}


register_method(
    "learnability",
    Learnability,
    "replays and edits levels that are solved only sometimes",
    settings=[LearnabilitySettings],
    can_carry=True,
    can_split=True,
    defaults={"num_edits": 3},
    unused=["make_design_env", "score"],
)
