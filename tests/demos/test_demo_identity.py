"""Datasets, experts and labels are told apart by what they hold, not by their names."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import MINI, ROOT, TINY, contents, tiny

import uedlab

CART = {"env_name": "CartPole-v1", "num_workers": 1, "max_episode_steps": 20, "out": "d"}


def leaning(bias):
    return lambda observation: int(observation[2] > bias)


def test_a_function_must_have_the_same_code_and_play_the_same():
    uedlab.collect(leaning(0), **CART, episodes=2)
    with pytest.raises(uedlab.UserError, match="--expert has changed"):
        uedlab.collect(lambda seen: int(seen[2] > 0 or seen[0] > 9), **CART, episodes=3)
    with pytest.raises(uedlab.UserError, match="plays episode 0 otherwise"):
        uedlab.collect(leaning(0.1), **CART, episodes=2)
    with pytest.raises(uedlab.UserError, match="--play_function has changed"):
        uedlab.collect(leaning(0), **CART, play_function=lambda *all: uedlab.play_episode(*all))
    whole = uedlab.collect(leaning(0), **CART | {"out": "whole"}, episodes=3)
    assert contents(uedlab.collect(leaning(0), **CART, episodes=3)) == contents(whole)


def test_a_function_with_its_own_randomness_goes_on_with_a_warning(capsys):
    rng = np.random.default_rng(0)
    for episodes in (2, 3):
        assert len(uedlab.collect(lambda _: rng.integers(2), **CART, episodes=episodes)) == episodes
    assert "cannot be checked" in capsys.readouterr().err


def test_an_environment_that_changed_under_its_id_is_noticed(monkeypatch):
    uedlab.collect("random", **CART, episodes=2)
    with pytest.raises(uedlab.UserError, match="--env_kwargs None"):
        uedlab.collect("random", **CART, env_kwargs={"sutton_barto_reward": True})
    monkeypatch.setitem(gymnasium.spec("CartPole-v1").kwargs, "sutton_barto_reward", True)
    with pytest.raises(uedlab.UserError, match="environment has changed"):
        uedlab.collect("random", **CART, episodes=3)


def test_a_run_is_known_by_its_weights():
    flags = {"out": "d", "num_workers": 1}
    short = tiny(num_env_steps=96, log_dir="logs", xpid="a")
    uedlab.collect(uedlab.train(**short), **flags, episodes=1)
    shutil.copytree("logs/a", "moved")
    assert len(uedlab.collect("moved", **flags, episodes=2)) == 2
    clone = {"log_dir": "logs", "xpid": "clone", "epochs": 1}
    uedlab.imitate(expert="a", **TINY, **clone)
    uedlab.train(**short | {"num_env_steps": 192}, checkpoint=True)
    with pytest.raises(uedlab.UserError, match="--expert moved -> a"):
        uedlab.collect("logs/a", **flags, episodes=3)
    with pytest.raises(uedlab.UserError, match="--expert has changed since the run began"):
        uedlab.imitate(**clone | {"epochs": 2}, checkpoint=True)


def test_a_dataset_of_the_first_release_extends():
    old = uedlab.open_dataset(shutil.copytree(ROOT / "tests/fixtures/format_1/dataset", "d"))
    before, flags = contents(old), {**old.environment, "frames": True, "num_workers": 1}
    assert contents(uedlab.collect("oracle", **flags, episodes=3, out="d"))[:2] == before


def test_cloning_resumes_only_on_the_same_episodes():
    flags = {"log_dir": "logs", "xpid": "clone"}
    uedlab.collect("oracle", env_name=MINI, episodes=2, out="d", num_workers=1)
    uedlab.imitate("d", **TINY, **flags, epochs=1)
    shutil.rmtree("d")
    uedlab.collect("random", env_name=MINI, episodes=2, out="d", num_workers=1)
    with pytest.raises(uedlab.UserError, match=r"episodes of .* have changed"):
        uedlab.imitate(**flags, epochs=2, checkpoint=True)


@pytest.mark.parametrize("out", ["a.npz", "folder"])
def test_labels_follow_their_episodes_and_fit_no_others(out):
    Path("mine.csv").write_text("episode,step,value\n1,2,-1\n")
    uedlab.replay(uedlab.collect("random", **CART, episodes=2), labels="mine.csv")
    uedlab.convert("d", out)
    uedlab.replay(back := uedlab.convert(out, "back"), labels="d/feedback-v1.csv")
    assert (back / "feedback-v1.csv").read_text().count("\n1,2,-1") == 2
    other = uedlab.collect("random", **CART | {"out": "e"}, episodes=2, seed=2)
    with pytest.raises(uedlab.UserError, match="labels another dataset"):
        uedlab.replay(other, labels="d/feedback-v1.csv")
    with pytest.raises(uedlab.UserError, match="labels another dataset"):
        uedlab.imitate(other, use_feedback="filter", labels="d/feedback-v1.csv", log_dir="logs")


def test_dagger_resumes_from_another_folder(monkeypatch):
    uedlab.train(**tiny(num_env_steps=96), log_dir="teachers", xpid="a")
    run = uedlab.imitate(expert="teachers/latest", **TINY, log_dir="logs", xpid="b", epochs=1)
    monkeypatch.chdir("logs")
    again = uedlab.imitate(log_dir=run.path.parent, xpid="b", checkpoint=True, epochs=2)
    assert again.counters.student_grad_updates == 2
