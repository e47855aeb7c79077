"""Stock MiniGrid ids and a user's own classes."""

import json
import runpy
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import ROOT

import uedlab

wrappers = pytest.importorskip("minigrid.wrappers")
pytestmark = pytest.mark.usefixtures("own_domains")
SHORT = {"num_envs": 4, "num_steps": 16, "num_env_steps": 640, "num_workers": 1, "num_threads": 1}
EXAMPLE, LANE = ROOT / "examples/my_minigrid.py", np.arange(1)
FAMILIES = {
    spec.entry_point: env_id
    for env_id, spec in gymnasium.registry.items()
    if env_id.startswith("MiniGrid-") and "WFC" not in env_id
}


def domain_of(env_id, **settings):
    return uedlab.make_domain(env_id, {"num_workers": 1, **settings})


def play(domain, level, actions):
    with closing(domain.make_env(1)) as env:
        env.reset(LANE, level[None])
        return sum(env.step(np.array([action])).rewards[0] for action in actions)


@pytest.mark.parametrize("env_id", FAMILIES.values())
def test_every_stock_task_plays_as_in_minigrid_and_its_levels_survive_their_files(env_id):
    domain, rng = domain_of(f"minigrid:{env_id}"), np.random.default_rng(0)
    theirs, [level] = gymnasium.make(env_id, disable_env_checker=True), domain.generate(1, rng)
    with closing(domain.make_env(1)) as env:
        ours, wanted = env.reset(LANE, level[None]), theirs.reset(seed=int(level[-1]))[0]
        for action in rng.choice([0, 1, 2, 2, 2, 3, 5], 60) % theirs.action_space.n:
            assert np.array_equal(ours["image"][0], wanted["image"])
            ours, rewards, *_ = env.step(action[None])
            wanted, reward, *ended, _ = theirs.step(action)
            assert rewards[0] == reward
            if any(ended):
                break
    for child in domain.mutate(level[None].repeat(3, 0), 8, rng):
        assert np.array_equal(domain.from_text(domain.to_text(child)), child)
        play(domain, child, [0, 2])


def test_a_drawn_layout_is_what_is_played_and_leaves_no_trace():
    domain = domain_of("MiniGrid-DoorKey-5x5-v0")
    drawn = domain.from_text("# # # # # # #\n# > Kr Dr . G #\n# # # # # # #")
    assert play(domain, drawn, [3, 2, 5, 2, 2, 2]) == pytest.approx(1 - 0.9 * 6 / 250)
    assert play(domain, drawn, [2, 2, 5, 2, 2, 2]) == 0
    [plain] = domain.generate(1, np.random.default_rng(0))
    before, _ = domain.picture(plain), domain.picture(drawn)
    assert np.array_equal(domain.picture(plain), before)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("####\n#>X#\n####", "line 2, cell 3: 'X' is no cell"),
        ("####\n#>G#\n###", "line 3 has 3 cells"),
        ("####\n#.G#\n####", "one agent"),
        ("####\n>.G#\n####", "line 2: the agent stands on the outer ring"),
        ("####\n#>G.\n####", "line 2, cell 4: the outer ring"),
    ],
)
def test_a_slip_in_a_layout_is_named(text, cause):
    with pytest.raises(uedlab.UserError, match=cause):
        domain_of("MiniGrid-Empty-5x5-v0").from_text(text)


def test_an_agent_that_is_edited_out_of_its_rooms_meets_an_outer_wall():
    domain = domain_of("MiniGrid-MultiRoom-N6-v0")
    seed, *rows = domain.to_text(domain.generate(1, np.random.default_rng(0))[0]).splitlines()
    cells = [["." if cell in "<>^v" else cell for cell in row.split()] for row in rows]
    assert cells[0][1] == "."
    cells[1][1] = "^"
    assert play(domain, domain.from_text("\n".join([seed, *map(" ".join, cells)])), [2] * 3) == 0


@pytest.mark.parametrize("name", ["MultiRoom-N4-S5-v1", "ObstructedMaze-2Dlhb-v1", "LavaGapS5-v0"])
def test_distant_descendants_can_be_played(name):
    domain, rng = domain_of(f"MiniGrid-{name}"), np.random.default_rng(0)
    levels = domain.generate(6, rng)
    for _ in range(12):
        levels = domain.mutate(levels, 4, rng)
        for level in levels:
            assert 0 <= play(domain, level, rng.choice([1, 2, 2, 2, 2, 5], 30)) <= 1


def test_edits_leave_the_objects_of_a_task_that_follows_them():
    domain, rng = domain_of("MiniGrid-UnlockPickup-v0"), np.random.default_rng(0)
    [parent] = domain.generate(1, rng)

    def objects(level):
        grid = domain.to_text(level).split("\n", 1)[1]
        return [(at, cell) for at, cell in enumerate(grid.split()) if cell[0] in "KDB"]

    children = domain.mutate(parent[None].repeat(20, 0), 10, rng)
    assert len({domain.to_text(child) for child in children}) == 20
    assert all(objects(child) == objects(parent) != [] for child in children)
    with pytest.raises(uedlab.UserError, match="only walls, lava and the agent may differ"):
        domain.from_text(domain.to_text(parent).replace("K", "O"))


def test_where_edits_are_unsafe_children_are_new_seeds(capsys):
    run = uedlab.train(env_name="MiniGrid-MemoryS7-v0", method="online_accel", **SHORT)
    assert "MemoryEnv.step has rules of its own" in capsys.readouterr().err
    assert "edited_cells" not in run.history[-1]
    forced = domain_of("MiniGrid-MemoryS7-v0", layout_edits=True)
    rng = np.random.default_rng(0)
    assert forced.metrics(forced.mutate(forced.generate(4, rng), 3, rng))["edited_cells"].all()


@pytest.mark.parametrize(
    ("wrapper", "network", "is_judged"),
    [
        (wrappers.ImgObsWrapper, "cells", True),
        (wrappers.FullyObsWrapper, "cells", True),
        (wrappers.RGBImgPartialObsWrapper, "general", True),
        (wrappers.PositionBonus, "cells", False),
    ],
)
def test_wrapped_envs_get_a_student_and_a_success_test_that_fit(wrapper, network, is_judged):
    uedlab.register_env("Mine-v0", lambda: wrapper(gymnasium.make("MiniGrid-Empty-5x5-v0")))
    settings = uedlab.train(env_name="Mine-v0", dry_run=True, **SHORT).settings
    assert (settings["network"], settings["recurrent_agent"]) == (network, True)
    assert domain_of("Mine-v0").has("solved") == is_judged


def test_a_run_from_before_layout_edits_goes_on_without_them(cli):
    flags = {
        "env_name": "minigrid:MiniGrid-Empty-5x5-v0",
        "preset": "gym_fast",
        "network": "towers",
    }
    run = uedlab.train(xpid="a", layout_edits=False, **flags, **SHORT)
    meta = json.loads((run.path / "meta.json").read_text())
    del meta["args"]["layout_edits"]
    meta["format_version"], meta["args"]["env_name"] = 1, "minigrid:MiniGrid-Empty-5x5-v0"
    (run.path / "meta.json").write_text(json.dumps(meta))
    assert uedlab.train(xpid="a", checkpoint=True, num_env_steps=1280).counters.cycles == 20


@pytest.mark.slow
def test_the_example_takes_a_users_class_to_online_accel(monkeypatch, capsys):
    train, runs = uedlab.train, []

    def briefly(**flags):
        runs.append(train(**flags | {"num_env_steps": 20_000, "num_envs": 16, "num_workers": 1}))
        return runs[0]

    monkeypatch.setattr(uedlab, "train", briefly)
    runpy.run_path(EXAMPLE, run_name="__main__")
    last = runs[0].history[-1]
    assert any(row.get("edited_cells") for row in runs[0].history)
    assert "solved_rate:courtyard" in last
    assert "Solved:" in capsys.readouterr().out
    assert list(Path("logs/latest/screenshots").glob("*.png"))
    before, after = EXAMPLE.read_text().split('"""')[2].split("class Clutter")
    lines = [*before.splitlines(), *after.partition("\n\n\n")[2].splitlines()]
    assert len([line for line in lines if line and "minigrid" not in line]) <= 10


def test_an_episode_that_is_played_in_python_is_restored_without_its_adapter():
    domain = domain_of("MiniGrid-DoorKey-5x5-v0").in_python()
    [plain] = domain.generate(1, np.random.default_rng(0))
    drawn = domain.from_text("#####\n#>G.#\n#...#\n#...#\n#####")
    with closing(domain.make_simulator()) as simulator:
        simulator.reset(plain)
        first = saved = simulator.save()
        for _ in range(20):
            simulator.load(plain, saved, None)
            saved = simulator.save()
        assert len(saved) < 1.1 * len(first)
        simulator.reset(drawn)
        assert simulator.step(2)[2]


def test_a_cell_among_the_arguments_is_a_tuple():
    domain = domain_of("MiniGrid-Empty-5x5-v0", env_kwargs={"agent_start_pos": (2, 3)})
    [level] = domain.generate(1, np.random.default_rng(0))
    assert play(domain, level, [2]) == pytest.approx(1 - 0.9 / 100)


@pytest.mark.parametrize("is_compiled", [True, False])
def test_a_wrappers_limit_grows_with_a_larger_layout(is_compiled):
    uedlab.register_env("Short-v0", lambda: gymnasium.make("MiniGrid-Empty-5x5-v0", 10))
    domain = domain_of("Short-v0")
    domain = domain if is_compiled else domain.in_python()
    level = domain.from_text("# a wide room\n######\n#>...#\n#....#\n#...G#\n######")
    with closing(domain.make_env(1)) as env:
        env.reset(LANE, level[None])
        endings = [env.step(np.array([0])).truncated[0] for _ in range(12)]
    assert endings == [False] * 11 + [True]


def test_a_student_that_sees_the_whole_grid_takes_no_layout_of_another_size():
    uedlab.register_env(
        "Whole-v0", lambda: wrappers.FullyObsWrapper(gymnasium.make("MiniGrid-Empty-5x5-v0"))
    )
    with pytest.raises(uedlab.UserError, match="size of the training levels"):
        domain_of("Whole-v0").from_text("######\n#>..G#\n######")


def test_a_grid_with_no_outer_wall_is_left_to_minigrid():
    from minigrid.envs import EmptyEnv

    class Open(EmptyEnv):
        def _gen_grid(self, width, height):
            super()._gen_grid(width, height)
            self.grid.set(0, 2, None)

    uedlab.register_env("Open-v0", Open)
    assert not domain_of("Open-v0").is_compiled


def test_a_run_says_when_its_task_is_not_minigrids_or_cannot_be_judged(capsys):
    from minigrid.envs import EmptyEnv

    class Own(EmptyEnv):
        def step(self, action):
            return super().step(action)

    uedlab.register_env("Own-v0", Own)
    uedlab.train(env_name="Own-v0", max_episode_steps=300, dry_run=True, **SHORT)
    notices = capsys.readouterr().err
    assert "raises the `max_steps`" in notices and "give --solved_return" in notices


def test_a_row_of_the_log_covers_every_episode_since_the_last():
    flags = SHORT | {"env_name": "MiniGrid-Empty-5x5-v0", "method": "dr", "max_episode_steps": 20}
    each = uedlab.train(**flags, log_interval=1).history
    last = uedlab.train(**flags, log_interval=9).history[-1]
    counts = np.diff([row["total_episodes"] for row in each])
    for name in ("train_return", "train_solved_rate", "train_episode_length"):
        means = [row.get(name, 0) for row in each[1:]]
        assert last[name] == pytest.approx(np.average(means, weights=counts))
