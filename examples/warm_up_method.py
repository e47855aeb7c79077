"""A new method with a flag: uedlab train --plugin examples/warm_up_method.py --method warm_up"""

import numpy as np

import uedlab


class WarmUpSettings(uedlab.Section):
    """Warming up"""

    warm_up_cycles: int = uedlab.setting(20, "Cycles that replay solved levels.", ge=0)


class WarmUp(uedlab.Method):
    """Early on, the student gets a second go at whatever it has just solved."""

    def cycle(self) -> uedlab.Cycle:
        lanes = self.arena.num_lanes
        rollout = self.play(self.student, self.arena.maker.sample(lanes))
        solved = rollout.endings.levels[rollout.endings.solved]
        early = self.student.updates < self.arena.settings.of(WarmUpSettings).warm_up_cycles
        if early and len(solved):
            rollout = self.play(self.student, solved[np.arange(lanes) % len(solved)])
        self.student.learn(rollout)
        return uedlab.Cycle(rollout, new_levels=lanes)


uedlab.register_method("warm_up", WarmUp, "repeats solved levels", settings=[WarmUpSettings])
