"""Confirmed failures from random levels, and from the probe's search in as many episodes."""

import argparse
import time

import numpy as np

from uedlab.models.compute import tuned_torch
from uedlab.native import for_many_episodes
from uedlab.probing import ProbeSettings, failures
from uedlab.probing.command import starts_of
from uedlab.probing.findings import Findings
from uedlab.probing.subject import Subject


def on_random_levels(subject: Subject, count: int) -> Findings:
    played = subject.play(levels := subject.maker.sample(count))
    return Findings(levels, played.returns[:, 0], played.failures[:, 0], {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=["pretrained:maze", "pretrained:keymaze"])
    parser.add_argument("--episodes", type=int, default=100_000)
    options = parser.parse_args()
    for run in options.runs:
        subject, count = Subject(run, ProbeSettings()), options.episodes
        with tuned_torch(1), for_many_episodes("core", count, subject.policy):
            start, found = time.process_time(), on_random_levels(subject, count)
            plain = failures.confirmed(subject, found.levels[found.failed == 1])
            middle, half = time.process_time(), slice(count // 2)
            # As in a probe, half of the episodes are on random levels, from which it starts.
            first = Findings(found.levels[half], found.returns[half], found.failed[half], {})
            sure = failures.searched(subject, starts_of(first), count // 2, np.inf, lambda _: None)
        print(
            f"{run}: random levels {len(plain)} in {middle - start:.0f} s; the search {len(sure)} "
            f"in {time.process_time() - middle:.0f} s, each from another random level"
        )


if __name__ == "__main__":
    main()
