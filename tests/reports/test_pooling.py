"""What is pooled or compared is the same thing, or the user is told."""

import json
import shutil
from pathlib import Path

import gymnasium
import pytest
from support import MINI, ROOT, tiny
from test_reports import tables, write_table

import uedlab
from uedlab.evaluation.records import load_record, protocol_of
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.students import weights_digest
from uedlab.runs.folder import RunFolder

POLE = "CartPole-v1"
gymnasium.register("OtherPole-v0", gymnasium.spec(POLE).entry_point, max_episode_steps=9)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    pole = {"env_name": POLE, "num_workers": 1}
    for name, flags in {
        "a_1": {"seed": 1},
        "a_2": {"seed": 2},
        "b_1": {"lr": 0.1, "redraw_start_direction": True, "method": "plr"},
        "pole_1": pole,
        "pole_2": pole | {"max_episode_steps": 5, "solved_return": 3},
    }.items():
        uedlab.train(**tiny(log_dir=folder, xpid=name, num_env_steps=96, **flags))
    return folder


@pytest.fixture(autouse=True)
def runs(trained):
    shutil.copytree(trained, "runs", ignore=shutil.ignore_patterns("latest"))


def evaluate(prefix, **flags):
    usual = {"num_episodes": 2, "accumulator": "mean", "num_workers": 1}
    tests = {} if "levels" in flags else {"env_names": MINI}
    return uedlab.evaluate(base_path="runs", prefix=prefix, **usual | tests | flags).table


def edit(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def as_first_written(table):
    def strip(record):
        for run in record["runs"]:
            for name in ("finished", "settings", "weights", "conditions"):
                del run[name]

    edit(table.with_suffix(".json"), strip)


def seeds(found):
    return {row[0]: row[1] for row in found["summary"]}


def test_like_runs_need_no_note(capsys):
    evaluate("a", accumulator=None, result_path="eval_results"), evaluate("b")
    found = tables("runs/a_1", "runs/a_2", "runs/b_1")
    assert (seeds(found), found["notes"]) == ({"dr": 2, "plr": 1}, "")
    assert "warning" not in capsys.readouterr().err


def test_one_id_under_other_rules_is_named(capsys):
    table = evaluate("pole", env_names=POLE)
    warning = f"{POLE} are not comparable: the runs' tests differ in --max_episode_steps, --solved"
    assert warning in capsys.readouterr().err
    assert warning in tables(table)["notes"]
    as_first_written(table)
    assert warning in tables("runs/pole_1", "runs/pole_2")["notes"]


def test_another_id_is_played_alike_by_all():
    assert "comparable" not in tables(evaluate("pole", env_names="OtherPole-v0"))["notes"]


def test_level_files_are_compared_by_content():
    for folder, row in {"near": ">G.", "same": ">G.", "far": ">.G"}.items():
        Path(folder).mkdir()
        Path(folder, "01.txt").write_text(f"#####\n#{row}#\n#####")
    evaluate("a", levels="near"), evaluate("b", levels="same")
    assert tables("runs/a_1", "runs/b_1")["notes"] == ""
    table = evaluate("b", levels="far")
    notes = tables("runs/a_1", "runs/b_1")["notes"]
    assert "differ in their levels" in notes and "b_1 was evaluated on unlike tests" in notes
    as_first_written(table)
    assert "differ in --levels" in tables("runs/a_1", "runs/b_1")["notes"]


def test_an_edited_level_file_makes_another_protocol():
    Path("room.txt").write_text("#####\n#>G.#\n#####")
    options = EvalSettings(levels="room.txt", num_episodes=2)
    recorded = load_record(evaluate("b", levels="room.txt"))["protocol"]
    assert recorded == protocol_of(options)
    Path("room.txt").write_text("#####\n#>.G#\n#####")
    assert recorded != protocol_of(options)


def test_only_the_flags_that_a_test_follows_must_agree():
    worst = {"cvar": True, "cvar_num_episodes": 1}
    evaluate("a"), evaluate("b", cvar_num_levels=2, **worst)
    assert "differ" not in tables("runs/a_1", "runs/b_1")["notes"]
    evaluate("a", cvar_num_levels=3, num_episodes=3, **worst)
    notes = tables("runs/a_1", "runs/b_1")["notes"]
    assert "differ in --cvar_num_levels" in notes and "differ in --num_episodes" in notes


@pytest.mark.parametrize("is_old", [False, True])
def test_unlike_runs_in_one_table_are_kept_apart(capsys, is_old):
    Path("runs/b_1").rename("runs/a_3")
    table = evaluate("a")
    assert "pool runs that differ in" in capsys.readouterr().err
    as_first_written(table) if is_old else shutil.rmtree("runs")
    assert seeds(tables(table)) == {"a dr": 2, "a plr": 1}


def test_an_unfinished_run_is_named(capsys):
    edit("runs/a_2/meta.json", lambda meta: meta.update(successful=False))
    table = evaluate("a")
    assert "a_2 has not finished" in capsys.readouterr().err
    for sources in ([table], ["runs/a_1", "runs/a_2"]):
        assert "unfinished runs: a_2." in tables(*sources)["notes"]


def test_a_copy_counts_once(capsys):
    shutil.copytree("runs/a_1", "runs/a_3")
    table = evaluate("a")
    assert "a_3 has the weights of a_1" in capsys.readouterr().err
    for sources in ([table], Path("runs").glob("a_*")):
        found = tables(*sources)
        assert list(seeds(found).values()) == [2] and "is a copy of" in found["notes"]


def test_a_moved_run_keeps_its_results():
    evaluate("a")
    before = tables("runs/a_2")["summary"]
    Path("runs/a_2").rename("renamed")
    found = tables("renamed")
    assert (found["summary"], found["notes"]) == (before, "")


def test_a_replaced_checkpoint_loses_its_results():
    evaluate("a")
    shutil.copy("runs/a_1/model.tar", "runs/a_2/model.tar")
    found = tables("runs/a_1", "runs/a_2")
    assert seeds(found) == {"dr": 1} and "a_2, which was replaced" in found["notes"]


def test_a_run_that_trained_on_is_named_until_it_is_evaluated_again():
    evaluate("a_1")
    uedlab.train(log_dir="runs", xpid="a_1", checkpoint=True, num_env_steps=192)
    assert "evaluated at cycle 1, and has trained on" in tables("runs/a_1")["notes"]
    evaluate("a_1")
    assert tables("runs/a_1")["notes"] == ""


def test_an_edited_table_is_read_as_it_now_is():
    write_table(table := evaluate("a"), [[f"solved_rate:{MINI}", 0.25, 0.35]])
    for sources in ([table], ["runs/a_1", "runs/a_2"]):
        found = tables(*sources)
        assert found["summary"][0][2].value == pytest.approx(0.3)
        assert "no longer matches" in found["notes"]


def test_a_table_without_a_record_has_columns_for_runs_outside_the_report():
    write_table("eval_results/a-model-agent.csv", [["test_returns:x", 1, 3, 5, 7]])
    assert tables("runs/a_2")["summary"][0][2].value == 6


def test_other_runs_records_are_no_obstacle():
    evaluate("a")
    edit(evaluate("b").with_suffix(".json"), lambda record: record.update(pad="x" * 2**23))
    assert tables("runs/a_1")["notes"] == ""
    Path("eval_results/b-model-agent.json").write_text("{")
    found = tables("runs/a_1")
    assert seeds(found) == {"dr": 1} and "b-model-agent.json is damaged" in found["notes"]


def test_a_migrated_checkpoint_keeps_the_digest_that_its_records_name():
    run = RunFolder(ROOT / "tests/fixtures/format_4/general")
    assert weights_digest(run, "model") == "eb90fb8b33650a2b"  # as 0.3.0 gave it
