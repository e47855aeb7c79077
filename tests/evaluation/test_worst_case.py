import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import MINI, close, tiny

import uedlab
from uedlab.algos.play_levels import Played
from uedlab.envs.domains.multigrid.domain import MazeDomain
from uedlab.envs.grid.world import WALL
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.worst_case import WorstCase, WorstCaseStudy, levels_selected

FEW = ["--cvar", "--cvar_num_levels=20", "--cvar_num_episodes=2"]


def test_levels_are_picked_on_one_pass_and_measured_on_the_other():
    result = WorstCase(np.array([0.5, 0, 1, 0]), np.array([0.3, 0.9, 0.1, 0.5]), (25, 74, 100))
    close(list(result.cvar.values()), [0.9, 0.7, 0.45])
    assert [levels_selected(alpha, 10_000) for alpha in (0.01, 0.07, 0.29)] == [1, 7, 29]


def test_coin_flip_levels_have_a_worst_case_of_one_half(monkeypatch):
    """Each episode succeeds by a coin flip."""

    rng = np.random.default_rng(0)

    def flip(network, env, levels, streams):
        returns = rng.integers(2, size=(len(levels), 1))
        return Played(returns, 0, returns, np.full(returns.shape, np.nan))

    monkeypatch.setattr("uedlab.evaluation.worst_case.play_levels", flip)
    result = uedlab.cvar(uedlab.train(**tiny()))
    assert len(result.measured) == 10_000
    close(result.cvar[1], 0.5, atol=0.05)
    close(result.cvar[100], result.measured.mean())
    assert np.sort(result.ranking)[:100].mean() < 0.15  # what one pass alone would report


def test_the_level_set_is_fixed_whatever_the_run_trained_on():
    runs = [
        uedlab.train(**tiny(**flags)) for flags in ({}, {"use_reset_random_dr": True, "seed": 5})
    ]
    one, other = (WorstCaseStudy(uedlab.load_policy(run), EvalSettings()).levels for run in runs)
    assert one.shape == (10_000, 15, 15) and np.array_equal(one, other)
    assert MazeDomain(MINI, runs[0].settings).solvable(one).all()
    # 60 draws with replacement fill 169 x (1 - (168/169)^60) = 50.7 cells.
    close((one[:, 1:-1, 1:-1] == WALL).sum(axis=(1, 2)).mean(), 50.7, atol=0.2)


def test_eval_writes_rows_rates_and_levels_that_it_reads_back(cli):
    uedlab.train(**tiny(xpid="run"))
    status, said, _ = cli("eval", "--xpid=run", *FEW)
    assert status == 0 and "cvar:N is the mean solved rate" in said
    table = dict(csv.reader(Path("eval_results/run-model-agent.csv").read_text().splitlines()))
    assert list(table) == ["metric", *(f"cvar:{alpha}" for alpha in (5, 10, 20, 50, 100))]
    folder = Path("eval_results/run-model-agent-cvar/run")
    rates = json.loads((folder / "rates.json").read_text())
    close(np.mean(rates["measured"]), float(table["cvar:100"]))
    assert (rates["action_seeds"], len(rates["levels_sha256"])) == ([1, 2], 64)
    assert Image.open(folder / "levels.png").width > 900
    assert len(uedlab.evaluate("logs/dcd/run", levels=folder / "levels", num_episodes=1)) == 16


def test_each_episode_of_each_pass_throws_a_games_dice_anew(monkeypatch):
    throws = []

    def with_new_luck(self, levels, rng):
        throws.extend(rng.random(len(levels)))
        return levels

    monkeypatch.setattr(MazeDomain, "with_new_luck", with_new_luck)
    uedlab.cvar("pretrained:maze", cvar_num_levels=2, cvar_num_episodes=3)
    assert len(set(throws)) == 2 * 2 * 3


def test_an_episode_that_blew_up_ranks_last_though_its_return_is_high(monkeypatch):
    def play(network, env, levels, streams):
        returns = np.array([[-2.0], [-50], [-90], [-60]])
        return Played(returns, 0, returns, np.full(returns.shape, np.nan))

    run = uedlab.train(**tiny(env_name="Pendulum-v1", max_episode_steps=4, num_env_steps=96))
    study = WorstCaseStudy(
        uedlab.load_policy(run), EvalSettings(cvar_num_levels=4, cvar_num_episodes=1)
    )
    monkeypatch.setattr("uedlab.evaluation.worst_case.play_levels", play)
    study.trial.domain.blew_up = lambda _: np.array([True, False, False, False])
    assert study.measure().measured.tolist() == [-90, -50, -90, -60]
    study.trial.domain.blew_up = lambda _: np.ones(4, bool)
    with pytest.raises(uedlab.UserError, match="blew up in every episode"):
        study.measure()


@pytest.mark.slow
def test_dense_rewards_are_judged_by_return():
    run = uedlab.train(**tiny(env_name="BipedalWalker-POET-v0", num_env_steps=96, num_workers=1))
    assert uedlab.cvar(run, cvar_num_levels=2, cvar_num_episodes=1).cvar[50] < -1


@pytest.mark.parametrize(
    ("flag", "message"),
    [("alphas=1", "selects none"), ("alphas=0,x", "percentages"), ("num_levels=1e5", "at most")],
)
def test_mistakes_write_nothing(cli, flag, message):
    uedlab.train(**tiny())
    status, _, notices = cli("eval", *FEW, f"--cvar_{flag}")
    assert (status, message in notices, Path("eval_results").exists()) == (2, True, False)


def test_a_strip_shows_each_archived_student(cli):
    uedlab.train(**tiny(xpid="run", archive_interval=3))
    assert cli("eval", "--strip", f"--env_names={MINI}", "--num_episodes=1")[0] == 0
    strip = Image.open(f"videos/run-{MINI}-strip.gif")
    assert strip.n_frames > 1 and strip.width > 3 * 96
    uedlab.train(**tiny())
    assert "--archive_interval" in cli("eval", "--strip")[2]


@pytest.mark.parametrize("method", ["accel", "learnability", "sfl", "repaired"])
def test_a_buffers_top_levels_are_exported(cli, method):
    run = uedlab.train(**tiny(method, xpid="run"))
    assert cli("levels", "run", "--top=2", "--out=top")[0] == 0
    table = list(csv.DictReader(Path("top/levels.csv").read_text().splitlines()))
    scores = [float(row["score"]) for row in table]
    assert len(scores) == 2 and scores == sorted(scores, reverse=True)
    if method == "accel":
        assert all(len(row["lineage"].split()) == 1 + int(row["depth"]) for row in table)
    assert list(uedlab.evaluate(run, levels="top/levels", num_episodes=1)) == ["1", "2"]
    assert Path("top/levels.png").exists()
    assert "not empty" in cli("levels", run.path, "--out=top")[2]


def test_a_run_without_a_buffer_says_so(cli):
    status, _, notices = cli("levels", uedlab.train(**tiny()).path)
    assert (status, "holds no levels" in notices) == (2, True)
