"""A sweep's runs, each trained and evaluated unless it was before, as processes on this machine."""

import json
import os
import subprocess
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from uedlab.evaluation.command import run_eval
from uedlab.evaluation.records import load_record, protocol_of
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.students import weights_digest
from uedlab.evaluation.user_code import UserCode, note_digest, require_unedited
from uedlab.runs.checkpoint import load_from_run
from uedlab.runs.folder import RunFolder
from uedlab.sweeps.settings import SweepSettings
from uedlab.training.callbacks import LogRow
from uedlab.training.final_outputs import is_finished
from uedlab.training.loop import train
from uedlab.training.own_checkpoint import own_checkpoint
from uedlab.training.signals import StopRequest, stop_with_parent
from uedlab.util.cores import usable_cores
from uedlab.util.credentials import restored, stowed
from uedlab.util.errors import Diverged, Interrupted, SimulatorFailed, UserError, notice
from uedlab.util.files import write_text
from uedlab.util.plugins import load_plugins
from uedlab.util.sections import build

OK = 0
FAILED = 1
STOPPED = 130


class _Paused(Exception):
    """From a callback, which has the run save first."""


class Evaluated(NamedTuple):
    """One evaluation of a run."""

    table: Path
    # By the CSV's rows.
    means: dict[str, float]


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


@dataclass(frozen=True)
class Job:
    """Plain values, so that it can travel to another process or machine."""

    # These two may hold credentials, which a traceback or a log must not show.
    flags: dict[str, Any] = field(repr=False)
    evaluation: dict[str, Any] | None = field(repr=False)
    plugins: list[str]
    working_folder: str
    code: UserCode = field(default_factory=lambda: UserCode(digest="", files={}))
    # The share of its budget at which it pauses, and is evaluated as it then stands.
    until: float = 1

    @property
    def folder(self) -> RunFolder:
        return RunFolder.named(self.flags["log_dir"], self.flags["xpid"])

    @property
    def log(self) -> Path:
        return self.folder.path.parent / "sweep-logs" / f"{self.flags['xpid']}.log"

    @property
    def eval_options(self) -> EvalSettings:
        """How it is evaluated."""
        run = {"base_path": self.flags["log_dir"], "xpid": self.flags["xpid"]}
        return build(
            EvalSettings, {**(self.evaluation or {}), **run, "result_path": self.folder.evaluations}
        )

    def is_trained(self) -> bool:
        """Refuses a finished run whose checkpoint is another's."""
        finished = is_finished(self.folder, self.flags)
        if finished and self.folder.checkpoint().exists():
            own_checkpoint(self.folder)
        return finished

    def is_evaluated(self) -> bool:
        """Whether a record is of this very run, as it now stands, played as the sweep asks."""
        return self.evaluation is None or bool(self.means())

    def evaluated(self) -> Evaluated | None:
        """Such a record's CSV and scores, if there is one."""
        for table, entry in self._entries():
            if self._is_of_this_student(entry):
                return Evaluated(table, entry["means"])
        return None

    def means(self) -> dict[str, float]:
        """Its scores, by the CSV's rows. Empty if there is none."""
        evaluated = self.evaluated()
        return evaluated.means if evaluated else {}

    def means_at_pause(self) -> dict[str, float]:
        """The scores from when the run paused, even if it has gone on since. Empty if none."""
        entries = [entry for _, entry in self._entries() if entry.get("finished") is False]
        started = self.folder.read_meta().get("date_start") if entries else None
        paused = [entry for entry in entries if entry.get("date_start") == started]
        return min(paused, key=lambda entry: entry["cycles"])["means"] if paused else {}

    def _entries(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Each CSV in the run's folder that was played as the sweep asks, with its record."""
        protocol = protocol_of(self.eval_options)
        for table in sorted(self.folder.evaluations.glob("*.csv")):
            record = load_record(table)
            if record and record["protocol"] == protocol:
                yield from ((table, entry) for entry in record["runs"])

    def _is_of_this_student(self, entry: dict[str, Any]) -> bool:
        folder = self.folder
        options = self.eval_options
        weights = weights_digest(folder, options.model_tar, options.model_name)
        if weights and entry.get("weights"):
            return entry["weights"] == weights
        # Older records name no weights, and a user may delete checkpoints to save space.
        if weights and entry.get("cycles") != load_from_run(folder, options.model_tar)["cycles"]:
            return False
        return entry.get("date_start") == folder.read_meta().get("date_start")

    def is_done(self) -> bool:
        """A run whose files are at fault is not done: it then fails alone, and says why."""
        with suppress(UserError):
            return self.is_trained() and self.is_evaluated()
        return False

    @property
    def _pause_note(self) -> Path:
        return self.folder.path / ".paused"

    def _pause(self, row: LogRow) -> None:
        if self.until <= row.progress < 1:
            write_text(self._pause_note, str(int(row["cycles"])))
            raise _Paused

    def _has_paused(self) -> bool:
        """The note comes before the checkpoint, so a kill may have left only the note."""
        if not (self.until < 1 and self._pause_note.exists() and self.folder.checkpoint().exists()):
            return False
        return load_from_run(self.folder, "model")["cycles"] >= int(self._pause_note.read_text())

    def _note_code(self, row: LogRow) -> None:
        note_digest(self.folder, self.code["digest"])

    def _train(self) -> None:
        callbacks = [self._note_code] if self.code["digest"] else []
        if self.until < 1:
            callbacks.append(self._pause)
        with suppress(_Paused):
            train(**restored(self.flags) | {"checkpoint": True}, callbacks=callbacks)

    def command(self) -> list[str]:
        """What carries it out. Every user of a machine can read that, so it has no credential."""
        fields = asdict(self) | {"flags": stowed(self.flags), "evaluation": stowed(self.evaluation)}
        return [sys.executable, "-P", "-m", "uedlab.sweeps.jobs", json.dumps(fields)]

    def carry_out(self) -> int:
        """In a process of its own. All output goes to `log`."""
        try:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            with self.log.open("a", 1, "utf-8") as log, redirect_stdout(log), redirect_stderr(log):
                return self._train_and_evaluate()
        except OSError as error:
            notice(f"error: cannot write {self.log}: {error.strerror}.")
            return FAILED

    def _train_and_evaluate(self) -> int:
        try:
            with suppress(FileNotFoundError):  # another machine may not have it
                os.chdir(self.working_folder)
            load_plugins(self.plugins)
            require_unedited(self.code["files"])
            if not (self.is_trained() or self._has_paused()):
                self._train()
            if not self.is_evaluated():
                run_eval(self.eval_options)
        except (UserError, Diverged, SimulatorFailed, OSError) as error:
            print(f"error: {error}")
            return FAILED
        except KeyboardInterrupt:
            return STOPPED
        except Exception:  # a plugin may raise anything
            traceback.print_exc()
            return FAILED
        return OK


if __name__ == "__main__":
    stop_with_parent()
    sys.exit(Job(**json.loads(sys.argv[1])).carry_out())


def run_locally(
    to_do: Sequence[Job], options: SweepSettings, relay: Relay
) -> Iterator[tuple[Job, int]]:
    """Yields each job with its status as it ends. A signal has the running ones save and stop."""
    slots = options.num_parallel or max(usable_cores() // options.cpus_per_run, 1)
    waiting = deque((job, options.retries) for job in to_do)
    running: dict[subprocess.Popen[bytes], tuple[Job, int]] = {}
    with StopRequest() as stop:
        try:
            while (waiting or running) and not stop.signal:
                while waiting and len(running) < slots:
                    job, retries = waiting.popleft()
                    process = subprocess.Popen(job.command(), 0, stdin=subprocess.PIPE)
                    running[process] = job, retries
                time.sleep(0.2)
                relay.follow(job.log for job, _ in running.values())
                for process in [
                    process for process in running if process.poll() is not None and not stop.signal
                ]:
                    job, retries = running.pop(process)
                    process.communicate()  # closes its pipe
                    if process.returncode not in (OK, FAILED) and retries:
                        waiting.appendleft((job, retries - 1))
                    else:
                        yield job, process.returncode
        finally:
            for process in running:
                assert process.stdin
                with suppress(OSError):  # it has ended already
                    process.stdin.write(b"\n")
            for process in running:
                process.wait()
                process.communicate()
    if stop.signal:
        raise Interrupted(stop.signal)
