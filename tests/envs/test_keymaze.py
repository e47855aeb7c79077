"""The key maze's rules, levels and solver, and what a third grid domain needs."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import reference

import uedlab
from uedlab.envs.domains.keymaze.domain import DOOR, KEY, KEY_MAZE, OPEN, worst_case_pool
from uedlab.envs.domains.multigrid.cells import MAZE
from uedlab.envs.domains.multigrid.metrics import shortest_paths
from uedlab.envs.grid.domain import GridDomain
from uedlab.envs.grid.edits import reoriented
from uedlab.envs.grid.search import fewest_moves
from uedlab.envs.grid.world import (
    COMMON_CELLS,
    FORWARD,
    GOAL,
    WALL,
    WON,
    Cell,
    Effect,
    World,
    is_start,
)
from uedlab.envs.registry import suite

DOMAIN = uedlab.make_domain("KeyMaze-13-v0")
CORRIDOR = "########\n#>K.D.G#\n########"
FEWEST_STEPS = [43, 51, 45, 62, 52, 115, 122, 79]
ONLY_LANE = np.zeros(1, np.int64)
seeds = st.integers(0, 999).map(np.random.default_rng)


def played(text, actions):
    env = gymnasium.make("uedlab/KeyMaze-13-v0")
    first, _ = env.reset(options={"level": text})
    return [(first,), *(env.step(action) for action in actions)]


def steps_of_the_oracle(domain, level):
    env = domain.make_env(1)
    env.reset(ONLY_LANE, level[None])
    for steps in range(1, 999):
        if (step := env.step(np.array([env.oracle(0)]))).done[0]:
            return steps, step.rewards[0]


def test_the_key_opens_the_door_and_the_goal_is_won_from_beside_it():
    steps = played(CORRIDOR, [FORWARD, FORWARD, FORWARD, OPEN, FORWARD, FORWARD, FORWARD])
    ahead, underfoot = ([step[0]["image"][2, row].tolist() for step in steps] for row in (3, 4))
    floor, goal = [1, 0, 0], [8, 1, 0]
    assert ahead == [[5, 1, 0], floor, [4, 1, 0], [4, 1, 0], [4, 2, 0], floor, goal, goal]
    assert underfoot == [floor, [5, 2, 0], floor, floor, floor, [4, 2, 0], floor, floor]
    assert [step[0]["has_key"].item() for step in steps] == [0, 1, 1, 1, 1, 1, 1, 1]
    assert [step[1:4] for step in steps[1:-1]] == [(0, False, False)] * 6
    assert steps[-1][1:4] == (1 - 0.9 * 7 / 250, True, False)


def test_the_door_stays_locked_without_the_key_or_unless_it_is_ahead():
    without_key = played("######\n#K>DG#\n######", [OPEN, FORWARD, FORWARD])
    assert without_key[-1][0]["image"][2, 3].tolist() == [4, 1, 0]
    too_far = played(CORRIDOR, [FORWARD, OPEN, FORWARD, FORWARD])
    assert too_far[-1][0]["image"][2, 3].tolist() == [4, 1, 0]


def test_walls_hide_nothing_and_step_250_ends_the_episode():
    steps = played("#######\n#>#KDG#\n#######", [FORWARD] * 250)
    assert steps[0][0]["image"][2, :, 0].tolist() == [8, 4, 5, 2, 1]
    assert [step[3] for step in steps[-2:]] == [False, True]


def test_a_reset_takes_the_key_away_and_a_saved_env_keeps_it():
    env, other, level = DOMAIN.make_env(1), DOMAIN.make_env(1), DOMAIN.from_text(CORRIDOR)[None]
    env.reset(ONLY_LANE, level)
    env.step(np.array([FORWARD]))
    other.load_state_dict(env.state_dict())
    assert other.step(np.array([0])).observations["has_key"].item() == 1
    assert env.reset(ONLY_LANE, level)["has_key"].item() == 0


def test_the_recall_way_leads_to_the_key_and_then_through_the_door():
    env, ways = DOMAIN.make_recall_env(1), []
    env.reset(ONLY_LANE, DOMAIN.from_text("#######\n#.>KDG#\n#######")[None])
    for action in (FORWARD, OPEN, FORWARD):
        ways.append(env.answers()[0, -4:].tolist())
        env.step(np.array([action]))
    assert ways == [[1, 0, 0, 0]] * 3
    env.reset(ONLY_LANE, DOMAIN.from_text("#######\n#K.>DG#\n#######")[None])
    assert env.answers()[0, -4:].tolist() == [0, 0, 1, 0]


def test_metrics_by_hand():
    rows = ["#>K.D.G#", "#>G.D.K#", "#>.D.KG#"]
    levels = np.stack([DOMAIN.from_text(f"########\n{row}\n########") for row in rows])
    metrics = {name: values.tolist() for name, values in DOMAIN.metrics(levels).items()}
    assert metrics == {
        "num_blocks": [0, 0, 0],
        "passable_ratio": [True, True, False],
        "shortest_path_length": [6, 1, 7],
        "needs_key_ratio": [True, False, False],
    }
    assert DOMAIN.best_episode(levels[2]) == (0, 250)


@pytest.mark.parametrize(("env_id", "fewest"), [*zip(suite("keymaze8"), FEWEST_STEPS, strict=True)])
def test_each_test_level_needs_the_key_and_the_oracle_takes_the_fewest_steps(env_id, fewest):
    domain = uedlab.make_domain(env_id)
    levels = domain.generate(1, np.random.default_rng(0))
    assert domain.needs_key(levels).all()
    assert steps_of_the_oracle(domain, levels[0]) == (fewest, 1 - 0.9 * fewest / 250)
    assert domain.best_episode(levels[0]) == (1 - 0.9 * fewest / 250, fewest)


def test_the_published_levels_read_as_they_are_drawn():
    for name, case in reference("keymazes.json")["test"].items():
        domain = uedlab.make_domain(f"KeyMaze-{name.removesuffix('_Key')}-v0")
        level = domain.from_text("\n".join(case["rows"]))
        np.testing.assert_equal(level, domain.generate(1, np.random.default_rng(0))[0])
        assert domain.rules_for(level).best_episode(level)[1] == case["fewest_steps"]


@pytest.mark.parametrize(
    ("side", "draws", "limit", "needs_key", "unsolvable"),
    [(13, 60, 250, 0.0065, 0.16), (17, 103, 428, 0.003, 0.14), (21, 157, 652, 0.0025, 0.11)],
)
def test_few_random_levels_need_the_key(side, draws, limit, needs_key, unsolvable):
    domain = uedlab.make_domain(f"KeyMaze-{side}-v0")
    metrics = domain.metrics(levels := domain.generate(5000, np.random.default_rng(0)))
    assert (levels.shape[1:], domain.max_steps) == ((side + 2, side + 2), limit)
    distinct = side**2 * (1 - (1 - side**-2) ** draws)
    assert metrics["num_blocks"].mean() == pytest.approx(distinct, abs=0.3)
    assert metrics["needs_key_ratio"].mean() == pytest.approx(needs_key, abs=0.003)
    assert 1 - metrics["passable_ratio"].mean() == pytest.approx(unsolvable, abs=0.025)


@given(seeds, st.sampled_from(["mixed", "toggle"]), st.integers(1, 300))
def test_children_are_whole_levels_with_their_parents_start(rng, key_edits, num_edits):
    domain = uedlab.make_domain("KeyMaze-13-v0", {"key_edits": key_edits})
    kept = (parents := domain.generate(20, rng)).copy()
    children = domain.mutate(parents, num_edits, rng)
    np.testing.assert_equal(parents, kept)
    np.testing.assert_equal(children * is_start(children), parents * is_start(parents))
    assert 0 < (children != parents).sum(axis=(1, 2)).max() <= 2 * num_edits
    for child in children:
        np.testing.assert_equal(domain.from_text(domain.to_text(child)), child)


def test_a_reoriented_level_is_the_same_task_in_one_of_eight_poses():
    rng = np.random.default_rng(0)
    level = uedlab.make_domain("KeyMaze-FourRooms-v0").generate(100, rng)
    poses = np.unique(reoriented(level, rng), axis=0)
    assert [DOMAIN.best_episode(pose)[1] for pose in poses] == [45] * 8


def test_a_mixed_edit_is_one_of_five_equally_likely_kinds():
    parents = DOMAIN.generate(5000, rng := np.random.default_rng(0))
    children = DOMAIN.mutate(parents, 1, rng)
    changed = [
        ((children == c) != (parents == c)).any(axis=(1, 2)) for c in (WALL, GOAL, KEY, DOOR)
    ]
    assert np.mean(changed, axis=1) == pytest.approx([0.2] * 4, abs=0.02)


@given(seeds, st.integers(1, 169))
def test_any_design_is_a_whole_level(rng, spread):
    env = DOMAIN.make_design_env(4)
    env.reset(np.arange(4), env.blank(4, rng))
    steps = [env.step(rng.integers(spread, size=4)) for _ in range(env.num_steps)]
    assert [step.done.all() for step in steps[-2:]] == [False, True]
    for level in env.designed():
        np.testing.assert_equal(DOMAIN.from_text(DOMAIN.to_text(level)), level)


@given(seeds)
def test_the_solvers_agree_with_play_and_with_the_mazes_own(rng):
    for level in (levels := DOMAIN.generate(5, rng))[DOMAIN.solvable(levels)]:
        assert steps_of_the_oracle(DOMAIN, level)[::-1] == DOMAIN.best_episode(level)
    mazes = uedlab.make_domain("MultiGrid-Cluttered-Lava-Minigrid-v0").generate(50, rng)
    np.testing.assert_equal(fewest_moves(mazes, MAZE.effects), shortest_paths(mazes))


def test_the_worst_case_levels_are_solvable_and_nested():
    few, many = (worst_case_pool(count, np.random.default_rng(0)) for count in (10, 2000))
    np.testing.assert_equal(few, many[:10])
    assert DOMAIN.solvable(many).all()


@pytest.mark.parametrize(
    ("row", "cause"),
    [("#>..DG#", r"no key \(K\)"), ("#>KDDG#", "second door"), ("#>KLDG#", "'L' is no cell")],
)
def test_a_bad_level_names_its_fault(row, cause):
    with pytest.raises(uedlab.UserError, match=cause):
        DOMAIN.from_text(f"#######\n{row}\n#######")


def test_every_cell_has_a_picture_of_its_own():
    codes = np.array([[*KEY_MAZE.cells, 4]], np.uint8)
    tiles = np.split(DOMAIN.picture(codes), codes.size, axis=1)
    assert len({tile.tobytes() for tile in tiles}) == codes.size


COIN = 8


def collect_first(phase, action, ahead):
    if ahead == GOAL and phase == 1:
        return Effect(ending=WON)
    return Effect(moves=ahead != WALL, phase=1 if ahead == COIN else None)


class CoinFirst(GridDomain):
    coin = Cell("coin", "C", (6, 0, 0), "#d9950b", is_piece=True)
    world = World({**COMMON_CELLS, COIN: coin}, 3, collect_first, num_phases=2)
    size, wall_draws, max_steps = 6, 2, 30


@pytest.mark.parametrize("method", ["online_accel", "paired"])
def test_a_third_grid_domain_is_its_cells_and_its_rule(method, own_domains):
    uedlab.register(uedlab.Manifest("coin", [env_id := "Coin-v0"], CoinFirst))
    domain = uedlab.make_domain(env_id)
    assert steps_of_the_oracle(domain, domain.from_text("#####\n#>GC#\n#####"))[0] == 5
    sizes = {"num_envs": 4, "num_steps": 32, "num_env_steps": 512}
    run = uedlab.train(env_name=env_id, method=method, log_dir="logs", log_interval=1, **sizes)
    assert run.history[-1]["steps"] >= 512
