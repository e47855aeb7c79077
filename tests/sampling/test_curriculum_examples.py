import runpy
from collections import Counter

import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from support import ROOT

EXAMPLES = ROOT / "examples"


def main_of(name):
    return runpy.run_path(str(EXAMPLES / name))["main"]


@pytest.fixture
def seeds(monkeypatch):
    """How often CartPole was reset on each seed."""
    counts, reset = Counter(), CartPoleEnv.reset

    def counting(self, *, seed=None, options=None):
        counts.update([] if seed is None else [seed])
        return reset(self, seed=seed, options=options)

    monkeypatch.setattr(CartPoleEnv, "reset", counting)
    return counts


def test_plr_adds_under_ten_lines_to_plain_ppo(seeds):
    lines = (EXAMPLES / "cleanrl_plr.py").read_text().splitlines()
    plain = [line for line in lines if not line.endswith("# PLR")]
    assert 0 < len(lines) - len(plain) < 10
    exec("\n".join(plain), module := {"__name__": "plain"})
    assert module["main"](iterations=1)
    assert seeds == Counter(range(8))


def test_the_ppo_loop_replays_seeds(seeds):
    main_of("cleanrl_plr.py")(iterations=3)
    assert len(seeds) > 30
    assert max(seeds.values()) > 5


@pytest.mark.slow
def test_the_ppo_loop_learns():
    returns = main_of("cleanrl_plr.py")()
    assert np.mean(returns[:20]) < 40
    assert np.mean(returns[-20:]) > 150


def test_picked_tasks_teach_faster_than_random_ones():
    guided, unguided = main_of("pick_tasks.py")()
    assert guided > 2 * unguided


def test_stable_baselines3_replays_seeds(seeds):
    stats = main_of("sb3_curriculum.py")(steps=3000).stats()
    assert max(seeds.values()) > 5
    assert stats["max_score"] > stats["mean_score"] > 0


def test_the_benchmark_times_every_case(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", "--tasks=300", "--rounds=1"])
    runpy.run_path(str(ROOT / "benchmarks/curriculum.py"), run_name="__main__")
    assert capsys.readouterr().out.count(" ms\n") == 8


def test_the_prompts_for_grpo_mostly_give_a_gradient():
    page = (ROOT / "docs/how-to/trainer.md").read_text()
    code = page.split("for GRPO")[1].split("```python")[1].split("```")[0]
    names = {}
    exec(code, names)
    assert names["has_gradient"].mean() > 0.6
