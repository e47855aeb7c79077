"""Seconds to collect, collate, read and export 1,000 and 10,000 episodes."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import uedlab


def seconds_for(episodes: int, folder: Path) -> dict[str, float]:
    out = folder / str(episodes)
    flags = {"env_name": "CartPole-v1", "episodes": episodes, "out": out}
    steps: dict[str, Callable[[], object]] = {
        "play": lambda: uedlab.collect("random", **flags, stage="play"),
        "collate": lambda: uedlab.collect(out=out, stage="collate"),
        "read": lambda: sum(map(len, uedlab.open_dataset(out))),
        "to npz": lambda: uedlab.convert(out, f"{out}.npz"),
        "to jsonl": lambda: uedlab.convert(out, f"{out}.jsonl"),
        "to minari": lambda: uedlab.convert(out, f"{out}-v0", "minari"),
    }
    seconds = {}
    for name, step in steps.items():
        started = time.perf_counter()
        step()
        seconds[name] = time.perf_counter() - started
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        _, few, many = (seconds_for(count, Path(name)) for count in (10, 1000, 10_000))
    print(f"{'':10}{'1,000':>8}{'10,000':>8}{'ratio':>8}")
    for step in few:
        print(f"{step:10}{few[step]:8.2f}{many[step]:8.2f}{many[step] / few[step]:8.1f}")
