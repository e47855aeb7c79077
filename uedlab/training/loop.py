"""The training loop: cycle, record, save."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from uedlab.arguments import CommandSettings, LogSettings, PluginSettings, RunSettings
from uedlab.envs.findings import sharing
from uedlab.models.compute import older_objects_spared, tuned_torch
from uedlab.native import using
from uedlab.runs.checkpoint import Origin, must_fit, save_checkpoint
from uedlab.runs.folder import RunFolder, fresh_name
from uedlab.runs.logs import read_table
from uedlab.runs.policy import Counters
from uedlab.runs.wandb_mirror import WandbMirror
from uedlab.training.callbacks import Callback, checked
from uedlab.training.final_outputs import command_line, finish, is_finished, place_for_archive
from uedlab.training.finetune import take_over
from uedlab.training.hardware import threads_for
from uedlab.training.own_checkpoint import own_checkpoint
from uedlab.training.ranks import leading
from uedlab.training.recorder import ProgressDisplay, Recorder, is_due
from uedlab.training.resolve import Plan, resolve
from uedlab.training.resuming import already_exists
from uedlab.training.scout_path import keep_scout_path
from uedlab.training.signals import StopRequest
from uedlab.training.trainer import Trainer
from uedlab.util.cores import launched_as
from uedlab.util.errors import Diverged, Interrupted, SimulatorFailed, UserError, notice, warn
from uedlab.util.files import claimed, log_message
from uedlab.util.sections import Settings


@dataclass(frozen=True)
class Run:
    """What `train` returns. It can stand for its folder's path.

    Attributes:
        path: The run's folder.
        settings: Every flag's value, by name.
        counters: Its cycles, updates and steps.
    """

    path: Path
    settings: Settings
    counters: Counters

    @property
    def history(self) -> list[dict[str, float]]:
        """The rows of `logs.csv`, without their empty cells."""
        return [{k: float(v) for k, v in row.items() if v} for row in read_table(self.path)]

    def __fspath__(self) -> str:
        return str(self.path)


def train(*, callbacks: Any = (), **settings: Any) -> Run:
    """Train as `uedlab train` does.

    Args:
        callbacks: Functions. Each gets every `LogRow` before it is written. Numbers that it adds
            to the row, or returns in a dict, become columns. If it returns True, the run saves
            and ends as finished. If it raises an error, the run saves first.
        **settings: The command's flags. With `dry_run`, they are only checked.

    Returns:
        The run, with its folder, resolved settings, counters and log rows.

    Examples:
        >>> import uedlab
        >>> short = {"num_env_steps": 2048, "num_envs": 16, "num_steps": 64, "test_interval": 0}
        >>> run = uedlab.train(preset="key_fast", log_dir="logs", **short)
        >>> run.history[-1]["steps"]
        2048.0
    """
    if launched_as().size > 1:
        raise UserError("under torchrun, use the command: torchrun ... -m uedlab train ...")
    functions = checked(callbacks)
    return carry_out(resolve(settings), functions)


def carry_out(plan: Plan, callbacks: Sequence[Callback] = ()) -> Run:
    """Train as a checked plan says. `train` describes the callbacks and the result."""
    # What the checks have learned by playing the task is not played for again.
    with sharing(plan.findings):
        return _run(plan, callbacks)


def _run(plan: Plan, callbacks: Sequence[Callback]) -> Run:
    run_settings = plan.settings.of(RunSettings)
    name = run_settings.xpid or fresh_name(plan.settings.method)
    threads = threads_for(plan.settings)
    settings = Settings({**plan.settings, "xpid": name, "num_threads": threads})
    folder = RunFolder.named(run_settings.log_dir, name)
    with tuned_torch(threads), _trainer_for(settings) as trainer:
        session = _Session(trainer, folder, callbacks)  # may refuse, so before any writing
        with closing(session.trainer.arena):
            if not (plan.resumes and folder.checkpoint().exists()):
                take_over(session.trainer.arena.student.learner, session.settings)
            if settings.of(CommandSettings).dry_run:
                return Run(folder.path, plan.settings, session.trainer.counters)
            missing = session.trainer.arena.domain.missing_data()
            if missing:
                raise UserError(f"cannot train on {settings.env_name}: {missing}.")
            with claimed(folder.path), using(trainer.backend.for_tests()):
                try:
                    session.run(plan)
                except OSError as error:
                    error.add_note(f"Any last checkpoint is whole. {session.how_to_resume}")
                    raise
    return Run(folder.path, session.settings, session.trainer.counters)


def _trainer_for(settings: Settings) -> AbstractContextManager[Trainer]:
    return leading(settings) if launched_as().size > 1 else nullcontext(Trainer(settings))


class _Session:
    """One start of a run. The trainer learns, and this keeps its logs and its checkpoints."""

    def __init__(self, trainer: Trainer, folder: RunFolder, callbacks: Sequence[Callback]) -> None:
        self.trainer = trainer
        self.settings = trainer.arena.settings
        self.folder = folder
        self.saving = self.settings.of(RunSettings)
        self.recorder = Recorder(self.trainer, callbacks)

    def run(self, plan: Plan) -> None:
        """Restore any checkpoint, train until the budget is spent, and make the final outputs."""
        trainer = self.trainer
        folder = self.folder
        if plan.resumes:
            self._restore()
        elif folder.is_used:  # another start took the name since the settings were checked
            raise already_exists(folder)
        if trainer.finished and is_finished(folder, self.settings):
            how = "has spent its budget already"
            if trainer.progress < 1:
                how = "was ended by a callback, and goes on only under another budget"
            notice(f"{folder.path} {how}: {trainer.counters}.")
            return

        with self._mirror() as mirror, StopRequest() as stop:
            folder.record_start(self.settings)
            folder.link_as_latest()
            log_message(folder.path, plan.headline, show=False)
            if trainer.finished:  # the logs stay as they are, closing row included
                log_message(folder.path, f"Making the final outputs in {folder.path}")
            else:
                logs = self.recorder.open(folder, mirror)
                start = f"Resuming at cycle {trainer.cycles}" if trainer.cycles else "Training"
                logs.message(f"{start} in {folder.path}")
                trainer.charge_start_up(plan.started_at)
                self._loop(stop)
                keep_scout_path(trainer, folder)
                if stop.signal and not trainer.finished:
                    logs.message(f"Stopped by {stop.signal.name}: {trainer.counters}. {self._hint}")
                    raise Interrupted(stop.signal)
            finish(folder, self.settings, trainer.arena.student.network, trainer.judged_id)
            folder.record_end()
            log_message(folder.path, f"Finished: {trainer.counters}.")
            if not trainer.counters.student_grad_updates:
                warn("the student never trained. Raise the budget or lower --level_replay_rho.")

    @contextmanager
    def _mirror(self) -> Iterator[WandbMirror | None]:
        if not self.settings.of(LogSettings).wandb_project:
            yield None
            return
        mirror = WandbMirror(self.folder, self.settings)
        failed = True
        try:
            yield mirror
            failed = False
        finally:
            mirror.close(failed)

    def _loop(self, stop: StopRequest) -> None:
        with ProgressDisplay(self.trainer) as display, older_objects_spared():
            ending = False
            while not ending:
                count_before = self._count
                self._cycle()
                failure = self.recorder.failure
                ending = self.trainer.finished or stop.signal is not None or failure is not None
                self._save(self._count != count_before, ending)
                if failure is not None:
                    self.recorder.logs.message(f"A callback failed. {self._hint}")
                    raise failure
                display.update()

    def _cycle(self) -> None:
        """A failed cycle leaves its state half changed, so a copy from before it is saved."""
        guarded = self.trainer.arena.collector.env.can_crash and not self.saving.disable_checkpoint
        before = copy.deepcopy(self._state) if guarded else None
        try:
            with self.trainer.turn():  # the recorder's tests run the network too
                self.recorder.record(self.trainer.cycle())
        except SimulatorFailed:
            if before:
                self._write(before)
                self.recorder.logs.message(f"Failed after {before['cycles']} cycles. {self._hint}")
            raise

    @property
    def _state(self) -> dict[str, Any]:
        return {**self.trainer.state_dict(), "recorder": self.recorder.state_dict()}

    @property
    def _count(self) -> int:
        """What the checkpoint intervals count."""
        by_cycles = self.saving.checkpoint_basis == "num_updates"
        return self.trainer.cycles if by_cycles else self.trainer.arena.student.updates

    def _save(self, count_rose: bool, ending: bool) -> None:
        saving = self.saving
        count = self._count
        archive = count_rose and is_due(count, saving.archive_interval)
        periodic = count_rose and is_due(count, saving.checkpoint_interval)
        if saving.disable_checkpoint or not (archive or periodic or ending):
            return
        archive_path = place_for_archive(self.folder, self.settings, count) if archive else None
        self._write(self._state, archive_path)

    def _write(self, state: dict[str, Any], archive: Path | None = None) -> None:
        for weights in state["agent_state_dict"].values():
            tensors = filter(torch.is_tensor, weights.values())
            if not all(tensor.isfinite().all() for tensor in tensors):
                raise Diverged("a weight is not finite")  # so the last good checkpoint stays
        self.recorder.logs.sync()
        state = state | {"origin": Origin.of(self.settings, self.recorder.last_row)}
        if archive:  # first, so that a crash between the two cannot skip it
            save_checkpoint(archive, state)
        save_checkpoint(self.folder.checkpoint(), state)

    def _restore(self) -> None:
        path = self.folder.checkpoint()
        if not path.exists():
            if self.folder.read_meta()["successful"] or any(self.folder.path.glob("model_*.tar")):
                raise UserError(
                    f"the checkpoint {path} is missing, and starting over would erase the run's "
                    "results. Copy an archived model_<count>.tar there, or give another --xpid."
                )
            notice("The run has no checkpoint yet, so it starts over.")
            return
        state = own_checkpoint(self.folder)
        with must_fit(path):
            self.trainer.load_state_dict(state)
            self.recorder.load_state_dict(state["recorder"])

    @property
    def _hint(self) -> str:
        if self.saving.disable_checkpoint:
            return "Nothing was saved, because of --disable_checkpoint."
        return f"Saved. {self.how_to_resume}"

    @property
    def how_to_resume(self) -> str:
        if launched_as().size > launched_as().local_size:
            return f"Resume on each node, adding --xpid={self.folder.path.name} --checkpoint true"
        path = self.folder.path
        plugin = self.settings.of(PluginSettings).plugin
        flags = {"plugin": plugin, "log_dir": path.parent, "xpid": path.name}
        return f"Resume with: {command_line(['train'], flags, self.settings)} --checkpoint true"
