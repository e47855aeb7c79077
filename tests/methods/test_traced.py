"""TRACED's two additions to ACCEL."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import close, episode, plain, trained

import uedlab

LIKE = {
    "level_replay_seed_buffer_size": 8,
    "level_replay_rho": 0.25,
    "level_replay_strategy": "positive_value_loss",
    "base_levels": "easy",
    "level_editor_prob": 1,
    "carry_episodes": False,
}
DIAL = spaces.Dict(x=spaces.Box(-9, 9, (1,)))


def test_with_both_weights_at_zero_it_is_accel():
    traced = trained("traced", 10, **LIKE, traced_alpha=0, traced_beta=0).state_dict()
    accel = trained("accel", 10, **LIKE).state_dict()
    assert plain(traced["agent_state_dict"]) == plain(accel["agent_state_dict"])
    assert plain(traced["method"]["replay"]) == plain(accel["method"]["replay"])


def test_co_learnability_by_hand(monkeypatch):
    method = trained("traced", **LIKE, traced_alpha=0, traced_beta=2).method
    monkeypatch.setattr(method.student, "learn", lambda rollout: None)
    levels, buffer = method.arena.maker.sample(4), method.replay.buffer

    def update(**scores):
        played = [episode(levels["abcd".index(k)], [score], [0]) for k, score in scores.items()]
        method.observe(type("Rollout", (), {"episodes": played}))
        method.learn(None)

    method.replay.propose(levels)
    update(a=0.5, b=0.3)
    update(c=0.2)
    close(buffer.priorities[:3], [0.5, 0.3, 0.2])  # a level with no earlier score adds 0
    update(a=0.4, b=0.1)
    close(buffer.priorities[:3], [0.4, 0.1, 0.2 + 2 * 0.15])
    # The bonus ends with the next score and is no part of the fall, which is (-0.3 + 0) / 2.
    update(c=0.5, d=0.7)
    close(buffer.priorities[:4], [0.4 - 0.3, 0.1 - 0.3, 0.5, 0.7])
    close(buffer.scores[:4], [0.4, 0.1, 0.5, 0.7])


def test_the_score_gains_alpha_times_the_error():
    def first_scores(alpha):
        flags = LIKE | {"level_replay_seed_buffer_size": 99}
        return trained("traced", 1, **flags, traced_alpha=alpha).method.replay.buffer.scores[:4]

    none, once, thrice = map(first_scores, (0, 1, 3))
    assert (once > none).all()
    close(thrice - none, 3 * (once - none))


def trace(observations, actions):
    blank = np.zeros(len(actions))
    seen = {"x": np.array(observations)}
    return uedlab.Trace(blank, blank, blank, 1, actions=np.array(actions), observations=seen)


@pytest.mark.parametrize(
    ("space", "shape", "error"),
    [(DIAL, (1,), (4 + 9) / 2), (spaces.Dict(x=spaces.Box(-9, 9, (4, 4, 2))), (4, 4, 2), 2.5)],
)
def test_errors_are_squared_for_vectors_and_absolute_for_images(space, shape, error):
    model = uedlab.TransitionModel(space, spaces.Discrete(2))
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    seen = [np.full(shape, value, np.float32) for value in (7, 2, -3)]
    close(model.learn([trace(seen[:2], [0]), trace(seen, [0, 1])]), [0, error])


def test_the_model_learns_what_actions_do_and_not_noise():
    torch.manual_seed(0)
    model, rng = uedlab.TransitionModel(DIAL, spaces.Discrete(2)), np.random.default_rng(0)
    model.optimizer.param_groups[0]["lr"] = 1e-2
    for _ in range(100):
        actions = rng.integers(2, size=(8, 5))
        traces = [trace(np.append(0, 2 * one - 1)[:, None], one) for one in actions]
        errors = model.learn(traces)
    assert errors.mean() < 0.05
    assert model.learn([trace(np.append(0, 1 - 2 * actions[0])[:, None], actions[0])])[0] > 2
