"""The learnability curriculum: each episode's level is picked by its chance to teach.

The weight p(1-p) is that of Rutherford et al. (2024). Here p comes from the training episodes
themselves, so no step is spent on scoring alone.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from uedlab.methods.base import Arena
from uedlab.methods.online import Online, Variant
from uedlab.methods.registry import register_method
from uedlab.samplers.buffer_sampler import Advice, BufferSampler, Histories, ledger_for
from uedlab.samplers.episodes import Endings, Episodes
from uedlab.samplers.scores import Score
from uedlab.samplers.settings import BufferSettings, MutationSettings
from uedlab.sampling.buffer import Rules
from uedlab.sampling.ledger import EPISODES, SUCCESSES
from uedlab.sampling.level_buffer import Edit, LevelBuffer
from uedlab.sampling.outcomes import Outcomes
from uedlab.util.errors import UserError, warn
from uedlab.util.sections import Settings, setting

_ENOUGH_FAILURES_TO_WARN = 2000
# A level's record starts with this much of a success, and as much of a failure.
_PRIOR = 0.5


class LearnabilitySettings(BufferSettings, Variant):
    """The learnability curriculum"""

    reads_traces = False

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

    def make_sampler(self, arena: Arena, score: Score | None, edit: Edit) -> BufferSampler:
        if score:
            raise UserError("learnability weighs levels by their outcomes, so it takes no `score`.")
        if arena.domain.dense_rewards:  # a positive return then does not mean success
            arena.domain.require("solved", "--method learnability")
        if self.learnability_child_prob > 0:
            arena.domain.require("mutate", "--learnability_child_prob above 0")
        return LearnabilitySampler(arena, self, edit)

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


class LearnabilitySampler(BufferSampler):
    """Stores the new levels that were hard, and weighs each stored one by its outcomes."""

    advice = Advice(
        collapsed="Lower --learnability_replay_prob or --learnability_power, or raise "
        "--level_replay_seed_buffer_size.",
        unsolved="Lower --num_edits or --learnability_hard_steps.",
        idle="Lower --learnability_hard_steps.",
    )

    def __init__(self, arena: Arena, settings: LearnabilitySettings, edit: Edit) -> None:
        self._settings = settings
        self._has_warned = False
        capacity = settings.level_replay_seed_buffer_size
        rules = Rules(
            replay_prob=settings.learnability_replay_prob,
            child_prob=settings.learnability_child_prob,
        )
        buffer = LevelBuffer(
            capacity,
            arena.rng("learnability"),
            rules,
            ledger_for(arena.domain),
            make=arena.maker.sample,
            edit=edit,
            outcomes=Outcomes(
                capacity, settings.learnability_decay, settings.learnability_power, _PRIOR
            ),
        )
        super().__init__(arena.domain, buffer)

    def _give_feedback(self, episodes: Episodes, endings: Endings, histories: Histories) -> None:
        buffer = self.buffer
        rows = endings.finished_in_order()
        is_easy = endings.solved & (endings.lengths <= self._settings.learnability_hard_steps)
        # Few levels may ever pass a bar on dense rewards, so there the returns are the outcomes.
        by_return = self.domain.success_is_a_high_score
        outcomes = endings.returns if by_return else endings.solved.astype(float)
        with buffer.outcomes.scaled_to(outcomes[rows], buffer) if by_return else nullcontext():
            for row in rows.tolist():
                history = histories[row]
                if history and buffer.ledger.get(history.id):
                    level_id = history.id
                else:  # it left while it was being played, and may come back like a new level
                    level_id = buffer.propose([endings.levels[row]]).item()
                if is_easy[row] and buffer.find(level_id) is None:
                    buffer.reject(level_id)
                else:
                    buffer.take_outcome(level_id, outcomes.item(row))
        if not (by_return or endings.solved.any()):
            self._warn_if_never_solved()

    def _warn_if_never_solved(self) -> None:
        totals = self.buffer.ledger.totals
        if self._has_warned or any(totals[SUCCESSES]):
            return
        if sum(totals[EPISODES]) >= min(self.buffer.capacity, _ENOUGH_FAILURES_TO_WARN):
            self._has_warned = True
            warn("no level has been solved yet, so learnability cannot tell levels apart.")


register_method(
    "learnability",
    Online,
    "replays and edits levels that are solved only sometimes",
    settings=[LearnabilitySettings],
    can_carry=True,
    can_split=True,
    defaults={"num_edits": 3},
    unused=["make_design_env", "score"],
)
