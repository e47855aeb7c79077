"""The usual statistics of a set of episodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_STATISTICS = ("min", "mean", "std", "max")


def summary_of(
    returns: Sequence[float] | np.ndarray, lengths: Sequence[int] | np.ndarray
) -> dict[str, Any]:
    found: dict[str, Any] = {"episodes": len(returns), "steps": int(np.sum(lengths))}
    for name, values in (("return", returns), ("length", lengths)):
        for kind in _STATISTICS:
            found[f"{kind}_{name}"] = float(getattr(np, kind)(values)) if len(values) else None
    return found


def describe(summary: dict[str, Any]) -> str:
    parts = [f"{summary['episodes']:,} episodes"]
    for name in ("return", "length") if summary["episodes"] else ():
        low, mean, std, high = (summary[f"{kind}_{name}"] for kind in _STATISTICS)
        parts.append(f"{name} {mean:.4g} +/- {std:.3g} (from {low:.4g} to {high:.4g})")
    return "; ".join(parts)
