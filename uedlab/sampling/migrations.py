"""What earlier releases stored of a `Curriculum`, brought up to date as it is loaded."""

from typing import Any

import numpy as np

State = dict[str, Any]


def curriculum_state(state: State) -> State:
    """A standalone `Curriculum`'s state of any version, as version 2."""
    if state["format_version"] != 1:
        return state
    record = with_origins(state["outcomes"], state["origin"])
    if state["feedback"] == "outcomes":
        record["extremes"] = [end + state["origin"] for end in state["extremes"]]
    return {**state, "format_version": 2, "outcomes": record}


def with_origins(record: State, origin: float) -> State:
    """From a record of outcomes whose slots had one origin."""
    origins = {"origins": np.full(len(record["counts"]), origin), "low": record["low"] + origin}
    return record | origins | {"extremes": [], "is_two_valued": True, "unchecked": 0}
