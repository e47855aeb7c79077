"""One run over two gloo ranks on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import ROOT, assert_same, close, tiny, trained, weights, words

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
WHOLE = {
    "num_mini_batch": 1,
    "adv_num_mini_batch": 1,
    "normalize_returns": True,
    "use_popart": True,
}
LIKE_ONE_PROCESS = [
    {"method": "dr", "bootstrap_timelimits": True},
    {"method": "dr", "algo": "a2c", "optimizer": "adam"},
    {"method": "learnability"},
    {"method": "accel", "level_replay_prob": 0.9, "level_replay_strategy": "value_l1"},
    {"method": "traced", "carry_episodes": True, "level_replay_rho": 0, "traced_alpha": 0.1},
    {"method": "repaired", "level_replay_prob": 0.5, "level_replay_strategy": "value_l1"},
    {
        "method": "alp_gmm",
        "env_name": "Pendulum-v1",
        "level_ranges": "{g: [5., 9.]}",
        "num_workers": 1,
    },
]


def two_ranks(*arguments):
    """As torchrun starts them, without its own start-up time."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= os.environ | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    line = [sys.executable, *arguments]
    ranks = [subprocess.Popen(line, env=shared | {"RANK": k, "LOCAL_RANK": k}) for k in "01"]
    try:
        assert [rank.wait(200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def test_two_ranks_agree_after_every_update_and_learn_as_one_process_does():
    cases = [WHOLE | flags for flags in LIKE_ONE_PROCESS]
    Path("cases.json").write_text(json.dumps([*cases, {"method": "sfl"}]))
    two_ranks(ROOT / "tests" / "two_ranks.py")
    for flags, split in zip(cases, torch.load("weights.pt"), strict=False):
        alone = trained(**flags, cycles=6)
        assert alone.arena.student.updates > 0
        close(torch.cat(split), torch.cat([*map(weights, alone.arena.agents.values())]), atol=1e-4)


@pytest.mark.slow
def test_two_ranks_start_from_the_scouts_paths_as_one_process_does():
    """Under a budget of time each rank has its own clock, and they must still agree."""
    flags = WHOLE | {"method": "auto"}
    Path("cases.json").write_text(json.dumps([flags, flags | {"max_core_minutes": 100}]))
    two_ranks(ROOT / "tests" / "two_ranks.py")
    alone = trained(**flags, cycles=6)
    assert alone.method.scout.num_lanes > 0
    close(torch.load("weights.pt")[0][0], weights(alone.arena.student), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["learnability", "auto"])
def test_torchrun_resumes_exactly_and_only_with_as_many_ranks(cli, method):
    def torchrun(xpid, cycles):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            where = ["--master_addr=127.0.0.1", f"--master_port={probe.getsockname()[1]}"]
        line = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nproc_per_node=2",
            *where,
            "-m",
            "uedlab",
        ]
        given = words(flags | {"xpid": xpid, "num_env_steps": 96 * cycles})
        subprocess.run(
            [*line, "train", *given],
            check=True,
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
            timeout=300,
        )

    flags = tiny(
        method, log_dir="logs", checkpoint=True, lr_decay_fraction=0, normalize_returns=True
    )
    for xpid, cycles in (("whole", 10), ("halves", 5), ("halves", 10)):
        torchrun(xpid, cycles)
    assert_same("logs/whole", "logs/halves")
    assert "saved by 2 rank" in cli("train", *words(flags), "--xpid=whole")[2]
    assert cli("eval", "--base_path=logs", "--num_episodes=1")[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"method": "parallel_plr"}, "cannot be split"), ({"num_processes": 6}, "a multiple of 4")],
)
def test_what_cannot_be_split_is_refused(cli, monkeypatch, flags, message):
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR"):
        monkeypatch.setenv(name, {"K": "0", "E": "2", "R": "127.0.0.1"}[name[-1]])
    status, _, notices = cli("train", *words(tiny(**flags)))
    assert (status, message in notices) == (2, True)
