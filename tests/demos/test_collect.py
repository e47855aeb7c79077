import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import MINI, ROOT, balance, contents, tiny, words

import uedlab
from uedlab.demos.store import Store
from uedlab.envs.domains.multigrid.cells import to_text
from uedlab.training.stored_levels import RunFolder, stored_levels
from uedlab.util.errors import SimulatorFailed

CART = {"env_name": "CartPole-v1", "num_workers": 1}


def test_an_episode_is_what_gymnasium_gives():
    [episode] = uedlab.collect("random", **CART, episodes=1, out="d", frames=True)
    env = gymnasium.make("CartPole-v1")
    seen = [env.reset(seed=episode.seed)[0]]
    for t, action in enumerate(episode.actions):
        observation, *outcome, _ = env.step(action)
        seen.append(observation)
        assert outcome == [episode.rewards[t], episode.terminations[t], episode.truncations[t]]
    assert episode.terminations[-1]
    np.testing.assert_array_equal(episode.observations["observation"], seen, strict=True)
    assert episode.frames.shape == (len(episode) + 1, 400, 600, 3)


def test_the_maze_oracle_takes_the_fewest_actions():
    domain = uedlab.make_domain(MINI)
    flags = {"env_name": MINI, "solvable_only": True, "num_workers": 1}
    for episode in uedlab.collect("oracle", **flags, episodes=30, out="d"):
        assert (episode.total_reward, len(episode)) == domain.best_episode(episode.level)


def test_a_seed_gives_its_level_in_the_gymnasium_view():
    [episode] = uedlab.collect("random", env_name=MINI, episodes=1, out="d")
    _, info = gymnasium.make(f"uedlab/{MINI}").reset(seed=episode.seed)
    assert info["level"] == to_text(episode.level)


def test_results_follow_the_seed_and_not_the_workers_or_a_pause():
    run = uedlab.train(**tiny(num_threads=2), log_dir="logs")  # workers fork after threads ran
    flags = {"threshold": 0.01, "greedy": False, "episodes": 6, "max_attempts": 300}
    cores = os.sched_getaffinity(0)
    one = contents(uedlab.collect(run, **flags, out="a", num_workers=1, pin_cpus=True))
    assert os.sched_getaffinity(0) == cores
    assert contents(uedlab.collect(run, **flags, out="b", num_workers=3)) == one
    uedlab.collect(run, **flags | {"episodes": 2}, out="c", num_workers=2)
    assert contents(uedlab.collect(run, **flags, out="c", num_workers=1)) == one
    assert contents(uedlab.collect(run, **flags, out="d", num_workers=1, seed=2)) != one
    assert Store(Path("a")).attempts > 6
    assert Store(Path("a")).returns.min() >= 0.01


def test_a_run_acts_greedily_with_fresh_memory():
    policy = uedlab.load_policy(uedlab.train(**tiny(lr=0.05), log_dir="logs"))
    for episode in uedlab.collect("logs/latest", episodes=3, out="d", num_workers=1):
        policy.reset()
        for t, action in enumerate(episode.actions):
            seen = {name: rows[t] for name, rows in episode.observations.items()}
            assert policy.act(seen, deterministic=True) == action


def test_it_plays_a_buffer_best_first():
    run = uedlab.train(**tiny("plr"), log_dir="logs")
    _, stored = stored_levels(RunFolder(run.path))
    played = uedlab.collect("oracle", buffer=run, episodes=len(stored) + 1, out="d", num_workers=1)
    assert [one.level.tobytes() for one in played] == [
        one.level.tobytes() for one in [*stored, stored[0]]
    ]


def test_epsilon_overrules_that_share_of_actions():
    episodes = uedlab.collect(lambda _: 0, **CART, epsilon=0.4, episodes=150, out="d")
    assert np.concatenate([one.actions for one in episodes]).mean() == pytest.approx(0.2, abs=0.03)


def test_an_unreachable_threshold_ends_at_the_limit(cli):
    flags = words(CART | {"expert": "random", "episodes": 3, "out": "d"})
    status, _, notices = cli("collect", *flags, "--threshold", 400)
    assert status == 1
    assert "0 of 30 attempts (0.0%)" in notices
    assert "best return was" in notices
    status, _, notices = cli("collect", *flags, "--threshold", 20, "--max_attempts", 4)
    assert status == 1
    assert 0 < len(Store(Path("d"))) < 3
    assert cli("collect", *flags, "--threshold", 20)[0] == 0
    status, _, notices = cli("collect", *flags, "--threshold", 21)
    assert (status, "--threshold 20.0 -> 21.0" in notices) == (2, True)


def test_the_registry_gives_environment_and_threshold():
    assert len([name for name in uedlab.experts if "-v" in name]) == 10
    assert uedlab.experts["dqn-Acrobot-v1"].threshold == -75
    uedlab.register_expert("always_left", "CartPole-v1", lambda _: 0, threshold=11)
    assert uedlab.collect("always_left", episodes=2, out="a", max_attempts=99).returns.min() == 11
    assert uedlab.collect("always_left", episodes=9, out="b", threshold=None).returns.min() < 11
    with pytest.raises(uedlab.UserError, match="Did you mean 'always_left'"):
        uedlab.collect("alwaysleft", out="c")


def test_the_halves_run_apart_and_can_be_replaced():
    def play(env, expert, level, rng):
        print("hello from a worker")
        episode = uedlab.play_episode(env, expert, level, rng)
        episode.rewards *= 2
        return episode

    flags = {"env_name": "CartPole-v1", "num_workers": 2, "episodes": 3, "out": "d"}
    store = uedlab.collect(balance, **flags, play_function=play, stage="play")
    assert not Path("d/index.npy").exists()
    assert Path("d/out.log").read_text().count("hello from a worker") == 3
    seen = []
    uedlab.collect(out="d", stage="collate", collate_function=lambda one: seen.append(len(one)))
    uedlab.collect(out="d", stage="collate")
    assert seen == [3]
    assert np.load("d/index.npy").tolist() == [[1000, 500]] * 3 == store.totals.tolist()


def test_a_workers_error_reaches_the_log():
    with pytest.raises(SimulatorFailed):
        uedlab.collect(lambda _: 1 / 0, env_name="CartPole-v1", out="d", num_workers=2)
    assert "ZeroDivisionError" in Path("d/out.log").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--expert random", "give --env_name"),
        ("--env_name CartPole-v1", "give --expert"),
        ("--expert oracle --env_name CartPole-v1", "has no oracle"),
        ("--expert nowhere/model.zip", "no run or file"),
        ("--expert random --env_name CartPole-v1 --episodes 0", "--episodes"),
        ("--expert random --env_name CartPole-v1 --play_function json:nothing", "has no 'nothing'"),
        ("--stage collate", "not a dataset"),
    ],
)
def test_a_mistake_writes_nothing(cli, flags, cause):
    status, _, notices = cli("collect", "--out", "d", *flags.split())
    assert (status, cause in notices, Path("d").exists()) == (2, True, False)


def test_old_gyms_api_both_ways():
    modern = gymnasium.make("CartPole-v1", max_episode_steps=2, render_mode="rgb_array")
    old = uedlab.ToOldGym(modern)
    old.seed(3)
    first = old.reset()
    assert old.step(0)[2:] == (False, {})
    assert old.step(1)[2:] == (True, {"TimeLimit.truncated": True})
    again = uedlab.FromOldGym(old)
    np.testing.assert_array_equal(again.reset(seed=3)[0], first)
    assert [again.step(action)[2:4] for action in (0, 1)] == [(False, False), (False, True)]
    assert again.render().shape == (400, 600, 3)


def test_the_first_format_still_opens():
    dataset = uedlab.open_dataset(ROOT / "tests/fixtures/format_1/dataset")
    assert dataset.description.environment["env_name"] == MINI
    assert dataset.lengths.tolist() == [len(one) for one in dataset]
    assert [one.terminations[-1] for one in dataset] == [True, True]
    assert dataset[0].frames.shape[0] == len(dataset[0]) + 1


@pytest.mark.slow
def test_twenty_kills_lose_nothing():
    flags = {"expert": "random", "env_name": "CartPole-v1", "threshold": 15, "episodes": 6000}
    line = [sys.executable, "-m", "uedlab", "collect", *words(flags), "--out=d", "--num_workers=2"]
    rng, kept = np.random.default_rng(0), {}
    for _ in range(20):
        process = subprocess.Popen(line)
        while len(list(Path("d/episodes").glob("[0-9]*"))) <= len(kept):
            assert process.poll() is None
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.15))
        process.kill()
        assert process.wait() == -signal.SIGKILL
        now = {file.name: file.read_bytes() for file in Path("d/episodes").glob("[0-9]*")}
        assert kept.items() <= now.items()
        assert len(contents(Store(Path("d")))) == len(now)
        kept = now
    assert subprocess.run(line, check=False).returncode == 0
    assert contents(Store(Path("d"))) == contents(uedlab.collect(**flags, out="e", num_workers=1))


def test_a_flag_that_only_training_follows_warns_and_changes_nothing(capsys):
    flags = {"env_name": MINI, "episodes": 3, "num_workers": 1}
    plain = uedlab.collect("random", **flags, out="plain")
    assert "no effect" not in capsys.readouterr().err
    assert contents(uedlab.collect("random", **flags, out="d", winding_share=1)) == contents(plain)
    assert "--winding_share has no effect outside training" in capsys.readouterr().err
