"""The report's sections on where episodes started, and on a scout's path."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, assert_same, tiny

import uedlab
from uedlab.reports import command
from uedlab.runs.folder import RunFolder
from uedlab.runs.scout_path import read_scout_path

FIXTURES = ROOT / "tests/fixtures"
SHORT = {"num_env_steps": 96 * 3}


@pytest.fixture(autouse=True)
def _figures_are_not_rendered(monkeypatch, request):
    if "pictured" not in request.node.name:  # it takes seconds
        monkeypatch.setattr(command, "_rendered", lambda plot, kind: b"")


def table(name):
    return list(csv.DictReader(Path("report", name).read_text().splitlines()))


def test_starts_and_a_path_beside_the_students_episode_are_pictured():
    run = uedlab.train(**tiny("auto", **SHORT))
    page = uedlab.report(run, resamples=100).read_text()
    assert 'id="starts"' in page and Path("report/scout_path.png").exists()
    for kind in ("fresh", "replayed", "edited", "scouted"):
        column = f"started:{kind}"
        shares = [float(row["mean"]) for row in table("starts.csv") if row["curve"] == column]
        assert shares == pytest.approx([row[column] for row in run.history])

    example = read_scout_path(RunFolder(run.path))
    assert (example.scout.pictures[0] == example.student.pictures[0]).all()
    domain = uedlab.make_domain(run.settings["env_name"], run.settings)
    for row, attempt in zip(table("scout_path.csv"), (example.scout, example.student), strict=True):
        env = domain.make_env(1)
        env.reset(np.arange(1), domain.from_text(example.level)[None])
        steps = [env.step(np.array([action], int)) for action in attempt.actions]
        assert steps[-1].done[0] and len(steps) == int(row["Steps"]) == max(attempt.pictures)
        assert float(row["Return"]) == steps[-1].rewards[0]
        assert row["Result"] == ("won" if steps[-1].terminated[0] else "lost")
    assert example.scout.won


def test_a_level_that_cannot_be_drawn_gets_words_and_numbers(monkeypatch):
    domain = type(uedlab.make_domain(tiny()["env_name"]))
    has = domain.has
    monkeypatch.setattr(domain, "has", lambda self, part: part != "picture" and has(self, part))
    run = uedlab.train(**tiny("auto", **SHORT))
    uedlab.report(run, resamples=100)
    scout, student = table("scout_path.csv")
    assert (scout["Result"], student["Player"]) == ("won", "student after 3 cycles")
    assert scout["Level"] == student["Level"] and scout["Level"].startswith("#")
    assert not Path("report/scout_path.png").exists()


def test_a_drawing_that_fails_does_not_cost_the_run(monkeypatch, capsys):
    monkeypatch.setattr("uedlab.training.scout_path.evenly_spaced", lambda *_: 1 / 0)
    run = RunFolder(uedlab.train(**tiny("auto", **SHORT)).path)
    assert run.read_meta()["successful"] and not run.scout_path.exists()
    assert "the scout's path is left out" in capsys.readouterr().err


def test_keeping_a_path_changes_nothing_of_a_resumed_run():
    flags = tiny("auto", lr_decay_fraction=0, checkpoint=True)
    whole = uedlab.train(**flags | SHORT, xpid="whole")
    uedlab.train(**flags | {"num_env_steps": 96}, xpid="parts")
    parts = uedlab.train(**flags | SHORT, xpid="parts")
    assert_same(whole, parts)
    assert (
        RunFolder(whole.path).scout_path.read_text() == RunFolder(parts.path).scout_path.read_text()
    )


def test_runs_from_before_the_scout_get_their_report_alone_and_beside_a_newer_one():
    old = shutil.copytree(FIXTURES / "format_4/auto", "logs/old")
    page = uedlab.report(old, resamples=100).read_text()
    assert 'id="learning"' in page and 'id="starts"' not in page and 'id="scout_path"' not in page
    shutil.copytree(FIXTURES / "format_4/general", "logs/dr")
    shutil.copytree(FIXTURES / "format_5/scout", "logs/new")
    uedlab.report("logs/dr", "logs/new", resamples=100)
    assert [*{row["setting"] for row in table("starts.csv")}] == ["auto"]


def test_the_first_format_of_a_scouts_path_opens():
    example = read_scout_path(RunFolder(FIXTURES / "format_1/scout_path"))
    assert (example.cycles, example.scout.actions[:4], example.student.won) == (
        156,
        [2, 2, 1, 2],
        True,
    )
    assert [*example.scout.pictures] == [0, 3, 6, 9, 12, 16]
    assert example.scout.pictures[0].shape == (121, 121, 3)


@pytest.mark.parametrize(
    ("text", "cause"), [("[]", "is damaged"), ('{"format_version": 99}', "Upgrade uedlab")]
)
def test_a_path_that_cannot_be_read_is_left_out_with_a_note(text, cause):
    run = RunFolder(shutil.copytree(FIXTURES / "format_5/scout", Path("logs/run")))
    run.scout_path.write_text(text)
    page = uedlab.report(run.path, resamples=100).read_text()
    assert cause in page and 'id="scout_path"' not in page
