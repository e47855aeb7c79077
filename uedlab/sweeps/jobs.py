"""A sweep's runs, each trained and evaluated unless it was before, as processes on this machine."""

import json
import os
import statistics
import subprocess
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from uedlab.arguments import EvalSettings, SweepSettings
from uedlab.config.sections import build
from uedlab.evaluation.command import run_eval
from uedlab.evaluation.records import load_record, protocol_of
from uedlab.evaluation.students import weights_digest
from uedlab.runs.checkpoint import load_from_run
from uedlab.runs.folder import RunFolder
from uedlab.training.callbacks import LogRow
from uedlab.training.final_outputs import is_finished
from uedlab.training.loop import train
from uedlab.training.own_checkpoint import own_checkpoint
from uedlab.training.signals import StopRequest, stop_with_parent
from uedlab.util.cores import usable_cores
from uedlab.util.errors import Diverged, Interrupted, SimulatorFailed, UserError, notice
from uedlab.util.plugins import load_plugins

OK, FAILED, STOPPED = 0, 1, 130


class _Paused(Exception):
    """From a callback, which has the run save first."""


def mean_score(means: Mapping[str, float]) -> float:
    """Of an evaluation: the solve rate where every test has one, and else the return."""
    rates, returns = (
        [value for row, value in means.items() if row.startswith(kind)]
        for kind in ("solved_rate:", "test_returns:")
    )
    return statistics.fmean(rates if len(rates) == len(returns) else returns)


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

    flags: dict[str, Any]
    evaluation: dict[str, Any] | None
    plugins: list[str]
    working_folder: str
    # The share of its budget at which it pauses, and is evaluated as it then stands.
    until: float = 1

    @property
    def folder(self) -> RunFolder:
        return RunFolder.named(self.flags["log_dir"], self.flags["xpid"])

    @property
    def log(self) -> Path:
        return self.folder.path.parent / "sweep-logs" / f"{self.flags['xpid']}.log"

    @property
    def _eval_options(self) -> EvalSettings:
        run = {"base_path": self.flags["log_dir"], "xpid": self.flags["xpid"]}
        return build(
            EvalSettings, {**(self.evaluation or {}), **run, "result_path": self.folder.evaluations}
        )

    def is_trained(self) -> bool:
        """Refuses a finished run whose checkpoint is another's."""
        if (finished := is_finished(self.folder, self.flags)) and self.folder.checkpoint().exists():
            own_checkpoint(self.folder)
        return finished

    def is_evaluated(self) -> bool:
        """Whether a record is of this very run, as it now stands, played as the sweep asks."""
        return self.evaluation is None or bool(self.means())

    def means(self) -> dict[str, float]:
        """The scores in such a record, by the CSV's rows. Empty if there is none."""
        records = filter(None, map(load_record, self.folder.evaluations.glob("*.csv")))
        protocol = protocol_of(self._eval_options)
        runs = (run for one in records if one["protocol"] == protocol for run in one["runs"])
        return next((run["means"] for run in runs if self._is_of_this_student(run)), {})

    def _is_of_this_student(self, entry: dict[str, Any]) -> bool:
        folder, options = self.folder, self._eval_options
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

    def _pause(self, row: LogRow) -> None:
        if self.until <= row.progress < 1:
            raise _Paused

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
            if not self.is_trained():
                with suppress(_Paused):
                    pauses = [self._pause] if self.until < 1 else []
                    train(**self.flags | {"checkpoint": True}, callbacks=pauses)
            if not self.is_evaluated():
                run_eval(self._eval_options)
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
                    command = [
                        sys.executable,
                        "-P",
                        "-m",
                        "uedlab.sweeps.jobs",
                        json.dumps(asdict(job)),
                    ]
                    running[subprocess.Popen(command, 0, stdin=subprocess.PIPE)] = job, retries
                time.sleep(0.2)
                relay.follow(job.log for job, _ in running.values())
                for process in [
                    one for one in running if one.poll() is not None and not stop.signal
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
