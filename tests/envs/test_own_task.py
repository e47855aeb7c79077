"""The task that is played is the one that the user wrote."""

from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import ROOT, tiny

import uedlab
from uedlab.envs.domains.keymaze.domain import KeyMazeDomain
from uedlab.training.resolve import resolve
from uedlab.util.keywords import read_keywords, write_keywords

pytestmark = pytest.mark.usefixtures("own_domains")
ID, LANE = "Own-v0", np.arange(1)


class Endless(gymnasium.Env):
    """The action 1 ends it, if it is `fragile`."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, fragile=False, **given):
        self.fragile = fragile
        vars(self).update(given)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(1), {}

    def step(self, action):
        self.clock += 1
        self.taken = action
        return np.zeros(1), 1.0, bool(self.fragile and action), self.is_late(), {}

    def is_late(self):
        return False


class ByAttribute(Endless):
    def is_late(self):
        return self.clock >= self.horizon


class ByFormula(Endless):
    def is_late(self):
        return self.clock * 0.5 >= 600


class ByConstant(Endless):
    def step(self, action):
        seen, reward, ended, _, info = super().step(action)
        return seen, reward, ended or self.clock >= 1300, False, info


def domain_of(make, *functions, settings=None, **named):
    uedlab.register_env(ID, make, *functions, **named)
    return uedlab.make_domain(ID, {"num_workers": 1, **(settings or {})})


def length_in(domain, level=None):
    with closing(domain.make_env(1)) as env:
        env.reset(LANE, domain.generate(1, np.random.default_rng(0)) if level is None else level)
        return next(t for t in range(1, 9999) if env.step(np.zeros(1, int)).done[0])


@pytest.mark.parametrize(
    ("make", "asked", "length"),
    [
        (Endless, None, 1000),
        (lambda: Endless(fragile=True), None, 1000),
        (lambda: gymnasium.wrappers.TimeLimit(Endless(fragile=True), 1500), None, 1500),
        (lambda: ByAttribute(fragile=True, horizon=1400), None, 1400),
        (ByFormula, None, 1200),
        (lambda: ByConstant(fragile=True), None, 1300),
        (ByFormula, 70, 70),
        (lambda: gymnasium.wrappers.TimeLimit(Endless(), 10), 70, 70),
        (lambda: gymnasium.make("minigrid:MiniGrid-DoorKey-16x16-v0"), None, 2560),
    ],
)
def test_an_episode_ends_at_the_asked_limit_or_else_the_envs_own(make, asked, length):
    assert length_in(domain_of(make, settings={"max_episode_steps": asked})) == length


def test_a_larger_level_of_a_users_grid_gets_more_steps():
    class Mine(uedlab.envs.grid.domain.GridDomain):
        world, size, max_steps = KeyMazeDomain.world, 7, 20

    rules = Mine(ID, uedlab.make_domain("KeyMaze-13-v0").settings).rules_for
    assert [rules(np.zeros((side, side))).max_steps for side in (5, 7, 12)] == [20, 20, 80]


def test_a_level_keeps_its_types_in_the_buffer_and_in_its_file():
    def generate(rng):
        return {"walls": [], "sizes": np.array([1, 2]), "place": (1, [2]), "file": Path("a")}

    def mutate(level, rng):
        if len(level["walls"]) < 4:
            return level | {"walls": [*level["walls"], (1, 2)]}
        odd = {"sizes": np.float32([[1.5], [2.5]]), "place": [(1,), np.zeros((0, 2))]}
        return level | odd | {"walls": [[1, 2]]}

    domain, rng = domain_of(Endless, generate=generate, mutate=mutate), np.random.default_rng(0)
    levels, wanted = domain.generate(1, rng), generate(rng)
    for _ in range(6):
        for level in (levels[0], domain.from_text(domain.to_text(levels[0]))):
            assert repr(domain.parameters_of(level)) == repr(wanted)
        levels, wanted = domain.mutate(levels, 1, rng), mutate(wanted, rng)


def test_typed_numbers_mean_what_they_say():
    typed = read_keywords("{a: 010, b: -08, c: 0x10, d: 1:30, e: '010', f: -.5, g: 2027-01-01}")
    assert [*typed.values()] == [10, -8, 16, "1:30", "010", -0.5, "2027-01-01"]
    assert read_keywords(write_keywords(typed | {"h": "08"})) == typed | {"h": "08"}


def test_the_ends_of_a_whole_range_are_as_likely_as_its_middle():
    domain = domain_of(Endless, settings={"level_ranges": "{size: [1, 3]}"})
    sizes = domain.metrics(domain.generate(3000, np.random.default_rng(0)))["level_size"]
    assert np.bincount(sizes.astype(int))[1:].min() > 900


def test_a_level_may_change_the_bounds_of_actions_but_not_their_number():
    made = []

    def make(size):
        space = spaces.Discrete(size) if isinstance(size, int) else spaces.Box(-size, size, (1,))
        made.append(Endless(action_space=space))
        return made[-1]

    domain = domain_of(make, settings={"level_ranges": "{size: [1.0, 3.0]}"})
    with closing(domain.make_env(1)) as env:
        env.reset(LANE, np.array([[3.0, 0]]))
        env.step(np.array([[2.5]]))
    assert made[-1].taken == 2.5
    with pytest.raises(uedlab.UserError, match="changes the action space"):
        resolve({"env_name": ID, "level_ranges": "{size: [2, 6]}", "num_workers": 1})


def test_a_bare_minigrid_id_is_minigrids_own_but_in_dcds_commands(capsys):
    pytest.importorskip("minigrid")
    bare, copy = "MiniGrid-FourRooms-v0", "MultiGrid-FourRooms-v0"
    assert uedlab.make_domain(bare).make_env(1).observation_space["image"].shape == (7, 7, 3)
    assert (
        resolve({"env_name": bare, "ued_algo": "domain_randomization"}).settings["env_name"] == copy
    )
    results = uedlab.evaluate("pretrained:maze", [bare, copy], num_episodes=4)
    assert results[bare].lengths.tolist() == results[copy].lengths.tolist()
    assert "warning" not in capsys.readouterr().err


def test_what_was_stored_under_a_copys_old_id_keeps_its_meaning(blank_figures):
    stored, copy = ROOT / "tests/fixtures/format_2", "MultiGrid-FourRooms-v0"
    assert uedlab.load_policy(stored / "four_rooms").settings["env_name"] == copy
    assert uedlab.open_dataset(stored / "four_rooms/dataset").environment["env_name"] == copy
    uedlab.report(stored / "four_rooms", out="out", env_names="MiniGrid-FourRooms-v0")
    assert copy in Path("out/environments.csv").read_text()
    assert "No evaluation" not in Path("out/index.html").read_text()


def test_an_empty_env_name_is_as_good_as_none():
    Path("config.yaml").write_text("env_name:\n")
    for flags in ({}, {"preset": "key_fast"}):
        assert (
            resolve(flags | {"config": "config.yaml"}).settings["env_name"]
            == (resolve(flags).settings["env_name"])
        )


def test_a_threshold_of_gymnasiums_does_not_switch_the_curriculum_off(monkeypatch):
    code = "gymnasium.envs.classic_control:PendulumEnv"
    spec = gymnasium.envs.registration.EnvSpec(ID, code, reward_threshold=0, max_episode_steps=9)
    monkeypatch.setitem(gymnasium.registry, ID, spec)
    for method, more in [
        ("online_accel", {}),
        ("online_accel", {"solved_return": 0}),  # nothing is solved yet
        ("learnability", {}),
        ("sfl", {}),
    ]:
        flags = {"env_name": ID, "level_ranges": "{g: [5.0, 15.0]}", "num_workers": 1} | more
        last = uedlab.train(**tiny(method, log_plr_buffer_stats=True, **flags)).history[-1]
        assert last["agent_plr_max_score"] > last["agent_plr_mean_score"], method
