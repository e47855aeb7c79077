"""What earlier releases stored, brought up to date once, as a file is loaded.

A plugin may keep a sampler or a collector under any name, so the parts of a checkpoint are known
by their keys, wherever they stand.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from uedlab.compat.ids import copy_id
from uedlab.compat.switches import upgraded
from uedlab.sampling.migrations import with_origins

State = dict[str, Any]


def settings_of_version_1(settings: Mapping[str, Any]) -> State:
    """Those of dcd, of a run or eval record of version 1, or of a checkpoint before version 3."""
    changed = dict(settings)
    env_id = settings.get("env_name")
    if isinstance(env_id, str):
        changed["env_name"] = copy_id(env_id)
    if settings.get("solved_above") == 0:  # the default, by which a car that never steered won
        changed["solved_above"] = None
    return changed


def run_of_version_1(settings: Mapping[str, Any]) -> State:
    """The settings in a `meta.json` of dcd's or of version 1."""
    # The levels of a MiniGrid run from before this flag have no room for edits.
    return {"layout_edits": False} | upgraded(settings_of_version_1(settings))


def with_friction_rule(settings: Mapping[str, Any]) -> State:
    """Before `--contact_friction`, a MuJoCo friction was one surface's value, and it stays so."""
    named = f"{settings.get('level_ranges')} {settings.get('env_kwargs')}"
    if ".friction" in named.replace(".frictionloss", "") and "contact_friction" not in settings:
        return {**settings, "contact_friction": False}
    return dict(settings)


def with_seen_parts(settings: Mapping[str, Any], has_plugins: bool) -> State:
    """Up to 0.3.0, a JAX env's student saw a part named `observation` alone, and it stays so.

    Such a run has no `--scout`. Its env is a plugin, whose kind it does not record.
    """
    if has_plugins and "scout" not in settings:
        return {"sees_all_parts": False, **settings}
    return dict(settings)


def without_idle_ranges(settings: Mapping[str, Any], is_jax: bool) -> State:
    """Up to 0.3.0, a game or a JAX env stored these flags but ignored them, and it stays so.

    Such a run has no `--scout`.
    """
    if "scout" in settings:
        return dict(settings)
    idle = {"level_ranges": None, "solved_return": None}
    if is_jax:
        idle["env_kwargs"] = None
    return {**settings, **idle}


def without_scout(settings: Mapping[str, Any]) -> State:
    """A run from before the scout goes on without it. Other migrations look for its flag first."""
    return {"scout": False, **settings}


def upgrade_checkpoint(content: State) -> None:
    """Change the content of a checkpoint file of any version, in place, to that of the latest."""
    steps = (_from_version_1, _from_version_2, _from_version_3, _from_version_4)
    for step in steps[content["format_version"] - 1 :]:
        step(content)


def _from_version_1(content: State) -> None:
    state = content["runner_state_dict"]
    if "players" in state:
        state["collectors_by_rank"] = [{"main": player} for player in state.pop("players")]
    for part in _parts(state, "agents", "player"):
        part["collectors"] = {"main": part.pop("player")}
    for part in _parts(state, "memory", "levels", "under_way"):
        no_ids = np.zeros(len(part["levels"]), np.int64)
        part |= {"hidden_state": part.pop("memory"), "level_ids": no_ids, "unfinished": {}}
    for part in _parts(state, "popart"):
        recall = part.pop("recall", None)
        head = recall["head"] if recall else {}
        part["auxiliary"] = {f"recall.head.{name}": weights for name, weights in head.items()}
        part["auxiliary_optimizers"] = {"recall": recall["optimizer"]} if recall else {}
    for part in _parts(state, "sampler", "queue"):
        part["queued_ids"] = np.zeros(len(part["queue"]), np.int64)
    for part in _parts(state, "rng", "buffer"):
        old = part["buffer"]
        part |= {name: old.pop(name) for name in ("store", "histories", "proposals")}
        pool = _pool([history[0] for history in part["histories"]], old["scores"])
        part |= {"buffer": pool | old, "candidates": {}}
    for part in _parts(state, "store", "attempts", "successes"):
        size = len(part["store"]["levels"])
        wins = part.pop("successes")
        part["buffer"] = _pool(range(1, size + 1), part.pop("weights"))
        record = {"counts": part.pop("attempts"), "sums": wins, "squares": wins}
        part |= {"outcomes": record | {"low": 0.0, "span": 1.0}, "admitted": size}
    for part in _parts(state, "rng", "levels", "scores"):
        levels = part.pop("levels")
        part["buffer"] = _pool(range(1, len(levels) + 1), part.pop("scores"))
        part |= {"store": {"levels": levels}, "admitted": len(levels)}


def _from_version_2(content: State) -> None:
    state = content["runner_state_dict"]
    for part in _parts(state, "grids", "agents"):
        part.setdefault("phases", np.zeros(len(part["agents"]), np.int64))
    for part in _parts(state, "fresh"):
        part.setdefault("dataset", None)
    if "recorder" in state:
        no_hashes = np.empty(0, np.int64)
        counts = {"distinct": {"smallest": no_hashes}, "counts_all": False, "totals_before": {}}
        window = {"window": no_hashes, "window_cycles": 0, "warned": []}
        state["recorder"].setdefault("diagnosis", counts | window)
    state.setdefault("core_seconds", 0.0)
    state.setdefault("stopped_under", "")
    for part in _parts(state, "level_ids", "under_way"):
        part.setdefault("has_verdicts", False)
    for part in _parts(state, "store", "outcomes"):
        part["outcomes"] = with_origins(part["outcomes"], 0.0)
    if "collectors_by_rank" in state:
        state.setdefault("generators_by_rank", [{}] * len(state["collectors_by_rank"]))
    origin = content.get("origin")
    if origin:
        origin["settings"] = settings_of_version_1(origin["settings"])
        for weights in state["agent_state_dict"].values():
            # These students learned with high codes merged and missions cut short, and go on so.
            if origin["settings"].get("network") == "cells" and "encoder.weight" in weights:
                weights["_extra_state"] = weights["encoder.weight"].new_zeros(())


def _from_version_3(content: State) -> None:
    state = content["runner_state_dict"]
    in_play: dict[int, np.ndarray] = {}
    for part in _parts(state, "level_ids", "unfinished"):
        in_play |= dict(zip(part["level_ids"].tolist(), part["levels"], strict=True))
        by_lane = dict(sorted(part["unfinished"].items()))
        lengths = np.zeros(len(part["starting"]), np.int64)
        for lane, steps in by_lane.items():
            lengths[lane] = len(steps["rewards"])
        names = next(iter(by_lane.values()), ())
        columns = {
            name: np.concatenate([episode[name] for episode in by_lane.values()]) for name in names
        }
        part["unfinished"] = {"lengths": lengths, "columns": columns}
    for part in _parts(state, "queue", "queued_ids"):
        in_play |= dict(zip(part["queued_ids"].tolist(), part["queue"], strict=True))
    for part in _parts(state, "rng", "buffer", "store"):
        part["buffer"] = _curriculum(part, in_play)


def _from_version_4(content: State) -> None:
    """Stored students go on reading their inputs as they learned to, and `auto` has a new rule."""
    for part in _parts(content["runner_state_dict"], "guard", "lengths"):
        del part["lengths"]  # its shares were of steps, and are now of episodes
        part["trust"] = part.pop("guard")["trust"]
    method = content["runner_state_dict"].get("method", {})
    if "levels" in method:  # a plugin that is like `auto` had fixed shares, which are the full ones
        method.setdefault("trust", 1.0)
        no_progress = {"returns": np.empty(0), "cycles": 0, "longest": 0.0, "best": None}
        method.setdefault("progress", no_progress)
    is_learnability = method.keys() == {"sampler"} and "queue" in method["sampler"]
    if is_learnability and "buffer" in method["sampler"]["sampler"]:
        method["levels"] = method.pop("sampler")
    settings = (content.get("origin") or {}).get("settings", {})
    lists_codes = "[" in (settings.get("coded_observations") or "")
    reads_codes = lists_codes and settings.get("network") == "general"
    for role, weights in content["runner_state_dict"].get("agent_state_dict", {}).items():
        if reads_codes and role != "adversary_env":  # the teacher has no codes
            weights["codes._extra_state"] = next(iter(weights.values())).new_ones(())
        for name in weights:
            if name.split(".")[-2:] == ["normalizer", "_extra_state"]:
                state = weights[name].new_ones(5, weights[name].shape[1])  # row 5 says to clip
                state[:4] = weights[name]
                weights[name] = state


def _curriculum(sampler: State, in_play: dict[int, np.ndarray]) -> State:
    """From a sampler that kept a pool, its levels, their histories and a tally side by side."""
    pool = sampler["buffer"]
    tally = sampler.get("tally", {})
    size = pool["size"]
    unknown = np.full(pool["size"], -1)
    depths = sampler.get("depths", np.zeros(size, np.int64))
    rows = sampler.get("histories") or [
        (pool["ids"].item(slot), [0] * depths[slot], -np.inf, [], False) for slot in range(size)
    ]
    counts = [tally.get(name, unknown).tolist() for name in ("entered", "plays", "wins")]
    held = [*map(_history, rows, sampler["store"]["levels"], *counts)]
    scored = pool.get("scored", np.ones(size, bool))
    waiting = [history for history, is_scored in zip(held, scored, strict=True) if not is_scored]
    for row in sampler.get("candidates", {}).values():
        if row[0] in in_play:
            waiting.append(_history(row, in_play[row[0]], -1, 0, 0))
    ledger = {
        "proposals": max(sampler.get("proposals", 0), sampler.get("admitted", 0), size),
        "totals": tally.get("totals", np.zeros((4, 3), np.int64)).tolist(),
        "has_success_test": bool(sampler.get("has_success_test") or tally.get("has_success_test")),
        "has_replayed": tally.get("has_replayed", False),
        "stored": _columns(
            [history for history, is_scored in zip(held, scored, strict=True) if is_scored]
        ),
        "candidates": _columns(waiting),
        "parents": _columns([]),
    }
    no_record = dict.fromkeys(("counts", "sums", "squares"), np.empty(0)) | {
        "low": 0.0,
        "span": 1.0,
    }
    return {
        **{name: pool[name][:size][scored] for name in ("ids", "scores", "priorities", "drawn_at")},
        "size": int(scored.sum()),
        "draws": pool["draws"],
        "rng": sampler["rng"],
        "outcomes": sampler.get("outcomes") or with_origins(no_record, 0.0),
        "ledger": ledger,
        **{"feedback": None, "first_seed": 1, "new_draws": 0, "episodes": 0},
    }


_HISTORY = ("id", "ancestors", "best_return", "recent", "solved")
_HISTORY_TOO = ("level", "proposed_at", "entered", "plays", "wins")


def _history(row: Any, level: np.ndarray, entered: int, plays: int, wins: int) -> tuple[Any, ...]:
    return *row, level, row[0], None if entered < 0 else entered, max(plays, 0), max(wins, 0)


def _columns(histories: list[tuple[Any, ...]]) -> State:
    names = enumerate([*_HISTORY, *_HISTORY_TOO])
    return {name: [history[place] for history in histories] for place, name in names}


def _pool(held: Any, scores: np.ndarray) -> State:
    ids, drawn_at = np.zeros((2, len(scores)), np.int64)
    ids[: len(held)] = held
    slots = {"ids": ids, "scores": scores, "priorities": scores, "drawn_at": drawn_at}
    return slots | {"size": len(held), "draws": 0}


def _parts(state: Any, *keys: str) -> Iterator[State]:
    """Every dict in `state` that has these keys, the innermost first."""
    if isinstance(state, dict | list):
        for item in [*state.values()] if isinstance(state, dict) else state:
            yield from _parts(item, *keys)
    if isinstance(state, dict) and all(key in state for key in keys):
        yield state
