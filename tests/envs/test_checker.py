import numpy as np
import pytest
from support import MINI, ROOT, command

import uedlab
from uedlab.envs.checker import check_domain
from uedlab.models.mlp import MLP
from uedlab.util.sections import Settings

HURDLES = ROOT / "examples" / "hurdles" / "uedlab_hurdles.py"


def test_the_maze_and_the_example_keep_the_contract(cli):
    status, output, _ = cli("check", MINI)
    assert (status, "absent" in output) == (0, False)
    result = command("check", "--plugin", HURDLES, "Hurdles-v0")
    assert (result.returncode, "absent make_design_env" in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("right", "wrong", "check", "explanation"),
    [
        ("(rng.random((count", "(np.random.random((count", "generator", "different levels"),
        ("self.ahead()[lanes]", "self.ahead()", "resets", "4 rows for 2 lanes"),
        ("ahead=spaces.Discrete(2)", "ahead=spaces.Discrete(1, start=5)", "resets", "outside"),
        ("np.zeros_like(won)", "fell", "steps", "both flags"),
        ("1.0 * won", "1.0", "steps", "`rewards` is not one value per lane"),
        ("won = self.running & (", "won = ~self.running | (", "idle_lanes", "before it was reset"),
        ("1.0 * won", "np.random.random(4) * fell", "repeatable", "seed into the level"),
        ("1.0 * won", "self.places", "owned_arrays", "same memory"),
        ('"places", "running")', '"places")', "saved_episodes", "name all its state"),
        ("levels.sum(axis=1)", "levels.sum()", "measures", "num_hurdles"),
        ("levels.copy()", "levels", "mutate", "changed the parents"),
        ("levels.copy()", "levels.cpy()", "mutate", "AttributeError"),
    ],
)
def test_each_fault_is_found_and_explained(monkeypatch, right, wrong, check, explanation):
    monkeypatch.setattr(uedlab, "register", lambda _: None)
    monkeypatch.setattr(
        "uedlab.envs.checker.make_network",
        lambda domain, env: MLP(env.observation_space, env.action_space, domain.settings),
    )
    source, module = HURDLES.read_text(), {}
    assert source.count(right) == 1
    np.random.seed(0)
    exec(source.replace(right, wrong), module)
    findings = {one.name: one for one in check_domain(module["Hurdles"]("Hurdles-v0", Settings()))}
    assert findings[check].outcome == "FAILED"
    assert explanation in findings[check].explanation


def test_the_levels_of_given_ranges_are_checked(cli):
    ranges = "--level_ranges={g: [5.0, 15.0]}"
    status, output, _ = cli("check", "Pendulum-v1", ranges)
    assert (status, "ok     mutate" in output) == (0, True)
    status, _, notices = cli("check", MINI, ranges)
    assert (status, "takes no --level_ranges" in notices) == (2, True)
