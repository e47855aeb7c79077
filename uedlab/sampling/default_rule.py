"""The default curriculum's rule for levels. Our trainer and `Curriculum` both follow it.

1. An episode is on a fresh level, a replay of a stored one, or a child, which is a stored level
   after a few edits.
2. A level's score is the `effort` that its episodes take, or 0 until it has been solved once.
   Levels are stored and drawn by the rank of that score, so they grow harder and stay possible.
3. A run starts as domain randomisation. Replays and children gain their shares while fresh levels
   have stopped teaching, and lose them when the student gets worse at fresh levels.
"""

import numpy as np

from uedlab.sampling.ledger import FRESH
from uedlab.sampling.level_buffer import LevelBuffer
from uedlab.sampling.progress import Progress, Window
from uedlab.util.state import Stateful

# The full shares of episodes. The rest are fresh.
REPLAY_PROB = 0.3
CHILD_PROB = 0.55
MOST_EDITS = 4
CAPACITY = 4000
# Rank r has the weight r ** (-1 / TEMPERATURE), and this share of draws goes by staleness instead.
TEMPERATURE = 2.0
STALENESS_COEF = 0.1
# The weight of a level's newest score, and the share of the buffer that fills before any replay.
ALPHA = 0.5
LEAST_FILL = 0.02

# The trust that each window without progress adds.
_TRUST_STEP = 0.25
# So many steps count as much as one unit of shortfall.
_STEPS_A_UNIT = 3


def effort(shortfalls: np.ndarray, lengths: np.ndarray, early_rewards: np.ndarray) -> np.ndarray:
    """Score episodes by how much they leave to learn.

    A slow success or a long failure leaves most. But where staying alive is rewarded, a long
    episode is a good one, so there its length does not count.

    Args:
        shortfalls: (n,) how far each fell short of what was expected of it.
        lengths: (n,) its steps.
        early_rewards: (n,) its rewards before the last step. The last is for the goal, and says
            nothing of what time costs.

    Returns:
        (n,) scores, none of which is negative.
    """
    time_is_a_cost = early_rewards <= 0
    return shortfalls + time_is_a_cost * lengths / _STEPS_A_UNIT


class DefaultRule(Stateful):
    """Sets a buffer's shares of replays and children by how the student does on fresh levels.

    Args:
        buffer: The shares in its `rules` are the full ones.
        most_edits: The most edits that make a child.

    Attributes:
        trust: How much of their full shares replays and children get, from 0 to 1.
        progress: The record of the returns on fresh levels.
    """

    saved = ("progress", "trust")

    def __init__(self, buffer: LevelBuffer, most_edits: int) -> None:
        self._buffer = buffer
        self._most_edits = most_edits
        self._full_replay_prob = buffer.rules.replay_prob
        self._full_child_prob = buffer.rules.child_prob
        self.progress = Progress()
        self.trust = 0.0

    def set_shares(self, easing: float = 0.0) -> None:
        """Call it before drawing from the buffer.

        Args:
            easing: How far the student needs easier episodes, from 0 to 1. To that extent it has
                no use for harder levels.
        """
        hardening = self.trust * (1 - easing)
        self._buffer.rules.replay_prob = hardening * self._full_replay_prob
        self._buffer.rules.child_prob = hardening * self._full_child_prob

    def draw_edits(self) -> int:
        """How many edits the next children get. Each doubling is as likely as the next."""
        edits = int((self._most_edits + 1) ** self._buffer.rng.random())
        return min(edits, self._most_edits)

    def are_fresh(self, ids: list[int]) -> np.ndarray:
        """(n,) whether each ended episode's level was fresh. Ask once, before its feedback."""
        return self._buffer.ledger.origins(ids, have_ended=True) == FRESH

    def note(self, fresh_returns: np.ndarray, longest: float = 0.0) -> Window | None:
        """Take in one cycle of training.

        Args:
            fresh_returns: (n,) those of its finished episodes on fresh levels.
            longest: The length of its longest episode, in cycles.

        Returns:
            The window of `Progress` that this cycle ends, if it ends one.
        """
        window = self.progress.note(fresh_returns, longest)
        earlier_trust = self.trust
        if window and window.has_fallen:
            self.trust /= 2
        elif window and window.has_stopped:
            self.trust = min(self.trust + _TRUST_STEP, 1)
        if self.trust != earlier_trust:
            self.progress.wait()
        return window
