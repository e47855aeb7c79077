"""Edits and level files keep a MiniGrid task's own objects, and the student tells them apart."""

from contextlib import closing

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import ROOT

import uedlab
from uedlab.models.inputs import Utf8
from uedlab.models.towers import Towers
from uedlab.util.sections import Settings

pytest.importorskip("minigrid")
from minigrid.core.constants import OBJECT_TO_IDX
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Ball, Box, Goal, Key, Wall, WorldObj
from minigrid.minigrid_env import MiniGridEnv

from uedlab.envs.domains.minigrid.networks import CellStudent

pytestmark = pytest.mark.usefixtures("own_domains")


class Exit(Goal):
    pass


class Brick(Wall):
    pass


class Room(MiniGridEnv):
    latest = None

    def __init__(self, **options):
        super().__init__(MissionSpace(lambda: "leave"), 6, max_steps=20, **options)
        self.goal_pos = (4, 4)

    def _gen_grid(self, width, height):
        Room.latest, self.grid = self, Grid(width, height)
        for side in (0, 5):
            self.grid.horz_wall(0, side, obj_type=Brick)
            self.grid.vert_wall(side, 0, obj_type=Brick)
        self.agent_pos, self.agent_dir = (1, 1), 0
        self.put_obj(Exit(), *self.goal_pos)
        self.prizes, (self.box_x, self.box_y) = {"first": np.array([2, 1])}, (2, 1)
        self.put_obj(Box("yellow", Key("red")), 2, 1)
        self.put_obj(Box("yellow", Ball("red")), 4, 1)
        self.put_obj(WorldObj("apple", "red"), 1, 4)


@pytest.fixture
def domain(monkeypatch):
    monkeypatch.setitem(OBJECT_TO_IDX, "apple", 11)
    uedlab.register_env("Room-v0", Room)
    return uedlab.make_domain("Room-v0", {"num_workers": 1})


def played(domain, *levels):
    with closing(domain.make_env(1)) as env:
        for level in levels:
            env.reset(np.arange(1), level[None])
    return Room.latest


def typed(domain, rows):
    return domain.from_text("\n".join(rows.split()))


def test_a_file_moves_objects_with_their_class_contents_and_recorded_place(domain):
    level = typed(domain, "###### #>..B# #.#B.# #G..?# #....# ######")
    env = played(domain, level)
    assert (type(env.grid.get(3, 2).contains), type(env.grid.get(4, 1).contains)) == (Key, Ball)
    assert (type(env.grid.get(1, 3)), type(env.grid.get(2, 2))) == (Exit, Brick)
    assert env.grid.get(4, 3).type == "apple"
    assert (env.goal_pos, env.prizes["first"].tolist(), env.box_x, env.box_y) == (
        (1, 3),
        [3, 2],
        3,
        2,
    )
    assert played(domain, level, domain.example_level(0)).goal_pos == (4, 4)


def test_a_file_that_cannot_say_which_box_is_which_is_refused(domain):
    with pytest.raises(uedlab.UserError, match="differ in class or contents"):
        typed(domain, "###### #>...# #.BB.# #....# #?..G# ######")


def test_edits_keep_the_goal_and_its_record(domain):
    rng = np.random.default_rng(0)
    envs = (played(domain, one) for one in domain.mutate(domain.generate(30, rng), 20, rng))
    places = {env.goal_pos: type(env.grid.get(*env.goal_pos)) for env in envs}
    assert len(places) > 3 and set(places.values()) == {Exit}


def test_a_larger_file_gets_more_steps_for_its_episode_alone(domain):
    level = typed(domain, f"{'#' * 12} #>{'.' * 8}G# " + f"#{'.' * 10}# " * 3 + "#" * 12)
    assert played(domain, level).max_steps == 40
    assert played(domain, level, domain.example_level(0)).max_steps == 20


def test_a_layout_without_a_seed_gets_fresh_luck_in_each_episode():
    for env_id in ("MiniGrid-Empty-5x5-v0", "MiniGrid-Dynamic-Obstacles-8x8-v0"):
        domain = uedlab.make_domain(env_id, {"num_workers": 1})
        seeded = domain.to_text(domain.example_level(0))
        levels = domain.episodes_of(seeded.partition("\n")[2], 5, np.random.default_rng(0))
        assert domain.episodes_of(seeded, 5, np.random.default_rng(0)) is None
        assert len({domain.to_text(level).partition("\n")[2] for level in levels}) == 1
        draws = set()
        for level in levels:
            domain._example.reset(level)
            draws.add(domain._example.inner.np_random.random())
        assert len(draws) == 5


def outputs(kind, images, missions):
    space = spaces.Dict(image=spaces.Box(0, 255, (3, 3, 3), np.uint8), mission=Utf8(512))
    network = kind(space, spaces.Discrete(3), Settings({"recurrent_hidden_size": 8}))
    seen = {"image": images, "mission": np.stack([*map(space["mission"].encode, missions)])}
    with torch.no_grad():
        return network.encode(network.inputs(seen)).numpy()


def test_the_student_tells_every_code_apart():
    images = np.zeros((3, 255, 3, 3, 3), np.uint8)
    for channel in range(3):
        images[channel, :, 1, 1, channel] = np.arange(1, 256)
    found = outputs(CellStudent, images.reshape(-1, 3, 3, 3), ["go"] * 765)
    assert len(np.unique(found.round(4), axis=0)) == 765


@pytest.mark.parametrize("kind", [CellStudent, Towers])
def test_the_student_reads_a_long_mission_to_its_end(kind):
    missions = ["walk on and " * 30 + f"stop at the {colour} square" for colour in ("red", "blue")]
    one, other = outputs(kind, np.zeros((2, 3, 3, 3), np.uint8), missions)
    assert abs(one - other).max() > 1e-3
    with pytest.raises(uedlab.UserError, match="room for 256"):
        Utf8().encode(missions[0])


def test_a_stored_student_reads_cells_as_it_learned_to():
    network = uedlab.load_policy(ROOT / "tests/fixtures/format_2/minigrid").network
    images = np.full((2, 3, 3, 3), [[[[11]]], [[[12]]]], np.uint8)
    missions = np.stack([Utf8().encode("x" * 64 + end) for end in "ab"])
    features = network.prepare({"image": images, "mission": missions, "direction": np.zeros(2)})
    assert np.array_equal(*features["features"])
