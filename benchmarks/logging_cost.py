"""The share of a run's time that goes to the curriculum's logs.

It times those calls inside one run, so the machine's load cancels out. The timers' own cost is
counted against the logs.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from typing import Any

import uedlab
from uedlab.runs.events import EventFile
from uedlab.samplers.buffer_sampler import BufferSampler
from uedlab.sampling.ledger import Ledger
from uedlab.training import recorder
from uedlab.training.diagnosis import Diagnosis

PARTS = {
    Diagnosis: ("note", "columns", "start_row"),
    Ledger: ("count",),
    EventFile: ("histogram",),
    BufferSampler: ("top",),
    recorder: ("save_snapshot",),
}
spent = [0.0]


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        spent[0] += time.perf_counter() - start
        return result

    return call


def share(preset: str, steps: float) -> float:
    """Between the second log row and the last, which leaves out compiling."""
    marks = []
    with tempfile.TemporaryDirectory() as logs:
        flags = {"num_env_steps": steps, "num_threads": 1, "test_interval": 0, "log_dir": logs}
        uedlab.train(
            preset=preset, callbacks=lambda _: marks.append((time.perf_counter(), *spent)), **flags
        )
    (start, before), (end, after) = marks[1], marks[-1]
    return (after - before) / (end - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", default=["maze_fast", "key_fast", "maze_dr"])
    parser.add_argument("--num_env_steps", type=float, default=3e6)
    options = parser.parse_args()
    for owner, names in PARTS.items():
        for name in names:
            setattr(owner, name, timed(getattr(owner, name)))
    for preset in options.presets:
        print(f"{preset}: {share(preset, options.num_env_steps):.1%}", flush=True)


if __name__ == "__main__":
    main()
