"""The default thread count against one thread, on a quiet machine and beside one busy process.

The default should keep 80% of one thread's rate in both. Run it when nothing else does.
"""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from devices import cycle_seconds

from uedlab.training.hardware import threads_for
from uedlab.training.resolve import resolve

PRESETS = ["maze_fast", "maze_best", "mg_25b_dr", "walker_fast"]


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", default=PRESETS)
    parser.add_argument("--num_threads", type=int, help="time this many in place of the default")
    parser.add_argument("--seconds", type=float, default=2, help="the least time for each round")
    options = parser.parse_args()
    for preset in options.presets:
        settings = resolve({"preset": preset}).settings
        threads = options.num_threads or threads_for(settings)
        steps = settings["num_processes"] * settings["num_steps"]
        for load, beside in (("quiet", nullcontext()), ("busy", busy_process())):
            with beside:  # in turn, so that both meet the same noise
                times = [cycle_seconds(preset, "cpu", options.seconds, n) for n in (1, threads) * 3]
            one, chosen = (steps / statistics.median(times[first::2]) for first in (0, 1))
            print(
                f"{preset}, {load}: {chosen:,.0f} steps a second on {threads} thread(s), "
                f"{one:,.0f} on one; ratio {chosen / one:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
