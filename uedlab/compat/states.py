"""Checkpoint format 1 in today's form, class by class.

Each function is a class's `_upgraded`. They work on one object's state and not on the whole
checkpoint, because a plugin may keep a sampler under any name. Today's form passes unchanged.
"""

from typing import Any

import numpy as np

State = dict[str, Any]


def arena(state: State) -> State:
    if "collectors" in state:
        return state
    return state | {"collectors": {"main": state["player"]}}


def ranks_collectors(state: State) -> list[State] | None:
    """The collectors of each rank, from a whole checkpoint. None if one process saved it."""
    if "players" in state:
        return [{"main": player} for player in state["players"]]
    return state.get("collectors_by_rank")


def collector(state: State) -> State:
    if "memory" not in state:
        return state
    no_ids = np.zeros(len(state["levels"]), np.int64)
    return state | {"hidden_state": state["memory"], "level_ids": no_ids, "unfinished": {}}


def learner(state: State) -> State:
    if "auxiliary" in state:
        return state
    recall = state.get("recall")
    return state | {
        "auxiliary": {f"recall.head.{k}": v for k, v in recall["head"].items()} if recall else {},
        "auxiliary_optimizers": {"recall": recall["optimizer"]} if recall else {},
    }


def prefetch(state: State) -> State:
    return {"queued_ids": np.zeros(len(state["queue"]), np.int64)} | state


def replay_sampler(state: State) -> State:
    if "store" in state:
        return state
    old = state["buffer"]
    pool = _pool([history[0] for history in old["histories"]], old["scores"])
    moved = {name: old[name] for name in ("store", "histories", "proposals")}
    return state | moved | {"buffer": pool | old, "candidates": {}}


def learnability_sampler(state: State) -> State:
    if "buffer" in state:
        return state
    size, successes = len(state["store"]["levels"]), state["successes"]
    outcomes = {"counts": state["attempts"], "sums": successes, "squares": successes}
    return state | {
        "buffer": _pool(range(1, size + 1), state["weights"]),
        "outcomes": outcomes | {"low": 0.0, "span": 1.0},
        "admitted": size,
        "early_failures": state["failures_before_any_success"],
    }


def outcomes(state: State, origin: float = 0.0) -> State:
    """From a record whose slots had one origin."""
    if "origins" in state:
        return state
    origins = np.full(len(state["counts"]), origin)
    return state | {
        "origins": origins,
        "low": state["low"] + origin,
        "extremes": [],
        "is_two_valued": True,
        "unchecked": 0,
    }


def curriculum(state: State) -> State:
    """A `Curriculum`'s state of version 1."""
    if state["format_version"] != 1:
        return state
    record = outcomes(state["outcomes"], state["origin"])
    if state["feedback"] == "outcomes":
        record["extremes"] = [end + state["origin"] for end in state["extremes"]]
    return {**state, "format_version": 2, "outcomes": record}


def shortlist(state: State) -> State:
    if "buffer" in state:
        return state
    size = len(state["levels"])
    pool = _pool(range(1, size + 1), state["scores"])
    return state | {"buffer": pool, "store": {"levels": state["levels"]}, "admitted": size}


def _pool(held: Any, scores: np.ndarray) -> State:
    ids, drawn_at = np.zeros((2, len(scores)), np.int64)
    ids[: len(held)] = held
    slots = {"ids": ids, "scores": scores, "priorities": scores, "drawn_at": drawn_at}
    return slots | {"size": len(held), "draws": 0}
