"""When log rows, tests and pictures are due, and making them."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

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


class _Sample(NamedTuple):
    seconds: float
    steps: int
    progress: float


class ProgressDisplay(ProgressLine):
    """The line that shows a run's progress, speed, time left and recent return."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self._trainer = trainer
        self._samples = deque([self._sample()], _CYCLES_FOR_SPEED)

    def update(self) -> None:
        """Call this after each cycle."""
        now = self._sample()
        self._samples.append(now)
        then = self._samples[0]
        seconds = now.seconds - then.seconds
        gained = now.progress - then.progress
        speed = (now.steps - then.steps) / seconds
        left = timedelta(seconds=round((1 - now.progress) * seconds / gained)) if gained else "?"
        text = f"{now.progress:4.0%}  {speed:,.0f} steps/s  {left} left"
        returns = self._trainer.arena.student.recent
        if returns:
            text += f"  return {sum(returns) / len(returns):.2f}"
        self.show(now.progress, text)

    def _sample(self) -> _Sample:
        trainer = self._trainer
        return _Sample(time.perf_counter(), trainer.counters.total_env_steps, trainer.progress)


def is_due(count: int, interval: int) -> bool:
    """Whether `count` is a multiple of the interval. An interval of 0 means never."""
    return interval > 0 and count % interval == 0


def _trials_of(trainer: Trainer) -> list[Trial]:
    """The tests to run during training, each checked against the student."""
    arena = trainer.arena
    testing = arena.settings.of(TestSettings)
    if not testing.test_interval:
        return []
    trials = _with_data(id_trials(comma_list(testing.test_env_names), arena.settings))
    if testing.test_levels:
        path = expand(testing.test_levels)
        trials += file_trials(path, arena.domain.for_testing(), "--test_levels")
    if len({trial.name for trial in trials}) < len(trials):
        raise UserError("--test_levels: a file has the name of a test id; rename it.")
    for trial in trials:
        trial.check(arena.student.network)
    return trials


def _with_data(trials: list[Trial]) -> list[Trial]:
    """Those whose data is on this machine. The others are skipped, with a warning."""
    skipped: dict[str | None, list[Trial]] = {}
    for trial in trials:
        skipped.setdefault(trial.domain.missing_data(), []).append(trial)
    playable = skipped.pop(None, [])
    for reason, group in skipped.items():
        warn(f"skipping the tests on {', '.join(trial.name for trial in group)}: {reason}.")
    return playable


class Recorder(Stateful):
    """Writes what is due after each cycle: a log row, tests, pictures, and warnings.

    The last cycle always logs and tests. If the budget is raised later, the logs go back to what
    an unbroken run would have written: that closing row is dropped, or loses its tests.
    """

    saved = ("builder", "diagnosis", "rows", "untimely_tests")
    logs: Logs

    def __init__(self, trainer: Trainer, callbacks: Sequence[Callback] = ()) -> None:
        settings = trainer.arena.settings
        self._trainer = trainer
        self._logging = settings.of(LogSettings)
        self._testing = settings.of(TestSettings)
        self._seed = settings.of(CommandSettings).seed
        self._trials = _trials_of(trainer)
        self.builder = RowBuilder(trainer.method)
        self.diagnosis = Diagnosis(trainer.method)
        self._callbacks = callbacks
        # What a callback raised. The loop raises it once the run is saved.
        self.failure: Exception | None = None
        # The rows that stay, and the columns that the last of them fills only because it closes.
        self.rows = 0
        self.untimely_tests: list[str] = []
        # The last of the rows that stay.
        self.last_row: Mapping[str, Any] = {}

    def open(self, folder: RunFolder, mirror: WandbMirror | None = None) -> Logs:
        """Open the run's logs, and cut them back to the rows that stay."""
        self.logs = Logs(folder, self.rows, self._steps, self._trainer.cycles, mirror)
        self.logs.table.clear_in_last_row(self.untimely_tests)
        self.untimely_tests = []
        self.last_row = self.logs.table.last_kept
        self._restart_clock()
        return self.logs

    def record(self, cycle: Cycle) -> None:
        """Call this after every cycle."""
        index = self._trainer.cycles - 1
        self.builder.note(cycle)
        progress = 1 if self._trainer.finished else self._trainer.progress
        for warning in self.diagnosis.note(cycle, index + 1, progress):
            self.logs.message(f"warning: {warning}")
        if is_due(index, self._logging.log_interval) or self._trainer.finished:
            self._log(cycle, index)
        if self._logging.screenshot_interval:
            self._show_levels(cycle, index)

    @property
    def _steps(self) -> int:
        return self._trainer.arena.student.played_steps

    def _log(self, cycle: Cycle, index: int) -> None:
        """Write a row, with any tests, and show it to the callbacks."""
        row_is_due = is_due(index, self._logging.log_interval)
        tests_are_due = row_is_due and is_due(index, self._testing.test_interval)
        row = self._row(cycle)
        tests = self._test(index) if tests_are_due or self._trainer.finished else {}
        # Callbacks may add columns to this.
        whole_row = row | tests
        if self._call_back(whole_row) and not self._trainer.finished:
            self._trainer.stop()
            self.logs.message(f"A callback ended the run at cycle {index + 1}.")
            tests = tests or self._test(index)
        self._write(whole_row | tests)

        if row_is_due:  # otherwise it only closes the run, and does not stay
            self.rows += 1
            self.last_row = row
            self.builder.start_row()
            self.diagnosis.start_row()
        self.untimely_tests = list(tests) if row_is_due and not tests_are_due else []
        self._restart_clock()

    def _show_levels(self, cycle: Cycle, index: int) -> None:
        """Save any pictures that are due: of the levels just played, and of the buffer's best."""
        domain = self._trainer.arena.domain
        is_last = self._trainer.finished
        if is_last or is_due(index, self._logging.screenshot_interval):
            levels = cycle.rollout.first_levels[: self._logging.screenshot_batch_size]
            if domain.has("picture"):
                self.logs.pictures([*map(domain.picture, levels)], index, cycle.label, self._steps)
            columns = domain.metrics(levels) if domain.screenshots_as_csv else {}
            if columns:
                self.logs.level_table(columns, index, cycle.label)
        if is_last or is_snapshot_due(index + 1):
            pool = self.diagnosis.first_pool
            best_levels = pool.top(COUNT) if pool else []
            if best_levels:
                save_snapshot(self.logs.folder, domain, best_levels, index + 1)

    def _call_back(self, row: Row) -> bool:
        """Whether a callback asks to stop."""
        if not self._callbacks:
            return False
        trainer = self._trainer
        arena = trainer.arena
        network = arena.student.network
        conversion = arena.domain.conversion
        try:
            policy = Policy(network, arena.settings, trainer.counters, self._seed, conversion)
            policy.judged_id = trainer.judged_id
            with eval_mode(policy.network), generators_kept(arena.device):
                return call(self._callbacks, row, policy, self.logs.folder.path, trainer.progress)
        except Exception as error:
            self.failure = error
            return False

    def _row(self, cycle: Cycle) -> Row:
        counters = self._trainer.counters
        before, after = self.builder.columns(cycle)
        kinds = "solved_rate", "test_returns"
        tests = [f"{kind}:{trial.name}" for trial in self._trials for kind in kinds]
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
        network = self._trainer.arena.student.network
        seed = int(stream(self._seed, "test", index).integers(2**63))
        episodes = self._testing.test_num_episodes
        lanes = self._testing.test_num_processes
        row = Row()
        for trial in self._trials:
            with generators_kept(network.device):
                trial = trial.knowing(self._trainer.judged_id)
                result = trial.play(spare_copy(network), episodes, lanes, seed)
            row[f"solved_rate:{trial.name}"] = result.solved_rate
            row[f"test_returns:{trial.name}"] = result.mean_return
        if row:
            self.logs.message(f"Cycle {index} tests: {_as_text(row)}", show=False)
        return row

    def _write(self, row: Row) -> None:
        scores = {
            f"scores/{role}": pool.buffer.scores[: len(pool.buffer)]
            for role, pool in self.diagnosis.pools.items()
            if len(pool.buffer)
        }
        self.logs.row(row, self._steps, {"_tick", "_time", *self.builder.placeholders}, scores)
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
