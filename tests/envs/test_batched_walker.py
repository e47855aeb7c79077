"""`--physics batched` against real Box2D, and the promises that it makes of its own."""

from contextlib import closing

import numba
import numpy as np
import pytest
from support import assert_same, close, plain

import uedlab
from uedlab.envs.domains.bipedalwalker.batched import simd
from uedlab.envs.domains.bipedalwalker.batched.env import BatchedWalkerEnv
from uedlab.envs.domains.bipedalwalker.batched.walker import LOWER, UPPER
from uedlab.envs.domains.bipedalwalker.ids import TASKS, Task
from uedlab.envs.domains.bipedalwalker.simulator import WalkerSimulator
from uedlab.util.errors import Diverged

FULL_ID, LANE, FEET = "BipedalWalker-Adversarial-v0", np.arange(1), [8, 13]
DOMAIN = uedlab.make_domain(FULL_ID, {"physics": "batched"})
SHORT = {"preset": "walker_fast", "physics": "batched", "num_envs": 4, "num_steps": 16}
SHORT |= {"num_mini_batch": 1, "test_interval": 0, "screenshot_interval": 0, "log_dir": "logs"}
COURSES = {
    "flat": (0, 0, 0, 0, 0, 0, 0, 1),
    "rough": (7, 0, 0, 0, 0, 0, 0, 1),
    "pits": (0, 1, 4, 0, 0, 0, 0, 1),
    "stumps": (0, 0, 0, 1, 2, 0, 0, 1),
    "stairs": (0, 0, 0, 0, 0, 0.5, 2, 9),
}


def single_steps(parameters, seed):
    """Box2D's walker is dropped on an obstacle. Each of our steps starts from its bodies' state.

    Yields both results, and whether a leg then touches a box.
    """
    rng, level = np.random.default_rng(seed), np.array([*parameters, seed], float)
    ours = DOMAIN.make_env(1)
    ours.reset(LANE, level[None])
    with closing(WalkerSimulator(TASKS[FULL_ID])) as theirs:
        theirs.reset(level)
        course = theirs.course
        bodies, boxes = (course.hull, *course.legs), course.layout.boxes
        x = boxes[seed][0] + rng.uniform(0, 0.5) if boxes else rng.uniform(12, 30)
        tops = [y for at, y in course.layout.points if abs(at - x) < 1]
        tops += [top for left, _, right, top in boxes if left - 1 < x < right + 1]
        shift = x - course.hull.position.x, max(tops) - 3
        for body in bodies:
            body.position += shift
        ours.shaping += 130 * shift[0] / 30
        course.prev_shaping = ours.shaping[0]
        for action in rng.uniform(-1.2, 1.2, (20, 4)).repeat(5, axis=0):
            ours.world.bodies[0] = [
                (*one.worldCenter, one.angle, *one.linearVelocity, one.angularVelocity)
                for one in bodies
            ]
            step, (seen, reward, ended, _) = ours.step(action[None]), theirs.step(action)
            assert step.terminated[0] == ended
            close(step.rewards[0], reward, atol=0.05)
            if ended:
                return
            on_box = any(
                edge.contact.touching and edge.other in course.terrain[: len(boxes)]
                for leg in course.legs
                for edge in leg.contacts
            )
            yield step.observations["state"][0], seen["state"], on_box


@pytest.mark.parametrize("name", COURSES)
def test_single_steps_match_box2d(name):
    steps = [step for seed in range(8) for step in single_steps(COURSES[name], seed)]
    ours, theirs, on_box = map(np.array, zip(*steps, strict=True))
    angles = theirs[:, [4, 6, 9, 11]] - [0, 1, 0, 1]
    situations = {
        "in the air": ~theirs[:, FEET].any(axis=1),
        "on a foot": theirs[:, FEET].any(axis=1),
        "at a lower limit": (angles <= LOWER).any(axis=1),
        "at an upper limit": (angles >= UPPER).any(axis=1),
        **({} if name in ("flat", "rough") else {"on an obstacle": on_box}),
    }
    errors = np.delete(np.abs(ours - theirs), FEET, axis=1).max(axis=1)
    for situation, holds in situations.items():
        assert holds.sum() > 30, situation
        assert np.median(errors[holds]) < 1e-4, situation
        assert np.mean(errors[holds] < 1e-2) > 0.97, situation
    assert np.mean(ours[:, FEET] == theirs[:, FEET]) > 0.97


@pytest.mark.parametrize("env_id", [FULL_ID, "BipedalWalker-POET-v0", "BipedalWalkerHardcore-v3"])
def test_a_level_is_the_same_course_and_the_same_push(env_id):
    domain = uedlab.make_domain(env_id, {"physics": "batched"})
    levels, ours = domain.generate(3, np.random.default_rng(0)), domain.make_env(3)
    for lane, first in enumerate(ours.reset(np.arange(3), levels)["state"]):
        with closing(WalkerSimulator(domain.task)) as theirs:
            close(first, theirs.reset(levels[lane])["state"], atol=1e-4)
            layout, boxes = theirs.course.layout, ours.world.boxes[lane]
            close(ours.world.points[lane], layout.points)
            close(boxes[: ours.world.num_boxes[lane]].ravel(), np.ravel(layout.boxes))
            assert np.mean(ours.render(lane) != theirs.render()) < 0.001


def test_a_lane_depends_on_no_neighbour_and_no_earlier_episode():
    rng = np.random.default_rng(0)
    levels, many, alone = DOMAIN.generate(70, rng), DOMAIN.make_env(70), DOMAIN.make_env(1)
    for lane in (0, 37, 69):
        many.reset(np.arange(70), levels)
        alone.reset(LANE, levels[[lane]])
        for actions in rng.uniform(-1, 1, (80, 70, 4)):
            seen, *rest = many.step(actions)
            own_seen, *own_rest = alone.step(actions[[lane]])
            assert plain([seen["state"][[lane]], *(one[[lane]] for one in rest)]) == plain(
                [own_seen["state"], *own_rest]
            )


def test_every_product_is_rounded_so_that_cached_code_equals_fresh_code():
    @numba.njit
    def square_and_add(block):
        simd.store(block, 0, simd.load(block, 0) * simd.load(block, 0) + simd.load(block, 1))

    # The square is 1 + 2**-11 + 2**-24, whose last term a fused sum would keep.
    block = np.float32([[1 + 2**-12], [-1 - 2**-11]]).repeat(simd.WIDTH, axis=1)
    square_and_add(block)
    assert not block[0].any()


def test_an_episode_ends_at_the_limit_or_the_finish_and_then_idles():
    env, still = BatchedWalkerEnv(3, Task(max_steps=2)), np.zeros((3, 4))
    env.reset(np.arange(2), np.array([[*COURSES["flat"], 0]] * 2, float))
    env.world.bodies[1, :, 0] += 85
    steps = [env.step(still) for _ in range(3)]
    assert [step.terminated.tolist() for step in steps] == [[0, 1, 0], [0, 0, 0], [0, 0, 0]]
    assert [step.truncated.tolist() for step in steps] == [[0, 0, 0], [1, 0, 0], [0, 0, 0]]
    assert steps[0].rewards[1] > 0 and not steps[2].rewards.any()


@pytest.mark.parametrize("physics", ["box2d", "batched"])
def test_a_stall_ends_an_episode_in_training_but_not_in_tests(physics):
    domain = uedlab.make_domain(FULL_ID, {"physics": physics, "max_stall_steps": 5})
    for one, is_cut in ((domain, True), (domain.for_testing(), False)):
        with closing(one.make_env(1)) as env:
            env.reset(LANE, np.array([[*COURSES["flat"], 0]], float))
            assert any(env.step(np.ones((1, 4))).truncated[0] for _ in range(25)) == is_cut


@pytest.mark.parametrize("what", ["action", "state"])
def test_what_is_not_finite_stops_the_run(what):
    env, actions = DOMAIN.make_env(2), np.zeros((2, 4))
    env.reset(np.arange(2), DOMAIN.generate(2, np.random.default_rng(0)))
    (actions if what == "action" else env.world.bodies[:, 2])[1, 3] = np.nan
    with pytest.raises(Diverged, match=f"{what} in lane 1 is not finite"):
        env.step(actions)


def test_a_run_resumes_exactly_and_is_tested_on_box2d(monkeypatch):
    flags = SHORT | {"lr_decay_fraction": 0, "num_workers": 1, "max_stall_steps": 20}
    whole = uedlab.train(**flags, xpid="whole", num_env_steps=64 * 8)
    uedlab.train(**flags, xpid="parts", num_env_steps=64 * 3)
    parts = uedlab.train(log_dir="logs", xpid="parts", checkpoint=True, num_env_steps=64 * 8)
    assert_same(whole.path, parts.path)

    monkeypatch.setattr(BatchedWalkerEnv, "step", None)
    own = {"num_episodes": 1, "num_workers": 1}
    assert uedlab.evaluate(whole, whole.settings["env_name"], **own).means
    assert uedlab.cvar(whole, cvar_num_levels=1, cvar_num_episodes=1, num_workers=1).cvar
    assert len(uedlab.collect(whole.path, episodes=1, out="d", num_workers=1)) == 1
