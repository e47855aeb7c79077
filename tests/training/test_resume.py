import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from support import CYCLE, MINI, TINY_METHODS, assert_same, needs_ranges, plain, rows, tiny, words

import uedlab
from uedlab.runs.checkpoint import load_checkpoint
from uedlab.util.files import atomic_write, claimed

# Everything that has state is on. The rate is constant, as a schedule follows the budget.
STATEFUL = {
    "log_dir": "logs",
    "lr_decay_fraction": 0,
    "normalize_returns": True,
    "use_popart": True,
    "adv_normalize_returns": True,
    "redraw_start_direction": True,
    "level_replay_strategy": "grounded_signed_value_loss",
    "log_interval": 2,
    "log_replay_complexity": True,
    "test_env_names": MINI,
    "test_interval": 6,
    "test_num_episodes": 2,
}
WALKER = {"env_name": "BipedalWalker-Adversarial-v0", "test_env_names": "", "num_workers": 1}
CAR = WALKER | {"env_name": "CarRacing-Bezier-Adversarial-v0", "num_action_repeat": 1}
ON_MAZES = [method for method in TINY_METHODS if not needs_ranges(method)]
COMBINATIONS = [
    *({"method": method, "algo": algo} for method in ON_MAZES for algo in ("ppo", "a2c")),
    *({"method": method, "test_env_names": ""} for method in TINY_METHODS if needs_ranges(method)),
    {"method": "plr", "train_full_distribution": False},
    {"method": "accel", "network": "conv", "recurrent_arch": "lstm", "base_levels": "easy"},
    {"method": "accel", "carry_episodes": True, "level_editor_prob": 1, "base_levels": "easy"},
    {"method": "parallel_plr", "carry_episodes": True},
    {"method": "traced", "carry_episodes": True, "level_replay_seed_buffer_size": 8},
    {"method": "sfl", "carry_episodes": False},
    {
        "method": "paired",
        "recurrent_adversary_env": True,
        "cloning_coef": 0.1,
        "cloning_interval": 3,
    },
    {"method": "robust_plr", "level_replay_strategy": "tscl_window"},
    {"method": "dr", **WALKER, "physics": "box2d"},
    {"method": "alp_gmm", **WALKER, "alp_fit_interval": 3, "carry_episodes": True},
    {"method": "accel", **WALKER},
    {"method": "paired", **WALKER},
    {"method": "dr", **CAR, "frame_stack": 2},
    {"method": "repaired", **CAR, "level_replay_prob": 0.9},
    {"method": "plr", "env_name": "CartPole-v1", "test_env_names": ""},
]


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """Five cycles of each combination here, then five more in one new process."""
    folder = tmp_path_factory.mktemp("resumed")
    for index, flags in enumerate(COMBINATIONS):
        halfway = {"log_dir": folder, "xpid": str(index), "num_env_steps": 5 * CYCLE}
        uedlab.train(**tiny(**STATEFUL | flags | halfway))
    program = (
        f"import sys, uedlab\nfor index in range({len(COMBINATIONS)}):\n"
        f"  uedlab.train(log_dir=sys.argv[1], xpid=str(index), checkpoint=True,"
        f" num_env_steps={10 * CYCLE})"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True)
    return folder


@pytest.mark.parametrize(
    "flags", COMBINATIONS, ids=lambda flags: "-".join(map(str, flags.values()))
)
def test_ten_cycles_equal_five_and_five(resumed, flags):
    whole = uedlab.train(**tiny(**STATEFUL | flags))
    assert whole.counters.cycles == 10
    assert whole.counters.student_grad_updates > 0
    assert_same(whole, resumed / str(COMBINATIONS.index(flags)))


def test_resuming_from_an_earlier_checkpoint_trims_the_logs_and_keeps_the_schedule():
    flags = tiny("learnability", log_dir="logs", archive_interval=4)
    whole, crashed = (uedlab.train(**flags, xpid=name).path for name in ("whole", "crashed"))
    (crashed / "model_4.tar").replace(crashed / "model.tar")
    with (crashed / "logs.csv").open("a") as file:
        file.write("10,17")
    uedlab.train(**flags, xpid="crashed", checkpoint=True)
    assert_same(whole, crashed)


def test_tests_during_training_change_nothing():
    runs = [
        uedlab.train(**tiny(log_dir="logs", test_env_names=ids, test_interval=1))
        for ids in ("", MINI)
    ]
    states = [load_checkpoint(run.path / "model.tar") for run in runs]
    for part in ("agent_state_dict", "arena"):
        assert plain(states[0][part]) == plain(states[1][part])


def start_and_signal(flags, number, rows_first=3):
    process = subprocess.Popen([sys.executable, "-m", "uedlab", "train", *words(flags)])
    try:
        while len(rows(Path("logs") / flags["xpid"])) < rows_first:
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(number)
        return process.wait(timeout=120)
    finally:
        process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits(number):
    flags = tiny("accel", log_dir="logs", lr_decay_fraction=0, checkpoint_interval=0)
    assert (
        start_and_signal(flags | {"xpid": "stopped", "num_env_steps": 10**9}, number)
        == 128 + number
    )
    cycles = uedlab.load_policy("logs/stopped").counters.cycles
    assert cycles == len(rows("logs/stopped"))
    assert not json.loads(Path("logs/stopped/meta.json").read_text())["successful"]
    flags["num_env_steps"] = (cycles + 2) * CYCLE
    assert_same(uedlab.train(**flags), uedlab.train(**flags, xpid="stopped", checkpoint=True))


def test_a_second_start_never_touches_a_run(cli):
    flags = words(tiny(log_dir="logs", xpid="run"))
    cli("train", *flags)
    before = {path: path.read_bytes() for path in Path("logs/run").rglob("*") if path.is_file()}
    for more, status, message in [
        ([], 2, "already exists"),
        (["--checkpoint", "--lr=0.5"], 2, "cannot change --lr"),
        (["--checkpoint"], 0, "spent its budget"),
    ]:
        result = cli("train", *flags, *more)
        assert (result[0], message in result[2]) == (status, True)
    with claimed(Path("logs/run")):
        assert "another process" in cli("train", *flags, "--checkpoint", "--num_env_steps=1e4")[2]
    assert before == {path: path.read_bytes() for path in before}


def test_a_failed_write_leaves_the_old_file():
    path = Path("model.tar")
    path.write_bytes(b"old")
    with pytest.raises(OSError, match="full"), atomic_write(path) as file:
        file.write(b"ne")
        raise OSError("full")
    assert [(one.name, one.read_bytes()) for one in Path().iterdir()] == [("model.tar", b"old")]


def test_checkpoints_load_safely_with_plain_torch():
    run = uedlab.train(**tiny("repaired", log_dir="logs"))
    state = torch.load(run.path / "model.tar", weights_only=True)["runner_state_dict"]
    assert list(state["agent_state_dict"]) == ["agent", "adversary_agent", "adversary_env"]
    assert list(state["method"]["buffers"]) == ["agent", "adversary_agent"]


def test_a_time_budget_ends_the_run_and_carries_over(monkeypatch):
    # A hair over, since the time of earlier workers is added, and the sum may round down.
    ticks = (cycle * (15 + 1e-7) for cycle in range(10**5))
    monkeypatch.setattr("time.process_time", lambda: next(ticks))  # 15 seconds a cycle
    flags = tiny(xpid="timed", lr=1.0e-3, lr_decay_fraction=1, num_env_steps=10**6)
    run = uedlab.train(**flags, max_core_minutes=1)
    assert [row["agent_lr"] for row in run.history] == pytest.approx([1e-3, 7.5e-4, 5e-4, 2.5e-4])
    assert uedlab.train(**flags, max_core_minutes=1.5, checkpoint=True).counters.cycles == 6
