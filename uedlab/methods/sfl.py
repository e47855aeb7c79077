"""Sampling for learnability (Rutherford et al., 2024).

Now and then it plays many fresh levels without learning, and keeps those it solves only sometimes.
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.methods.base import STUDENT, Arena, Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.samplers.base import Prefetch, Sampler
from uedlab.samplers.buffer_sampler import Advice, BufferSampler, Histories, ledger_for
from uedlab.samplers.episodes import Endings, Episodes
from uedlab.sampling.buffer import Rules
from uedlab.sampling.level_buffer import Shortlist
from uedlab.sampling.outcomes import generalised_learnability, learnability
from uedlab.sampling.weighting import Uniform
from uedlab.util.errors import UserError, warn
from uedlab.util.sections import Section, Settings, setting


class SFLSettings(Section):
    """Sampling for learnability"""

    sfl_num_candidates: int = setting(25_000, "Fresh levels tried in a search.", ge=1, le=10**7)
    sfl_num_steps: int = setting(2000, "The most steps spent on one of them.", ge=1)
    sfl_num_episodes: int = setting(10, "The most episodes on one of them.", ge=1, le=1000)
    sfl_num_lanes: int = setting(1024, "Lanes of a search.", ge=1)
    sfl_keep: int = setting(1000, "How many of them make the buffer.", ge=1)
    sfl_interval: int = setting(100, "Updates between searches.", ge=1)
    sfl_buffer_share: float = setting(0.5, "The buffer's share of training levels.", ge=0, le=1)
    sfl_score: Literal["success", "returns"] | None = setting(
        None,
        "Rank by p(1-p), or by how much a level's returns vary (generalised learnability). "
        "By default the first, if there is a success test.",
    )
    sfl_ties: Literal["random", "lowest_return"] = setting(
        "random", "Which of the candidates with equal scores are kept."
    )
    sfl_bell_width: Literal["std", "variance"] = setting(
        "std", "With returns, the width of the bell that favours middling ones."
    )

    def idle(self, settings: Settings) -> Mapping[str, str]:
        return {"sfl_bell_width": "with --sfl_score success"} if self.sfl_score == "success" else {}

    def check(self, settings: Settings) -> None:
        if self.sfl_keep > self.sfl_num_candidates:
            raise UserError(
                f"--sfl_keep {self.sfl_keep} is more than --sfl_num_candidates "
                f"{self.sfl_num_candidates}."
            )


class ShortlistSampler(BufferSampler):
    """Mixes the levels that the last search kept with fresh ones."""

    buffer: Shortlist
    advice = Advice(
        collapsed="Raise --sfl_keep, or lower --sfl_interval or --sfl_buffer_share.",
        unsolved="Raise --sfl_num_candidates, or lower --sfl_keep.",
        idle="Raise --sfl_buffer_share.",
    )

    def __init__(self, arena: Arena, settings: SFLSettings) -> None:
        rules = Rules(Uniform(), replay_prob=settings.sfl_buffer_share)
        ledger = ledger_for(arena.domain)
        buffer = Shortlist(settings.sfl_keep, arena.rng("sfl"), rules, ledger, arena.maker.sample)
        super().__init__(arena.domain, buffer)

    def _give_feedback(self, episodes: Episodes, endings: Endings, histories: Histories) -> None:
        self.buffer.forget(endings.ids.tolist())  # only a search admits a level


class SFL(Method):
    """The method `sfl`.

    Attributes:
        by_success: Whether it ranks levels by their successes, and not by their returns.
        shortlist: The buffer's sampler.
        for_episodes: Hands its levels to carried episodes, from blocks that it draws ahead.
        scoring_steps: The steps that searches have taken so far.
    """

    saved = ("for_episodes", "scoring_steps")
    reads_traces = False

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.settings = settings = arena.section(SFLSettings)
        has_test = arena.domain.has("solved") or not arena.domain.dense_rewards
        self.by_success = settings.sfl_score == "success" if settings.sfl_score else has_test
        if self.by_success and not has_test:
            arena.domain.require("solved", "--sfl_score success")
        if self.by_success and not settings.sfl_score and settings.sfl_bell_width != "std":
            warn("--sfl_bell_width has no effect without --sfl_score returns.")
        if not self.by_success and settings.sfl_num_episodes < 2:
            raise UserError("to see how returns vary, SFL needs --sfl_num_episodes 2 or more.")
        self.shortlist = ShortlistSampler(arena, settings)
        self.for_episodes = Prefetch(self.shortlist, arena.num_lanes)
        lanes = min(settings.sfl_num_lanes, settings.sfl_num_candidates)
        self.scoring_env = arena.build.closing(arena.domain.make_env(lanes))
        self.scoring_steps = 0

    def cycle(self) -> Cycle:
        arena = self.arena
        generated = arena.maker.generated
        if self.student.updates % self.settings.sfl_interval == 0:
            self.search()
        if arena.collector.settings.carry_episodes:
            rollout = self.play(self.student, self.for_episodes)
        else:
            rollout = self.play(self.student, self.shortlist.sample_with_ids(arena.num_lanes))
        self.shortlist.observe(rollout.episodes)
        self.student.learn(rollout)
        new_levels = arena.maker.generated - generated
        return Cycle(rollout, new_levels=new_levels, stats={"scoring_steps": self.scoring_steps})

    def search(self) -> None:
        """Play fresh levels without learning, and keep the most learnable."""
        from uedlab.algos.play_levels import play_levels  # it imports torch

        student = self.student
        settings = self.settings
        ranks = self.arena.ranks
        levels = self.arena.maker.sample(settings.sfl_num_candidates)
        # Each rank plays a share, and must leave the student's stream as the others do.
        rng = student.rng
        if ranks.size > 1:
            rng = self.arena.rng(f"sfl {student.updates} {ranks.rank}")
        share = levels[ranks.own(len(levels))]
        limits = settings.sfl_num_episodes, settings.sfl_num_steps
        by_rank = ranks.each(play_levels(student.network, self.scoring_env, share, rng, *limits))

        returns = np.vstack([played.returns for played in by_rank])
        reported = np.vstack([played.reported for played in by_rank])
        record = plays_and_wins(self.arena.domain, returns, reported)
        ease = None
        if settings.sfl_ties == "lowest_return":
            ease = np.nansum(returns, axis=1) / record[:, 0].clip(min=1)
        self.choose(levels, self.scores(returns, reported), record, ease)

        steps = sum(played.steps for played in by_rank)
        self.scoring_steps += steps
        student.played_steps += steps
        student.episodes += int(np.isfinite(returns).sum())

    def choose(
        self, levels: Levels, scores: np.ndarray, record: np.ndarray, ease: np.ndarray | None = None
    ) -> None:
        """Keep the highest scores, in place of the last search's.

        Args:
            levels: (n, ...) candidates.
            scores: (n,) their scores.
            record: (n, 2) how many episodes each has finished, and how many it won.
            ease: (n,) among equal scores, the lowest of these wins. Chance breaks other ties.
        """
        shuffled = self.shortlist.rng.permutation(len(levels))
        keys = [-scores] if ease is None else [ease, -scores]  # the last key decides first
        ranking = shuffled[np.lexsort([key[shuffled] for key in keys])]
        self.shortlist.buffer.refill(levels[ranking], scores[ranking], record[ranking])

    def scores(self, returns: np.ndarray, reported: np.ndarray) -> np.ndarray:
        """From (levels, episodes) returns and verdicts, with NaN for unfinished episodes."""
        domain = self.arena.domain
        settings = self.settings
        rates = success_rates(domain, returns, reported)
        # Until something is solved, dense returns are all that tells levels apart.
        can_fall_back = domain.dense_rewards and settings.sfl_num_episodes > 1
        if not self.by_success or (can_fall_back and not settings.sfl_score and not rates.any()):
            if np.isfinite(returns).sum(axis=1).max() < 2:
                warn("no candidate finished two episodes, so raise --sfl_num_steps.")
            return generalised_learnability(returns, self.settings.sfl_bell_width == "variance")
        if not rates.any():
            warn("no candidate level was solved, so SFL trains on a random choice of them.")
        return learnability(rates)

    def samplers(self) -> Mapping[str, Sampler]:
        return {STUDENT: self.shortlist}


def success_rates(domain: Domain, returns: np.ndarray, reported: np.ndarray) -> np.ndarray:
    """Over each level's finished episodes; 0 where there is none."""
    plays, wins = plays_and_wins(domain, returns, reported).T
    return wins / plays.clip(min=1)


def plays_and_wins(domain: Domain, returns: np.ndarray, reported: np.ndarray) -> np.ndarray:
    """(levels, 2): each level's finished episodes, and its successes."""
    finished = np.isfinite(returns)
    solved = np.zeros_like(finished)
    solved[finished] = domain.judge_episodes(returns[finished], reported[finished]) == 1
    return np.column_stack([finished.sum(axis=1), solved.sum(axis=1)])


register_method(
    "sfl",
    SFL,
    "searches fresh levels for those solved only sometimes",
    settings=[SFLSettings],
    can_carry=True,
    can_split=True,
    defaults={"sfl_num_candidates": 1000, "sfl_keep": 100, "sfl_interval": 20},
    unused=["mutate", "make_design_env", "score"],
)
