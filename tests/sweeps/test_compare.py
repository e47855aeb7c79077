"""`uedlab compare`."""

import csv
import math
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import MINI, TINY

import uedlab
from uedlab.envs.adapters.gymnasium_ids.domain import GymnasiumDomain
from uedlab.reports.headline import Headline
from uedlab.reports.wording import number
from uedlab.sweeps.compare import verdict


def table(name):
    return list(csv.DictReader(Path(f"report/{name}.csv").read_text().splitlines()))


def test_compare_needs_a_method_where_the_default_is_dr(cli, monkeypatch):
    monkeypatch.setattr(GymnasiumDomain, "copy_bytes", None)
    assert "its default is DR" in cli("compare", "--env_name=Pendulum-v1")[2]


def test_compare_ends_in_one_report_and_one_sentence_that_agree(started, cli, monkeypatch):
    monkeypatch.setattr("uedlab.sweeps.compare._LEVELS", 50)
    flags = ["--env_name=Pendulum-v1", "--max_episode_steps=5", "--screenshot_interval=0"]
    flags += ["--num_envs=4", "--num_steps=8", "--max_core_minutes=0.001", "--log_dir=logs"]
    status, said, _ = cli("compare", *flags, "--level_ranges={g: [5.0, 15.0]}", "--num_trials=2")
    sentence = said.splitlines()[-1]
    assert status == 0 and sentence in Path("report/index.html").read_text()
    runs = [
        (job.flags["method"], job.flags["seed"], job.flags["max_core_minutes"]) for job in started
    ]
    assert runs == [(method, seed, 0.001) for method in ("auto", "dr") for seed in (1, 2)]
    *seeds, means = table("seeds")
    dots = [float(row[side]) for side in ("auto", "dr") for row in seeds]
    assert dots == [job.means()["cvar:10"] for job in started]
    auto, dr = (number(float(row["10%"])) for row in table("cvar"))
    assert f"in mean return on the worst 10% of levels, auto scored {auto} and DR {dr}," in sentence
    assert number(float(means["auto"])) == auto
    assert "the mean return on each run" in Path("report/index.html").read_text()


def test_the_report_is_of_the_tests_that_were_asked_for_last(started, monkeypatch):
    monkeypatch.setattr("uedlab.reports.figures.Plotter.plots", lambda _: [])
    flags = TINY | {"num_env_steps": 96, "num_trials": 2, "log_dir": "logs", "test_interval": 0}
    Path("a.txt").write_text("####\n#>G#\n####")
    Path("b.txt").write_text("#####\n#>.G#\n#####")
    uedlab.compare(**flags | {"test_levels": "a.txt"})
    sentence = uedlab.compare(**flags | {"test_levels": "b.txt"}).sentence
    assert " on b, " in sentence and [row["Environment"] for row in table("environments")] == ["b"]


@pytest.mark.parametrize(
    ("config", "budget"),
    [
        ({}, "2 core minutes"),
        ({"max_core_minutes": 30}, "30 core minutes"),
        ({"num_env_steps": 960}, "960 steps"),
        ({"max_student_updates": 7}, "7 updates"),
    ],
)
def test_a_dry_run_lists_the_runs_with_their_configs_budget(cli, config, budget):
    flags = {name: value for name, value in TINY.items() if name != "num_env_steps"}
    Path("mine.yaml").write_text(yaml.safe_dump(flags | config))
    status, said, _ = cli("compare", "--config=mine.yaml", "--dry_run", "--log_dir=logs")
    assert (status, said.count(f": {budget}, to do")) == (0, 6)
    assert list(Path().iterdir()) == [Path("mine.yaml")]


def test_a_configs_tests_and_method_count(started):
    started.most = 0
    Path("mine.yaml").write_text(f"env_name: {MINI}\ntest_env_names: {MINI}\ntest_levels: .")
    with pytest.raises(uedlab.UserError, match="give one"):
        uedlab.compare(config="mine.yaml")
    Path("mine.yaml").write_text("method: dr")
    with pytest.raises(uedlab.UserError, match="--method must be another"):
        uedlab.compare(config="mine.yaml")


@pytest.mark.parametrize(("command", "flag"), [("compare", "num_threads"), ("sweep", "xpid")])
def test_the_help_leaves_out_what_is_refused(cli, capsys, command, flag):
    with pytest.raises(SystemExit):
        cli(command, "--help", "all")
    said = capsys.readouterr().out
    assert "  --dry_run " in said and f"  --{flag} " not in said


def runs(rates, returns):
    return [{"solved_rate:a": r, "test_returns:a": x} for r, x in zip(rates, returns, strict=True)]


@pytest.mark.parametrize(
    ("ours", "start"),
    [
        ([0.9, 0.8, 0.85], "The curriculum helped"),
        ([0.1, 0.2, 0.15], "The curriculum did harm"),
        ([0.9, 0.3, 0.6], "3 seeds cannot tell"),
    ],
)
def test_the_sentence_follows_the_interval(ours, start):
    sides = [runs(rates, [0, 0, 0]) for rates in (ours, [0.45, 0.5, 0.55])]
    sentence, (gain, low, _) = verdict("auto", sides)
    assert sentence.startswith(start) and "in mean solve rate on a," in sentence
    if start.endswith("helped"):  # 2.776 times the root of 2 x 0.0025 / 3
        assert (gain, low) == pytest.approx((0.35, 0.2367), abs=1e-4)


def test_the_return_decides_where_the_solve_rates_tie_or_some_run_has_none():
    ours = runs([0, 0, 0], [2400, 2410, 2420])
    theirs = runs([0, 0, 0], [100, 110, 120])
    expected = "helped: in mean return on a, auto scored 2410 and DR 110,"
    assert expected in verdict("auto", [ours, theirs])[0]
    ours[0]["solved_rate:a"] = 1
    del theirs[0]["solved_rate:a"]
    assert expected in verdict("auto", [ours, theirs])[0]


def test_returns_that_all_tie_give_no_interval():
    sentence, gain = verdict("auto", [[{"test_returns:a": -200}] * 3] * 2)
    assert sentence.endswith("in mean return on a, every run scored -200.")
    assert gain == (0, -math.inf, math.inf)


def test_each_seed_is_a_dot_of_its_own():
    scores = {"auto": np.array([1.0, 1, 0.5]), "dr": np.zeros(3)}
    styles = {"auto": {"color": "red"}, "dr": {"color": "blue"}}
    [axes] = Headline("", "mean return on a", [1, 2, 3], scores, []).plot(styles, 9).figure.axes
    dots = np.vstack([marks.get_offsets() for marks in axes.collections[::2]])
    assert dots[:, 0].tolist() == [1, 1, 0.5, 0, 0, 0] and len(np.unique(dots, axis=0)) == 6
    assert axes.get_xlabel() == "Mean return on a"
