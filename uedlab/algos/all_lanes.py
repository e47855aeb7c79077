"""Under `torchrun`, an env and an actor that show the collector the lanes of all ranks.

Every rank then draws the same levels and actions as one process would. Only observations and
hidden states stay with the rank that owns their lane.
"""

import numpy as np
from torch import Tensor

from uedlab.algos.actor import Actor, NetworkInputs
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper
from uedlab.models.network import Network
from uedlab.util.ranks import Ranks


class AllLanes(Wrapper):
    """Takes the levels and actions of all ranks' lanes, and gives the rewards and ends of all.

    Args:
        env: This rank's lanes.
        ranks: The processes that share the lanes.
    """

    def __init__(self, env: VectorEnv, ranks: Ranks) -> None:
        super().__init__(env)
        self._ranks = ranks
        self.num_lanes = env.num_lanes * ranks.size

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        is_own, own_lanes = self._ranks.own_among(lanes, self.num_lanes)
        return self.env.reset(own_lanes, levels[is_own]) if len(own_lanes) else {}

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions[self._ranks.own(self.num_lanes)])
        # One table, so that the ranks wait for each other once.
        table = np.column_stack([step.rewards, step.terminated, step.truncated])
        rewards, terminated, truncated = self._ranks.joined(table).T
        return Step(step.observations, rewards, terminated > 0, truncated > 0)

    def late_starts(self) -> np.ndarray | None:
        is_late = self.env.late_starts()
        return None if is_late is None else self._ranks.joined(is_late.astype(float)) > 0

    def has_restored(self) -> bool:
        return all(self._ranks.each(super().has_restored()))

    def reported_successes(self) -> np.ndarray | None:
        verdicts = self.env.reported_successes()
        if verdicts is None:  # another rank may have some, and all must take part in the exchange
            verdicts = np.full(self.env.num_lanes, np.nan)
        return self._ranks.joined(np.array(verdicts, float))


class AllLanesActor(Actor):
    """Runs the network on this rank's lanes, and gives the logits and values of all.

    Args:
        ranks: The processes that share the lanes. The other arguments are `Actor`'s.
    """

    def __init__(
        self,
        ranks: Ranks,
        network: Network,
        observations: Observations,
        hidden_state: Tensor | None = None,
    ) -> None:
        super().__init__(network, observations, hidden_state)
        self._ranks = ranks
        self._lanes_to_value: list[np.ndarray] = []

    def forward(self) -> tuple[NetworkInputs, np.ndarray, np.ndarray]:
        inputs, logits, values = super().forward()
        table = self._ranks.joined(np.column_stack([logits, values]))
        return inputs, table[:, :-1].copy(), table[:, -1].copy()

    def took(self, actions: np.ndarray) -> None:
        super().took(actions[self._ranks.own(len(actions))])

    def restart(self, lanes: np.ndarray, observations: Observations) -> None:
        super().restart(self._own_among(lanes), observations)

    def seen(self, lanes: np.ndarray) -> Observations:
        return {name: self._ranks.joined(rows)[lanes] for name, rows in self.observations.items()}

    def value_later(self, lanes: np.ndarray) -> None:
        super().value_later(self._own_among(lanes))
        self._lanes_to_value.append(lanes)

    def later_values(self) -> np.ndarray:
        lanes = np.concatenate(self._lanes_to_value)
        self._lanes_to_value = []
        owners = lanes // len(self.hidden_state)
        # Each rank fills in its own part of one row. Each value is then read from its owner's row.
        values = np.zeros((1, len(lanes)), np.float32)
        values[0, owners == self._ranks.rank] = super().later_values()
        return self._ranks.joined(values)[owners, np.arange(len(lanes))]

    def _own_among(self, lanes: np.ndarray) -> np.ndarray:
        """Those of these lanes that are this rank's, by its own numbers."""
        _, own_lanes = self._ranks.own_among(lanes, len(self.hidden_state) * self._ranks.size)
        return own_lanes
