"""A `Curriculum` as a `Sampler`: a domain's levels go out, and episodes come back."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from uedlab.arguments import LevelSettings, RolloutSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.sampling.curriculum import Curriculum, Rules
from uedlab.sampling.episodes import Endings, Episode, Evidence, Steps, on_first_copies
from uedlab.sampling.samplers import NO_ID, Draw, Prefetch, Sampler, StoredLevel
from uedlab.sampling.scores import OF_DISCRETE_POLICIES, LevelScore, Score, StepScore
from uedlab.sampling.settings import OF_FAILURE, ReplaySettings
from uedlab.sampling.slots import SUCCESSES, History
from uedlab.util.errors import Diverged, UserError, warn

_FEWEST_CANDIDATES = 4096
# One per level: the level that it was edited from, or None.
Parents = Levels | Sequence[np.ndarray | None]
# By id, a level's score before the latest episodes, or None if it has only now entered.
Earlier = dict[int, float | None]


class Advice(NamedTuple):
    """The flags to change, as a sentence for each of the ways in which replay goes wrong."""

    collapsed: str
    unsolved: str
    idle: str


class BufferSampler(Sampler):
    """Hands out a curriculum's levels and counts their episodes. It gives no feedback itself.

    Args:
        domain: The levels' domain.
        rng: The source of all draws.
        capacity: How many levels the buffer holds.
        rules: The curriculum's settings.

    Attributes:
        buffer: The `Curriculum`.
    """

    saved: ClassVar[tuple[str, ...]] = ("buffer",)
    # What the warnings about this sampler suggest.
    advice: Advice

    def __init__(
        self, domain: Domain, rng: np.random.Generator, capacity: int, rules: Rules
    ) -> None:
        self.domain, self.rng = domain, rng
        # No method has more new levels than this in play, in three groups of lanes.
        in_play = 3 * domain.settings.of(RolloutSettings).steps_per_rollout
        most = max(in_play, capacity if rules.is_closed else _FEWEST_CANDIDATES)
        rules = replace(rules, key=domain.key, most_candidates=most)
        self.buffer = Curriculum(capacity=capacity, seed=rng, rules=rules)

    def sample(self, count: int) -> Levels:
        return self._pick(count).levels

    def sample_with_ids(self, count: int) -> Draw:
        return self._pick(count)

    def stats(self) -> dict[str, float | None]:
        histories, chances = self.histories, self.buffer.distribution()
        scores, passable = self.buffer.scores[: len(histories)], None
        if histories and self.domain.has("solvable"):
            passable = float(
                chances @ self.domain.solvable(np.array([one.level for one in histories]))
            )
        depths = np.array([len(one.ancestors) for one in histories])
        return {
            "plr_passable_mass": passable,
            "plr_max_score": float(scores.max()) if histories else None,
            "plr_weighted_num_edits": float(chances @ depths) if histories else None,
            "plr_mean_score": float(scores.mean()) if histories else None,
            "plr_size": len(histories),
        }

    @property
    def histories(self) -> list[History]:
        """Those of the stored levels, by slot."""
        stored = self.buffer.ledger.stored
        return [stored[one] for one in self.buffer.ids[: len(self.buffer)].tolist()]

    def stored(self) -> list[StoredLevel]:
        return [*map(self._stored_in, range(len(self.buffer)))]

    def top(self, count: int) -> list[StoredLevel]:
        """The `count` levels with the highest scores, the highest first."""
        slots = np.argsort(-self.buffer.scores[: len(self.buffer)], kind="stable")[:count]
        return [*map(self._stored_in, slots.tolist())]

    def count(self, endings: Endings) -> list[History | None]:
        """Count episodes for the logs. Returns the history of each one's level, if it has one."""
        ledger = self.buffer.ledger
        ledger.has_success_test |= not np.isnan(endings.outcomes).all()
        histories = [*map(ledger.get, endings.ids.tolist())]
        results = zip(endings.finished.tolist(), (endings.outcomes == 1).tolist(), strict=True)
        for index, (finished, won) in enumerate(results):
            history = histories[index]
            if history is None:  # it came without an id, or left and has since come back
                history = histories[index] = ledger.look_up(endings.levels[index])
            if history and finished:
                ledger.count(history, won)
        return histories

    def _pick(self, count: int) -> Draw:
        return self._loaded(self.buffer.sample(count))

    def _loaded(self, ids: np.ndarray) -> Draw:
        stored, candidates = self.buffer.ledger.stored, self.buffer.ledger.candidates
        levels = np.array([(stored.get(one) or candidates[one]).level for one in ids.tolist()])
        again = [self.buffer.rules.is_closed or one in stored for one in ids.tolist()]
        if any(again):
            levels[again] = self.domain.reload(levels[again], self.rng)
        return Draw(levels, ids)

    def _stored_in(self, slot: int) -> StoredLevel:
        ledger = self.buffer.ledger
        history = ledger.stored[self.buffer.ids.item(slot)]
        plays = None if history.entered is None else history.plays
        return StoredLevel(
            history.level.copy(),
            self.buffer.scores.item(slot),
            len(history.ancestors),
            [*filter(None, history.ancestors), history.id],
            plays,
            history.wins / plays if plays and ledger.has_success_test else None,
        )


def buffer_of(sampler: Sampler) -> BufferSampler | None:
    """The sampler itself or the one that it draws ahead from, if that has a buffer."""
    inner = sampler.sampler if isinstance(sampler, Prefetch) else sampler
    return inner if isinstance(inner, BufferSampler) else None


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
        rules: The curriculum's rules in place of those that the settings give. If they make
            levels, `sample` gives new ones too.

    Attributes:
        buffer: The `Curriculum`, which has the levels' ids, scores and staleness.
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
    ) -> None:
        self.settings = settings = settings or domain.settings.of(ReplaySettings)
        _require_parts(domain, settings)
        self._score, self.redraws = score or settings.score, settings.redraws
        self._scores_cut_off = not domain.settings.of(RolloutSettings).handle_timelimits
        self._solvable_only = domain.settings.of(LevelSettings).solvable_only
        self._warned = False
        capacity, rules = settings.level_replay_seed_buffer_size, rules or settings.rules()
        if fixed_levels is not None:
            if settings.reject_unsolvable_seeds:
                fixed_levels = fixed_levels[domain.solvable(fixed_levels)]
            capacity = len(set(map(domain.key, fixed_levels)))
            ramp = 1 if rules.ramp == 1 else capacity
            rules = replace(rules, is_closed=True, ramp=ramp)
        super().__init__(domain, rng, capacity, rules)
        if fixed_levels is not None:
            self.buffer.propose([*fixed_levels.copy()])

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

    def for_rollout(self, lanes: int) -> "ReplaySampler | Levels":
        """Choose what a replay rollout plays, by `--level_replay_redraw`.

        Args:
            lanes: The rollout's lanes.

        Returns:
            Itself, for a draw at each episode, or else (lanes, ...) levels.
        """
        return self if self.redraws else self.sample(lanes)

    def propose(self, levels: Levels, parents: Parents | None = None) -> np.ndarray:
        """Announce new levels. Each stays a candidate until an episode on it is scored.

        Args:
            levels: (n, ...) levels.
            parents: For each, the stored level that it was edited from, or None.

        Returns:
            (n,) ids for the episodes' `level_id`, and 0 for a level refused as unsolvable.
        """
        parents = () if parents is None else parents
        known = [None if one is None else self.history(one) for one in parents]
        levels = self._conformed(levels).copy()
        ids = self.buffer.propose([*levels], known)
        self.buffer.ledger.expire(spare=len(levels))
        return self._vetted(Draw(levels, ids)).ids

    def forget_proposals(self, but: Iterable[np.ndarray] = ()) -> None:
        """Drop the proposed levels that got no score. In time they are forgotten anyway.

        Args:
            but: Levels to keep as candidates, because they are still in play.
        """
        kept = {history.id for history in map(self.history, but) if history}
        if not self.buffer.rules.is_closed:
            self.buffer.ledger.drop(self.buffer.ledger.candidates.keys() - kept)

    def observe(self, episodes: Sequence[Episode]) -> Earlier:  # type: ignore[override]
        """Score the episodes' levels, and admit the candidates that score well enough.

        Args:
            episodes: Episodes on proposed or stored levels, each with its `trace`.

        Returns:
            By the id of each level that was scored in the buffer, its score before this call, or
            None if it has only now entered.
        """
        endings, earlier = Endings.of(episodes), Earlier()
        histories = self.count(endings._replace(levels=self._conformed(endings.levels)))
        waits = self._waits_for_success(endings.solved.any())
        if not all(histories):
            self._warn_if_never_proposed()
        known = {
            id(one): history for one, history in zip(episodes, histories, strict=True) if history
        }
        episodes = [one for one in episodes if id(one) in known]
        if isinstance(self._score, LevelScore):
            for group in on_first_copies(episodes, self.domain.key):
                history = known[id(group[0])]
                seen = [self._evidence(one, history, one.finished) for one in group]
                is_zero = waits and not history.solved
                self._take_steps(history, 0.0 if is_zero else self._score.function(seen), earlier)
        elif self._score is not None:
            for one in episodes:
                if one.finished or self._scores_cut_off:
                    evidence = self._evidence(one, known[id(one)], True)
                    is_zero = waits and not evidence.history.solved
                    self._take_steps(
                        evidence.history, 0.0 if is_zero else self._score(evidence), earlier
                    )
        return earlier

    @property
    def takes_arrays(self) -> bool:
        """Whether its score can be worked out by `observe_arrays`."""
        return isinstance(self._score, StepScore)

    def observe_arrays(self, endings: Endings, steps: Steps) -> Earlier:
        """Do what `observe` does, with no object for each episode.

        Args:
            endings: The episodes, as `Rollout.by_episode` gives them.
            steps: Their steps.

        Returns:
            The earlier scores, as from `observe`.
        """
        assert isinstance(self._score, StepScore)
        histories, earlier = self.count(endings), Earlier()
        waits = self._waits_for_success(endings.solved.any())
        samples = self.buffer.draws + self.buffer.ledger.proposals
        firsts = steps.lengths.cumsum() - steps.lengths
        columns = (
            endings.finished | self._scores_cut_off,
            endings.solved,
            np.add.reduceat(steps.columns["rewards"], firsts),
            *self._score.of_episodes(steps),
        )
        rows = zip(histories, *(column.tolist() for column in columns), strict=True)
        for history, counts, solved, total, mean, peak in rows:
            if history and counts:
                history.record(total, solved, samples)
                if waits and not history.solved:
                    self._take(history.id, 0.0, 0.0, earlier)
                else:
                    self._take(history.id, mean, peak, earlier)
        return earlier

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
        return len(history.ancestors) if (history := self.history(level)) else 0

    @property
    def advice(self) -> Advice:  # type: ignore[override]
        waits = self._waits_for_success(False)
        return Advice(
            "Raise --level_replay_temperature, --staleness_coef or "
            "--level_replay_seed_buffer_size, or lower --level_replay_prob.",
            "Start from easier levels, or lower --num_edits."
            if waits or self.settings.level_replay_strategy == "mna"
            else "--zero_until_solved true gives such levels the score 0.",
            "Raise --level_replay_prob."
            if self.is_warm
            else "Lower --level_replay_rho or --level_replay_seed_buffer_size.",
        )

    def _pick(self, count: int) -> Draw:
        if self.buffer.rules.is_closed:
            return super()._pick(count)
        if self.buffer.rules.make:
            return self._vetted(super()._pick(count))
        if not len(self.buffer):
            raise UserError("there is nothing to replay yet: ask `should_replay` before `sample`.")
        return self._loaded(self.buffer.replay(count))

    def _vetted(self, draw: Draw) -> Draw:
        if not self.settings.reject_unsolvable_seeds:
            return draw
        solvable = self.domain.solvable(draw.levels)
        self.buffer.ledger.drop(draw.ids[~solvable].tolist())
        return Draw(draw.levels, np.where(solvable, draw.ids, NO_ID))

    def _waits_for_success(self, has_just_succeeded: Any) -> bool:
        """Whether a level scores 0 until it has been solved once."""
        settings, ledger = self.settings, self.buffer.ledger
        if settings.zero_until_solved is not None:
            return settings.zero_until_solved
        if settings.level_replay_strategy not in OF_FAILURE or self.domain.success_is_a_high_score:
            return False
        # Dense rewards can rank levels before the first success, when all would score 0.
        if self.domain.dense_rewards and not (has_just_succeeded or any(ledger.totals[SUCCESSES])):
            return False
        return ledger.has_success_test and not self._solvable_only

    def _evidence(self, episode: Episode, history: History, record: bool) -> Evidence:
        if episode.trace is None:
            raise ValueError("level scores need each episode's `trace`")
        if record:
            samples = self.buffer.draws + self.buffer.ledger.proposals
            history.record(float(episode.trace.rewards.sum()), episode.solved, samples)
        return Evidence(episode, episode.trace, history, self.domain)

    def _take_steps(self, history: History, per_step: Any, earlier: Earlier) -> None:
        if isinstance(per_step, float):  # for which NumPy's reductions are slow
            self._take(history.id, per_step, per_step, earlier)
        elif per_step is not None:
            mean, peak = float(np.mean(per_step, dtype=float)), float(np.max(per_step))
            self._take(history.id, mean, peak, earlier)

    def _take(self, level_id: int, mean: float, peak: float, earlier: Earlier) -> None:
        """Take one score: update a stored level, or decide on a candidate."""
        if not math.isfinite(mean):
            raise Diverged(f"the score {self.settings.level_replay_strategy} gave {mean}")
        buffer, coef = self.buffer, self.settings.level_replay_max_score_coef
        old = buffer.score_of(level_id)
        if coef and (old is not None or buffer.rules.is_closed):
            mean = coef * peak + (1 - coef) * mean
        buffer.take_score(level_id, mean)
        if level_id in buffer.ledger.stored:
            earlier.setdefault(level_id, old)

    def _warn_if_never_proposed(self) -> None:
        """Until the buffer is full, no level is evicted or turned away for its score."""
        may_be_refused = self.settings.reject_unsolvable_seeds
        if not (self._warned or may_be_refused or len(self.buffer) == self.buffer.capacity):
            self._warned = True
            warn("an episode's level was never given to `propose`, so it cannot enter the buffer.")

    def _conformed(self, levels: np.ndarray) -> np.ndarray:
        """In the dtype of the known levels: a seed often comes back as an integer."""
        ledger = self.buffer.ledger
        known = next(iter((ledger.stored or ledger.candidates).values()), None)
        if known is None or known.level.dtype == levels.dtype:
            return levels
        cast = levels.astype(known.level.dtype)
        if not np.array_equal(cast, levels, True):
            raise UserError(f"a {levels.dtype} level does not fit the buffer's {cast.dtype} ones.")
        return cast


def _require_parts(domain: Domain, settings: ReplaySettings) -> None:
    user = f"--level_replay_strategy {settings.level_replay_strategy}"
    for part in getattr(settings.score, "needs", ()):
        domain.require(part, user)
    if settings.level_replay_strategy in OF_DISCRETE_POLICIES:
        with closing(domain.make_env(1)) as env:
            if not isinstance(env.action_space, spaces.Discrete):
                raise UserError(f"{user} needs Discrete actions.")
    if settings.reject_unsolvable_seeds:
        domain.require("solvable", "--reject_unsolvable_seeds")
