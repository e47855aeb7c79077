"""The scores of the long benchmarks, one line for each run, so that a table can grow over days.

Test scores are kept in `benchmarks/results/`, and the manual's tables are made from them. Scores
on validation levels go to `logs/`.
"""

import argparse
import json
import re
import subprocess
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
Row = dict[str, Any]
# For a run that has all of one core for its budget, and spends none of it on anything but training.
ON_ONE_CORE: dict[str, Any] = {
    "num_threads": 1,
    "num_workers": 1,
    "num_env_steps": 10**10,
    "test_env_names": "",
    "screenshot_interval": 0,
    "checkpoint_interval": 0,
}


class Records:
    """One benchmark's rows.

    Args:
        name: The benchmark's.
        is_tuning: Whether they are scores on validation levels.
    """

    def __init__(self, name: str, is_tuning: bool) -> None:
        folder = Path("logs/validation") if is_tuning else FOLDER / "results"
        self._path = folder / f"{name}.jsonl"

    def rows(self) -> list[Row]:
        """All that have been noted."""
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        return [json.loads(line) for line in lines]

    def has(self, run: Row) -> bool:
        """Whether a row has all these values."""
        return any(run.items() <= row.items() for row in self.rows())

    def note(self, row: Row) -> None:
        """Add a row, with the commit and the processor."""
        line = json.dumps(row | {"commit": _commit(), "cpu": _processor()})
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            print(line, file=file)
        print(line)


def parsed(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, dict[str, str]]:
    """A script's own options, with the usual ones, and the other flags, which are for `train`."""
    parser.add_argument("--seeds", default="1,2,3")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--table", action="store_true")
    options, rest = parser.parse_known_args()
    names = [name.lstrip("-") for name in rest[::2]]
    return options, dict(zip(names, rest[1::2], strict=True))


def _commit() -> str:
    command = ["git", "rev-parse", "--short=7", "HEAD"]
    return subprocess.check_output(command, cwd=FOLDER, text=True).strip()


def _processor() -> str:
    """Virtual machines hide the model, so the widest vectors tell generations apart."""
    text = Path("/proc/cpuinfo").read_text()
    names = re.findall(r"model name\s*: (.*)", text) or ["unknown"]
    widths = [width for width in ("avx512f", "avx2") if width in text]
    return ", ".join([names[0], *widths[:1]])
