"""The columns, histograms and warnings that show what a curriculum is doing."""

import csv
from pathlib import Path

import numpy as np
import pytest
from support import MINI, TINY_METHODS, episode, tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import uedlab
from uedlab.algos.agent import Agent
from uedlab.training.diagnosis import DistinctCount, _pool_columns

BUFFER_SIZES = {"level_replay_seed_buffer_size", "sfl_keep"}
REPLAYING = [name for name, flags in TINY_METHODS.items() if flags.keys() & BUFFER_SIZES]
REPLAYING.remove("auto")  # it may finish no replay in so short a run


def test_the_columns_of_a_buffer_that_is_worked_by_hand():
    flags = {"level_replay_seed_buffer_size": 2, "level_replay_strategy": "signed_value_loss"}
    flags |= {"level_replay_seed_buffer_priority": "score", "staleness_coef": 0}
    domain = uedlab.make_domain(MINI, flags | {"level_replay_temperature": 1})
    replay, levels = uedlab.ReplaySampler(domain, np.random.default_rng(0)), np.arange(4)[:, None]
    a, b, c, child = levels
    replay.propose(levels[:3])
    # The second episode on `a` is in the rollout that admits it, so it is not a replay.
    replay.observe(
        [episode(a, [1], [0]), episode(a, [1], [0]), episode(b, [0], [0]), episode(c, [0], [1])]
    )
    first = _pool_columns(replay, 0)
    assert (first["admitted:fresh"], first["success:fresh"]) == (2 / 3, 1 / 2)
    assert (first["curriculum:never_solved"], first["success:replayed"]) == (1 / 2, None)

    totals, replay.buffer.ledger.now = np.array(replay.buffer.ledger.totals), 6
    replay.propose(levels[3:], [a])
    replay.observe([episode(a, [0], [-2]), episode(child, [1], [0])])
    assert _pool_columns(replay, totals) == pytest.approx(
        {
            "curriculum:effective_size": 1 / (4 / 9 + 1 / 9),  # ranks 1 and 2
            "curriculum:level_age": 6 * 2 / 3,
            "curriculum:never_solved": 0,
            "admitted:fresh": None,
            "admitted:edited": 1,
            "success:fresh": None,
            "success:replayed": 0,
            "success:edited": 1,
        },
        abs=1e-3,
    )
    assert [(one.plays, one.success_rate) for one in replay.top(2)] == [(3, 2 / 3), (1, 1)]


@pytest.mark.parametrize(("count", "tolerance"), [(4000, 0), (200_000, 0.04)])
def test_distinct_levels_are_counted_in_fixed_memory(count, tolerance):
    distinct, hashes = DistinctCount(), np.random.default_rng(0).integers(2**63, size=count)
    for part in np.split(np.tile(hashes, 2), 100):
        distinct.add(part)
    assert distinct.count == pytest.approx(count, rel=tolerance) and len(distinct.smallest) <= 4096


@pytest.mark.parametrize("method", REPLAYING)
def test_every_replay_method_logs_its_curriculum(method, cli, monkeypatch):
    trained, learn = set(), Agent.learn

    def noting(agent, rollout):
        if type(agent.network).__name__.endswith("Student") and not noting.first:
            noting.first = agent
        trained.update(map(bytes, rollout.endings.levels if agent is noting.first else ()))
        learn(agent, rollout)

    noting.first = None
    monkeypatch.setattr(Agent, "learn", noting)
    run = uedlab.train(**tiny(method, num_steps=60, num_env_steps=60 * 4 * 8, xpid="a"))
    assert run.history[-1]["curriculum:distinct_levels"] == len(trained)
    logged = {name for row in run.history for name in row}
    wanted = {"curriculum:effective_size", "curriculum:level_age", "curriculum:never_solved"}
    assert logged >= wanted | {"admitted:fresh", "success:fresh", "success:replayed"}
    edits = "accel" in method or method in ("learnability", "traced")
    assert ("success:edited" in logged) == ("admitted:edited" in logged) == edits
    board = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert {"success/replayed", "agent_pg_loss"} <= set(board.Tags()["scalars"])
    bins = board.Histograms("scores/agent")[-1].histogram_value
    assert sum(bins.bucket) == bins.num == run.history[-1]["agent_plr_size"]
    assert cli("levels", "a", "--out=top")[0] == 0
    for row in csv.DictReader(Path("top/levels.csv").read_text().splitlines()):
        assert int(row["plays"]) >= 1 and 0 <= float(row["success_rate"]) <= 1


def warnings_of(capsys, **flags):
    uedlab.train(num_threads=1, test_env_names="", screenshot_interval=0, **flags)
    return [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning")]


@pytest.mark.slow
def test_a_plr_that_memorises_its_buffer_is_warned_of_collapse_once(capsys):
    flags = {"level_replay_prob": 0.9, "level_replay_temperature": 1, "level_replay_rho": 0.1}
    flags |= {"level_replay_strategy": "maxmc", "level_replay_redraw": True}
    flags |= {"gamma": 0.995, "value_loss_coef": 0.5, "weight_decay": 0, "winding_share": 0}
    flags |= {"carry_episodes": False}
    [warning] = warnings_of(capsys, preset="maze_plr", num_env_steps=32768 * 27, **flags)
    assert "collapsed" in warning and "--level_replay_temperature" in warning


@pytest.mark.slow
def test_a_healthy_curriculum_is_not_warned_of(capsys):
    assert not warnings_of(capsys, preset="key_fast", num_env_steps=16384 * 50)


def test_a_buffer_that_is_never_replayed_or_never_solved_is_warned_of_once(capsys):
    flags = {k: v for k, v in tiny("plr").items() if k not in ("num_threads", "test_env_names")}
    flags |= {"level_replay_strategy": "maxmc", "level_replay_redraw": True}
    slow = {"level_replay_seed_buffer_size": 400, "level_replay_rho": 1, "solvable_only": False}
    hard = {
        "env_name": "MultiGrid-PerfectMazeMedium-v0",
        "num_steps": 1100,
        "num_env_steps": 22_000,
    }
    idle, unsolved = warnings_of(capsys, **flags | slow | hard)
    assert "nothing has been replayed" in idle and "--level_replay_rho" in idle
    assert "never been solved" in unsolved and "--zero_until_solved" in unsolved
    [idle] = warnings_of(capsys, **flags | {"env_name": hard["env_name"]})
    assert "Raise --num_steps" in idle
