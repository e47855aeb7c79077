"""Mazes against what was recorded from dcd."""

import numpy as np
import pytest
from support import maze, observation, reference

from uedlab import make_domain
from uedlab.compat.ids import copy_id
from uedlab.envs.domains.multigrid.cells import MAZE
from uedlab.envs.domains.multigrid.metrics import level_metrics, shortest_paths
from uedlab.envs.grid.search import fewest_actions
from uedlab.envs.grid.world import FLOOR, GOAL, START

LANE = np.array([0])


def test_episodes():
    for case in reference("multigrid_episodes.json")["episodes"]:
        domain = make_domain(copy_id(case["env_id"]))
        assert domain.task.max_steps == case["max_steps"]
        assert domain.task.opaque != case["see_through_walls"]
        env = domain.make_env(1)
        seen = [env.reset(LANE, maze(*case["level"])[None])]
        for t, action in enumerate(case["actions"]):
            step = env.step(np.array([int(action)]))
            seen.append(step.observations)
            assert step.rewards[0] == pytest.approx(case["rewards"][t], abs=1e-9)
            assert step.terminated[0] == int(case["terminated"][t])
            assert step.truncated[0] == int(case["truncated"][t])
        for ours, image, direction in zip(seen, case["images"], case["directions"], strict=True):
            if image is not None:
                np.testing.assert_equal(ours, observation(image, direction))


def test_designs():
    for case in reference("multigrid_episodes.json")["designs"]:
        env = make_domain(copy_id(case["env_id"])).make_design_env(1)
        env.reset(LANE, env.blank(1, np.random.default_rng(0)))
        steps = [env.step(np.array([action])) for action in case["actions"]]
        assert [step.terminated[0] for step in steps] == [False] * (len(steps) - 1) + [True]
        level, expected = (np.minimum(x, START) for x in (env.designed()[0], maze(*case["level"])))
        metrics, wanted = level_metrics(env.designed()), case["metrics"]
        assert metrics["num_blocks"] == wanted["wall_count"]
        if case["agent_placed_at_random"]:
            assert (level == START).sum() == 1
            level[level == START] = expected[expected == START] = FLOOR
        else:
            assert metrics["shortest_path_length"] == wanted["shortest_path"]
            assert metrics["passable_ratio"] == wanted["passable"]
            midway = np.array([[".#GL>v<^".index(cell) for cell in row] for row in case["midway"]])
            image = steps[case["midway_step"] - 1].observations["image"]
            np.testing.assert_equal(image[..., :2], MAZE.images(midway[None])[..., :2])
        np.testing.assert_equal(level, expected)


def test_statistics():
    count, rng = 2000, np.random.default_rng(0)
    for case in reference("multigrid_episodes.json")["statistics"]:
        direct = case["generator"] != "uniform_teacher"
        domain = make_domain(copy_id(case["env_id"]), {"use_reset_random_dr": direct})
        levels = parents = domain.generate(count, rng)
        if case["generator"].startswith("mutate"):
            levels = domain.mutate(parents, int(case["generator"].partition("_")[2]), rng)
        metrics = level_metrics(levels)
        ours = {
            "wall_count": metrics["num_blocks"],
            "passable": metrics["passable_ratio"],
            "shortest_path": metrics["shortest_path_length"],
            "shortest_path_if_passable": metrics["shortest_path_length"][metrics["passable_ratio"]],
            "start_moved": ((levels >= START) != (parents >= START)).any(axis=(1, 2)),
            "goal_moved": ((levels == GOAL) != (parents == GOAL)).any(axis=(1, 2)),
        }
        for name in ours.keys() & case.keys():
            mean, deviation = case[name]
            tolerance = 4 * deviation * (1 / case["samples"] + 1 / count) ** 0.5 + 0.005
            assert abs(ours[name].mean() - mean) <= tolerance, (case["env_id"], name)


def test_fixed_layouts():
    for env_id, case in reference("mazes.json").items():
        domain, expected = make_domain(env_id), maze(*case["level"])
        levels = domain.generate(300, np.random.default_rng(0))
        assert (domain.task.max_steps, domain.task.opaque) == (case["max_steps"], False)
        assert any(np.array_equal(level, expected) for level in levels)
        goals = {(x, y) for _, y, x in np.argwhere(levels == GOAL)}
        assert goals == set(map(tuple, case.get("goal_candidates", goals)))
        assert shortest_paths(expected[None]) == case["shortest_path"]
        assert fewest_actions(expected, MAZE.effects) == case["fewest_actions"]
