"""Choices in `--level_ranges`, level files that name their values, and a user's level functions."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import assert_same, rows

import uedlab
from uedlab.sampling.range_text import read_ranges, write_ranges
from uedlab.sampling.ranges import Choices
from uedlab.sweeps.grid import read_grid

pytestmark = pytest.mark.usefixtures("own_domains")
SHORT = {"num_envs": 4, "num_steps": 8, "num_mini_batch": 1, "num_env_steps": 320, "num_workers": 1}
RANGES = "{size: [2, 5], wind: [true, false], kind: [ice, mud, sand], gain: [0.5, 1.5]}"


class Echo(gymnasium.Env):
    """Its one step pays for the level's values, so a return tells which level was played."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, size=1, wind=False, kind="ice", gain=1.0, unread=0, render_mode=None):
        assert type(size) is int and type(wind) is bool
        self.size, self.render_mode = size, render_mode
        self.pay = size * gain + 100 * wind + {"ice": 0, "mud": 1000, "sand": 2000}[kind]

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.pay, True, False, {"is_success": action == 1}

    def render(self):
        return np.full((4, 4, 3), self.size, np.uint8)


def echo(**settings):
    uedlab.register_env("Echo-v0", Echo)
    return uedlab.make_domain("Echo-v0", {"level_ranges": RANGES, "num_workers": 1, **settings})


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("[1, 4]", (1, 4)),
        ('["1e-3", "2"]', (0.001, 2)),
        ("[False, True]", Choices((False, True))),
        ("[4x4, 8x8]", Choices(("4x4", "8x8"))),
        ("[5, 7, 9]", Choices((5, 7, 9))),
        ("{choices: [4, 1]}", Choices((4, 1))),
        ("{choices: [null, 1, true, '1']}", Choices((None, 1, True, "1"))),
    ],
)
def test_ranges_and_choices_are_read_and_written(text, wanted):
    assert repr(ranges := read_ranges(f"{{a: {text}}}")) == repr({"a": wanted})
    assert repr(read_ranges(write_ranges(ranges))) == repr(ranges)


@pytest.mark.parametrize(
    "text", ["[0, 10, 2]", "[1, x]", "[a]", "[a, a]", "3", "{choices: []}", "[1, 2], wind: [1, 2]"]
)
def test_an_unclear_range_is_refused_by_name(text):
    with pytest.raises(uedlab.UserError, match="--level_ranges: wind"):
        read_ranges(f"{{wind: {text}}}")


def test_choices_are_drawn_evenly_and_an_edit_takes_any_other():
    domain, rng = echo(), np.random.default_rng(0)
    levels = domain.generate(3000, rng)
    shares = {name: column.mean() for name, column in domain.metrics(levels).items()}
    assert shares["level_wind"] == pytest.approx(1 / 2, abs=0.03)
    assert shares["level_kind=sand"] == pytest.approx(1 / 3, abs=0.03)
    icy = levels[domain.metrics(levels)["level_kind=ice"] == 1]
    after = domain.metrics(domain.mutate(icy, 1, rng))
    for kind in ("mud", "sand"):
        assert after[f"level_kind={kind}"].mean() == pytest.approx(1 / 12, abs=0.03)


def test_choices_keep_their_types_in_config_and_sweep_files():
    echo()
    Path("c.yaml").write_text("level_ranges:\n  wind: [true, false]\n  size: {choices: [1, 3]}")
    Path("s.yaml").write_text("base:\n  level_ranges:\n    wind: [true, false]")
    run = uedlab.train(env_name="Echo-v0", config="c.yaml", **SHORT)
    assert set(uedlab.evaluate(run, num_workers=1)["Echo-v0"].returns) == {1, 3, 101, 103}
    [flags] = read_grid(Path("s.yaml")).settings
    assert read_ranges(flags["level_ranges"]) == {"wind": Choices((True, False))}


def test_a_level_file_names_its_values_and_its_picture_is_the_envs():
    domain = echo()
    level = np.array([3.4, 0.2, 2.9, 0.75, 12])
    assert domain.to_text(level) == "size: 3\nwind: true\nkind: sand\ngain: 0.75\nseed: 12"
    wanted = {"size": 3, "wind": True, "kind": "sand", "gain": 0.75}
    for text in (
        domain.to_text(level),
        json.dumps(wanted, indent="\t"),
        "[3.4, 0.2, 2.9, 0.75, 1]",
    ):
        assert domain.parameters_of(domain.from_text(text)) == wanted
    assert (domain.picture(level) == 3).all()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("size: 3", "siez: 3", "Did you mean 'size'"),
        ("size: 3\n", "", "does not give size"),
        ("size: 3", "size: 3.5", "size must be a whole number"),
        ("size: 3", "size: 3\nsize: 4", "line 2: size was already set on line 1"),
        ("kind: ice", "kind: `ice`", "line 3: not valid YAML"),
        ("gain: 1", "gain:\xa0x", "gain must be a number"),
        ("wind: true", "wind: 1", "wind must be one of"),
        ("gain: 1", "gain: 1,5", "gain must be a number"),
        ("seed: 2", "seed: -2", "seed must be"),
    ],
)
def test_a_slip_in_a_level_file_is_named(old, new, cause):
    with pytest.raises(uedlab.UserError, match=cause):
        echo().from_text("size: 3\nwind: true\nkind: ice\ngain: 1\nseed: 2".replace(old, new))


def test_a_range_that_changes_nothing_and_a_bad_choice_are_refused():
    echo()
    flags = {"env_name": "Echo-v0", "dry_run": True, **SHORT}
    ranges = RANGES.replace("{", "{unread: [0, 9], ")
    with pytest.raises(uedlab.UserError, match="--level_ranges: unread has no effect"):
        uedlab.train(level_ranges=ranges, **flags)
    uedlab.train(level_ranges=ranges, allow_idle_ranges=True, **flags)
    with pytest.raises(uedlab.UserError, match="fails at kind = 'snow'"):
        uedlab.train(level_ranges="{kind: [snow, ice]}", **flags)


def test_tests_can_lie_outside_the_training_ranges(cli):
    echo()
    Path("far.yaml").write_text("size: 40")
    flags = {"level_ranges": "{size: [2, 3]}", "env_kwargs": {"gain": 2.0}, "xpid": "a"}
    run = uedlab.train(env_name="Echo-v0", test_levels="far.yaml", **flags, **SHORT)
    assert run.history[-1]["test_returns:far"] == 80

    def returns(**flags):
        return set(uedlab.evaluate(run, num_workers=1, **flags)["Echo-v0"].returns)

    assert returns() == {4, 6}
    assert returns(level_ranges={"size": [7, 8]}) == {14, 16}
    assert returns(env_kwargs={"size": 9}) == {18}
    assert returns(level_ranges="{gain: {choices: [10]}}") == {20, 30}
    with pytest.raises(uedlab.UserError, match="sise"):
        returns(env_kwargs={"sise": 9})
    assert "has none" in cli("eval", "--xpid=pretrained:maze", "--env_kwargs={a: 1}")[2]
    assert "--test_levels" in cli("train", "--test_levels=missing")[2]


def generate(rng):
    spots = [tuple(rng.integers(9, size=2)) for _ in range(rng.integers(1, 4))]
    return {
        "spots": spots,
        "grid": rng.integers(2, size=(2, 2), dtype=np.int8),
        "gain": rng.random(),
    }


def apply(env, spots, grid, gain):
    assert type(spots[0]) is tuple and grid.dtype == np.int8
    env.pay = len(spots) + gain * grid.sum()


def mutate(level, rng):
    level["spots"] = [*level["spots"][-5:], (int(rng.integers(9)), 0)]
    return level


FUNCTIONS = {
    "apply": apply,
    "generate": generate,
    "mutate": mutate,
    "draw": lambda v: v["grid"] / 1,
}


def test_plain_functions_make_a_whole_domain(cli):
    uedlab.register_env("Mine-v0", Echo, **FUNCTIONS)
    flags = {"env_name": "Mine-v0", "method": "online_accel", "lr_decay_fraction": 0, **SHORT}
    whole = uedlab.train(xpid="a", level_replay_seed_buffer_size=16, **flags)
    most_spots = max(row.get("level_spots_count", 0) for row in whole.history)
    assert most_spots > 3  # more than the generator ever gives
    assert cli("levels", "a", "--out=top")[0] == cli("check", "Mine-v0")[0] == 0
    assert "spots: [[" in Path("top/levels/01.txt").read_text()
    assert Path("top/levels.png").exists()
    Path("own.json").write_text('{"spots": [[1, 2]], "grid": [[1, 1], [0, 1]], "gain": 2}')
    assert uedlab.evaluate(whole, levels="own.json", num_workers=1).mean_return == 7
    assert_same(whole, uedlab.train(xpid="b", level_replay_seed_buffer_size=16, **flags))


def test_a_level_need_not_be_a_dict():
    def set_pay(env, heights):
        env.pay = heights.sum()

    uedlab.register_env("Mine-v0", Echo, set_pay, generate=lambda rng: rng.integers(2, 4, 3))
    assert 6 <= float(rows(uedlab.train(env_name="Mine-v0", **SHORT))[-1]["train_return"]) <= 9


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"generate": lambda: {}}, "`generate`.* must take \\(rng\\)"),
        ({"generate": lambda rng: 1 / 0}, "`generate` failed: ZeroDivisionError"),
        ({"generate": lambda rng: {"a": {1}}}, "`generate` gave a level that holds"),
        ({"generate": None}, "`mutate` needs a `generate`"),
        ({"mutate": lambda level, rng: None}, "`mutate` returned None"),
        ({"mutate": lambda level, rng: {}}, "`mutate` gave"),
        ({"mutate": lambda level, rng: level | {"spots": [(1, 1)] * 999}}, "level_bytes"),
        ({"mutate": None}, "a `mutate` function"),
        ({"apply": lambda env, level: None}, "`apply` failed"),
        ({"draw": lambda level: "x"}, "`draw` must give"),
    ],
)
def test_a_wrong_function_is_named_before_training(wrong, cause):
    with pytest.raises(uedlab.UserError, match=cause):
        uedlab.register_env("Mine-v0", Echo, **FUNCTIONS | wrong)
        uedlab.train(env_name="Mine-v0", method="online_accel", log_dir="logs", **SHORT)
    assert not Path("logs").exists()
