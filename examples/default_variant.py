"""A variant of the default: uedlab train --plugin examples/default_variant.py --method rematch"""

import numpy as np

import uedlab


class Rematch(uedlab.Online):
    """Children are edited from the levels whose wins have just taken longest."""

    def parents(self, rollout: uedlab.Rollout) -> np.ndarray:
        wins = rollout.endings.at(rollout.endings.solved)
        if not len(wins.levels):
            return super().parents(rollout)
        return wins.levels[wins.lengths >= np.quantile(wins.lengths, 0.9)]


uedlab.register_method("rematch", Rematch)
