"""Which MiniGrid envs get the compiled rules, and what a run makes of that."""

import json
from functools import wraps

import gymnasium
import numpy as np
import pytest

import uedlab
from uedlab.envs.registry import suite
from uedlab.util.errors import SimulatorFailed

pytest.importorskip("minigrid")
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Ball, Box, Door, Floor, Goal, Key, WorldObj
from minigrid.envs import KeyCorridorEnv
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import NoDeath

from uedlab.envs.domains.minigrid import reading
from uedlab.envs.domains.minigrid.domain import MiniGridDomain

pytestmark = pytest.mark.usefixtures("own_domains")
LANE = np.arange(1)
RARE_SEED = 12345


class Room(MiniGridEnv):
    def __init__(self, **options):
        super().__init__(MissionSpace(lambda: "leave"), 7, max_steps=30, **options)

    def _gen_grid(self, width, height):
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        for thing in (Goal(), Door("red"), Box("blue", Key("red")), WorldObj.decode(6, 1, 0)):
            self.place_obj(thing)
        self.place_agent()
        if self.np_random_seed == RARE_SEED:
            self.seldom()

    def seldom(self):
        pass


class GloballyRandom(Room):
    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        self.max_steps = int(np.random.randint(5, 10))


class Corridor(KeyCorridorEnv):
    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        self.add_object(0, 0, "ball")


class Trap(Floor):
    def toggle(self, env, pos):
        env.carrying = None


def new_trap():
    return Trap()


class LateBonus(Room):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + (self.step_count == 1000), *rest


class OwnReward(Room):
    def _reward(self):
        return super()._reward() * (1 + (self.step_count == 1000))


class ChangingMission(Room):
    mission = property(lambda self: "leave", lambda self, text: None)


class RareTrap(Room):
    def seldom(self):
        self.place_obj(new_trap())


class RareLocalClass(Room):
    def seldom(self):
        class Heavy(Ball):
            def can_pickup(self):
                return False

        self.place_obj(Heavy())


class RareJammedDoor(Room):
    def seldom(self):
        door = Door("grey")
        door.toggle = lambda env, pos: False
        self.place_obj(door)


class TwinDoors(Room):
    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        door = Door("grey")
        self.place_obj(door)
        self.place_obj(door)


class Counting(Room):
    episodes = 0

    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        self.episodes += 1


class RareNesting(Room):
    def seldom(self):
        self.place_obj(Box("red", Box("red", Key("red"))))


def with_own_reward():
    env = Room()
    env._reward = lambda: 1
    return env


def domain_of(make):
    uedlab.register_env("Mine-v0", make)
    return uedlab.make_domain("Mine-v0", {"num_workers": 1})


@pytest.mark.parametrize("make", [Room, GloballyRandom, Corridor])
def test_a_class_that_only_lays_out_its_grid_is_compiled(make):
    domain, rng = domain_of(make), np.random.default_rng(0)
    assert domain.is_compiled and not domain.is_slow
    lanes, levels = np.arange(4), domain.generate(4, rng)
    ours, theirs = domain.make_env(4), domain.in_python().make_env(4)
    np.testing.assert_equal(ours.reset(lanes, levels), theirs.reset(lanes, levels))
    for actions in rng.integers(7, size=(32, 4)):
        np.testing.assert_equal(ours.step(actions), theirs.step(actions))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (LateBonus, "LateBonus.step has rules of its own"),
        (OwnReward, "OwnReward._reward has rules of its own"),
        (ChangingMission, "ChangingMission.mission has rules of its own"),
        (with_own_reward, "its _reward has been replaced"),
        (RareTrap, "an object of its own, Trap"),
        (RareLocalClass, "Heavy sets can_pickup itself"),
        (RareJammedDoor, "seldom sets toggle itself"),
        (TwinDoors, "stands in several places"),
        (Counting, "`episodes` changes from one episode to the next"),
        (lambda: NoDeath(Room(), ("lava",)), "wrapped in NoDeath"),
        (lambda: gymnasium.make("MiniGrid-Dynamic-Obstacles-5x5-v0"), "step has rules of its own"),
    ],
)
def test_a_rule_that_play_would_seldom_meet_keeps_a_class_in_python(make, reason):
    domain = domain_of(make)
    assert domain.is_slow and not domain.is_compiled
    assert reason in domain._rules


@pytest.mark.parametrize(("owner", "name"), [(Door, "toggle"), (MiniGridEnv, "gen_obs")])
def test_a_patch_to_minigrid_itself_is_played(monkeypatch, owner, name):
    original, calls = getattr(owner, name), []

    @wraps(original)
    def patched(*arguments):
        calls.append(name)
        return original(*arguments)

    monkeypatch.setattr(owner, name, patched)
    domain = uedlab.make_domain("MiniGrid-DoorKey-5x5-v0", {"num_workers": 1})
    env = domain.make_env(1)
    env.reset(LANE, domain.from_text("#####\n#>DG#\n#####")[None])
    env.step(np.array([5]))
    assert calls and not domain.is_compiled


def test_a_stock_rule_that_differs_from_ours_is_found_by_playing(monkeypatch):
    # As if another release of MiniGrid had changed what this `step` does.
    monkeypatch.setattr(reading, "task_reader", lambda _: reading._TASKS[MiniGridEnv])
    assert "ends otherwise" in domain_of(lambda: KeyCorridorEnv(1, room_size=5))._rules


def test_a_level_that_the_check_did_not_foresee_stops_the_run():
    domain = domain_of(RareNesting)
    with pytest.raises(SimulatorFailed, match=f"seed {RARE_SEED}, since it has a full box inside"):
        domain.make_env(1).reset(LANE, domain.example_level(RARE_SEED)[None])


def settings_of(env_id, **flags):
    return uedlab.train(env_name=env_id, dry_run=True, num_workers=1, **flags).settings


def test_a_run_says_once_which_rules_it_got(capsys):
    settings_of("MiniGrid-DoorKey-5x5-v0")
    assert capsys.readouterr().err.count("Using compiled rules for MiniGrid-DoorKey-5x5-v0") == 1
    settings_of("MiniGrid-Dynamic-Obstacles-5x5-v0")
    assert capsys.readouterr().err.count("in Python, which is slower, since Dynamic") == 1


@pytest.mark.parametrize(
    ("env_id", "arguments", "is_needed"),
    [
        ("MiniGrid-DoorKey-5x5-v0", None, False),
        ("MiniGrid-KeyCorridorS3R1-v0", None, False),
        ("MiniGrid-KeyCorridorS3R1-v0", {"obj_type": "key"}, True),
        ("MiniGrid-Fetch-5x5-N2-v0", None, True),
        ("MiniGrid-LockedRoom-v0", None, True),
    ],
)
def test_a_new_student_reads_the_mission_only_if_it_tells_something(env_id, arguments, is_needed):
    domain = uedlab.make_domain(env_id, {"network": "cells", "env_kwargs": arguments})
    assert ("coded_observations" not in domain.suitable_values()) == is_needed


def test_the_general_network_knows_codes_that_random_play_does_not_reach():
    codes = json.loads(
        settings_of("MiniGrid-MultiRoom-N6-v0", recipe="general")["coded_observations"]
    )
    assert codes["mission"] == [] and Goal().encode()[0] in codes["image"][0]


def test_a_stored_student_that_reads_the_mission_goes_on_reading_it(monkeypatch):
    flags = {"num_envs": 4, "num_steps": 8, "method": "dr", "num_threads": 1, "xpid": "a"}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(MiniGridDomain, "suitable_values", lambda _: {"layout_edits": True})
        uedlab.train(env_name="MiniGrid-Empty-5x5-v0", num_env_steps=32, **flags)
    resumed = uedlab.train(xpid="a", checkpoint=True, num_env_steps=64)
    assert resumed.counters.cycles == 2 and resumed.settings["coded_observations"] is None


def test_the_hard_benchmark_has_stock_ids():
    assert len(suite("minigrid_hard")) == 7
    assert set(suite("minigrid_hard")) <= set(gymnasium.registry)
