"""TRACED (arXiv 2506.19997): ACCEL with a prediction error and co-learnability in its score.

It uses public names only, so it also serves as an example of "ACCEL plus one change".
"""

from typing import Any

import numpy as np

import uedlab


class TracedSettings(uedlab.Section):
    """TRACED"""

    traced_alpha: float = uedlab.setting(1.0, "The weight of the prediction error.", ge=0)
    traced_beta: float = uedlab.setting(1.0, "The weight of co-learnability.", ge=0)


class TRACED(uedlab.ACCEL):
    """ACCEL whose priorities also count a model's prediction error and co-learnability."""

    saved = ("model", "first_scores", "previous")

    def __init__(self, arena: uedlab.Arena) -> None:
        super().__init__(arena)
        self.weights = arena.section(TracedSettings)
        network = self.student.network
        spaces = network.observation_space, network.action_space
        self.model = uedlab.TransitionModel(*spaces, arena.ranks)
        self.model.to(arena.device)
        # For the levels scored since the last update, by id: the score before, if they had one.
        self.first_scores: dict[int, float | None] = {}
        # The ids of the levels scored before that update.
        self.previous: list[int] = []
        self._errors: dict[int, float] = {}

    def observe(self, rollout: Any) -> dict[int, float | None]:
        traces = [episode.trace for episode in rollout.episodes]
        errors = self.model.learn(traces) if self.weights.traced_alpha else np.zeros(len(traces))
        self._errors = dict(zip(map(id, traces), errors.tolist(), strict=True))
        before = super().observe(rollout)
        self.first_scores = before | self.first_scores
        return before

    def score(self, seen: uedlab.Evidence) -> np.ndarray | float | None:
        regret = super().score(seen)
        error = self.weights.traced_alpha * self._errors[id(seen.trace)]
        return None if regret is None else regret + error

    def learn(self, rollout: Any) -> None:
        """Levels trained on last time are credited with how much easier the others have become."""
        super().learn(rollout)
        buffer = self.replay.buffer
        falls = {}
        for level_id, old in self.first_scores.items():
            new = buffer.score_of(level_id)
            if new is not None:
                falls[level_id] = 0 if old is None else old - new
        if falls:
            buffer.add_bonus(self.previous, self.weights.traced_beta * np.mean([*falls.values()]))
        self.previous = list(falls)
        self.first_scores = {}


uedlab.register_method(
    "traced",
    TRACED,
    "ACCEL that also scores prediction error and co-learnability",
    like="accel",
    settings=[TracedSettings],
    defaults={"level_replay_strategy": "positive_value_loss", "base_levels": "easy"},
)
