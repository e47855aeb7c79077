"""Shared by the tests: reference data, tiny runs and ways to compare them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from uedlab.envs.domains.multigrid.cells import from_text
from uedlab.envs.fidelity import require_same_play
from uedlab.envs.trial_record import record_of
from uedlab.methods.registry import methods
from uedlab.runs.checkpoint import load_checkpoint
from uedlab.runs.logs import read_table
from uedlab.samplers.episodes import Episode, Trace
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT.parent / "shared" / "reference"
MINI = "MultiGrid-MiniGoalLastAdversarial-v0"
CYCLE = 4 * 24
TINY = {
    "env_name": MINI,
    "num_processes": 4,
    "num_steps": 24,
    "num_mini_batch": 2,
    "recurrent_hidden_size": 8,
    "num_env_steps": 4 * 24 * 10,
    "num_threads": 1,
    "device": "cpu",
    "log_interval": 1,
    "test_env_names": "",
}
# Enough for the example domain to be learned.
QUICK = {
    "num_steps": 32,
    "recurrent_agent": False,
    "lr": 3e-3,
    "num_env_steps": 40_000,
    "num_threads": 1,
}
_REPLAY = {"level_replay_seed_buffer_size": 8, "level_replay_rho": 0.25}
_EPISODIC = ("plr", "robust_plr", "accel", "parallel_plr", "parallel_accel", "repaired", "traced")
# What a method needs beyond `TINY` to do all that it does within a few cycles.
_OWN_FLAGS = {
    **dict.fromkeys(_EPISODIC, _REPLAY | {"carry_episodes": False}),
    **dict.fromkeys(("online_plr", "online_accel", "auto"), _REPLAY),
    "learnability": {"level_replay_seed_buffer_size": 8, "learnability_hard_steps": 3},
    "sfl": {"sfl_num_candidates": 9, "sfl_keep": 3, "sfl_num_steps": 60, "sfl_interval": 3},
    "alp_gmm": {"alp_fit_interval": 3},
    "bc": {"dataset": str(ROOT / "tests/fixtures/format_1/dataset")},
    "dagger": {"expert": "oracle", "solvable_only": True},
}
# In the maze's place, for the methods whose levels must be values in ranges.
RANGED = {
    "env_name": "Pendulum-v1",
    "level_ranges": "{g: [5., 15.]}",
    "solved_return": -99,
    "max_episode_steps": 12,
    "num_workers": 1,
    "test_env_names": "",
}
IMITATING = ("bc", "dagger")


def needs_ranges(method):
    return "from_unit" in methods[method].needs


# Every built-in method, so that a new one is in each matrix of tests from the start.
TINY_METHODS = {
    name: TINY | (RANGED if needs_ranges(name) else {}) | _OWN_FLAGS.get(name, {})
    for name in methods
    if not methods.source(name)
}


def reference(name):
    if not (REFERENCE / name).exists():
        pytest.skip("the reference data is not here")
    return json.loads((REFERENCE / name).read_text())


def cases(section):
    return [case for case in reference("curricula_cases.json")[section] if "defect" not in case]


def close(actual, expected, rtol=1e-4, atol=1e-5):
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=rtol, atol=atol)


def tiny(method="dr", **flags):
    usual = TINY_METHODS.get(method, TINY)
    if "env_name" in flags:
        usual = {name: value for name, value in usual.items() if name in TINY or name not in RANGED}
    return {"method": method, **usual, **flags}


def trained(method="dr", cycles=0, **flags):
    trainer = Trainer(resolve(tiny(method, **flags)).settings)
    for _ in range(cycles):
        trainer.cycle()
    return trainer


def words(flags):
    return [f"--{name}={value}" for name, value in flags.items()]


def command(*arguments, **options):
    """`uedlab` in a new process."""
    line = [sys.executable, "-m", "uedlab", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=300, check=False, **options)


def weights(agent):
    return torch.cat([tensor.detach().flatten() for tensor in agent.network.parameters()])


def plain(state):
    """Nested state with arrays as bytes, so that `==` compares it bit for bit."""
    if isinstance(state, torch.Tensor):
        state = state.numpy()
    if isinstance(state, np.ndarray):
        return state.shape, state.tobytes()
    if isinstance(state, dict):
        return {key: plain(value) for key, value in state.items()}
    return [*map(plain, state)] if isinstance(state, list | tuple) else state


def rows(run):
    """A run's log rows without their times."""
    timed = ("_time", "sps")
    return [{k: v for k, v in row.items() if k not in timed} for row in read_table(Path(run))]


def maze(*lines):
    return from_text("\n".join(lines))


def episode(level, rewards, values, gamma=1.0, gae_lambda=1.0, **rest):
    trace, total = Trace.of(rewards, values, gamma, gae_lambda), float(sum(rewards))
    return Episode(np.asarray(level), total, len(rewards), total > 0, trace=trace, **rest)


def observation(image, direction):
    """A batch of one, from the reference data's 25 digits."""
    channels = {"0": (0, 0, 0), "1": (1, 0, 0), "2": (2, 5, 0), "8": (8, 1, 0)}
    picture = np.array([channels[digit] for digit in image], np.uint8).reshape(5, 5, 3)
    view = picture.transpose(1, 0, 2).copy()
    return {"image": view[None], "direction": np.array([[int(direction)]], np.uint8)}


def circle(radius=50, points=200):
    """A round track's centre line."""
    angles = np.linspace(0, 2 * np.pi, points + 1)
    return radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def balance(observation):
    """A CartPole expert that always scores 500."""
    return int(observation @ [0.1, 0.5, 10, 2] > 0)


def contents(dataset):
    """All of a dataset's episodes, so that `==` compares them bit for bit."""
    return [plain(vars(episode)) for episode in dataset]


def assert_same(one, other):
    one, other = Path(one), Path(other)
    states = [plain(load_checkpoint(run / "model.tar")) for run in (one, other)]
    for state in states:  # some warnings come at a run's end, so a pause may add one
        state["recorder"]["diagnosis"].pop("warned")
    assert states[0] == states[1]
    assert rows(one) == rows(other)


def with_own_mounts(script):
    if (
        not shutil.which("unshare")
        or subprocess.run(["unshare", "-rm", "true"], check=False).returncode
    ):
        pytest.skip("cannot make a mount namespace")
    line = ["unshare", "-rm", "sh", "-c", script]
    return subprocess.run(line, capture_output=True, text=True, timeout=280, check=False)


def equal_moments(domain, player, seed=0):
    """How many moments of recorded play the user's own code gives too. A difference raises."""
    record = record_of(domain, seed)
    assert record.failure is None
    return require_same_play(domain, player, record.episodes)
