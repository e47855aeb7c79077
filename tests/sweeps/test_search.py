"""A sweep's `search`."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import MINI, ROOT, TINY

import uedlab
from uedlab.runs.folder import RunFolder
from uedlab.sampling.ranges import Bounds
from uedlab.sweeps.jobs import Job
from uedlab.sweeps.scores import Score
from uedlab.sweeps.search import _rounded, _Study, _Trial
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


def sweep(search, **flags):
    content = {"base": BASE, "grid": {"method": ["dr", "online_plr"]}, "search": search}
    content["eval"] = {"env_names": TEST, "num_episodes": 2}
    Path("sweep.yaml").write_text(yaml.safe_dump(content))
    return uedlab.sweep("sweep.yaml", log_dir="logs", **flags)


def test_a_search_is_fair_resumes_and_keeps_the_tests_for_the_winners(
    started, capsys, blank_figures
):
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
    assert "earlier runs of preset" not in capsys.readouterr().err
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


def test_equal_solve_rates_are_ranked_by_return_and_no_rate_ranks_as_0():
    worst_first = [Score(0, -1e6), Score(None, 20), Score(0, 450), Score(0.001, -5), Score(1, -9)]
    assert (np.diff([score.rank for score in worst_first]) > 0).all()


@pytest.mark.parametrize(
    ("returns", "sentence", "chosen"),
    [
        ([1, 2, 2], "2 of 3 finished trials of dr tie, with a solve rate of 0.5", 1),
        ([2, 2 + 1e-9], "The best of 2 finished trials of dr has a solve rate of 0.5", 1),
        ([2], "The only finished trial of dr has a solve rate of 0.5", 0),
    ],
)
def test_a_search_says_what_its_record_shows(returns, sentence, chosen, capsys):
    trials = [_Trial(None, {"lr": lr}, score=Score(0.5, mean)) for lr, mean in enumerate(returns)]
    trials.append(_Trial(None, {"lr": 9}, was_stopped=True))
    record = _Study({}, {"method": "dr"}, {}, None, trials).conclude()
    assert sentence in capsys.readouterr().err
    assert record["chosen"] == {"lr": chosen}
    entry = record["trials"][chosen]
    assert (entry["solve_rate"], entry["mean_return"]) == (0.5, max(returns))


def test_the_return_chooses_where_no_trial_reaches_the_threshold(started, capsys):
    base = {"env_name": "CartPole-v1", "num_envs": 4, "num_steps": 16, "num_env_steps": 128}
    search = {"trials": 3, "stop_early": False, "lr": [1e-5, 0.01, 0.3]}
    search["validation"] = {"num_episodes": 4}
    content = {"base": base, "search": search, "eval": {"num_episodes": 1}}
    Path("sweep.yaml").write_text(yaml.safe_dump(content))
    [final] = uedlab.sweep("sweep.yaml", log_dir="logs")
    returns = {job.flags["lr"]: job.means()["test_returns:CartPole-v1"] for job in started[:-1]}
    record = RunFolder(final).read_tuning()
    assert record["best"] == returns[record["chosen"]["lr"]] == max(returns.values())
    assert min(returns.values()) < record["best"] and record["trials"][0]["measure"] == "return"
    assert "has a solve rate of 0 and a mean return of" in capsys.readouterr().err


@pytest.mark.parametrize("ends", [(0.999, 0.9999), (0.9, 0.999), (1000.0, 1001.0), (-1.0, 1.0)])
def test_rounding_leaves_many_values_between_the_bounds(ends):
    values = {_rounded(value, Bounds(*ends)) for value in np.linspace(*ends, 1000)}
    assert len(values) > 90 and (min(values), max(values)) == ends


def test_a_trial_that_is_killed_at_its_pause_is_judged_where_it_paused():
    flags = BASE | {"method": "dr", "log_dir": "logs", "xpid": "trial"}
    job = Job(flags, {"env_names": MINI, "num_episodes": 2}, [], str(Path.cwd()), until=1 / 3)
    job.carry_out()
    early = job.means_at_pause()
    shutil.rmtree(job.folder.evaluations)
    job.carry_out()
    assert uedlab.load_policy(job.folder.path).counters.cycles == 2
    replace(job, until=1).carry_out()
    assert job.is_done() and job.means_at_pause() == early != {}


PENDULUM = {"env_name": "Pendulum-v1", "max_episode_steps": 4, "num_envs": 4, "num_steps": 4}
TRAINED = PENDULUM | {"level_ranges": {"g": [5.0, 15.0]}}
HELD_OUT = {"level_ranges": {"g": [15.0, 20.0]}}
LOWER = {"level_ranges": {"g": [1.0, 5.0]}}
TUNED_RANGES = {"level_ranges": ["{g: [5.0, 6.0]}", "{g: [5.0, 15.0]}"]}


def rehearse(base, tuned, validation, tests):
    search = {"lr": [1e-4, 1e-2], **tuned, "validation": validation}
    Path("sweep.yaml").write_text(yaml.safe_dump({"base": base, "search": search, "eval": tests}))
    return uedlab.sweep("sweep.yaml", log_dir="logs", dry_run=True)


@pytest.fixture
def copies():
    maze = uedlab.make_domain(TEST)
    for name in ("mine.txt", "copy.txt"):
        Path(name).write_text(maze.to_text(maze.generate(1, np.random.default_rng(0))[0]))


@pytest.mark.parametrize(
    ("base", "validation", "tests"),
    [
        (BASE, {"levels": "copy.txt"}, {"levels": "mine.txt"}),
        (BASE, {"levels": "copy.txt"}, {"env_names": TEST}),
        (BASE, {"env_names": TEST}, {"levels": "mine.txt"}),
        (BASE, {"env_names": "MiniGrid-FourRooms-v0"}, {"env_names": "MultiGrid-FourRooms-v0"}),
        (TRAINED, {"seed": 1}, {}),
        (TRAINED, HELD_OUT, HELD_OUT),
        (TRAINED, {"level_ranges": {"g": [14.0, 16.0]}}, HELD_OUT),
        (TRAINED, {"env_kwargs": {"g": 17.0}}, HELD_OUT),
    ],
)
def test_a_tests_levels_are_refused_under_any_name(copies, base, validation, tests):
    with pytest.raises(UserError, match="would tune on"):
        rehearse(base, {}, validation, tests)


@pytest.mark.parametrize(
    ("tuned", "validation", "block"),
    [
        ({"solved_return": [-50.0, -5.0]}, {}, "validation"),
        (TUNED_RANGES, {}, "validation"),
        (TUNED_RANGES, LOWER, "eval"),
    ],
)
def test_a_flag_that_changes_the_task_is_not_tuned(tuned, validation, block):
    with pytest.raises(UserError, match=f"changes the task that `{block}` plays"):
        rehearse(PENDULUM, tuned, validation, {})


@pytest.mark.parametrize(
    ("base", "tuned", "validation"),
    [(TRAINED, {}, {}), (TRAINED, {}, LOWER), (PENDULUM, TUNED_RANGES, LOWER)],
)
def test_a_search_on_fixed_levels_apart_from_the_tests_is_taken(capsys, base, tuned, validation):
    assert rehearse(base, tuned, validation, HELD_OUT) == []
    assert "20 trials for each of 1 setting" in capsys.readouterr().out
    assert not Path("logs").exists()
