"""What a checkpoint records of its run, so that one from another run is recognised."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from uedlab.config.sections import Settings
from uedlab.envs.gymnasium_ids.credentials import masked
from uedlab.runs.identity import active_sections

_TELLING_COLUMNS = ("steps", "total_episodes", "mean_agent_return", "agent_value_loss")


@dataclass(frozen=True)
class Origin:
    """It holds no name, place or time, so a repeated run gives the same checkpoint."""

    # Those that a resumed run cannot change.
    settings: dict[str, Any]
    # Some values of the last log row that a resumed run keeps.
    last_row: dict[str, float]

    @classmethod
    def of(cls, settings: Settings, last_row: Mapping[str, Any]) -> "Origin":
        fixed = {
            name: value
            for section in active_sections(settings)
            if "*" not in section.adjustable
            for name in section.model_fields
            if name not in section.adjustable
            and isinstance(value := settings.get(name), int | float | str | None)
        }
        cells = {name: last_row.get(name) for name in _TELLING_COLUMNS}
        return cls(
            masked(fixed), {k: float(v) for k, v in cells.items() if v is not None and v != ""}
        )

    def clash_with(self, settings: Mapping[str, Any]) -> str | None:
        """How it differs from a run's settings, if it does."""
        settings = masked(settings)
        clashes = [
            f"--{name} {value} where the run has {settings[name]}"
            for name, value in masked(self.settings).items()
            if settings.get(name, value) != value
        ]
        return f"it was trained with {', '.join(clashes[:3])}" if clashes else None


def agrees(row: Mapping[str, str], values: Mapping[str, float]) -> bool:
    """Whether a log row has these values, but for the rounding that a spreadsheet does."""
    return all(
        math.isclose(float(row[name]), value, rel_tol=1e-5, abs_tol=1e-6)
        for name, value in values.items()
        if row.get(name) and math.isfinite(value)
    )
