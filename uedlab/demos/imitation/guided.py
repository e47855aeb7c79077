"""An env in which an expert labels every state, and sometimes takes the step."""

from typing import Any

import numpy as np

from uedlab.demos.experts.base import Expert
from uedlab.demos.fingerprints import differ
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper
from uedlab.util.errors import UserError


class Guided(Wrapper):
    saved = ("rng",)

    def __init__(self, env: VectorEnv, expert: Expert, rng: np.random.Generator) -> None:
        super().__init__(env)
        self.expert, self.rng = expert, rng
        self.expert_share = 1.0
        # For each step since they were last taken: the expert's actions, and where it was lost.
        self._advice: list[tuple[np.ndarray, np.ndarray]] = []
        self._seen: Observations = {}
        self._starts = np.ones(self.num_lanes, bool)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"expert": self.expert.fingerprint}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if differ(state.get("expert"), str(self.expert.fingerprint)):
            raise UserError("--expert has changed since the run began. Give another --xpid.")
        super().load_state_dict(state)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        fresh = self.env.reset(lanes, levels)
        for name, rows in fresh.items():
            if name not in self._seen:
                self._seen[name] = np.zeros((self.num_lanes, *rows.shape[1:]), rows.dtype)
            self._seen[name][lanes] = rows
        self._starts[lanes] = True
        return fresh

    def step(self, actions: np.ndarray) -> Step:
        advised = self.expert.act(self._seen, self._starts, self.rng).reshape(actions.shape)
        self._advice.append((advised, self.expert.lost))
        taken, follows = actions.copy(), self.rng.random(self.num_lanes) < self.expert_share
        taken[follows] = advised[follows]
        step = self.env.step(taken)
        self._seen = {name: rows.copy() for name, rows in step.observations.items()}
        self._starts = np.zeros(self.num_lanes, bool)
        return step

    def take_advice(self) -> tuple[np.ndarray, np.ndarray]:
        """Both are indexed [step][lane]."""
        (actions, lost), self._advice = zip(*self._advice, strict=True), []
        return np.stack(actions), np.stack(lost)
