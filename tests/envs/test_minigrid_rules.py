"""The compiled rules play as MiniGrid's own env does."""

from collections import deque

import gymnasium
import numpy as np
import pytest

import uedlab
from uedlab.models.inputs import text_of

pytest.importorskip("minigrid")
from minigrid.core.actions import Actions
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper

from uedlab.envs.domains.minigrid.episodes import codes_of, header_of, mission_of

pytestmark = [
    pytest.mark.usefixtures("own_domains"),
    pytest.mark.filterwarnings("ignore:.*is out of date"),
]
LANE = np.arange(1)
MOVES = [(1, 0), (0, 1), (-1, 0), (0, -1)]
# MiniGrid's wheel lacks the pictures from which the WFC ids draw their mazes.
COVERED = [
    env_id.removeprefix("MiniGrid-")
    for env_id in gymnasium.registry
    if env_id.startswith("MiniGrid-") and "WFC" not in env_id and "Dynamic" not in env_id
]
ONE_FOR_EACH_RULE = [
    *("DoorKey-5x5-v0", "LavaGapS5-v0", "ObstructedMaze-1Dlhb-v0", "Unlock-v0", "MemoryS7-v0"),
    *("RedBlueDoors-6x6-v0", "Fetch-5x5-N2-v0", "GoToDoor-5x5-v0", "GoToObject-6x6-N2-v1"),
    "PutNear-6x6-N2-v1",
]
TWELVE_ROOMS = {"minNumRooms": 12, "maxNumRooms": 12, "maxRoomSize": 10}


def domain_of(env_id, **settings):
    return uedlab.make_domain(env_id, {"env_name": env_id, "num_workers": 1, **settings})


def ways_to_face_cells(env):
    """For each cell that the agent can walk up to, the actions of a shortest way there."""
    start = (*map(int, env.agent_pos), int(env.agent_dir))
    ways, queue, found = {start: []}, deque([start]), {}
    while queue:
        x, y, heading = pose = queue.popleft()
        ahead = x + MOVES[heading][0], y + MOVES[heading][1]
        found.setdefault(ahead, ways[pose])
        thing = env.grid.get(*ahead)
        poses = {Actions.left: (x, y, (heading - 1) % 4), Actions.right: (x, y, (heading + 1) % 4)}
        if thing is None or (thing.type == "door" and thing.is_open):
            poses[Actions.forward] = (*ahead, heading)
        for action, new_pose in poses.items():
            if new_pose not in ways:
                ways[new_pose] = [*ways[pose], action]
                queue.append(new_pose)
    return found


def errand(env, rng):
    """The actions that go somewhere and do something there, which is most often of use."""
    locks = {door.color for door in env.grid.grid if getattr(door, "is_locked", False)}
    key = env.carrying.color if env.carrying and env.carrying.type == "key" else None
    choices = [(1, rng.integers(7, size=3).tolist())]
    for place, way in ways_to_face_cells(env).items():
        thing = env.grid.get(*place)
        weights = {}
        if thing is None and env.carrying:
            weights = {Actions.drop: (1 if key in locks else 10) / (1 + len(way)) ** 2}
        elif thing and thing.type == "door":
            opens = not thing.is_open and (not thing.is_locked or thing.color == key)
            weights = {
                Actions.toggle: 30 if opens else 0.1,
                Actions.done: 5 * env.see_through_walls,
            }
        elif thing and thing.can_pickup():
            neighbours = [env.grid.get(place[0] + dx, place[1] + dy) for dx, dy in MOVES]
            is_wanted = (
                thing is getattr(env, "obj", None)
                or (thing.type == "key" and thing.color in locks)
                or any(getattr(door, "is_locked", False) for door in neighbours)
            )
            weights = {Actions.pickup: 0.1 if env.carrying else 10 if is_wanted else 1}
            weights |= {Actions.toggle: 5 if thing.contains else 0.2, Actions.done: 0.2}
        elif thing and thing.type in ("goal", "lava"):
            weights = {Actions.forward: 10 if thing.type == "goal" else 0.2}
        nearness = 5 / (5 + len(way))
        choices += [(weight * nearness, [*way, action]) for action, weight in weights.items()]
    weights = np.array([weight for weight, _ in choices])
    return choices[rng.choice(len(choices), p=weights / weights.sum())][1]


def what_there_is_to_do(name, env):
    things = [thing for thing in env.grid.grid if thing]
    kinds = {thing.type for thing in things}
    deeds = set() if "Playground" in name else {"won"}
    deeds |= {"burned"} if "lava" in kinds else set()
    if not name.startswith(("GoTo", "Memory")):
        deeds |= {"opened"} if "door" in kinds else set()
        deeds |= {"took"} if "key" in kinds else set()
    if any(getattr(thing, "is_locked", False) for thing in things):
        deeds |= {"unlocked", "took", "dropped"}
    if any(thing.contains for thing in things):
        deeds.add("unpacked")
    if name.startswith(("GoTo", "Memory", "Fetch", "PutNear", "RedBlue")):
        deeds.add("lost")
    return deeds


def assert_same_observation(ours, theirs):
    if not isinstance(theirs, dict):
        assert np.array_equal(ours["observation"][0], theirs)
        return
    assert ours.keys() == theirs.keys()
    assert np.array_equal(ours["image"][0], theirs["image"])
    assert ours["direction"][0] == theirs["direction"]
    assert text_of(ours["mission"][0]) == theirs["mission"]


def play_both(ours, theirs, level, rng):
    """Play one episode in both envs, and give what the agent has done in it."""
    env = theirs.unwrapped
    assert_same_observation(ours.reset(LANE, level[None]), theirs.reset(seed=int(level[-1]))[0])
    deeds = set()
    while True:
        for action in errand(env, rng):
            ahead, carried = env.grid.get(*env.front_pos), env.carrying
            before = ahead and ahead.encode()
            observation, reward, terminated, truncated, _ = theirs.step(action)
            step = ours.step(np.array([action]))
            assert_same_observation(step.observations, observation)
            assert step.rewards[0] == reward
            assert step.terminated[0] == terminated
            assert step.truncated[0] == (truncated and not terminated)

            kind = ahead and ahead.type
            has_opened = kind == "door" and ahead.is_open and before[2] > 0
            happened = {
                "won": reward > 0,
                "lost": terminated and not reward,
                "burned": terminated and kind == "lava",
                "opened": has_opened,
                "unlocked": has_opened and before[2] == 2,
                "took": env.carrying and not carried,
                "dropped": carried and not env.carrying,
                "unpacked": kind == "box" and ahead.contains and action == Actions.toggle,
                "timed out": truncated,
            }
            deeds |= {deed for deed, is_so in happened.items() if is_so}
            if terminated or truncated:
                assert ours.reported_successes()[0] == (reward > 0)
                return deeds
            assert np.isnan(ours.reported_successes()[0])


def play_until_all_is_done(name, domain, theirs, fewest_episodes):
    assert domain.is_compiled
    rng = np.random.default_rng(0)
    ours, wanted, done = domain.make_env(1), set(), set()
    for count, level in enumerate(domain.generate(300, rng), 1):
        theirs.reset(seed=int(level[-1]))
        wanted |= what_there_is_to_do(name, theirs.unwrapped)
        done |= play_both(ours, theirs, level, rng)
        if count >= fewest_episodes and wanted <= done:
            break
    assert wanted <= done
    return done


@pytest.mark.parametrize("name", ONE_FOR_EACH_RULE)
def test_each_rule_plays_as_in_minigrid(name):
    env_id = f"MiniGrid-{name}"
    play_until_all_is_done(name, domain_of(env_id), gymnasium.make(env_id), 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", COVERED)
def test_every_covered_id_plays_as_in_minigrid(name):
    env_id = f"MiniGrid-{name}"
    play_until_all_is_done(name, domain_of(env_id), gymnasium.make(env_id), 8)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0", agent_view_size=3)),
        lambda: FullyObsWrapper(gymnasium.make("MiniGrid-Unlock-v0")),
        lambda: ImgObsWrapper(FullyObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))),
        lambda: gymnasium.make("MiniGrid-DoorKey-5x5-v0", see_through_walls=True),
    ],
)
def test_wrappers_and_arguments_keep_their_meaning(make):
    uedlab.register_env("Mine-v0", make)
    play_until_all_is_done("", domain_of("Mine-v0"), make(), 1)


def test_a_wrappers_step_limit_cuts_an_episode_and_leaves_its_reward():
    def make():
        return gymnasium.make("MiniGrid-Empty-Random-6x6-v0", max_episode_steps=5)

    uedlab.register_env("Mine-v0", make)
    assert "timed out" in play_until_all_is_done("", domain_of("Mine-v0"), make(), 8)


@pytest.mark.slow
def test_a_maze_by_wave_function_collapse_plays_as_in_minigrid(tmp_path):
    pytest.importorskip("networkx")
    imageio = pytest.importorskip("imageio.v2")
    from minigrid.envs.wfc import WFCEnv
    from minigrid.envs.wfc.config import WFCConfig

    pattern = np.full((4, 4, 3), 255, np.uint8)
    pattern[1, 1:3] = 0
    imageio.imwrite(tmp_path / "pattern.png", pattern)

    def make():
        return WFCEnv(WFCConfig(tmp_path / "pattern.png", pattern_width=2), size=9)

    uedlab.register_env("Mine-v0", make)
    play_until_all_is_done("", domain_of("Mine-v0"), make(), 3)


def assert_same_levels(env_id, count, arguments):
    domain = domain_of(env_id, env_kwargs=arguments or None)
    assert domain._rules.is_quick
    levels = domain.generate(count, np.random.default_rng(1))
    ours, theirs = domain.make_env(count), gymnasium.make(env_id, **arguments).unwrapped
    ours.reset(np.arange(count), levels)
    for level, row in zip(levels, ours.snapshot(np.arange(count)), strict=True):
        theirs.reset(seed=int(level[-1]))
        assert np.array_equal(codes_of(row), theirs.grid.encode())
        pose = header_of(row)[["x", "y", "heading"]].tolist()
        assert pose == (*theirs.agent_pos, theirs.agent_dir)
        assert mission_of(row) == theirs.mission


@pytest.mark.parametrize("name", ["MultiRoom-N6-v0", "KeyCorridorS4R3-v0"])
def test_the_quicker_helpers_give_minigrids_levels(name):
    assert_same_levels(f"MiniGrid-{name}", 40, {})


@pytest.mark.slow
def test_every_covered_id_has_minigrids_levels():
    for name in COVERED:
        assert_same_levels(f"MiniGrid-{name}", 60, {})
    assert_same_levels("MiniGrid-MultiRoom-N6-v0", 10, TWELVE_ROOMS)
    assert_same_levels("MiniGrid-MultiRoom-N6-v0", 60, {"width": 18, "height": 30})


def assert_same_as_in_python(domain, levels, steps=30):
    """Both envs start on these levels and take the same random actions."""
    assert domain.is_compiled
    lanes, rng = np.arange(len(levels)), np.random.default_rng(0)
    ours, theirs = domain.make_env(len(levels)), domain.in_python().make_env(len(levels))
    assert ours.observation_space == theirs.observation_space
    np.testing.assert_equal(ours.reset(lanes, levels), theirs.reset(lanes, levels))
    for actions in rng.choice([0, 1, 2, 2, 2, 3, 4, 5], (steps, len(levels))):
        np.testing.assert_equal(ours.step(actions), theirs.step(actions))
    return ours, theirs


@pytest.mark.parametrize("name", ["MultiRoom-N2-S4-v0", "UnlockPickup-v0", "GoToDoor-8x8-v0"])
def test_edited_levels_start_and_play_as_in_python(name):
    domain, rng = domain_of(f"MiniGrid-{name}"), np.random.default_rng(0)
    levels = domain.generate(6, rng)
    for _ in range(4):
        levels = domain.mutate(levels, 6, rng)
    assert domain.metrics(levels)["edited_cells"].min() > 4
    assert_same_as_in_python(domain, levels)
    simulator = domain.make_simulator()
    for level, row in zip(levels, domain._starts.rows_of(levels), strict=True):
        simulator.reset(level)
        assert np.array_equal(codes_of(row), simulator.inner.grid.encode())


def test_a_larger_level_file_plays_and_looks_as_in_python():
    domain = domain_of("MiniGrid-DoorKey-5x5-v0", max_episode_steps=40)
    rows = ["#" * 14, "#>K.D......L.#", *["#.O.#..B.F..G#"] * 6, "#" * 14]
    level = domain.from_text("\n".join(rows))
    ours, theirs = assert_same_as_in_python(domain, level[None].repeat(2, 0), steps=42)
    assert np.array_equal(ours.render(1), theirs.render(1))


def test_snapshots_have_one_size_over_all_ranges():
    domain = domain_of("MiniGrid-DistShift1-v0", level_ranges={"width": [7, 30], "height": [5, 20]})
    size = domain.make_env(1).snapshot(LANE).shape[1]
    levels = domain.generate(4, np.random.default_rng(0))
    levels[0, :2] = domain.high
    ours, _ = assert_same_as_in_python(domain, levels, steps=10)
    assert ours.snapshot(LANE).shape[1] == size < 2 * 30 * 20 + 200


def test_a_snapshot_goes_on_alike_in_any_lane_of_another_env():
    domain, rng = domain_of("MiniGrid-UnlockPickup-v0"), np.random.default_rng(0)
    lanes, first = np.arange(32), domain.make_env(32)
    first.reset(lanes, domain.generate(32, rng))
    for actions in rng.integers(6, size=(200, 32)):
        observations = first.step(actions).observations
    snapshots = first.snapshot(lanes)
    assert first.restores and snapshots.dtype == np.uint8
    assert (observations["image"][:, 3, 6, 0] == 5).any()  # a key is being carried

    second, places = domain_of("MiniGrid-UnlockPickup-v0").make_env(40), lanes[::-1] + 8
    np.testing.assert_equal(second.restore(places, snapshots), observations)
    time_outs = 0
    for actions in rng.integers(6, size=(90, 40)):
        wanted, step = first.step(actions[places]), second.step(actions)
        for name, rows in step.observations.items():
            assert np.array_equal(rows[places], wanted.observations[name])
        np.testing.assert_equal([part[places] for part in step[1:]], wanted[1:])
        assert not step.done[:8].any()
        time_outs += step.truncated.sum()
    assert time_outs > 16
    with pytest.raises(ValueError, match="no snapshot"):
        second.restore(LANE, np.full_like(snapshots[:1], 127))


@pytest.mark.parametrize("was_compiled", [True, False])
def test_a_checkpoints_episodes_go_on_whichever_env_saved_them(was_compiled):
    domain, rng = domain_of("MiniGrid-DoorKey-6x6-v0"), np.random.default_rng(0)
    old, new = (domain if was_compiled else domain.in_python()).make_env(3), domain.make_env(3)
    old.reset(np.arange(3), domain.generate(3, rng))
    for actions in rng.integers(6, size=(25, 3)):
        old.step(actions)
    new.load_state_dict(old.state_dict())
    assert new.has_restored()
    for actions in rng.integers(6, size=(25, 3)):
        np.testing.assert_equal(new.step(actions), old.step(actions))
