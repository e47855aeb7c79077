"""Simulators in worker processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import command, plain, rows, tiny, trained, words

import uedlab
from uedlab.envs.checker import check_domain
from uedlab.envs.domains.bipedalwalker.ids import TASKS
from uedlab.envs.simulators import Simulator, SimulatorEnv
from uedlab.util.errors import SimulatorFailed
from uedlab.util.sections import Settings

BOX2D_IDS = ["BipedalWalker-Adversarial-v0", "CarRacing-Bezier-Adversarial-v0"]
FAILING = """
import os, signal, gymnasium, uedlab

class Failing(gymnasium.Wrapper):
    steps = 0
    def step(self, action):
        self.steps += 1
        if self.steps > 80 and os.path.exists("armed"):
            {failure}
        return self.env.step(action)

uedlab.register_env("Failing-v0", lambda: Failing(gymnasium.make("CartPole-v1")))
"""
# One worker waits, one hangs in C with Python's lock held, and one, of another thread, sleeps.
ORPHANS = """
import ctypes, multiprocessing, os, threading, time
from uedlab.util.workers import Worker

class Stuck:
    def hang(self, name):
        open(name, "w").close()
        (time if name == "python" else ctypes.PyDLL(None)).sleep(600)
    def close(self):
        open("closed", "w").close()

workers = [Worker(Stuck), Worker(Stuck)]
thread = threading.Thread(target=lambda: workers.append(Worker(Stuck)))
thread.start()
thread.join()
for worker, name in zip(workers[1:], ("c", "python")):
    worker.send("hang", (name,))
    while not os.path.exists(name):
        time.sleep(0.01)
print(*(child.pid for child in multiprocessing.active_children()), flush=True)
os.kill(os.getpid(), 9)
"""


class Counter(Simulator):
    observation_space = spaces.Dict(count=spaces.Box(0, np.inf, (2,), float))
    action_space = spaces.Discrete(9)

    def reset(self, level):
        self.count = level[0]
        return {"count": [self.count, os.getpid()]}

    def step(self, action):
        if action == 8:
            os.kill(os.getpid(), signal.SIGKILL)
        self.count += 6 // int(action)
        return {"count": [self.count, os.getpid()]}, 1.0, self.count > 10, False


def counters(workers, lanes=5):
    env = SimulatorEnv(lanes, Counter, Settings({"num_workers": workers}))
    return closing(env)


@pytest.fixture(params=["fork", "spawn"])
def each_start_method(request, monkeypatch):
    """macOS and Windows have only spawned workers."""
    if request.param == "fork" and sys.platform != "linux":
        pytest.skip("only Linux forks safely")
    monkeypatch.setattr("uedlab.util.workers._START_METHOD", request.param)
    monkeypatch.syspath_prepend(Path(__file__).parent)


def test_lanes_are_spread_over_workers_and_idle_ones_wait(each_start_method):
    with counters(2) as env:
        pids = env.reset(np.array([4, 0, 1]), np.array([[9.0], [0], [1]]))["count"][:, 1]
        assert pids[0] == pids[1] != pids[2] != os.getpid()
        first, second = (env.step(np.full(5, 3)) for _ in range(2))
    assert first.rewards.tolist() == [1, 1, 0, 0, 1] and first.terminated[4]
    assert second.observations["count"][[0, 1, 4], 0].tolist() == [4, 5, 11]
    assert (second.rewards[4], second.done.any()) == (0, False)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(("action", "message"), [(0, "ZeroDivisionError"), (8, "signal 9")])
def test_a_failure_is_reported_and_leaves_no_process(action, message, each_start_method):
    with counters(2) as env, pytest.raises(SimulatorFailed, match=message):
        env.reset(np.arange(5), np.zeros((5, 1)))
        env.step(np.array([1, 1, 1, action, 1]))
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        pytest.param("raise KeyError('broken')", "KeyError: 'broken'", marks=pytest.mark.slow),
        ("os._exit(3)", "exit status 3"),
    ],
)
def test_training_saves_the_last_whole_cycle_when_a_simulator_fails(failure, message):
    Path("failing.py").write_text(FAILING.format(failure=failure))
    Path("armed").touch()
    flags = words(tiny(env_name="Failing-v0", num_workers=2, plugin="failing.py", xpid="run"))
    result = command("train", *flags)
    assert (result.returncode, message in result.stderr) == (1, True)
    assert "Failed after 3 cycles. Saved." in result.stderr
    Path("armed").unlink()
    assert command("train", *flags, "--checkpoint").returncode == 0
    assert [row["cycles"] for row in rows("logs/dcd/run")] == [str(n) for n in range(1, 11)]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_end_when_their_parent_is_killed():
    done = subprocess.run([sys.executable, "-c", ORPHANS], capture_output=True, timeout=60)

    def is_alive(pid):
        with suppress(FileNotFoundError):
            return ") Z " not in Path(f"/proc/{int(pid)}/stat").read_text()

    pids, deadline = done.stdout.split(), time.monotonic() + 30
    assert len(pids) == 3 and Path("closed").exists()
    while any(map(is_alive, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    "env_id",
    [
        *BOX2D_IDS,
        "CartPole-v1",
        "MiniGrid-DoorKey-5x5-v0",
        "BabyAI-GoToObj-v0",
        "ALE/Pong-v5",
        "Own-v0",
    ],
)
@pytest.mark.usefixtures("own_domains")
def test_every_kind_of_domain_plays_alike_in_spawned_workers(env_id, monkeypatch):
    monkeypatch.setattr("uedlab.util.workers._START_METHOD", "spawn")
    uedlab.register_env(
        "Own-v0",
        lambda g: gymnasium.make("Pendulum-v1", g=g),
        generate=lambda rng: {"g": rng.uniform(5, 15)},
    )
    played = []
    for workers in (1, 2):
        domain = uedlab.make_domain(env_id, {"num_workers": workers})
        levels = domain.generate(2, np.random.default_rng(0))
        domain.to_text(levels[0])  # it may fill caches, which must not travel
        with closing(domain.make_env(2)) as env:
            env.reset(np.arange(2), levels)
            played.append(plain(env.step(np.zeros((2, *env.action_space.shape), int))))
    assert played[0] == played[1]


@pytest.mark.parametrize("env_id", [*BOX2D_IDS, "CartPole-v1"])
def test_results_do_not_depend_on_the_number_of_workers(env_id):
    states = []
    for workers in (1, 3):
        trainer = trained("dr", 2, env_name=env_id, num_workers=workers, num_action_repeat=2)
        states.append(plain(trainer.state_dict()))
        trainer.arena.close()
    assert states[0] == states[1]


@pytest.mark.parametrize("env_id", [*BOX2D_IDS, "CartPole-v1"])
def test_each_domain_keeps_the_contract(env_id, monkeypatch):
    # A random walker that has not fallen by then is stuck, and would lie for 2,000 steps.
    monkeypatch.setitem(TASKS, BOX2D_IDS[0], replace(TASKS[BOX2D_IDS[0]], max_steps=200))
    settings = {"num_action_repeat": 8, "reward_shaping": True, "frame_stack": 2, "num_workers": 2}
    findings = check_domain(uedlab.make_domain(env_id, settings))
    assert [finding for finding in findings if finding.outcome == "FAILED"] == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("env_id", BOX2D_IDS)
def test_memory_is_flat_over_2000_new_levels(env_id):
    domain, rng = uedlab.make_domain(env_id, {"num_workers": 1}), np.random.default_rng(0)

    def megabytes_after(levels):
        for _ in range(levels):
            env.reset(np.arange(1), domain.generate(1, rng))
            env.step(env.action_space.sample()[None])
        return (
            int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
        )

    with closing(domain.make_env(1)) as env:
        before = megabytes_after(200)
        assert megabytes_after(2000) - before < 3
