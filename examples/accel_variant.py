"""ACCEL plus one change: uedlab train --plugin examples/accel_variant.py --method novel_accel"""

import numpy as np

import uedlab


class NoveltySettings(uedlab.Section):
    """Novelty"""

    novelty_coef: float = uedlab.setting(0.1, "The weight of varied observations.", ge=0)


class NovelACCEL(uedlab.ACCEL):
    """A level scores more if the student saw many different things on it."""

    def __init__(self, arena: uedlab.Arena) -> None:
        super().__init__(arena)
        self.coef = arena.section(NoveltySettings).novelty_coef

    def score(self, seen: uedlab.Evidence) -> np.ndarray | float | None:
        if (usual := super().score(seen)) is None:
            return None
        parts = seen.trace.observations.values()
        rows = np.hstack([part.reshape(len(part), -1) for part in parts])
        return usual + self.coef * len({row.tobytes() for row in rows}) / len(rows)


uedlab.register_method("novel_accel", NovelACCEL, like="accel", settings=[NoveltySettings])
