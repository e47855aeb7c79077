"""Kills, full disks, numbers that are not finite, and sizes that cannot work."""

import gc
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import CYCLE, assert_same, command, rows, tiny, trained, with_own_mounts, words
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

import uedlab
from uedlab.algos.optimizers import Optimizer
from uedlab.training.trainer import Trainer
from uedlab.util.errors import SimulatorFailed


def plotted(run):
    """Every TensorBoard value of a run, read with no purging."""
    files = sorted(Path(run, "tensorboard").iterdir())
    events = (event for file in files for event in EventFileLoader(str(file)).Load())
    return sorted((value.tag, event.step) for event in events for value in event.summary.value)


def test_resuming_repeats_no_tensorboard_step():
    flags = tiny(log_dir="logs", archive_interval=4)
    whole, crashed = (uedlab.train(**flags, xpid=name).path for name in ("whole", "crashed"))
    (crashed / "model_4.tar").replace(crashed / "model.tar")
    [events] = (crashed / "tensorboard").iterdir()
    events.write_bytes(events.read_bytes()[:-3])
    uedlab.train(**flags, xpid="crashed", checkpoint=True)
    assert plotted(crashed) == plotted(whole) != []


@pytest.mark.slow
def test_fifty_kills_lose_nothing():
    """Each cycle saves, and half of the kills wait for a save to be under way."""
    flags = tiny("accel", log_dir="logs", checkpoint_interval=1, num_env_steps=1500 * CYCLE)
    killed, rng = words(flags | {"xpid": "killed", "checkpoint": True}), np.random.default_rng(0)
    while_saving, partial = 0, Path("logs/killed/.model.tar.partial")
    for kill in range(50):
        before = len(rows("logs/killed"))
        process = subprocess.Popen([sys.executable, "-m", "uedlab", "train", *killed])
        while len(rows("logs/killed")) <= before:
            assert process.poll() is None
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.1))
        while kill % 2 and not partial.exists():
            assert process.poll() is None
        process.kill()
        assert process.wait() == -signal.SIGKILL
        while_saving += partial.exists()
    assert while_saving >= 5
    assert command("train", *killed).returncode == 0
    whole = uedlab.train(**flags)
    assert_same(whole, "logs/killed")
    assert plotted("logs/killed") == plotted(whole)


@pytest.mark.parametrize(
    ("trouble", "cause", "status"),
    [
        (
            "mount -o remount,size=$(($(du -sk disk | cut -f1) + 40))k disk",
            "No space left on device",
            1,
        ),
        ("mount -o remount,ro disk", "Read-only file system", 2),
    ],
    ids=["full", "read-only"],
)
def test_a_bad_disk_leaves_the_last_checkpoint_whole(trouble, cause, status):
    flags = tiny(lr_decay_fraction=0, xpid="run")
    saved = (uedlab.train(**flags, log_dir="before").path / "model.tar").read_bytes()
    flags |= {"checkpoint": True, "num_env_steps": 20 * CYCLE}
    train = shlex.join([sys.executable, "-m", "uedlab", "train", *words(flags), "--log_dir=disk"])
    done = with_own_mounts(
        f"mkdir disk && mount -t tmpfs none disk && cp -r before/run disk && {trouble} && {train}; "
        "status=$?; cp -r disk after; exit $status"
    )
    assert (done.returncode, cause in done.stderr.splitlines()[-1]) == (status, True), done.stderr
    assert "Traceback" not in done.stderr
    assert Path("after/run/model.tar").read_bytes() == saved
    assert_same(uedlab.train(**flags, log_dir="after"), uedlab.train(**flags, log_dir="whole"))


def test_a_full_disk_under_tensorboard_gives_the_message_alone(cli, monkeypatch):
    if not Path("/dev/full").exists():
        pytest.skip("there is no device that is always full")
    cycle, threads = Trainer.cycle, threading.active_count()

    def fill_then_cycle(trainer):
        assert threading.active_count() == threads
        [events] = Path("logs/run/tensorboard").iterdir()
        events.unlink()
        events.symlink_to("/dev/full")
        return cycle(trainer)

    monkeypatch.setattr(Trainer, "cycle", fill_then_cycle)
    status, _, notices = cli("train", *words(tiny(log_dir="logs", xpid="run")))
    assert status == 1
    assert re.search(r"^error: .*tfevents.*No space left.*Resume with", notices.splitlines()[-1])


class Poisoned(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        seen, reward, *rest = super().step(action)
        self.steps += 1
        return seen, float(os.environ["POISON"]) if self.steps == 60 else reward, *rest


uedlab.register_env("Poisoned-v0", lambda: Poisoned(gymnasium.make("CartPole-v1")))


@pytest.mark.parametrize("poison", ["nan", "inf"])
def test_a_reward_that_is_not_finite_stops_the_run_before_it_saves(cli, monkeypatch, poison):
    monkeypatch.setenv("POISON", poison)
    flags = tiny(env_name="Poisoned-v0", num_workers=1, checkpoint_interval=1, log_dir="logs")
    status, _, notices = cli("train", *words(flags))
    assert (status, "a reward is not finite" in notices) == (1, True)
    assert uedlab.load_policy("logs/latest").counters.cycles == 2


@pytest.mark.parametrize(("at_step", "cause"), [(5, "the loss"), (6, "a weight")])
def test_so_does_a_loss_or_a_weight(cli, monkeypatch, at_step, cause):
    step, count = Optimizer.step, iter(range(1, 99))
    monkeypatch.setattr(
        Optimizer, "step", lambda own, lr: step(own, np.inf if next(count) == at_step else lr)
    )
    flags = tiny(checkpoint_interval=1, log_dir="logs", recall_coef=0)  # one optimiser to count
    status, _, notices = cli("train", *words(flags))
    assert (status, cause in notices) == (1, True)
    policy = uedlab.load_policy("logs/latest")
    assert policy.counters.cycles == 2
    assert all(weight.isfinite().all() for weight in policy.network.parameters())


def test_a_simulator_that_fails_on_diverged_weights_leaves_the_checkpoint(cli, monkeypatch):
    cycle = Trainer.cycle

    def diverge_then_fail(trainer):
        if trainer.cycles == 3:
            raise SimulatorFailed("the action is not a number")
        outcome = cycle(trainer)
        if trainer.cycles == 3:
            next(trainer.arena.student.network.parameters()).data.fill_(np.nan)
        return outcome

    monkeypatch.setattr(Trainer, "cycle", diverge_then_fail)
    flags = tiny(env_name="CartPole-v1", checkpoint_interval=2, log_dir="logs")
    status, _, notices = cli("train", *words(flags))
    policy = uedlab.load_policy("logs/latest")
    assert policy.counters.cycles == 2
    assert all(weight.isfinite().all() for weight in policy.network.parameters())
    assert (status, "a weight" in notices) == (1, True)


def test_resuming_names_what_changed_and_what_happens_to_the_rate(cli):
    run = uedlab.train(**tiny(log_dir="logs", xpid="run"))
    more = ["--log_dir=logs", "--xpid=run", "--checkpoint", "--num_env_steps=2880"]
    notices = cli("train", *more, "--log_interval=2")[2]
    assert "--num_env_steps 960 -> 2880, --log_interval 1 -> 2" in notices
    assert "learning rate now follows the new budget" in notices
    assert [row["agent_lr"] for row in run.history[9:11]] == pytest.approx([1e-3, 5e-3])


@pytest.mark.parametrize("xpid", ["..", "../up", "{here}/run", "a/b", "a\\b"])
def test_a_name_cannot_leave_the_log_folder(cli, xpid):
    assert cli("train", "--log_dir=logs/inner", "--xpid", xpid.format(here=Path.cwd()))[0] == 2
    assert not list(Path().iterdir())


def test_a_rollout_too_large_for_memory_is_refused_at_once(cli):
    status, _, notices = cli("train", "--preset=cr_dr", "--num_steps=1e6", "--num_env_steps=1e8")
    assert (status, "needs over 1,7" in notices, list(Path().iterdir())) == (2, True, [])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["learnability", "accel", "sfl", "repaired"])
def test_memory_is_flat_over_ten_times_the_cycles(method):
    trainer, held = trained(method, 20, num_env_steps=10**9), []
    tracemalloc.start()
    for cycles in (100, 900):
        for _ in range(cycles):
            trainer.cycle()
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 100_000


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in Linux's units")
def test_a_whole_runs_peak_memory_is_flat_over_ten_times_maze_fasts_cycles():
    """Logs, tests, pictures and checkpoints included. Fewer lanes keep it to minutes."""
    usual = uedlab.train(preset="maze_fast", dry_run=True).settings
    cycles, peaks = usual["num_env_steps"] // (usual["num_processes"] * usual["num_steps"]), []
    for updates in (1, cycles, 10 * cycles):  # the first may have to compile
        flags = {"preset": "maze_fast", "max_student_updates": updates, "num_threads": 1}
        flags |= {"num_processes": 32, "num_steps": 16, "num_mini_batch": 1}
        process = subprocess.Popen([sys.executable, "-m", "uedlab", "train", *words(flags)])
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        peaks.append(usage.ru_maxrss / 1000)
    print(f"Peak MB: {peaks[1]:.0f} after {cycles} cycles, {peaks[2]:.0f} after ten times as many")
    assert peaks[2] - peaks[1] < 20
