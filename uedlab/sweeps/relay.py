"""Bringing the warnings of a sweep's runs to the terminal, each once."""

from collections.abc import Iterable
from pathlib import Path

from uedlab.util.errors import notice


class Relay:
    def __init__(self) -> None:
        self._shown: set[str] = set()
        # How many bytes of each log have been read.
        self._read: dict[Path, int] = {}

    def show_warnings(self, output: str) -> None:
        for line in output.splitlines():
            if line.startswith("warning: ") and line not in self._shown:
                self._shown.add(line)
                notice(line)

    def start_at_the_end(self, logs: Iterable[Path]) -> None:
        """What earlier sweeps wrote there is not shown."""
        self._read = {log: log.stat().st_size for log in logs if log.exists()}

    def follow(self, logs: Iterable[Path]) -> None:
        """Show the warnings among the whole lines that are new in these logs."""
        for log in filter(Path.exists, logs):
            with log.open("rb") as file:
                start = file.seek(self._read.get(log, 0))
                lines, end, _ = file.read().rpartition(b"\n")
            self._read[log] = start + len(lines + end)
            self.show_warnings(lines.decode(errors="replace"))
