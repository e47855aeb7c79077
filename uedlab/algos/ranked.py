"""A collector's env and actor when the lanes are split over ranks.

Both show the lanes of all ranks, so that the collector, its monitors and the samplers see on every
rank what one process would see. Only observations and hidden states stay with their rank.
"""

import numpy as np
from torch import Tensor

from uedlab.algos.actor import Actor
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper
from uedlab.models.network import Network
from uedlab.util.ranks import Ranks


class AllLanes(Wrapper):
    def __init__(self, env: VectorEnv, ranks: Ranks) -> None:
        super().__init__(env)
        self._ranks, self.num_lanes = ranks, env.num_lanes * ranks.size

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        own, local = self._ranks.own_among(lanes, self.num_lanes)
        return self.env.reset(local, levels[own]) if len(local) else {}

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions[self._ranks.own(self.num_lanes)])
        rewards, terminated, truncated = self._ranks.joined(np.column_stack(step[1:])).T
        return Step(step.observations, rewards, terminated > 0, truncated > 0)

    def has_restored(self) -> bool:
        return all(self._ranks.each(super().has_restored()))

    def reported_successes(self) -> np.ndarray | None:
        own = self.env.reported_successes()
        return self._ranks.joined(
            np.full(self.env.num_lanes, np.nan if own is None else own, float)
        )


class AllLanesActor(Actor):
    def __init__(
        self,
        ranks: Ranks,
        network: Network,
        observations: Observations,
        hidden_state: Tensor | None = None,
    ) -> None:
        super().__init__(network, observations, hidden_state)
        self._ranks = ranks

    def restart(self, lanes: np.ndarray, observations: Observations) -> None:
        super().restart(self._local(lanes), observations)

    def seen(self, lanes: np.ndarray) -> Observations:
        return {name: self._ranks.joined(rows)[lanes] for name, rows in self.observations.items()}

    def values_of(self, lanes: np.ndarray) -> np.ndarray:
        values = np.zeros(len(self.hidden_state), np.float32)
        if len(local := self._local(lanes)):
            values[local] = super().values_of(local)
        return self._ranks.joined(values)[lanes]

    def forward(self) -> tuple[dict[str, Tensor], np.ndarray, np.ndarray]:
        inputs, logits, values = super().forward()
        both = self._ranks.joined(np.column_stack([logits, values]))
        return inputs, both[:, :-1].copy(), both[:, -1].copy()

    def _local(self, lanes: np.ndarray) -> np.ndarray:
        return self._ranks.own_among(lanes, len(self.hidden_state) * self._ranks.size)[1]
