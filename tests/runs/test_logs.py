"""What a run writes."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from support import MINI, command, rows, tiny, trained, words
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import uedlab
from uedlab.runs.logs import read_table
from uedlab.training.rows import lempel_ziv
from uedlab.util.images import Window

OPTIONAL = (
    "log_grad_norm",
    "log_action_complexity",
    "log_replay_complexity",
    "log_plr_buffer_stats",
)
DCD_COLUMNS = f"""
    _tick _time plr_num_blocks num_blocks plr_passable_ratio passable_ratio plr_shortest_path_length
    shortest_path_length plr_solved_path_length solved_path_length mean_env_return
    adversary_env_pg_loss adversary_env_value_loss adversary_env_dist_entropy
    agent_plr_passable_mass agent_plr_max_score agent_plr_weighted_num_edits steps total_episodes
    total_seeds total_student_grad_updates mean_agent_return agent_value_loss agent_pg_loss
    agent_dist_entropy mean_adversary_agent_return adversary_value_loss adversary_pg_loss
    adversary_dist_entropy agent_grad_norm adversary_grad_norm adversary_env_grad_norm
    agent_action_complexity adversary_action_complexity solved_rate:{MINI} test_returns:{MINI} sps
"""


def train(method="dr", **flags):
    return uedlab.train(**tiny(method, log_dir="logs", **flags)).path


def names(folder, pattern="*"):
    return sorted(path.name for path in folder.glob(pattern))


def test_the_run_folder(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hush-hush")
    run = train(
        "accel",
        test_env_names=MINI,
        level_replay_strategy="value_l1",
        **dict.fromkeys(OPTIONAL, True),
    )
    assert Path("logs/latest").resolve() == run
    header, columns = (run / "logs.csv").read_text().splitlines()[0], DCD_COLUMNS.split()
    assert header.startswith("# " + ",".join(columns))
    assert (run / "fields.csv").read_text().splitlines()[-1] == header[2:]
    table = read_table(run)
    assert all(bool(row["num_blocks"]) != bool(row["plr_num_blocks"]) for row in table)
    assert [row["_tick"] for row in table] == [str(tick) for tick in range(10)]

    meta = json.loads((run / "meta.json").read_text())
    assert (meta["successful"], meta["args"]["num_steps"]) == (True, 24)
    assert torch.__version__.startswith(meta["versions"]["torch"])
    assert not any(b"hush-hush" in path.read_bytes() for path in run.rglob("*") if path.is_file())

    board = EventAccumulator(str(run / "tensorboard")).Reload()
    diagnostics = {f"agent_{name}" for name in ("approx_kl", "clip_fraction", "explained_variance")}
    assert {*diagnostics, "num_blocks", "agent_plr_size", f"solved_rate/{MINI}"} <= set(
        board.Tags()["scalars"]
    )
    assert len(board.Images("levels")) == 2
    assert names(run / "screenshots")[0] == "update0-replayFalse-n_edits0.png"


def test_optional_columns_are_off_when_not_asked_for():
    table = rows(
        train(
            "plr",
            level_replay_prob=1,
            level_replay_strategy="value_l1",
            **dict.fromkeys(OPTIONAL, False),
        )
    )
    assert not {"agent_grad_norm", "agent_action_complexity", "agent_plr_max_score"} & set(table[0])
    assert {(row["num_blocks"], row["plr_num_blocks"]) for row in table} == {
        (table[0]["num_blocks"], "")
    }


def test_counters_are_kept_apart():
    last = rows(train("repaired", level_replay_strategy="value_l1"))[-1]
    updates = int(last["total_student_grad_updates"])
    assert 0 < updates < 10
    expected = {"cycles": 10, "steps": 960, "trained_steps": 96 * updates, "total_env_steps": 1920}
    assert {name: int(last[name]) for name in expected} == expected
    assert int(last["total_seeds"]) == 4 * (10 - updates)


def test_intervals():
    flags = {"log_interval": 2, "test_interval": 3, "test_env_names": MINI, "test_num_episodes": 1}
    run = train(**flags, screenshot_interval=4, screenshot_batch_size=4, archive_interval=4)
    tested = {row["cycles"]: row[f"solved_rate:{MINI}"] for row in rows(run)}
    assert list(tested) == ["1", "3", "5", "7", "9", "10"]
    assert [cycle for cycle, rate in tested.items() if rate] == ["1", "7", "10"]
    assert set(tested.values()) <= {"", "0.0", "1.0"}
    assert names(run / "screenshots") == [f"update{index}.png" for index in (0, 4, 8, 9)]
    assert Image.open(run / "screenshots/update0.png").size == (204, 204)
    assert names(run, "*.tar") == ["model.tar", "model_4.tar", "model_8.tar"]


def test_checkpoint_periods(monkeypatch):
    assert not names(train(disable_checkpoint=True, archive_interval=1), "*.tar")
    run = train("robust_plr", checkpoint_basis="student_grad_updates", archive_interval=2)
    counters = uedlab.load_policy(run, "model_2").counters
    assert counters.student_grad_updates == 2 < counters.cycles
    saved = []
    monkeypatch.setattr(
        "uedlab.training.loop.save_checkpoint", lambda _, state: saved.append(state["cycles"])
    )
    train(checkpoint_interval=3)
    assert saved == [3, 6, 9, 10]


def test_tests_use_the_lanes_asked_for(monkeypatch):
    lanes, kind = [], type(uedlab.make_domain(MINI))
    make_env = kind.make_env
    monkeypatch.setattr(
        kind, "make_env", lambda self, count: lanes.append(count) or make_env(self, count)
    )
    train(test_env_names=MINI, test_num_processes=7, screenshot_interval=0)
    assert lanes[-1] == 7


def test_hardware_flags(monkeypatch, cli):
    threads = []
    monkeypatch.setattr(
        "uedlab.training.loop.save_checkpoint", lambda *_: threads.append(torch.get_num_threads())
    )
    train(num_threads=2)
    assert (threads, torch.get_num_threads()) == ([2], 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert trained(device="auto", no_cuda=True).arena.device.type == "cpu"


def test_progress_and_verbose_rows(cli):
    _, output, notices = cli("train", *words(tiny(verbose=True)))
    assert output.count("agent_pg_loss=") == 10
    assert notices.startswith(
        "Using the recommended settings (preset maze_dr): method dr, network planes_skip"
    )
    assert "steps/s" in notices


def test_render_shows_every_step(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown, show = [], Window.show
    monkeypatch.setattr(Window, "show", lambda self, picture: shown.append(show(self, picture)))
    assert rows(train(render=True)) == rows(train())
    assert len(shown) > 240


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="only Linux can lack a display")
def test_render_without_a_display_is_refused(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    result = command("train", *words(tiny(render=True)))
    assert (result.returncode, "--render needs a display" in result.stderr) == (2, True)


def test_lempel_ziv_by_hand():
    assert lempel_ziv("1001111011000010") == len(["1", "0", "01", "11", "10", "110", "00", "010"])
