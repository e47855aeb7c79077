"""`--history`."""

import gymnasium
import numpy as np
import pytest
import torch
from support import assert_same

import uedlab
from uedlab.models.core import History

SMALL = {"env_name": "Pendulum-v1", "history": 3, "num_envs": 4, "num_steps": 16, "num_workers": 1}
SMALL |= {"log_dir": "logs", "lr_decay_fraction": 0, "final_episodes": 0}


def test_changes_by_hand():
    history, state, seen = History(2, 1), torch.zeros(1, 3), []
    for value in (3.0, 3.25, 3.0, 3.0):
        output, state = history.step(torch.tensor([[value]]), state)
        seen.append(output[0].tolist())
    up = 2 * np.tanh(1)
    np.testing.assert_allclose(seen, [[3, 0, 0], [3.25, up, 0], [3, -up, up], [3, 0, -up]], 1e-6)


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_unrolling_equals_stepping(steps):
    torch.manual_seed(steps)
    history, inputs, starts = History(steps, 3), torch.randn(20, 8, 3) / 4, torch.rand(20, 8) < 0.2
    states, outputs = [torch.zeros(8, history.state_size)], []
    for now, start in zip(inputs, starts, strict=True):
        output, state = history.step(now, states[-1] * ~start[:, None])
        states, outputs = [*states, state], [*outputs, output]
    for first in (0, 7, 19):
        unrolled = history.unroll(inputs[first:], states[first], starts[first:])
        torch.testing.assert_close(unrolled, torch.stack(outputs[first:]))


@pytest.mark.parametrize("fuse", ["none", "network"])
def test_a_run_resumes_exactly(fuse):
    flags = SMALL | {"fuse": fuse, "max_episode_steps": 21, "log_interval": 1}
    whole = uedlab.train(**flags, num_env_steps=256, xpid="whole")
    uedlab.train(**flags, num_env_steps=128, xpid="parts")
    assert_same(whole, uedlab.train(**flags, num_env_steps=256, xpid="parts", checkpoint=True))


def test_an_export_carries_the_history_in_its_state():
    run = uedlab.train(**SMALL, num_env_steps=256)
    policy, env = uedlab.load_policy(run.path), gymnasium.make("Pendulum-v1")
    exported = torch.export.load(uedlab.export(run.path, "policy.pt2")).module()
    seen, state = env.reset(seed=0)[0], torch.zeros(1, 12)
    for _ in range(5):
        action, state = exported({"observation": torch.tensor(seen[None])}, state)
        np.testing.assert_allclose(action[0, :1], own := policy.act(seen, True), atol=1e-5)
        seen = env.step(own)[0]
    assert state[0, 6:].abs().min() > 0


def test_it_is_idle_beside_a_core(capsys):
    uedlab.train(**SMALL, recurrent_agent=True, dry_run=True)
    assert "--history has no effect with --recurrent_agent true" in capsys.readouterr().err
