"""Every network and learner off the CPU, on a stand-in for a GPU. test_cuda.py needs a real one."""

from contextlib import closing

import pytest
import torch
from other_device import DEVICE, OnDevice, other_device
from support import close, trained
from test_cuda import CASES

SHORT = {"num_processes": 2, "num_steps": 4, "ppo_epoch": 1, "num_mini_batch": 1, "num_workers": 1}


def first_update(device, flags):
    trainer = trained(**SHORT | flags, device=device)
    with closing(trainer.arena) as arena:
        while not arena.student.updates:
            rollout = trainer.cycle().rollout
        trainer.load_state_dict(trainer.state_dict())
    gradients = [one.cpu().flatten() for one in arena.student.learner.optimizer.gradients()]
    return arena, rollout.values, torch.cat(gradients).numpy()


def case(flags):
    """Each network and learner is a quick test. Further methods over the same ones are slow."""
    adds_little = flags.keys() == {"method"} and flags["method"] != "paired"
    marks = [pytest.mark.slow] * adds_little
    return pytest.param(flags, marks=marks, id="-".join(map(str, flags.values())))


@pytest.mark.parametrize("flags", [*map(case, CASES)])
def test_another_device_gives_the_cpus_values_and_gradient(flags, no_trial_play):
    _, *expected = first_update("cpu", flags)
    with other_device():
        arena, *found = first_update(str(DEVICE), flags)
    for agent in arena.agents.values():
        weights = [*agent.network.parameters()]
        assert all(isinstance(one, OnDevice) and one.is_contiguous() for one in weights)
    for ours, cpus in zip(found, expected, strict=True):
        close(ours, cpus, rtol=1e-2, atol=1e-4)


def test_the_stand_in_refuses_what_a_gpu_would():
    with other_device():
        ones = torch.ones(2, device=DEVICE)
        assert (ones + ones).cpu().tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="two devices"):
            ones + torch.ones(2)
        with pytest.raises((RuntimeError, TypeError)):
            ones.numpy()


def test_the_teachers_weight_is_by_column_only_on_the_cpu():
    flags = {"teacher_network": "conv", "recurrent_adversary_env": True}
    teacher = trained("paired", **flags).arena.agents["adversary_env"].network
    assert next(teacher.to("cpu").rnn.parameters()).t().is_contiguous()
    assert next(teacher.to("meta").rnn.parameters()).is_contiguous()
    assert next(teacher.to_empty(device="cpu").rnn.parameters()).t().is_contiguous()
