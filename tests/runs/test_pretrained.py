from pathlib import Path

import gymnasium
import pytest
from support import tiny, weights

import uedlab
from uedlab.envs.registry import pretrained_runs

NAME = "pretrained:maze"


def test_it_is_small_and_solves_unseen_mazes():
    assert sum(path.stat().st_size for path in pretrained_runs()["maze"].iterdir()) < 10**6
    assert uedlab.load_policy(NAME).settings["preset"] == "maze_best"
    assert uedlab.evaluate(NAME, benchmark="maze12", num_episodes=10).solved_rate > 0.9


def test_eval_writes_a_table_and_a_gif(cli):
    assert cli("eval", "--xpid", NAME, "--num_episodes", 2, "--record_video")[0] == 0
    assert Path("eval_results/pretrained-maze-model-agent.csv").is_file()
    assert Path("videos/pretrained-maze-MultiGrid-Labyrinth-v0.gif").is_file()


def test_it_demonstrates_and_can_be_fine_tuned():
    assert uedlab.collect(NAME, episodes=3, out="d", greedy=False, num_workers=1).returns.min() > 0
    flags = tiny(xpid_finetune=NAME, lr=1e-9, num_env_steps=96)
    del flags["recurrent_hidden_size"]
    tuned, shipped = map(uedlab.load_policy, (uedlab.train(**flags), NAME))
    assert (weights(tuned) - weights(shipped)).abs().max() < 1e-6


def test_mistakes_are_named(cli):
    status, _, notices = cli("eval", "--xpid", "pretrained:maez")
    assert (status, "Did you mean 'pretrained:maze'" in notices) == (2, True)
    status, _, notices = cli("levels", NAME)
    assert (status, "without its levels" in notices) == (2, True)
    assert NAME in cli("list")[1]


def test_a_run_of_that_name_comes_first():
    run = uedlab.train(**tiny(xpid=NAME))
    assert uedlab.load_policy(run).settings["recurrent_hidden_size"] == 8


def test_the_key_maze_student_is_small_and_solves_unseen_levels():
    assert sum(path.stat().st_size for path in pretrained_runs()["keymaze"].iterdir()) < 10**6
    results = uedlab.evaluate("pretrained:keymaze", benchmark="keymaze8", num_episodes=10)
    assert results.solved_rate > 0.8


def test_the_walker_is_small_and_walks_on_box2d():
    assert sum(path.stat().st_size for path in pretrained_runs()["walker"].iterdir()) < 10**6
    flags = {"num_episodes": 3, "num_workers": 1}
    assert uedlab.evaluate("pretrained:walker", "BipedalWalker-v3", **flags).solved_rate == 1


def test_the_minigrid_student_is_small_and_wins_in_minigrids_own_env():
    pytest.importorskip("minigrid")
    assert sum(path.stat().st_size for path in pretrained_runs()["minigrid"].iterdir()) < 10**6
    policy = uedlab.load_policy("pretrained:minigrid")
    env = gymnasium.make("MiniGrid-ObstructedMaze-Full-v1")
    for seed in range(3):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
        assert reward > 0.5
