import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Goal, Lava, Wall
from minigrid.minigrid_env import MiniGridEnv
from support import MINI, maze

from uedlab import UserError, make_domain
from uedlab.envs.domains.multigrid import placing
from uedlab.envs.domains.multigrid.cells import LAVA, MAZE, from_text, to_text
from uedlab.envs.domains.multigrid.domain import MazeEnv
from uedlab.envs.domains.multigrid.ids import TASKS, Task
from uedlab.envs.domains.multigrid.metrics import level_metrics
from uedlab.envs.grid.search import fewest_actions
from uedlab.envs.grid.world import FLOOR, GOAL, START, WALL

HALL = ("#####", "#>.G#", "#L#.#", "#####")
seeds = st.integers(0, 2**32)


def play(actions, max_steps=10):
    env = MazeEnv(1, Task(max_steps=max_steps))
    env.reset(np.array([0]), maze(*HALL)[None])
    steps = [env.step(np.array([action])) for action in actions]
    return [(step.rewards[0], step.terminated[0], step.truncated[0]) for step in steps]


def test_goal_pays_by_time_and_the_lane_then_idles():
    assert play([2, 6, 2, 2])[2:] == [(pytest.approx(0.73), True, False), (0, False, False)]


def test_success_on_the_last_step_is_no_time_out():
    assert play([2, 2], max_steps=2)[-1] == (pytest.approx(0.1), True, False)
    assert play([2, 0], max_steps=2)[-1] == (0, False, True)


def test_walls_block_and_lava_ends():
    assert play([0, 2, 1, 2, 2])[-1][0] == pytest.approx(0.55)
    assert play([1, 2])[-1] == (0, True, False)


def test_actions_out_of_range_are_refused():
    with pytest.raises(ValueError, match="0 to 6"):
        play([7])


def test_metrics_by_hand():
    blocked = maze("#####", "#>#G#", "#.L.#", "#####")
    metrics = level_metrics(np.stack([maze(*HALL), blocked]))
    assert metrics["num_blocks"].tolist() == [2, 2]
    assert metrics["shortest_path_length"].tolist() == [2, 7]
    assert metrics["passable_ratio"].tolist() == [True, False]
    assert fewest_actions(maze("#####", "#<.G#", "#####"), MAZE.effects) == 4


@pytest.mark.parametrize("opaque", [False, True])
@given(seed=seeds)
def test_views_match_minigrid_at_every_pose(opaque, seed):
    rng = np.random.default_rng(seed)
    level = placing.scatter(7, rng.integers(14, size=1), WALL, np.zeros(1, int), rng)[0]
    level[level == START] = LAVA
    theirs = MiniGridEnv(
        MissionSpace(lambda: ""), 7, agent_view_size=5, see_through_walls=not opaque
    )
    theirs.grid = Grid(7, 7)
    for (y, x), code in np.ndenumerate(level):
        theirs.grid.set(x, y, {WALL: Wall(), GOAL: Goal(), LAVA: Lava()}.get(code))
    ours = MazeEnv(1, Task(opaque=opaque))
    for y, x in np.argwhere(level == FLOOR):
        for heading in range(4):
            posed = level.copy()
            posed[y, x], theirs.agent_pos, theirs.agent_dir = START + heading, (x, y), heading
            image = ours.reset(np.array([0]), posed[None])["image"][0]
            np.testing.assert_equal(image, theirs.gen_obs()["image"])


def test_design_by_hand():
    env = make_domain(MINI).make_design_env(1)
    first = env.reset(np.array([0]), env.blank(1, np.random.default_rng(0)))
    steps = [env.step(np.array([action])) for action in [0, 0, 1, 5, 6, 15, 15, 1, 15]]
    assert to_text(np.minimum(env.designed()[0], START)).split() == [
        *("######", "##G..#", "#.##.#", "#....#", "#...>#", "######")
    ]
    assert [step.observations["time_step"].item() for step in steps] == list(range(1, 10))
    assert not np.array_equal(first["random_z"], steps[0].observations["random_z"])


def assert_well_formed(levels):
    for level in levels:
        np.testing.assert_equal(from_text(to_text(level)), level)


@pytest.mark.parametrize("env_id", TASKS)
def test_every_id_generates_levels_and_passes_gymnasiums_checker(env_id):
    assert_well_formed(make_domain(env_id).generate(5, np.random.default_rng(0)))
    check_env(gymnasium.make(f"uedlab/{env_id}").unwrapped)


@given(seeds, st.sampled_from(["overwrite", "toggle", "mixed"]), st.integers(0, 300))
def test_children_are_mazes_and_parents_are_untouched(seed, style, num_edits):
    domain, rng = make_domain(MINI, {"maze_edits": style}), np.random.default_rng(seed)
    parents = domain.generate(6, rng)
    before = parents.copy()
    children = domain.mutate(parents, num_edits, rng)
    assert_well_formed(children)
    np.testing.assert_equal(parents, before)
    np.testing.assert_equal(children.max(axis=(1, 2)), parents.max(axis=(1, 2)))  # the heading


def test_a_mixed_edit_is_each_kind_a_third_of_the_time():
    rng = np.random.default_rng(0)
    parents = make_domain(MINI).generate(3000, rng)
    changed = (placing.mixed(parents, 1, rng) != parents).sum(axis=(1, 2))
    np.testing.assert_allclose(np.bincount(changed) / 3000, 1 / 3, atol=0.03)


@given(seeds)
def test_perfect_mazes_are_trees(seed):
    domain = make_domain("MultiGrid-PerfectMazeSmall-v0")
    levels = domain.generate(1, np.random.default_rng(seed))
    assert domain.solvable(levels).all()
    assert (levels != WALL).sum() == 25 + 24


def test_gymnasium_view_plays_a_given_level():
    env = gymnasium.make(f"uedlab/{MINI}", render_mode="rgb_array")
    seen, info = env.reset(options={"level": "#####\n#G.<#\n#####"})
    assert (seen["direction"].tolist(), info["level"]) == ([2], "#####\n#G.<#\n#####")
    assert env.render().shape == (48, 80, 3)
    env.step(2)
    assert env.step(2)[1:4] == (pytest.approx(1 - 0.9 * 2 / 50), True, False)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no maze"),
        ("####\n#>G#\n###", "line 3 has 3 cells"),
        ("####\n#>x#\n####", "line 2, cell 3"),
        ("####\n#>G.\n####", "outer ring"),
        ("####\n#>.#\n####", "no goal"),
        ("#####\n#>G<#\n#####", "second agent"),
    ],
)
def test_bad_mazes_are_explained(text, complaint):
    with pytest.raises(UserError, match=complaint):
        from_text(text)


def test_lengthening_finds_the_only_detour():
    level, rng = maze("#####", "#>.G#", "#...#", "#####"), np.random.default_rng(0)
    [child] = placing.lengthened(level[None], 200, 0, rng)
    assert to_text(child).split() == ["#####", "#>#G#", "#...#", "#####"]


@given(seeds)
def test_lengthening_never_shortens_or_cuts_a_path(seed):
    rng = np.random.default_rng(seed)
    domain = make_domain("MultiGrid-GoalLastAdversarial-v0", {"maze_edits": "lengthen"})
    parents = domain.generate(20, rng)
    parents = parents[domain.solvable(parents)]
    children = domain.mutate(parents, 25, rng)
    before, after = (level_metrics(one)["shortest_path_length"] for one in (parents, children))
    assert domain.solvable(children).all()
    assert (after >= before).all()
    assert after.sum() > before.sum()


def test_a_share_of_new_training_levels_winds_and_no_test_level_does():
    plain, winding = (
        make_domain("MultiGrid-GoalLastAdversarial-v0", {"winding_share": share})
        for share in (0, 0.5)
    )
    before, after, tested = (
        domain.generate(200, np.random.default_rng(0))
        for domain in (plain, winding, winding.for_testing())
    )
    changed = (before != after).any(axis=(1, 2))
    assert 80 < changed.sum() < 120
    assert np.array_equal(plain.solvable(before), plain.solvable(after))
    assert level_metrics(after[changed])["shortest_path_length"].mean() > 35
    assert np.array_equal(tested, before)
