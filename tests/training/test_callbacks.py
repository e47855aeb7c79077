"""Callbacks, and the mirror of the logs in wandb."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import CYCLE, MINI, assert_same, tiny

import uedlab
from uedlab.samplers.scores import scores

TESTED = {"test_env_names": MINI, "test_interval": 4, "test_num_episodes": 2}


def test_a_callback_sees_each_row_and_its_numbers_are_logged():
    seen = []

    def watch(row):
        seen.append(dict(row))
        row["double"] = 2 * row["steps"]
        uedlab.evaluate(row.policy, MINI, num_episodes=1)

    run = uedlab.train(
        callbacks=[watch, lambda row: {"my:half": np.float32(row["double"] / 4)}], **tiny()
    )
    assert [
        row | {"double": 2 * row["steps"], "my:half": row["steps"] / 2} for row in seen
    ] == run.history
    plain = uedlab.train(**tiny()).history
    assert [row["agent_pg_loss"] for row in plain] == [row["agent_pg_loss"] for row in seen]


def test_a_callback_ends_the_run_as_finished_until_the_budget_changes():
    flags = tiny("plr", lr_decay_fraction=0, **TESTED)
    run = uedlab.train(xpid="a", callbacks=[uedlab.StopAt("cycles", 3)], final_episodes=1, **flags)
    assert run.counters.cycles == uedlab.load_policy(run).counters.cycles == 3
    assert json.loads((run.path / "meta.json").read_text())["successful"]
    assert f"solved_rate:{MINI}" in run.history[-1] and (run.path / "final_eval.json").exists()
    assert uedlab.train(xpid="a", checkpoint=True).counters.cycles == 3
    longer = uedlab.train(xpid="a", checkpoint=True, num_env_steps=12 * CYCLE)
    assert_same(longer, uedlab.train(**flags | {"num_env_steps": 12 * CYCLE}))


def test_a_run_stops_at_the_first_test_that_reaches_a_score():
    whole = uedlab.train(**tiny(**TESTED)).history
    best = max(
        (row for row in whole if f"test_returns:{MINI}" in row),
        key=lambda row: row[f"test_returns:{MINI}"],
    )
    stop = uedlab.StopAt(f"test_returns:{MINI}", best[f"test_returns:{MINI}"])
    assert uedlab.train(callbacks=[stop], **tiny(**TESTED)).counters.cycles == best["cycles"]


def test_a_callbacks_error_loses_nothing():
    with pytest.raises(ZeroDivisionError):
        uedlab.train(callbacks=[lambda row: 0 / (row["cycles"] - 4)], **tiny(xpid="a"))
    assert uedlab.load_policy("~/logs/dcd/a").counters.cycles == 4
    assert_same(uedlab.train(xpid="a", checkpoint=True), uedlab.train(**tiny()))


@pytest.mark.parametrize(
    ("callback", "cause"),
    [
        ("f", "must be a function"),
        (lambda: None, "must take \\(row\\)"),
        (uedlab.StopAt("cycels", 1), "Did you mean 'cycles'"),
        (lambda row: {"steps": -1}, "changed the column 'steps'"),
        (lambda row: {"note": "good"}, "'note' must be one number"),
        (lambda row: {"=1+1": 2}, "must start with a letter"),
    ],
)
def test_a_wrong_callback_is_named(callback, cause):
    with pytest.raises(uedlab.UserError, match=cause):
        uedlab.train(callbacks=[callback], **tiny())


@pytest.fixture
def offline_wandb(monkeypatch):
    wandb = pytest.importorskip("wandb")
    for name, value in {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(name, value)
    yield
    wandb.teardown()


def mirrored(run):
    """From wandb's own files: the runs' records, and their logged rows."""
    from wandb.proto.wandb_internal_pb2 import Record

    runs, logged = [], []
    for path in sorted(Path(run).glob(".wandb/wandb/offline-*/*.wandb")):
        # LevelDB's log format: blocks of 32 KiB, in which a record may come in parts.
        data, at, record = path.read_bytes(), 7, b""
        while at + 7 <= len(data):
            size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
            record, at = record + data[at + 7 : at + 7 + size], at + 7 + size
            at += (left := -at % 2**15) * (left < 7)
            if kind in (1, 4):
                one, record = Record.FromString(record), b""
                runs += [one.run] * one.HasField("run")
                items = {
                    i.key or i.nested_key[0]: json.loads(i.value_json) for i in one.history.item
                }
                logged += [items] * ("cycles" in items)
    return runs, logged


@pytest.mark.usefixtures("offline_wandb")
def test_wandb_gets_the_rows_of_a_run_and_of_its_resumption(cli):
    uedlab.train(**tiny("online_plr", xpid="a", wandb_project="mazes"))
    run = uedlab.train(xpid="a", checkpoint=True, num_env_steps=12 * CYCLE)
    runs, logged = mirrored(run)
    assert [(one.project, one.display_name, one.run_id) for one in runs] == [
        ("mazes", "a", runs[0].run_id)
    ] * 2
    assert [row["agent_pg_loss"] for row in logged] == [row["agent_pg_loss"] for row in run.history]
    assert {"curriculum/level_age", "scores/agent"} <= logged[-1].keys()
    status, _, notices = cli("train", "--wandb_project=a/b", "--log_dir=other")
    assert status == 2 and "--wandb_project" in notices and not Path("other").exists()


@pytest.mark.usefixtures("offline_wandb")
@pytest.mark.slow
def test_a_sweeps_seeds_share_a_wandb_group():
    Path("grid.yaml").write_text(json.dumps({"base": tiny()}))
    folders = uedlab.sweep("grid.yaml", num_trials=2, evaluate=False, wandb_project="mazes")
    ([one], logged), ([other], _) = map(mirrored, folders)
    assert one.run_group == other.run_group and one.run_id != other.run_id and len(logged) == 10


@pytest.mark.usefixtures("offline_wandb")
def test_a_copied_run_gets_a_wandb_run_of_its_own_and_a_moved_one_does_not():
    first = uedlab.train(**tiny(xpid="a", wandb_project="mazes", num_env_steps=CYCLE))
    shutil.copytree(first, first.path.with_name("copy"))
    first.path.rename(first.path.with_name("moved"))
    ids = {}
    for name in ("copy", "moved"):
        run = uedlab.train(xpid=name, checkpoint=True, num_env_steps=2 * CYCLE)
        ids[name] = {one.run_id for one in mirrored(run)[0]}
    assert (len(ids["copy"]), len(ids["moved"])) == (2, 1)


@pytest.mark.usefixtures("offline_wandb", "own_domains")
def test_wandb_gets_no_credential_and_takes_scores_that_differ_by_rounding(monkeypatch):
    flags = {"env_name": "Remote-v0", "env_kwargs": "{api_key: not-a-real-key}", "num_workers": 1}
    monkeypatch.setattr("sys.argv", ["uedlab", flags["env_kwargs"]])
    monkeypatch.setitem(
        scores._values, "flat", lambda seen: np.full(seen.episode.length, 0.1).mean()
    )
    uedlab.register_env("Remote-v0", lambda api_key: gymnasium.make("CartPole-v1"))
    run = uedlab.train(**tiny("plr", wandb_project="a", level_replay_strategy="flat", **flags))
    assert "scores/agent" in mirrored(run)[1][-1]
    assert not any(b"not-a-real" in f.read_bytes() for f in run.path.rglob("*") if f.is_file())


@pytest.mark.parametrize(("answer", "cycles"), [(17, 3), ("done", 3), (True, 1), (np.True_, 1)])
def test_only_a_boolean_ends_the_run(answer, cycles):
    run = uedlab.train(**tiny(num_env_steps=3 * CYCLE), callbacks=lambda row: answer)
    assert run.counters.cycles == cycles
