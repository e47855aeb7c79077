"""`uedlab probe`, on an environment with a planted pocket of failures."""

import html
import re
import shlex
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import balance

import uedlab
from uedlab.probing import maps
from uedlab.util.errors import UserError

pytestmark = pytest.mark.usefixtures("own_domains")
RANGES = "{idle: [0.0, 1.0], x: [0.0, 1.0], '<y>': [0.0, 1.0]}"


class Pocket(gymnasium.Env):
    """One step, which fails on 1% of the ranges."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        x, y, idle = map(self.values.get, ("x", "<y>", "idle"))
        fails = 0.7 < x < 0.8 and 0.1 < y < 0.2
        return np.float32([idle]), float(not fails), True, False, {}


def pocket(**flags):
    uedlab.register_env("Pocket-v0", Pocket, lambda env, **values: setattr(env, "values", values))
    flags = {"level_ranges": RANGES, "fail_below": 0.5, "num_workers": 1} | flags
    return uedlab.probe(lambda observation: 0, "Pocket-v0", **flags)


def test_it_finds_a_planted_pocket():
    found = pocket(num_episodes=6000, max_failure_rate=0.002, num_failures=4)
    _, low, high = found.failure_rate
    assert low < 0.01 < high < low + 0.006 and not found.passed
    assert [*found.importance][-1] == "idle" and found.importance["idle"] < 0.02
    x, y, idle = map(found.safe_ranges.get, ("x", "<y>", "idle"))
    assert (
        idle[1] - idle[0] > 0.99 and (x[1] < 0.72 or y[0] > 0.18) and min(np.ptp([x, y], 1)) > 0.65
    )
    assert len(found.failures) == len(list(Path("probe/levels").iterdir())) == 4
    for one in found.failures:
        assert (one.failed, one.can_be_won) == (10, None)
        assert one.shrunk[0] == 0.5 and 0.7 < one.shrunk[1] <= one.level[1] < 0.8
    page = found.page.read_text()
    assert "&lt;y&gt;" in page and "<y>" not in page and Path("probe/map.png").exists()
    code = html.unescape(re.search("<code>(.*?)</code>", page)[1])
    assert eval(code, {"uedlab": uedlab, "policy": lambda seen: 0}).failure_rate[0] == 1


def test_two_measures_that_matter_only_together_rank_first():
    rng = np.random.default_rng(0)
    columns = dict(zip("cab", rng.random((3, 3000)), strict=True))
    ranking = maps.ranked(columns, 1.0 * ((columns["a"] > 0.5) ^ (columns["b"] > 0.5)))
    assert [*ranking][-1] == "c" and ranking["c"] < 0.03 < 0.9 < ranking["a"]


def test_the_interval_is_clopper_and_pearsons():
    assert maps.rate_with_interval(np.zeros(10)) == pytest.approx((0, 0, 1 - 0.025**0.1))


def test_without_a_success_test_it_shows_the_lowest_returns():
    found = pocket(num_episodes=1000, fail_below=None)
    assert found.failure_rate is None and found.failures[0].mean_return == 0
    assert "The lowest returns" in found.page.read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"level_ranges": "{x: [1, 0]}"}, "x needs finite bounds"),
        ({"max_failure_rate": 5}, "--max_failure_rate cannot be 5"),
        ({"max_failure_rate": 0.1, "fail_below": None}, "needs --fail_below"),
        ({"fail_below": "low"}, "--fail_below cannot be"),
        ({"out": "mine"}, "would be lost"),
    ],
)
def test_what_is_wrong_is_named_before_any_work(flags, cause):
    Path("mine/levels").mkdir(parents=True)
    with pytest.raises(UserError, match=cause):
        pocket(**flags)
    assert not Path("probe").exists()


def test_a_runs_failures_are_filmed_and_replayed_and_set_the_status(cli):
    small = {"num_envs": 4, "num_steps": 16, "num_env_steps": 64, "test_env_names": ""}
    run = uedlab.train(preset="maze_dr", log_dir="logs", **small)
    flags = ["--num_episodes=30", "--num_failures=2", "--reference=pretrained:maze"]
    assert cli("probe", run.path, *flags, "--max_failure_rate=1")[0] == 0
    status, _, notices = cli("probe", run.path, *flags, "--max_failure_rate=0.01")
    assert status == 1 and "above --max_failure_rate" in notices
    page = Path("probe/index.html").read_text()
    assert page.count("a solver wins it") == len(list(Path("probe/gifs").glob("*.gif"))) == 2
    words = shlex.split(html.unescape(re.search("<code>(.*?)</code>", page)[1]))
    assert cli(*words[words.index("eval") :], "--num_episodes=2")[0] == 0
    assert list(Path("videos").glob("*.gif"))


def test_it_takes_a_function_or_a_stable_baselines_model():
    flags = {"num_episodes": 12, "num_failures": 0, "num_workers": 1}
    assert uedlab.probe(balance, "CartPole-v1", **flags).failure_rate[0] == 0
    with pytest.raises(UserError, match=r"the action 7\.0, which is not in"):
        uedlab.probe(lambda seen: 7, "CartPole-v1", **flags)
    model = pytest.importorskip("stable_baselines3").PPO("MlpPolicy", "CartPole-v1", device="cpu")
    assert uedlab.probe(model, "CartPole-v1", **flags).failure_rate[0] == 1
