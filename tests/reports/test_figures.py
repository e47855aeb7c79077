"""The report's curriculum section, and the options that fit its figures for a paper."""

import csv
from pathlib import Path

import numpy as np
import pytest
from support import MINI, ROOT, tiny

import uedlab
from uedlab.reports.command import arranged
from uedlab.reports.reading import smoothed
from uedlab.reports.seeds import Group
from uedlab.reports.settings import ReportSettings
from uedlab.runs.folder import RunFolder
from uedlab.runs.top_levels import read_snapshots


def test_smoothing_is_centred_and_keeps_the_ends():
    assert smoothed(np.array([[0.0, 9, 0, 3, 6]]), 0.4).tolist() == [[0, 3, 4, 3, 6]]


def arrange(**flags):
    return arranged(
        [Group(name, []) for name in ("dr", "plr lr=0.1", "plr")], ReportSettings(**flags)
    )


def test_settings_are_renamed_ordered_and_coloured_by_either_name():
    groups, styles = arrange(
        labels="plr lr=0.1=PLR (p=1),dr=DR", order="PLR (p=1),plr", colors={"DR": "grey"}
    )
    assert [group.label for group in groups] == [*styles] == ["PLR (p=1)", "plr", "DR"]
    assert styles["DR"]["color"] == "grey"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"labels": "dx=DR"}, "--labels: 'dx'. Did you mean 'dr'"),
        ({"labels": "DR,PLR"}, "--labels must look like"),
        ({"labels": "dr=plr"}, "the same label"),
        ({"order": "pl"}, "--order: 'pl'"),
        ({"colors": "dr=gery"}, "'gery' is no colour"),
    ],
)
def test_a_wrong_option_is_named(flags, cause):
    with pytest.raises(uedlab.UserError, match=cause):
        arrange(**flags)


def test_the_page_shows_the_curriculum_and_each_curve_is_a_csv():
    flags = {"test_env_names": MINI, "test_num_episodes": 1}
    run = uedlab.train(**tiny("robust_plr", **flags))
    assert [*read_snapshots(RunFolder(run.path))][1:] in ([4, 10], [6, 10])
    page = uedlab.report(run, labels={"robust_plr": "=<b>"}, x_axis="updates", resamples=100)
    text = page.read_text()
    assert 'id="curriculum"' in text and 'id="top_levels"' in text and "<b>" not in text
    points = list(csv.DictReader(Path("report/curriculum.csv").read_text().splitlines()))
    last = [point for point in points if point["curve"].startswith("Distinct")][-1]
    row = run.history[-1]
    assert (last["setting"], last["x_axis"]) == ("'=<b>", "updates")
    assert float(last["x"]) == row["total_student_grad_updates"] < row["cycles"]
    assert float(last["mean"]) == row["curriculum:distinct_levels"]
    assert Path("report/learning.csv").exists() and Path("report/levels.csv").exists()


def test_a_curve_is_drawn_though_every_episode_ends_between_logged_cycles():
    flags = {"env_name": "MountainCar-v0", "max_episode_steps": 8, "carry_episodes": True}
    sizes = {"num_processes": 2, "num_steps": 4, "num_mini_batch": 1, "num_env_steps": 8 * 60}
    run = uedlab.train(**tiny("dr", **flags, **sizes, log_interval=2, num_workers=1))
    assert [row.get("train_return") for row in run.history[-3:]] == [-8, -8, -8]
    uedlab.report(run, x_axis="steps", resamples=100)
    points = list(csv.DictReader(Path("report/learning.csv").read_text().splitlines()))
    assert len({point["x"] for point in points}) > 25
    assert {point["mean"] for point in points[1:]} == {"-8.0"}


def test_the_first_format_of_top_levels_still_opens():
    snapshots = read_snapshots(RunFolder(ROOT / "tests/fixtures/format_2/online_key_maze"))
    assert [*snapshots] == [1, 2, 4]
    [first] = snapshots[1]
    assert first.text.splitlines()[2] == "#.###.......K##"
    assert (*first[1:4], first.picture.shape) == (0, 1, 1, (240, 240, 3))
