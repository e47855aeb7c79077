"""Online replay as a sampler: each episode's level is a stored one, a child of one, or fresh."""

import numpy as np

from uedlab.sampling.level_scores import LevelScore
from uedlab.sampling.replay import ReplaySampler
from uedlab.sampling.samplers import Draw, LevelMaker
from uedlab.sampling.scores import Score
from uedlab.sampling.settings import OnlineSettings


class OnlineSampler(ReplaySampler):
    """It proposes its own new levels, so a training loop needs only `sample` and `observe`.

    Args:
        maker: The source of fresh levels and of children.
        rng: The source of all draws.
        settings: The buffer's flags and the share of replays.
        child_prob: The share of levels that are children of stored ones.
        num_edits: Edits per child.
        score: A score in place of the one that the settings name.
    """

    def __init__(
        self,
        maker: LevelMaker,
        rng: np.random.Generator,
        settings: OnlineSettings,
        child_prob: float = 0.0,
        num_edits: int = 0,
        score: Score | LevelScore | None = None,
    ) -> None:
        super().__init__(maker.domain, rng, settings=settings, score=score)
        self._maker, self._child_prob, self._num_edits = maker, child_prob, num_edits

    def _pick(self, count: int) -> Draw:
        shares = self.replay_probability(), self._child_prob * self.is_warm
        kinds = np.searchsorted(np.cumsum(shares), self.rng.random(count), "right")
        replays, children, fresh = np.bincount(kinds, minlength=3).tolist()
        parts = []
        if replays:
            parts.append(super()._pick(replays))
        if children:
            parents = super()._pick(children).levels
            levels = self._maker.mutate(parents, self._num_edits)
            parts.append(Draw(levels, self.propose(levels, parents)))
        if fresh:
            levels = self._maker.sample(fresh)
            parts.append(Draw(levels, self.propose(levels)))
        return Draw.joined(*parts).at(self.rng.permutation(count))
