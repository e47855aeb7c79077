"""When log rows, tests and pictures are due, and making them."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from uedlab.arguments import CommandSettings, LogSettings, TestSettings, comma_list
from uedlab.evaluation.trials import Trial, file_trials, id_trials
from uedlab.methods.base import Cycle
from uedlab.models.network import eval_mode, generators_kept, spare_copy
from uedlab.runs.folder import RunFolder
from uedlab.runs.logs import Logs, Row
from uedlab.runs.policy import Policy
from uedlab.runs.top_levels import COUNT, is_snapshot_due, save_snapshot
from uedlab.runs.wandb_mirror import WandbMirror
from uedlab.training.callbacks import Callback, call
from uedlab.training.diagnosis import Diagnosis
from uedlab.training.rows import RowBuilder
from uedlab.training.trainer import Trainer
from uedlab.util.errors import UserError, warn
from uedlab.util.files import expand
from uedlab.util.progress import ProgressLine
from uedlab.util.seeding import stream
from uedlab.util.state import Stateful

_CYCLES_FOR_SPEED = 100


class ProgressDisplay(ProgressLine):
    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self._trainer = trainer
        self._samples = deque([self._sample()], _CYCLES_FOR_SPEED)

    def update(self) -> None:
        self._samples.append(newest := self._sample())
        seconds, steps, share = (a - b for a, b in zip(newest, self._samples[0], strict=True))
        progress = newest[2]
        left = timedelta(seconds=round((1 - progress) * seconds / share)) if share else "?"
        recent = self._trainer.arena.student.recent
        text = f"{progress:4.0%}  {steps / seconds:,.0f} steps/s  {left} left"
        text += f"  return {sum(recent) / len(recent):.2f}" if recent else ""
        self.show(progress, text)

    def _sample(self) -> tuple[float, int, float]:
        return time.perf_counter(), self._trainer.counters.total_env_steps, self._trainer.progress


def is_due(count: int, interval: int) -> bool:
    return interval > 0 and count % interval == 0


def _with_data(trials: list[Trial]) -> list[Trial]:
    skipped: dict[str | None, list[Trial]] = {}
    for trial in trials:
        skipped.setdefault(trial.domain.missing_data(), []).append(trial)
    playable = skipped.pop(None, [])
    for reason, group in skipped.items():
        warn(f"skipping the tests on {', '.join(trial.name for trial in group)}: {reason}.")
    return playable


class Recorder(Stateful):
    """The last cycle always logs and tests. If the budget is raised later, the logs go back to
    what an unbroken run would have written: that closing row is dropped, or loses its tests."""

    saved = ("builder", "diagnosis", "rows", "untimely_tests")
    logs: Logs

    def __init__(self, trainer: Trainer, callbacks: Sequence[Callback] = ()) -> None:
        self._trainer, settings = trainer, trainer.arena.settings
        self._logging, self._testing = settings.of(LogSettings), settings.of(TestSettings)
        self._seed = settings.of(CommandSettings).seed
        test_ids = comma_list(self._testing.test_env_names) if self._testing.test_interval else []
        self._trials = _with_data(id_trials(test_ids, settings))
        if self._testing.test_levels and self._testing.test_interval:
            path, domain = expand(self._testing.test_levels), trainer.arena.domain.for_testing()
            self._trials += file_trials(path, domain, "--test_levels")
        if len(names := [trial.name for trial in self._trials]) > len(set(names)):
            raise UserError("--test_levels: a file has the name of a test id; rename it.")
        for trial in self._trials:
            trial.check(trainer.arena.student.network)
        self.builder, self.diagnosis = RowBuilder(trainer.method), Diagnosis(trainer.method)
        self._callbacks = callbacks
        # What a callback raised. The loop raises it once the run is saved.
        self.failure: Exception | None = None
        # The rows that stay, and the columns that the last of them fills only because it closes.
        self.rows = 0
        self.untimely_tests: list[str] = []
        # The last of the rows that stay.
        self.last_row: Mapping[str, Any] = {}

    def open(self, folder: RunFolder, mirror: WandbMirror | None = None) -> Logs:
        trainer, steps = self._trainer, self._trainer.arena.student.played_steps
        self.logs = Logs(folder, self.rows, steps, trainer.cycles, mirror)
        self.logs.table.clear_in_last_row(self.untimely_tests)
        self.untimely_tests, self.last_row = [], self.logs.table.last_kept
        self._restart_clock()
        return self.logs

    def record(self, cycle: Cycle) -> None:
        index, is_last = self._trainer.cycles - 1, self._trainer.finished
        steps, domain = self._trainer.arena.student.played_steps, self._trainer.arena.domain
        self.builder.note(cycle)
        progress = 1 if is_last else self._trainer.progress
        for warning in self.diagnosis.note(cycle, index + 1, progress):
            self.logs.message(f"warning: {warning}")

        logs_anyway = is_due(index, self._logging.log_interval)
        tests_anyway = logs_anyway and is_due(index, self._testing.test_interval)
        if logs_anyway or is_last:
            row = self._row(cycle)
            tests = self._test(index) if tests_anyway or is_last else {}
            if self._call_back(whole := row | tests) and not is_last:
                self._trainer.stop()
                self.logs.message(f"A callback ended the run at cycle {index + 1}.")
                is_last, tests = True, tests or self._test(index)
            self._write(whole | tests, steps)
            if logs_anyway:
                self.rows, self.last_row = self.rows + 1, row
                self.diagnosis.start_row()
            self.untimely_tests = list(tests) if logs_anyway and not tests_anyway else []
            self._restart_clock()

        interval = self._logging.screenshot_interval
        if interval and (is_last or is_due(index, interval)):
            levels = cycle.rollout.first_levels[: self._logging.screenshot_batch_size]
            if domain.has("picture"):
                self.logs.pictures([*map(domain.picture, levels)], index, cycle.label, steps)
            if domain.screenshots_as_csv and (columns := domain.metrics(levels)):
                self.logs.level_table(columns, index, cycle.label)
        if interval and (is_last or is_snapshot_due(index + 1)):
            pool = next(iter(self.diagnosis.pools.values()), None)
            if top := pool.top(COUNT) if pool else []:
                save_snapshot(self.logs.folder, domain, top, index + 1)

    def _call_back(self, row: Row) -> bool:
        """Whether a callback asks to stop."""
        if not self._callbacks:
            return False
        trainer, arena = self._trainer, self._trainer.arena
        known = arena.settings, trainer.counters, self._seed, arena.domain.conversion
        try:
            policy = Policy(arena.student.network, *known)
            policy.judged_id = trainer.judged_id
            with eval_mode(policy.network), generators_kept(arena.device):
                return call(self._callbacks, row, policy, self.logs.folder.path, trainer.progress)
        except Exception as error:
            self.failure = error
            return False

    def _row(self, cycle: Cycle) -> Row:
        counters = self._trainer.counters
        before, after = self.builder.columns(cycle)
        tests = (
            f"{kind}:{t.name}" for t in self._trials for kind in ("solved_rate", "test_returns")
        )
        seconds = time.perf_counter() - self._clock_started
        return {
            "_tick": self.rows,
            "_time": time.time(),
            **before,
            **dict.fromkeys(tests),
            "sps": round((counters.total_env_steps - self._steps_at_start) / seconds, 1),
            "cycles": counters.cycles,
            "trained_steps": counters.trained_steps,
            "total_env_steps": counters.total_env_steps,
            **after,
            **self.diagnosis.columns(),
        }

    def _test(self, index: int) -> Row:
        """Tests have their own random streams and environments, so they never alter training."""
        network, row = self._trainer.arena.student.network, Row()
        seed = int(stream(self._seed, "test", index).integers(2**63))
        episodes, lanes = self._testing.test_num_episodes, self._testing.test_num_processes
        for trial in self._trials:
            with generators_kept(network.device):
                trial = trial.knowing(self._trainer.judged_id)
                result = trial.play(spare_copy(network), episodes, lanes, seed)
            row[f"solved_rate:{trial.name}"] = result.solved_rate
            row[f"test_returns:{trial.name}"] = result.mean_return
        if row:
            self.logs.message(f"Cycle {index} tests: {_as_text(row)}", show=False)
        return row

    def _write(self, row: Row, steps: int) -> None:
        scores = {
            f"scores/{role}": pool.buffer.scores[: len(pool.buffer)]
            for role, pool in self.diagnosis.pools.items()
            if len(pool.buffer)
        }
        self.logs.row(row, steps, {"_tick", "_time", *self.builder.placeholders}, scores)
        if self._logging.verbose:
            print(_as_text(row), flush=True)

    def _restart_clock(self) -> None:
        self._clock_started = time.perf_counter()
        self._steps_at_start = self._trainer.counters.total_env_steps


def _as_text(row: Row) -> str:
    values = {name: value for name, value in row.items() if value is not None and name != "_time"}
    return "  ".join(
        f"{name}={value if isinstance(value, int) else f'{value:.4g}'}"
        for name, value in values.items()
    )
