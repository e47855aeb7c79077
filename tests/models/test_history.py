"""`--history` and `--action_std`."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from support import assert_same, close

import uedlab
from uedlab.algos.auxiliary import Outputs
from uedlab.algos.batch import Batch
from uedlab.models.core import History
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer

SMALL = {"env_name": "Pendulum-v1", "history": 3, "num_envs": 4, "num_steps": 16, "num_workers": 1}
SMALL |= {"log_dir": "logs", "lr_decay_fraction": 0, "final_episodes": 0}


def test_changes_and_actions_by_hand():
    history, state, seen = History(2, 1, 1), torch.zeros(1, 5), []
    for value, action in [(3.0, 0.25), (5.0, -7.0), (3.0, 0.0), (3.0, 0.0)]:
        output, state = history.step(torch.tensor([[value]]), state)
        state = history.noted(state, torch.tensor([[action]]))
        seen.append(output[0].tolist())
    up = 8 * np.tanh(1)
    wanted = [[3, 0, 0, 0, 0], [5, up, 0, 0.5, 0], [3, -up, up, -2, 0.5], [3, 0, -up, 0, -2]]
    np.testing.assert_allclose(seen, wanted, 1e-6)


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1"])
@pytest.mark.parametrize("fuse", ["none", "network"])
@pytest.mark.parametrize("steps", [1, 3])
def test_the_learner_sees_what_the_actor_saw(env_id, fuse, steps):
    flags = {"env_name": env_id, "history": steps, "fuse": fuse, "max_episode_steps": 11}
    trainer = Trainer(resolve(SMALL | flags | {"lr": 1e-12}).settings)
    with closing(trainer.arena):
        rollout, network = (
            [trainer.cycle() for _ in range(3)][-1].rollout,
            trainer.arena.student.network,
        )
    batch = Batch.of(rollout, network)
    assert batch.starts.any() and batch.hidden_state.any()
    torch.testing.assert_close(
        Outputs.of(network, batch).values, batch.old_values, atol=1e-4, rtol=0
    )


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
    seen, state = env.reset(seed=0)[0], torch.zeros(1, 15)
    for _ in range(5):
        action, state = exported({"observation": torch.tensor(seen[None])}, state)
        np.testing.assert_allclose(action[0, :1], own := policy.act(seen, True), atol=1e-5)
        seen = env.step(own)[0]
    assert state[0, 6:].abs().min() > 0


def test_it_is_idle_beside_a_core(capsys):
    uedlab.train(**SMALL, recurrent_agent=True, dry_run=True)
    assert "--history has no effect with --recurrent_agent true" in capsys.readouterr().err


def test_a_fixed_deviation_stays():
    run = uedlab.train(**SMALL, action_std=0.25, num_env_steps=256, entropy_coef=1)
    network = uedlab.load_policy(run.path).network
    inputs = network.inputs({"observation": np.ones((1, 3), np.float32)})
    assert network.step(inputs, network.initial_state(1))[0][0, 1].exp().item() == pytest.approx(
        0.25
    )


def test_what_cannot_work_is_refused():
    with pytest.raises(uedlab.UserError, match="continuous"):
        uedlab.train(**SMALL | {"env_name": "CartPole-v1"}, action_std=0.25)


def test_dagger_shows_the_student_the_actions_that_were_taken():
    flags = SMALL | {"method": "dagger", "expert": "random", "dagger_decay": 0}
    trainer = Trainer(resolve(flags).settings)
    trainer.cycle()
    by_student = trainer.cycle().rollout.actions.swapaxes(0, 1)
    first, second = trainer.method.labelled
    close(first["inputs"]["actions:taken"], first["actions"])
    close(second["inputs"]["actions:taken"], by_student.reshape(second["actions"].shape))


def test_dagger_takes_a_history_with_discrete_actions():
    run = uedlab.imitate(**SMALL | {"env_name": "CartPole-v1"}, expert="random", epochs=1)
    assert uedlab.load_policy(run).network.state_size > 0
