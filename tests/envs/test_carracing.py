from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import REFERENCE, circle, close, reference

import uedlab
from uedlab.envs.domains.carracing import curves, raster
from uedlab.envs.domains.carracing.design import TrackDesignEnv
from uedlab.envs.domains.carracing.manifest import TRAINING_ID, CarSettings
from uedlab.envs.domains.carracing.race import Car, World
from uedlab.envs.domains.carracing.road import goal_tiles
from uedlab.envs.domains.carracing.simulator import CarSimulator, Rules
from uedlab.envs.domains.carracing.track import (
    centre_line,
    line_from_text,
    make_track,
)

PARKED, FULL_GAS = np.zeros(3), np.array([0, 1.0, 0])


def recorded(section):
    return reference("box2d_cases.json")["carracing"][section]


def level_of(track):
    if isinstance(track, str):
        return line_from_text((REFERENCE / "f1" / f"{track}.csv").read_text())
    return curves.levels_of(np.array([recorded("tracks")[track]["control_points"]]))[0]


def simulator(limit=1000, training=True, **options):
    return closing(CarSimulator(Rules(CarSettings(**options), limit, training)))


def pose(race):
    hull = race.car.hull
    return [*hull.position, hull.angle, *hull.linearVelocity, hull.angularVelocity]


def test_tracks_match_dcd():
    for index, case in enumerate(recorded("tracks")):
        track = make_track(level := level_of(index))
        metrics = curves.curve_metrics(centre_line(level))
        if case["kind"] == "grid_repeated":  # we drop dcd's tiles of no length
            assert len(track.nodes) <= case["tile_count"]
            close(metrics["area"], case["metrics"]["area"])
            continue
        assert (len(track.nodes), track.has_kerb.sum()) == (case["tile_count"], case["kerb_count"])
        close(track.nodes[:: case["stride"]], case["points"], atol=1e-4)
        close([*track.nodes[0], track.angles[0]], case["start"])
        close(
            [metrics[name] for name in case["metrics"]], list(case["metrics"].values()), atol=1e-4
        )
        assert case["kerb_tiles"] in (None, np.flatnonzero(track.has_kerb).tolist())


def started(case):
    goal = case["goal_bin"]
    options = {"sparse_rewards": goal is not None, "num_goal_bins": 24}
    car = simulator(num_action_repeat=8, reward_shaping=case["shaping"], **options).thing
    level = level_of(case["track"])
    if goal is not None:
        level[curves.GOAL] = goal
    return car, car.reset(level)


def test_episodes_match_dcd(monkeypatch):
    monkeypatch.setattr("uedlab.envs.domains.carracing.simulator._GREEN_PENALTY", 0)
    for case in recorded("episodes"):
        car, _ = started(case)
        close(pose(car.race), case["reset_pose"], atol=1e-3)
        assert car.race.contacts.visited == case["reset_tiles"]
        for t, action in enumerate(case["actions"]):
            _, reward, terminated, truncated = car.step(np.array(action))
            if case["end"] == "no_progress" and (terminated or t == len(case["actions"]) - 1):
                break  # dcd's test for it hangs on rounding
            green = 0.05 * case["green"][t] if case["green"] else 0
            close(reward, case["reward"][t] + green, atol=1e-4)
            close(pose(car.race), case["pose"][t], atol=1e-3 if case["name"] == "f1" else 1e-4)
            assert car.race.contacts.visited == case["tiles"][t]
        else:
            ended = case["end"] in ("lap", "out_of_bounds", "goal")
            assert (terminated, truncated) == (ended, case["end"] == "time_limit")
        car.close()


def test_frames_match_dcd():
    episodes = {case["name"]: case for case in recorded("episodes")}
    for frame in recorded("frames"):
        car, seen = started(case := episodes[frame["episode"]])
        for action in case["actions"][: frame["after_steps"]]:
            seen = car.step(np.array(action))[0]
        expected = np.asarray(Image.open(REFERENCE / frame["file"]).convert("RGB"))
        differs = (seen["image"].transpose(1, 2, 0) != expected).any(axis=2)
        differs[84:, :14] = False
        assert differs.sum() <= 5
        car.close()


def test_the_first_frame_by_hand():
    with simulator() as car:
        image = car.reset(circle(400, 2000))["image"].transpose(1, 2, 0)
    # The road is 2 x 40/6 x 16.2 x 96/1000 = 20.7 pixels wide, and the car at (500, 200).
    assert (image[65, :, 1] < 128).sum() in (20, 21)
    assert image[72, 48].tolist() == [204, 0, 0]
    assert image[40, 5].tolist() in ([102, 204, 102], [102, 230, 102])
    assert not image[84:, 14:].any() and image[88:93, :14].any()


def test_observation_options():
    level = circle()
    with simulator() as plain, simulator(grayscale=True, crop_frame=True) as small:
        colour = plain.reset(level)["image"][:, :84, 6:90]
        close(
            small.reset(level)["image"][0], np.tensordot([0.299, 0.587, 0.114], colour, 1), atol=0.5
        )
    with simulator(sparse_rewards=True, num_goal_bins=2) as sparse:
        assert not sparse.reset(level)["image"][:, 84:].any()
    with closing(uedlab.make_domain(TRAINING_ID, {"frame_stack": 4}).make_env(1)) as env:
        first = env.reset(np.arange(1), level[None])["image"]
    assert (first.shape, first.dtype) == ((1, 12, 96, 96), np.uint8)


def drive(car, level, policy):
    car.reset(level)
    rewards = []
    while True:
        _, reward, terminated, truncated = car.step(policy(car.race))
        rewards.append(reward)
        if terminated or truncated:
            return rewards, terminated


def follow(race):
    hull, nodes = race.car.hull, race.track.nodes
    target = nodes[np.linalg.norm(nodes - hull.position, axis=1).argmin() - 6]
    right, _ = hull.GetLocalPoint(target.tolist())
    return np.array([np.clip(right / 5, -1, 1), 0.2 * (hull.linearVelocity.length < 30), 0])


def test_a_lap_terminates_and_pays_1000_less_its_frames():
    with simulator() as car:
        rewards, terminated = drive(car, circle(), follow)
    assert terminated
    close(sum(rewards), 1000 - 0.1 * len(rewards))


def test_a_lap_that_skips_a_tile_goes_on():
    def skipping(race):
        if race.frames == 0:
            race.road._centres[50] = np.inf
        return follow(race)

    with simulator(limit=len_of_lap() + 20) as car:
        assert not drive(car, circle(), skipping)[1]
        assert car.race.contacts.visited == len(car.race.track.nodes) - 1


def len_of_lap():
    with simulator() as car:
        return len(drive(car, circle(), follow)[0])


def test_shaping_stops_a_parked_car_but_only_in_training():
    with simulator(reward_shaping=True) as car:
        rewards, terminated = drive(car, circle(), lambda _: PARKED)
    assert (len(rewards), terminated) == (101, True)
    with simulator(150, training=False, reward_shaping=True) as car:
        rewards, terminated = drive(car, circle(), lambda _: PARKED)
    assert (len(rewards), terminated, rewards[-1]) == (150, False, -0.1)


@pytest.mark.parametrize("bonus", [100, 0])
def test_the_end_bonus_is_paid_at_the_limit(bonus):
    with simulator(5, reward_shaping=True, end_bonus=bonus) as car:
        close(drive(car, circle(), lambda _: PARKED)[0][-1], bonus - 0.1)


def test_leaving_the_field_costs_100():
    with simulator() as car:
        rewards, terminated = drive(car, circle(), lambda _: FULL_GAS / 10)
    assert (rewards[-1], terminated) == (-100, True)


def test_a_sparse_goal_pays_everything_at_once():
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    level = curves.levels_of(150 + 60 * curves.headings(angles)[None])[0]
    level[curves.GOAL] = 1
    with simulator(sparse_rewards=True, num_goal_bins=8) as car:
        rewards, terminated = drive(car, level, follow)
        dense = 1000 * car.race.contacts.visited / 468 - 0.1 * len(rewards)
    assert terminated and not any(rewards[:-1])
    close(rewards[-1], dense)
    assert np.flatnonzero(goal_tiles(48, 1, 4)).tolist() == list(range(25, 37))
    assert np.flatnonzero(goal_tiles(48, 0, 4)).tolist() == [37, 38]


def test_metrics_of_a_square_by_hand():
    metrics = curves.curve_metrics(np.array([(0, 0), (0, 2), (1, 1), (2, 2), (2, 0)], float))
    perimeter = 6 + 2 * 2**0.5
    expected = {"area": 3, "perimeter": perimeter, "convex": 1 / 4, "notches": 2 / 3}
    close([metrics[name] for name in expected], list(expected.values()), rtol=1e-3)
    close(metrics["amplitude"], (perimeter - 8) / perimeter, rtol=1e-3)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=4, max_size=12))
def test_any_cells_make_a_track(cells):
    level = curves.levels_of(curves.cell_points(np.array([cells])))[0]
    with simulator(num_action_repeat=4) as car:
        car.reset(level)
        assert np.isfinite(car.step(FULL_GAS)[1])
    assert np.isfinite(list(curves.curve_metrics(centre_line(level)).values())).all()


def test_an_edit_moves_one_control_point():
    domain, rng = uedlab.make_domain(TRAINING_ID), np.random.default_rng(0)
    parents = domain.generate(20, rng)
    moved = (domain.mutate(parents, 1, rng) != parents).reshape(20, 13, 2).any(axis=2)
    assert (moved[:, :12].sum(axis=1) == 1).all() and not moved[:, 12].any()


def editor_with(**options):
    editor = TrackDesignEnv(1, CarSettings(num_control_points=5, **options))
    return editor, editor.reset(np.arange(1), editor.blank(1, np.random.default_rng(0)))


def test_the_categorical_teacher_masks_used_cells_and_early_skips():
    extras = {"use_skip": True, "choose_start_pos": True, "sparse_rewards": True}
    editor, seen = editor_with(use_categorical_adv=True, num_goal_bins=6, **extras)
    masks = [seen["allowed"][0]]
    for action in (24, 1, 91, 100, 0, 10, 3):
        masks.append((step := editor.step(np.array([action]))).observations["allowed"][0])
    assert np.flatnonzero(~masks[1]).tolist() == [0, 24]
    assert [mask[0] for mask in masks[:6]] == [False] * 4 + [True, False]
    assert np.flatnonzero(masks[6]).tolist() == list(range(6)) and step.terminated[0]
    level = editor.designed()[0]
    close(curves.control_points(level) * 10 / curves.PLAYFIELD, [(4, 3), (1, 1), (1, 10), (10, 10)])
    close(level[-2:], [np.arctan2(1 - 6, 10 - 4) % (2 * np.pi), 3])
    assert make_track(level).start > 0


def test_the_continuous_teacher_rounds_to_cells():
    editor, _ = editor_with(use_skip=True)
    for action in [(0.26, 1, 1, 0), (0, 0, 0, 0), (0.5, 0, 0, 0), (1, 1, 0, 0), (0.7, 0.7, 1, 0)]:
        editor.step(np.array([action]))
    points = curves.control_points(editor.designed()[0]) * 10 / curves.PLAYFIELD
    close(points, [(4, 10), (1, 1), (6, 1), (10, 10)])


def test_the_score_is_drawn_in_fixed_digits():
    images = [np.zeros((96, 96), np.uint8) for _ in range(3)]
    for image, score in zip(images, (12, 13, -12), strict=True):
        raster.draw_score(image, score)
    assert len({image.tobytes() for image in images}) == 3


def test_frames_that_skip_the_green_test_would_pass_it():
    greens = {True: [], False: []}

    def watching(race):
        greens[race.road_in_view].append(raster.mean_green(race.view(show_score=True)))
        return np.array([0.02, 0.1, 0])

    with simulator(400) as car:
        drive(car, circle(), watching)
    assert max(greens[True]) < 183 < max(greens[False])


@pytest.mark.parametrize("grip", ["road", "grass"])
def test_our_tyres_give_the_same_bits_as_gymnasiums(grip):
    from gymnasium.envs.box2d import car_dynamics

    worlds = World((0, 0)), World((0, 0))
    ours, theirs = Car(worlds[0], 0.3, 1, 2), car_dynamics.Car(worlds[1], 0.3, 1, 2)
    for wheel in [*ours.wheels, *theirs.wheels] * (grip == "road"):
        wheel.tiles.add(type("Tile", (), {"road_friction": 1.0}))
    controls = np.random.default_rng(0).uniform([-1, 0, -3], 1, (60, 3)).clip([-1, 0, 0])
    assert (controls[:, 2] > 0.9).any()
    for steer, gas, brake in controls.repeat(8, axis=0).tolist():
        ours.drive(steer, gas, brake)
        theirs.steer(steer), theirs.gas(gas), theirs.brake(brake), theirs.step(0.02)
        for world in worlds:
            world.Step(0.02, 180, 60)
    expected = [[*w.position, w.angle, w.omega, w.phase] for w in theirs.wheels]
    assert ours.bodies()[:4].tolist() == expected
    assert abs(ours.position.x - 1) > 5
