from contextlib import closing

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close, reference

import uedlab
from uedlab.envs.domains.bipedalwalker import terrain as laying
from uedlab.envs.domains.bipedalwalker.ids import DEFAULTS, FULL, TASKS
from uedlab.envs.domains.bipedalwalker.simulator import Course, WalkerSimulator
from uedlab.envs.domains.bipedalwalker.terrain import (
    START_HEIGHT,
    STEP,
    Terrain,
    make_terrain,
    scan,
    segments_of,
)

FULL_ID, EASY_ID = "BipedalWalker-Adversarial-v0", "BipedalWalker-Adversarial-Easy-v0"
FLAT = (0, 0, 0, 0, 0, 0, 0, 1)


def recorded(section):
    return reference("box2d_cases.json")["bipedalwalker"][section]


class Recorded:
    """Hands out dcd's draws. We do not make those that can have only one result."""

    def __init__(self, draws):
        self.draws = list(draws)

    def integers(self, low, high):
        return self.draws.pop(0)

    def uniform(self, low, high):
        return self.draws.pop(0)


@pytest.fixture
def uncompiled(monkeypatch):
    """The terrain's functions in plain Python, so that they take recorded draws."""
    for name, function in vars(laying).items():
        if hasattr(function, "py_func"):
            monkeypatch.setattr(laying, name, function.py_func)


def skipping(section, *places):
    def lay(points, boxes, values, rng, *rest):
        for place in places:
            del rng.draws[place]
        return section(points, boxes, values, rng, *rest)

    return lay


@pytest.mark.usefixtures("uncompiled")
def test_terrain_matches_dcd_draw_for_draw(monkeypatch):
    monkeypatch.setattr(laying, "_stump", skipping(laying._stump, 2, 0))  # the lift and the width
    monkeypatch.setattr(laying, "_stairs", skipping(laying._stairs, 2))  # the width
    for case in recorded("terrain_exact"):
        terrain = make_terrain(case["params"], Recorded(case["draws"]))
        xs = [case["x_shifted"].get(str(index), index * STEP) for index in range(200)]
        close(terrain.points, np.transpose([xs, case["y"]]), atol=2e-5)
        close(terrain.boxes, case["boxes"], atol=2e-5)


def test_terrain_matches_dcd_in_distribution():
    rng, count = np.random.default_rng(0), 150

    def measures(terrain):
        y, boxes = np.array(terrain.points)[:, 1], np.reshape(terrain.boxes, (-1, 4))
        widths, heights = (boxes[:, 2:] - boxes[:, :2]).sum(axis=0)
        return {
            **{"y_mean": y.mean(), "y_sd": y.std(), "y_min": y.min(), "y_max": y.max()},
            **{"y_last": y[-1], "abs_dy_mean": np.abs(np.diff(y)).mean(), "box_count": len(boxes)},
            **{"box_height_sum": heights, "box_width_sum": widths},
        }

    for case in recorded("terrain_stats"):
        ours = [measures(make_terrain(case["params"], rng)) for _ in range(count)]
        for name, (mean, deviation) in case["stats"].items():
            allowed = 4 * deviation * (1 / case["n"] + 1 / count) ** 0.5 + 1e-3
            assert abs(np.mean([one[name] for one in ours]) - mean) <= allowed, name


def test_episodes_match_dcd():
    for case in recorded("episodes"):

        class Pushed(Course):
            def _generate_clouds(self, push=case["push"]):
                self.np_random = Recorded([push])

        course = Pushed()
        course.parameters = FLAT
        close(course.reset(seed=0)[0], case["reset_obs"], atol=2e-5)
        for count, action in enumerate(case["actions"], 1):
            state, reward, terminated, *_ = course.step(np.array(action))
            close(reward, case["reward"][count - 1], atol=2e-5)
            close([*course.hull.position, course.hull.angle], case["hull"][count - 1], atol=2e-5)
            if str(count) in case["obs"]:
                close(state, case["obs"][str(count)], atol=2e-5)
        assert terminated == case["terminated"]


@pytest.mark.parametrize("env_id", ["BipedalWalker-v3", "BipedalWalkerHardcore-v3"])
def test_the_stock_ids_are_gymnasiums(env_id):
    """This also guards the private methods of Gymnasium's walker that we override."""
    theirs, ours, rng = (
        gymnasium.make(env_id),
        WalkerSimulator(TASKS[env_id]),
        np.random.default_rng(0),
    )
    close(ours.reset(np.array([7.0]))["state"], theirs.reset(seed=7)[0])
    for action in rng.uniform(-1.2, 1.2, (150, 4)):
        seen, reward, terminated, _ = ours.step(action)
        expected = theirs.step(action)
        close([*seen["state"], reward, terminated], [*expected[0], *expected[1:3]])
        if terminated:
            break


def test_a_seed_gives_the_first_releases_terrain():
    terrain = make_terrain((3, 1, 4, 1, 2, 1, 2, 6), np.random.default_rng(7))
    assert terrain.points[-1] == (92.86666666666667, 0.4597906559579623)
    assert (len(terrain.boxes), terrain.boxes[-1][3]) == (30, 0.4597906559579623)


@pytest.mark.usefixtures("uncompiled")
def test_each_kind_of_section_by_hand():
    def second_section(parameters, *draws):
        class Then(Recorded):
            def integers(self, low, high):
                return self.draws.pop(0) if self.draws else low

            uniform = integers

        terrain = make_terrain(parameters, Then([5, 1, *draws]))
        return (np.array(terrain.points[20:]) - [20 * STEP, START_HEIGHT]) / STEP, (
            np.array(terrain.boxes) - [20 * STEP, START_HEIGHT] * 2
        ) / STEP

    _, boxes = second_section((0, 0, 0, 3, 1, 0, 0, 1), 2)
    close(boxes[0], [0, 0, 1, 2])
    points, boxes = second_section((0, 1, 2, 0, 0, 0, 0, 1), 1.5)
    close(points[:5], [(0, 0), (1, -4), (2, -4), (3, -4), (3.5, 0)])
    close(boxes[:2], [(0, -4, 1, 0), (2.5, -4, 3.5, 0)])
    for sign, heights in ((1, [0] * 5 + [2] * 4), (0, [0] + [-2] * 4 + [-4] * 4)):
        points, boxes = second_section((0, 0, 0, 0, 0, 2, 2, 3), 2, sign, 2)
        close(points[:9, 1], heights)
        close(boxes[1], [4, 0, 8, 2] if sign else [4, -4, 8, -2])


def test_a_ray_stops_at_the_nearest_surface():
    terrain = Terrain([(0, 0), (3, 0), (3.1, -2), (9, -2)], [(1, 0, 2, 3)])
    fractions = np.zeros(10, np.float32)
    scan(segments_of(terrain), 0.0, 2.0, fractions)
    angles = 0.15 * np.arange(10)
    to_stump = 1 / np.sin(angles).clip(min=1e-9)
    close(fractions * 160 / 30, np.minimum(2 / np.cos(angles), to_stump))


@given(st.tuples(*(st.floats(*bounds) for bounds in FULL)), st.integers(0, 2**32 - 1))
def test_every_level_can_be_built_and_replays_exactly(parameters, seed):
    level = np.array([*parameters, seed], float)
    with closing(WalkerSimulator(TASKS[FULL_ID])) as simulator:
        plays = [
            [
                simulator.reset(level)["state"],
                *(simulator.step(np.ones(4))[0]["state"] for _ in range(9)),
            ]
            for _ in range(2)
        ]
    assert np.array_equal(*plays)


def test_edits_move_one_parameter_within_the_full_range():
    domain, rng = uedlab.make_domain(EASY_ID), np.random.default_rng(0)
    parents = domain.generate(300, rng)
    close(parents[0, 1:8], [0, 0.8, 0, 0.4, 0, 0.4, 1])
    children = domain.mutate(parents, 1, rng)
    moves = np.abs(children - parents)
    assert (moves[:, -1] > 0).all() and ((moves[:, :-1] > 1e-8).sum(axis=1) <= 1).all()
    close(moves[:, 1:-1].max(axis=0), [0.4, 0.4, 0.2, 0.2, 0.2, 0.2, 1])
    assert 0.5 < moves[:, 0].max() <= 0.6
    gaps = domain.mutate(parents, 60, rng)[:, 2]
    assert gaps.max() > 2 and not ((gaps > 0.79) & (gaps < 0.8)).any()


@pytest.mark.parametrize(("env_id", "size"), [(FULL_ID, 8), ("BipedalWalker-POET-v0", 5)])
def test_a_teacher_sets_each_parameter_and_always_starts_from_the_defaults(env_id, size):
    editor, rng = uedlab.make_domain(env_id).make_design_env(1), np.random.default_rng(0)
    for _ in range(2):
        close(editor.reset(np.arange(1), editor.blank(1, rng))["parameters"][0], DEFAULTS[:size])
        ends = [editor.step(np.arctanh([[0.5]])).terminated[0] for _ in range(size)]
        assert ends == [False] * (size - 1) + [True]
        close(editor.designed()[0, :-1], [7.5, 7.5, 7.5, 3.75, 3.75, 3.75, 3.75, 7][:size])


def test_metrics_sort_pairs_and_round_stairs_half_to_even():
    metrics = uedlab.make_domain(FULL_ID).metrics(np.array([[1, 3, 2, 0, 1, 5, 4, 2.5, 0]]))
    assert [value[0] for value in metrics.values()] == [1, 2, 3, 0, 1, 4, 5, 2]
    assert list(metrics)[-1] == "track_stair_steps"
