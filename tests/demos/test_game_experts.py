"""BabyAI's bot on levels that mislead it, and a person's keys in Atari games."""

import numpy as np
import pytest

import uedlab
from uedlab.util.images import Window


@pytest.mark.parametrize("level", ["UnlockToUnlock-v0", "PutNextS5N2Carrying-v1"])
def test_the_bot_solves_levels_on_which_it_would_circle(level):
    flags = {"env_name": f"BabyAI-{level}", "episodes": 12, "num_workers": 1}
    assert uedlab.collect("oracle", **flags, out="d").returns.min() > 0


def test_a_room_with_no_place_for_the_agent_is_drawn_again():
    domain = uedlab.make_domain("BabyAI-SynthS5R2-v0")
    first, again = (domain.picture(np.array([1741])) for _ in range(2))
    np.testing.assert_array_equal(first, again)


def test_random_steps_in_an_oracles_episodes_are_reported(capsys):
    uedlab.collect("oracle", env_name="BabyAI-KeyInBox-v0", episodes=1, out="d")
    assert "in 1 of the episodes kept, the oracle saw no way" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("game", "held", "actions"),
    [
        ("Freeway", ["", "up", "down"], [0, 1, 2]),
        ("Seaquest", ["right", "up right", "space left down"], [3, 6, 17]),
        ("Backgammon", ["space", "right", "left"], [0, 1, 2]),
    ],
)
def test_keys_follow_the_games_action_meanings(game, held, actions, monkeypatch):
    def show(window, picture):
        window.held = next(script).split()
        return window.held[-1:]

    script = iter(held)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(Window, "show", show)
    flags = {"env_name": f"ALE/{game}-v5", "max_episode_steps": 3, "episodes": 1}
    assert uedlab.collect("human", **flags, out="d")[0].actions.tolist() == actions
