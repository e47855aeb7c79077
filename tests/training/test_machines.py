"""Cores, memory, threads and output on machines unlike the developer's."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import joblib
import pytest
import torch
from support import CYCLE, MINI, assert_same, tiny, trained

import uedlab
from uedlab.models.mlp import MLP
from uedlab.models.registry import networks
from uedlab.native import scan as products
from uedlab.training import hardware
from uedlab.training.resolve import resolve
from uedlab.util import memory
from uedlab.util.errors import UserError


@pytest.mark.parametrize(
    ("flags", "cores", "threads"),
    [
        ({"preset": "maze_fast", "fuse": "core"}, 16, 1),
        *(({"preset": "maze_fast", "fuse": "network"}, *pair) for pair in ((2, 2), (16, 4))),
        ({"preset": "maze_fast", "max_core_minutes": 1}, 16, 1),
        ({"preset": "mg_25b_paired"}, 2, 1),
        ({"preset": "maze_fast", "num_threads": 2}, 2, 2),
        *(
            ({"preset": "mg_25b_dr", "fuse": "core"}, *pair)
            for pair in ((1, 1), (2, 1), (4, 3), (64, 8))
        ),
    ],
)
def test_the_default_threads_leave_a_core_free_of_torch(monkeypatch, flags, cores, threads):
    monkeypatch.setattr(joblib, "cpu_count", lambda: cores)
    assert hardware.threads_for(resolve(flags).settings) == threads


@pytest.mark.parametrize(
    ("flags", "device", "is_said"),
    [
        ({"preset": "maze_fast"}, "cpu", True),
        ({"preset": "maze_fast", "device": "cuda"}, "cuda", False),
        ({"preset": "mg_25b_dr"}, "auto", False),
        ({"preset": "mg_25b_dr", "no_cuda": True}, "cpu", False),
    ],
)
def test_beside_a_gpu_a_small_student_stays_on_the_cpu(monkeypatch, capsys, flags, device, is_said):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(hardware, "choose_device", str)
    assert hardware.device_for(resolve(flags).settings) == device
    assert ("--device cuda" in capsys.readouterr().err) == is_said


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/", {"memory.max": "200000000"}),
        ("0::/job/step", {"job/memory.max": "200000000", "job/step/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": "200000000"}),
    ],
)
def test_a_rollout_must_fit_the_container(monkeypatch, own, limits):
    for name, text in {**limits, "own": own}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(memory, "_CGROUP_ROOT", Path())
    trained()
    with pytest.raises(UserError, match=r"this container or job has 0\.2\."):
        trained(num_steps=10**6, num_env_steps=10**8)


def test_onednn_meets_few_shapes(monkeypatch):
    shapes = set()

    def product(inputs, weight, bias):
        shapes.add(inputs.shape)
        return torch.nn.functional.linear(inputs, weight, bias)

    monkeypatch.setattr(products, "_onednn_linear", product)
    monkeypatch.setattr(products, "uses_onednn", lambda *_: True)
    weight = torch.randn(3, 2)
    for rows in range(129, 513, 5):
        outputs = products.linear(inputs := torch.randn(rows, 2), weight)
        torch.testing.assert_close(outputs, inputs @ weight.t())
        gradient = products.weight_gradient(outputs, inputs)
        torch.testing.assert_close(gradient, outputs.t() @ inputs, rtol=1e-4, atol=1e-3)
    assert len(shapes) == 2 * 3


class Noisy(MLP):
    def encode(self, inputs):
        return torch.dropout(super().encode(inputs), 0.5, self.training)


@pytest.mark.parametrize("flags", [{"method": "paired"}, {"network": "noisy"}], ids=str)
def test_runs_in_threads_equal_runs_alone(monkeypatch, flags):
    monkeypatch.setitem(networks._values, "noisy", Noisy)

    def train(seed, folder):
        return uedlab.train(**tiny(**flags), seed=seed, log_dir=folder, xpid=f"s{seed}")

    flags = flags | {"num_env_steps": 4 * CYCLE, "screenshot_interval": 0}
    flags |= {"test_env_names": MINI, "test_interval": 2, "test_num_episodes": 1}
    before = torch.get_rng_state()
    alone = [train(seed, "alone") for seed in (1, 2)]
    with ThreadPoolExecutor() as pool:
        together = [pool.submit(train, seed, "together") for seed in (1, 2)]
        while not all(run.done() for run in together):
            uedlab.evaluate(alone[0], MINI, num_episodes=1)  # which loads it too
            wait(together, timeout=0.1)
        for one, other in zip(alone, together, strict=True):
            assert_same(one, other.result())
    assert torch.equal(torch.get_rng_state(), before)


def test_a_command_leaves_the_collector_as_it_was(cli):
    before = gc.get_threshold()
    cli("--version")
    assert gc.get_threshold() == before


def status_and_notices(output, *arguments):
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    line = [sys.executable, "-m", "uedlab", *arguments]
    done = subprocess.run(line, stdout=output, stderr=subprocess.PIPE, env=buffered, check=False)
    return done.returncode, done.stderr.decode()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's pipes and /dev/full")
def test_output_that_cannot_be_written_gives_no_traceback():
    with Path("/dev/full").open("w") as full:
        status, notices = status_and_notices(full, "eval", "--help")
    assert (status, notices) == (1, "error: [Errno 28] No space left on device\n")
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        assert status_and_notices(pipe, "--version") == (141, "")


def test_without_box2d_its_domains_say_what_to_install():
    program = (
        "import sys; sys.modules['Box2D'] = None; from uedlab.cli import main;"
        "print([main(['train', '--preset', name]) for name in ('car_fast', 'walker_fast')])"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert done.stdout == "[2, 2]\n"
    assert done.stderr.count("needs more packages: pip install Box2D pygame-ce\n") == 2
