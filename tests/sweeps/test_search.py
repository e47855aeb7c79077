"""A sweep's `search`, and `uedlab compare`."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import yaml
from support import ROOT, TINY

import uedlab
from uedlab.runs.folder import RunFolder
from uedlab.sweeps import running
from uedlab.sweeps.compare import verdict
from uedlab.util.errors import UserError

pytest.importorskip("optuna")
BASE = TINY | {"screenshot_interval": 0, "num_env_steps": 96 * 6}
TEST = "MultiGrid-MiniMaze-v0"
SEARCH = {
    "trials": 4,
    "lr": {"low": 1e-3, "high": 1e-1, "log": True},
    "level_replay_prob": [0.1, 0.2, 0.3],
    "validation": {"num_episodes": 40},
}


@pytest.fixture
def started(monkeypatch):
    """Jobs run in this process. It lists them, and a kill comes once the list is `most` long."""

    class Started(list):
        most = None

    def run(to_do, options, relay):
        for job in to_do:
            if len(jobs) == jobs.most:
                raise KeyboardInterrupt
            jobs.append(job)
            yield job, job.carry_out()

    jobs = Started()
    monkeypatch.setattr(running, "run_locally", run)
    return jobs


def sweep(search, **flags):
    content = {"base": BASE, "grid": {"method": ["dr", "online_plr"]}, "search": search}
    content["eval"] = {"env_names": TEST, "num_episodes": 2}
    Path("sweep.yaml").write_text(yaml.safe_dump(content))
    return uedlab.sweep("sweep.yaml", log_dir="logs", **flags)


def test_a_search_is_fair_resumes_and_keeps_the_tests_for_the_winners(started):
    started.most = 9
    with pytest.raises(KeyboardInterrupt):
        sweep(SEARCH, num_trials=2)
    started.most = None
    finals = sweep(SEARCH, num_trials=2)
    names = [(job.folder.path, job.until) for job in started]
    assert len(set(names)) == len(names) and len(list(Path("logs/trials").glob("*_0"))) == 8
    for job in started:
        is_final = job.folder.path in finals
        assert (job.evaluation["env_names"] == TEST) == is_final == (job.flags["seed"] in (1, 2))
    of_dr, of_plr = (RunFolder(path).read_tuning() for path in finals[::2])
    assert ([*of_dr["chosen"]], [*of_plr["chosen"]]) == (["lr"], ["level_replay_prob", "lr"])
    for path, record in zip(finals[::2], (of_dr, of_plr), strict=True):
        whole = [one for one in record["trials"] if one["end"] == "finished"]
        assert len(record["trials"]) == 4 and record["best"] == max(one["score"] for one in whole)
        assert RunFolder(path).settings()["lr"] == record["chosen"]["lr"]
    assert "stopped" in json.dumps([of_dr, of_plr])
    count = len(started)
    assert sweep(SEARCH, num_trials=2) == finals and len(started) == count
    uedlab.report("logs")
    table = csv.DictReader(Path("report/tuning.csv").read_text().splitlines())
    assert [row["Trials"] for row in table] == ["4", "4"]


def test_trials_that_differ_in_nothing_that_has_an_effect_train_once(started):
    sweep({"trials": 4, "stop_early": False, "use_gae": [True, False], "gae_lambda": [0.5, 0.9]})
    flags = [job.flags for job in started if job.flags["log_dir"].endswith("trials")]
    without = [one["method"] for one in flags if not one["use_gae"]]
    assert sorted(without) == ["dr", "online_plr"]
    assert len(flags) < 8


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lrr": [1, 2]}, "in `search`, unknown setting '--lrr'"),
        ({"lr": [0.1, 0.01]}, "lr needs finite bounds, the lower first"),
        ({"lr": [-1, 1]}, "--lr cannot be"),
        ({"lr": 0.1}, "lr needs .low, high."),
        ({"entropy_coef": {"low": 0, "high": 1, "log": True}}, "entropy_coef: .* above 0"),
        ({"optimizer": ["adam", "moun"]}, "Did you mean 'muon'"),
        ({"trials": 0}, "trials cannot be"),
        ({"seed": [1, 9]}, "cannot tune seed"),
        ({"num_steps": [8, 16]}, "also sets"),
        ({"num_edits": [1, 9]}, "num_edits, which has no effect"),
        ({"validation": {"env_names": TEST}}, f"would tune on {TEST}"),
        ({"validation": {"levels": "nowhere"}}, "nowhere"),
    ],
)
def test_a_wrong_block_is_named_before_any_work(started, changes, cause):
    with pytest.raises(UserError, match=cause):
        sweep(SEARCH | changes)
    assert not started


def test_a_grid_never_trains_two_runs_that_differ_in_a_flag_with_no_effect(capsys):
    grid = {"method": ["dr", "online_plr"], "level_replay_prob": [0.2, 0.6]}
    Path("grid.yaml").write_text(yaml.safe_dump({"base": BASE, "grid": grid}))
    uedlab.sweep("grid.yaml", count=True, log_dir="logs")
    assert capsys.readouterr().out == "3\n"


def test_a_tuning_record_of_version_1_is_read():
    shutil.copy(ROOT / "tests/fixtures/format_1/tuning.json", ".")
    record = RunFolder(Path()).read_tuning()
    assert (len(record["trials"]), record["chosen"], record["best"]) == (2, {"lr": 0.001}, 0.5)


def test_compare_ends_in_one_report_and_one_sentence(started, cli):
    flags = ["--env_name=Pendulum-v1", "--max_episode_steps=5", "--screenshot_interval=0"]
    flags += ["--num_envs=4", "--num_steps=8", "--max_core_minutes=0.001", "--log_dir=logs"]
    assert "its default is DR" in cli("compare", *flags)[2]
    status, said, _ = cli("compare", *flags, "--level_ranges={g: [5.0, 15.0]}", "--num_trials=2")
    sentence = said.splitlines()[-1]
    assert status == 0 and "on the worst 10% of levels, auto scored" in sentence
    assert sentence in Path("report/index.html").read_text()
    runs = [
        (job.flags["method"], job.flags["seed"], job.flags["max_core_minutes"]) for job in started
    ]
    assert runs == [(method, seed, 0.001) for method in ("auto", "dr") for seed in (1, 2)]


@pytest.mark.parametrize(
    ("ours", "start"),
    [
        ([0.9, 0.8, 0.85], "The curriculum helped"),
        ([0.1, 0.2, 0.15], "The curriculum did harm"),
        ([0.9, 0.3, 0.6], "3 seeds cannot tell"),
    ],
)
def test_the_sentence_follows_the_interval(ours, start):
    sides = [
        [{"solved_rate:a": x, "test_returns:a": 0} for x in s] for s in (ours, [0.45, 0.5, 0.55])
    ]
    sentence, (gain, low, _) = verdict("auto", sides)
    assert sentence.startswith(start)
    if start.endswith("helped"):  # 2.776 times the root of 2 x 0.0025 / 3
        assert (gain, low) == pytest.approx((0.35, 0.2367), abs=1e-4)
