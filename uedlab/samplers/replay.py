"""Prioritised level replay: a buffer whose levels are scored by the episodes played on them."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing

import numpy as np
from gymnasium import spaces

from uedlab.arguments import LevelSettings, RolloutSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.samplers.base import NO_ID, Draw
from uedlab.samplers.buffer_sampler import Advice, BufferSampler, Histories, ledger_for
from uedlab.samplers.episodes import Endings, Episode, Episodes
from uedlab.samplers.scores import OF_DISCRETE_POLICIES, LevelScore, Score
from uedlab.samplers.scoring import level_scores
from uedlab.samplers.settings import OF_FAILURE, ReplaySettings
from uedlab.sampling.buffer import Rules
from uedlab.sampling.ledger import SUCCESSES, History
from uedlab.sampling.level_buffer import Edit, FixedLevelBuffer, LevelBuffer, Make
from uedlab.util.errors import Diverged, UserError, warn

# One per level: the level that it was edited from, or None.
Parents = Levels | Sequence[np.ndarray | None]
# By id, a level's score before the latest episodes, or None if it has only now entered.
Earlier = dict[int, float | None]


class ReplaySampler(BufferSampler):
    """`sample` replays stored levels. New ones get in by `propose`, then `observe`.

    It is prioritised level replay (Jiang et al., 2021).

    Args:
        domain: The levels' domain. Its settings give the `--level_replay_*` flags.
        rng: The source of all draws.
        fixed_levels: With these it is the original PLR over that set, and `sample` also picks
            among the levels not played yet.
        settings: Replay settings in place of the domain's.
        score: A score in place of the one that the settings name.
        rules: The buffer's rules in place of those that the settings give.
        make: From a count to that many fresh levels. With it, `sample` gives new levels too.
        edit: From a list of parents to one child of each, for the rules' share of children.

    Attributes:
        buffer: It has the levels' ids, scores and staleness.
    """

    def __init__(
        self,
        domain: Domain,
        rng: np.random.Generator,
        fixed_levels: Levels | None = None,
        *,
        settings: ReplaySettings | None = None,
        score: Score | LevelScore | None = None,
        rules: Rules | None = None,
        make: Make | None = None,
        edit: Edit | None = None,
    ) -> None:
        settings = settings or domain.settings.of(ReplaySettings)
        rules = rules or settings.rules()
        _require_parts(domain, settings)
        if fixed_levels is None:
            capacity = settings.level_replay_seed_buffer_size
            buffer = LevelBuffer(capacity, rng, rules, ledger_for(domain), make, edit)
        else:
            buffer = _buffer_of_set(fixed_levels, domain, rng, rules, settings)
        super().__init__(domain, buffer)

        self.settings = settings
        self.redraws = settings.redraws
        self._score = score or settings.score
        self._is_fixed_set = fixed_levels is not None
        self._makes_levels = make is not None
        # dcd's rule: under this flag, an episode that its rollout cuts off gives no score.
        self._counts_unfinished = not domain.settings.of(RolloutSettings).handle_timelimits
        self._solvable_only = domain.settings.of(LevelSettings).solvable_only
        self._has_warned = False

    @property
    def is_warm(self) -> bool:
        """Whether the buffer is full enough to replay."""
        return self.buffer.is_warm

    def replay_probability(self) -> float:
        """Say how likely a replay is, by the schedule and the buffer's fill.

        Returns:
            The chance that `should_replay` is true.
        """
        return self.buffer.replay_probability()

    def should_replay(self) -> bool:
        """Decide at random between stored levels and new ones.

        Returns:
            True to replay.
        """
        return self.rng.random() < self.replay_probability()

    def for_rollout(self, lanes: int) -> "ReplaySampler | Draw":
        """Choose what a replay rollout plays, by `--level_replay_redraw`.

        Args:
            lanes: The rollout's lanes.

        Returns:
            A source for `play`: itself, for a draw at each episode, or else one level for each
            lane, as `levels` (lanes, ...) with their `ids`.
        """
        return self if self.redraws else self.sample_with_ids(lanes)

    def propose(self, levels: Levels, parents: Parents | None = None) -> np.ndarray:
        """Announce new levels. Each stays a candidate until an episode on it is scored.

        Args:
            levels: (n, ...) levels.
            parents: For each, the stored level that it was edited from, or None.

        Returns:
            (n,) ids for the episodes' `level_id`, and 0 for a level refused as unsolvable.
        """
        parents = () if parents is None else parents
        histories = [None if parent is None else self.history(parent) for parent in parents]
        levels = self._conformed(levels).copy()
        ids = self.buffer.propose(list(levels), histories)
        return self._without_unsolvable(Draw(levels, ids)).ids

    def forget_proposals(self, but: Iterable[np.ndarray] = ()) -> None:
        """Drop the proposed levels that got no score. In time they are forgotten anyway.

        Args:
            but: Levels to keep as candidates, because they are still in play.
        """
        kept = {history.id for history in map(self.history, but) if history}
        self.buffer.forget(self.buffer.ledger.candidates.keys() - kept)

    def observe(self, episodes: Sequence[Episode]) -> Earlier:
        """Score the episodes' levels, and admit the candidates that score well enough.

        Args:
            episodes: Episodes on proposed or stored levels, each with its `trace`.

        Returns:
            By the id of each level that was scored in the buffer, its score before this call, or
            None if it has only now entered.
        """
        return super().observe(episodes)

    def history(self, level: np.ndarray) -> History | None:
        """Look a level up.

        Args:
            level: One level.

        Returns:
            What is known of it, or None if it is neither stored nor a candidate.
        """
        return self.buffer.ledger.look_up(level)

    def depth(self, level: np.ndarray) -> int:
        """Count a level's ancestors.

        Args:
            level: One level.

        Returns:
            How many generations of edits lie behind it; 0 for an unknown level.
        """
        history = self.history(level)
        return len(history.ancestors) if history else 0

    @property
    def advice(self) -> Advice:
        unsolved = "--zero_until_solved true gives such levels the score 0."
        if self._zero_until_solved(False) or self.settings.level_replay_strategy == "mna":
            unsolved = "Start from easier levels, or lower --num_edits."
        idle = "Lower --level_replay_rho or --level_replay_seed_buffer_size."
        if self.is_warm:
            idle = "Raise --level_replay_prob."
        collapsed = (
            "Raise --level_replay_temperature, --staleness_coef or "
            "--level_replay_seed_buffer_size, or lower --level_replay_prob."
        )
        return Advice(collapsed, unsolved, idle)

    def _draw(self, count: int) -> Draw:
        if self._is_fixed_set:
            return super()._draw(count)
        if self._makes_levels:
            return self._without_unsolvable(super()._draw(count))
        if not len(self.buffer):
            raise UserError("there is nothing to replay yet: ask `should_replay` before `sample`.")
        return self._with_levels(self.buffer.replay(count))

    def _without_unsolvable(self, draw: Draw) -> Draw:
        """If asked to, take the ids of unsolvable levels away, so that they are never stored."""
        if not self.settings.reject_unsolvable_seeds:
            return draw
        solvable = self.domain.solvable(draw.levels)
        self.buffer.forget(draw.ids[~solvable].tolist())
        return Draw(draw.levels, np.where(solvable, draw.ids, NO_ID))

    def _give_feedback(self, episodes: Episodes, endings: Endings, histories: Histories) -> Earlier:
        self._warn_if_never_proposed(endings, histories)
        if self._score is None:
            return {}
        buffer = self.buffer
        scores = level_scores(
            self._score,
            episodes,
            endings,
            histories,
            domain=self.domain,
            counts_unfinished=self._counts_unfinished,
            zero_until_solved=self._zero_until_solved(bool(endings.solved.any())),
            samples=buffer.draws + buffer.ledger.proposals,
        )
        peak_share = self.settings.level_replay_max_score_coef
        stored = buffer.ledger.stored
        earlier: Earlier = {}
        for level_id, (score, peak) in scores:
            if not math.isfinite(score):
                raise Diverged(f"the score {self.settings.level_replay_strategy} gave {score}")
            old_score = buffer.score_of(level_id) if level_id in stored else None
            # As in dcd, a newcomer competes for its slot by its mean alone.
            if peak_share and level_id in buffer.established:
                score = peak_share * peak + (1 - peak_share) * score
            buffer.take_score(level_id, score)
            if level_id in stored:
                earlier.setdefault(level_id, old_score)
        return earlier

    def _zero_until_solved(self, has_just_succeeded: bool) -> bool:
        """Whether a level scores 0 until it is solved once, which keeps impossible ones out."""
        if self.settings.zero_until_solved is not None:
            return self.settings.zero_until_solved
        ledger = self.buffer.ledger
        favours_failure = self.settings.level_replay_strategy in OF_FAILURE
        is_needed = favours_failure and not self._solvable_only
        # A threshold that marks a well trained policy says nothing of whether a level is possible.
        can_tell = ledger.has_success_test and not self.domain.success_is_a_high_score
        # Dense rewards can rank levels before the first success, when all would score 0.
        has_succeeded = has_just_succeeded or any(ledger.totals[SUCCESSES])
        is_too_early = self.domain.dense_rewards and not has_succeeded
        return is_needed and can_tell and not is_too_early

    def _warn_if_never_proposed(self, endings: Endings, histories: Histories) -> None:
        # Only a full buffer evicts a level or turns one away for its score.
        may_have_left = self.buffer.fill == 1 or self.settings.reject_unsolvable_seeds
        if self._has_warned or may_have_left:
            return
        if any(histories[row] is None for row in np.flatnonzero(endings.ids == NO_ID)):
            self._has_warned = True
            warn("an episode's level was never given to `propose`, so it cannot enter the buffer.")


def _buffer_of_set(
    levels: Levels,
    domain: Domain,
    rng: np.random.Generator,
    rules: Rules,
    settings: ReplaySettings,
) -> FixedLevelBuffer:
    if settings.reject_unsolvable_seeds:
        levels = levels[domain.solvable(levels)]
    capacity = len({domain.key(level) for level in levels})
    ledger = ledger_for(domain, capacity)
    in_order = settings.level_replay_strategy == "sequential"
    return FixedLevelBuffer(list(levels.copy()), capacity, rng, rules, ledger, in_order)


def _require_parts(domain: Domain, settings: ReplaySettings) -> None:
    flag = f"--level_replay_strategy {settings.level_replay_strategy}"
    for part in getattr(settings.score, "needs", ()):
        domain.require(part, flag)
    if settings.level_replay_strategy in OF_DISCRETE_POLICIES:
        with closing(domain.make_env(1)) as env:
            if not isinstance(env.action_space, spaces.Discrete):
                raise UserError(f"{flag} needs Discrete actions.")
    if settings.reject_unsolvable_seeds:
        domain.require("solvable", "--reject_unsolvable_seeds")
