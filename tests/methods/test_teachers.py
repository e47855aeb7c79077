import numpy as np
import pytest
import torch
from support import cases, close, trained, weights

from uedlab.algos.auxiliary import Cloning
from uedlab.algos.rollout import Endings
from uedlab.methods.base import ANTAGONIST, STUDENT, TEACHER
from uedlab.methods.paired import LaneReturns, TeacherSettings, scaled_rewards, teacher_rewards
from uedlab.models.network import ActorCritic
from uedlab.util.summaries import RunningMoments


def by_lane(returns):
    """Each lane also has an unfinished episode, which must not count."""
    entries = [(lane, total, True) for lane, totals in enumerate(returns) for total in totals]
    entries += [(lane, 99.0, False) for lane in range(len(returns))]
    lanes, totals, finished = map(np.array, zip(*entries, strict=True))
    endings = Endings(None, lanes, None, totals, None, None, finished, None, None)
    return LaneReturns.of(endings, len(returns))


@pytest.mark.parametrize(
    ("ued_algo", "rewards"),
    [("paired", [0.5, 0, 2]), ("flexible_paired", [0.5, 0.6, 2]), ("minimax", [-0.5, -0.9, 2])],
)
def test_rewards_by_hand(ued_algo, rewards):
    students = by_lane([[0.1, 0.5], [0.9], [-2]]), by_lane([[0.2, 0.8], [0.2, 0.4], []])
    close(teacher_rewards(ued_algo, students), rewards)


def test_rewards_reference():
    for case in cases("teacher_rewards"):
        settings = TeacherSettings(
            adv_normalize_returns=case["normalize"], adv_clip_reward=case["clip"]
        )
        moments = RunningMoments()
        for cycle in case["cycles"]:
            students = [
                by_lane(cycle[who]) for who in ("protagonist", "antagonist") if cycle.get(who)
            ]
            rewards = scaled_rewards(teacher_rewards(case["algo"], students), settings, moments)
            close(rewards, cycle["reward"])


def test_both_students_play_the_teachers_levels():
    trainer = trained("paired")
    cycle = trainer.cycle()
    np.testing.assert_equal(cycle.rollout.first_levels, cycle.antagonist_rollout.first_levels)
    assert [agent.updates for agent in trainer.arena.agents.values()] == [1, 1, 1]
    assert list(trained("minimax").arena.agents) == [STUDENT, TEACHER]


def test_repaired_trains_the_teacher_on_new_cycles_and_the_students_on_replay():
    trainer, seen = trained("repaired", level_replay_prob=0.5), set()
    agents = trainer.arena.agents.values()
    for _ in range(10):
        before, cycle = [*map(weights, agents)], trainer.cycle()
        moved = (not torch.equal(old, weights(a)) for old, a in zip(before, agents, strict=True))
        seen.add((cycle.replayed, *moved))
    assert seen == {(True, True, True, False), (False, False, False, True)}


@pytest.mark.parametrize(
    ("protagonist", "antagonist", "owners"),
    [
        (False, False, [STUDENT, ANTAGONIST]),
        (True, True, [STUDENT, ANTAGONIST]),
        (True, False, [STUDENT]),
        (False, True, [ANTAGONIST]),
    ],
)
def test_repaired_buffers(protagonist, antagonist, owners):
    flags = {"level_replay_prob": 1, "level_replay_strategy": "value_l1"}
    trainer = trained(
        "repaired", 1, protagonist_plr=protagonist, antagonist_plr=antagonist, **flags
    )
    assert list(trainer.method.buffers) == owners
    cycle = trainer.cycle()
    endings = cycle.rollout.endings
    follows = np.array_equal(
        cycle.antagonist_rollout.first_levels, endings.levels[endings.steps == 23]
    )
    assert cycle.replayed
    assert follows == (len(owners) == 1)


def test_cloning_is_zero_between_twins_and_leaves_the_other_alone():
    arena = trained("paired", num_mini_batch=1).arena
    student, other = arena.students
    other.network.load_state_dict(student.network.state_dict())
    student.add_loss(Cloning(lambda: other.network, 1.0))
    for expected_zero in (True, False):
        student.learn(arena.play(student, arena.maker))
        assert (student.stats["cloning_loss"] == 0) == expected_zero
    assert all(parameter.grad is None for parameter in other.network.parameters())


@pytest.mark.parametrize("two_way", [False, True])
def test_cloning_schedule(two_way):
    trainer = trained("paired", cloning_coef=0.1, cloning_interval=2, cloning_two_way=two_way)
    for due in (False, True, False, True):
        trainer.cycle()
        assert ["cloning_loss" in a.stats for a in trainer.arena.students] == [due, due and two_way]


@pytest.mark.parametrize("arch", ["lstm", "gru"])
def test_projecting_only_the_changes_equals_the_plain_network(arch):
    flags = {"teacher_network": "conv", "recurrent_adversary_env": True, "recurrent_arch": arch}
    teacher = trained("paired", 1, **flags).method.teacher
    teacher.design()
    rollout, network = teacher._rollout, teacher.agent.network
    # Twice over, so that a design also starts in mid-sequence.
    inputs = {name: torch.cat([tensor, tensor]) for name, tensor in rollout.inputs.items()}
    starts, outcomes = torch.tensor(rollout.starts).repeat(2, 1), []
    for kind in (type(network), ActorCritic):
        policies, values = kind.unroll(network, inputs, rollout.first_hidden_state, starts)
        loss = (100 * policies).sin().sum() + values.square().sum()
        outcomes.append([policies, values, *torch.autograd.grad(loss, network.parameters())])
    for fast, slow in zip(*outcomes, strict=True):
        torch.testing.assert_close(fast, slow, rtol=1e-3, atol=1e-4 * slow.abs().max().item())
    close(rollout.values, values[: len(rollout.values)].detach())
