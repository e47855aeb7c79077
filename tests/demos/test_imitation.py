from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from support import MINI, TINY, balance, close, plain, rows, tiny, trained, weights

import uedlab
from uedlab.demos.imitation import examples
from uedlab.demos.imitation.examples import Examples, one_pass
from uedlab.runs.checkpoint import load_checkpoint

SMALL = {"log_dir": "logs", "num_threads": 1, "num_workers": 1, "num_steps": 16}
MAZES = {"env_name": MINI, "solvable_only": True, "num_workers": 1}


class Cue(gymnasium.Env):
    """Shows a cue at the first step only. An episode has three steps."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3
        return self.np_random.choice([-1, 1], 1).astype(np.float32), {}

    def step(self, action):
        self.left -= 1
        return np.zeros(1, np.float32), 0.0, not self.left, False, {}


CUES = {
    "CueChoice": (spaces.Discrete(2), 0, 1),
    "CueChoices": (spaces.MultiDiscrete([2, 3]), [1, 0], [0, 2]),
    "CueNumbers": (spaces.Box(-1, 1, (2,)), [0.5, -0.5], [-0.5, 0.25]),
}
for name, (space, *_) in CUES.items():
    gymnasium.register(name, Cue, kwargs={"action_space": space})


@pytest.mark.slow
def test_five_cartpole_episodes_clone_to_500():
    uedlab.collect(balance, env_name="CartPole-v1", episodes=5, out="d", num_workers=1)
    run = uedlab.imitate("d", **SMALL)
    assert uedlab.evaluate(run, num_episodes=20, deterministic=True).mean_return == 500


@pytest.mark.parametrize("env_name", CUES)
def test_a_recurrent_clone_remembers_with_any_kind_of_action(env_name):
    answers, cue = CUES[env_name][1:], [0]

    def expert(observation):
        cue[0] = observation[0] or cue[0]
        return answers[int(cue[0] > 0)]

    uedlab.collect(expert, env_name=env_name, episodes=20, out="d", num_workers=1)
    flags = {"recurrent_agent": True, "recurrent_hidden_size": 8, "batch_size": 12, "lr": 0.01}
    policy = uedlab.load_policy(uedlab.imitate("d", **SMALL, **flags, num_processes=1))
    for first, answer in zip((-1, 1), answers, strict=True):
        policy.reset()
        acted = [policy.act(np.float32([seen]), deterministic=True) for seen in (first, 0, 0)]
        close(acted, [answer] * 3, atol=0.1)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(1, 30))
def test_minibatches_hold_each_step_once_and_episodes_whole(lengths, size):
    starts = torch.cat([torch.arange(length) == 0 for length in lengths])
    examples = Examples({}, starts, torch.ones(len(starts)), starts)
    batches = list(examples.minibatches(size, True, np.random.default_rng(0)))
    lanes = [lane[lane >= 0] for batch in batches for lane in batch.T]
    assert sorted(np.concatenate(lanes)) == list(range(len(starts)))
    for lane in lanes:
        assert starts[lane[0]]
        assert all(starts[b] or b == a + 1 for a, b in zip(lane, lane[1:], strict=False))  # noqa: RUF007


def test_the_loss_is_the_weighted_mean_of_negative_log_likelihoods():
    student = trained(recurrent_agent=False).arena.student
    torch.nn.init.zeros_(student.network.actor.weight)
    student.network.actor.bias.data = torch.tensor([4.0, 2, 1, 1, 1, 0.5, 0.5]).log()
    seen = {"image": np.zeros((3, 5, 5, 3), np.uint8), "direction": np.zeros((3, 1), np.uint8)}
    parts = torch.tensor([0, 1, 2]), torch.tensor([3.0, 1, 0]), torch.ones(3, dtype=bool)
    stats = one_pass(student, [Examples(student.network.inputs(seen), *parts)], 1, learn=False)
    close(stats["cloning_loss"], -(3 * np.log(0.4) + np.log(0.2)) / 4)


@pytest.mark.parametrize(
    ("use", "wanted"), [("no", 0.5), ("filter", 0), ("positive", 0), ("weight", 0)]
)
def test_feedback_steers_the_clone(use, wanted):
    store = uedlab.collect("random", env_name="CueChoice", episodes=60, out="d", num_workers=1)
    lines = [
        f"{i},{t},{1 - 2 * a}" for i, one in enumerate(store) for t, a in enumerate(one.actions)
    ]
    Path("labels.csv").write_text("\n".join(["episode,step,value", *lines]))
    flags = {"use_feedback": use, "labels": "labels.csv", "lr": 0.01, "num_processes": 1}
    clone = uedlab.collect(
        uedlab.imitate("d", **SMALL, **flags), greedy=False, episodes=50, out="e", num_workers=1
    )
    assert np.mean([one.actions for one in clone]) == pytest.approx(wanted, abs=0.15)


def test_a_dataset_larger_than_a_window_is_all_learned_from(monkeypatch):
    store = uedlab.collect("oracle", **MAZES, episodes=30, out="d")
    monkeypatch.setattr(examples, "_WINDOW_BYTES", 2000)
    run = uedlab.imitate(
        uedlab.convert("d", "d.npz"), **SMALL, env_name=MINI, epochs=2, num_train=25
    )
    assert run.counters.trained_steps == 2 * store.lengths[:25].sum()
    assert run.history[-1]["held_out_cloning_loss"] > 0


def test_dagger_labels_the_students_own_states_and_learns():
    flags = {"num_steps": 32, "num_processes": 32, "batch_size": 256, "test_env_names": ""}
    run = uedlab.imitate(expert="oracle", **SMALL | MAZES | flags, epochs=8, dagger_decay=0.5)
    assert [row["expert_share"] for row in run.history] == [0.5**round for round in range(8)]
    assert run.history[0]["train_solved_rate"] == 1
    assert uedlab.evaluate(run, MINI).solved_rate > 0.7  # a fifth cannot be solved

    trainer = trained("dagger", 2, expert="oracle", dagger_decay=0, dagger_capacity=100)
    [labelled] = trainer.method.labelled
    assert set(labelled["actions"][labelled["weights"] > 0].tolist()) <= {0, 1, 2}


@pytest.mark.parametrize("more", [{}, {"expert": "random", "algo": "a2c"}], ids=["bc", "dagger"])
def test_imitation_resumes_exactly(more):
    uedlab.collect("oracle", **MAZES, episodes=9, out="d")
    flags = TINY | more | {"log_dir": "logs", "lr_decay_fraction": 0}
    whole = uedlab.imitate("d", **flags, epochs=4, xpid="whole")
    uedlab.imitate("d", **flags, epochs=2, xpid="halves")
    halves = uedlab.imitate(log_dir="logs", xpid="halves", checkpoint=True, epochs=4)
    states = [
        load_checkpoint(run.path / "model.tar")["agent_state_dict"] for run in (whole, halves)
    ]
    assert plain(states[0]) == plain(states[1])
    assert rows(whole) == rows(halves)


def test_each_flag_changes_what_is_learned():
    teacher = uedlab.train(
        **tiny(lr=0.05, seed=3, num_env_steps=4000), log_dir="logs", archive_interval=1
    )
    base = {"expert": str(teacher.path), "batch_size": 48}
    changes = {"batch_size": 999, "dagger_decay": 0, "dagger_epochs": 1, "dagger_capacity": 1}
    changes |= {"greedy": False, "expert_checkpoint": "model_1"}
    usual = weights(trained("dagger", 3, **base).arena.student)
    for name, value in changes.items():
        assert not weights(trained("dagger", 3, **base | {name: value}).arena.student).equal(usual)


def test_a_clone_opens_in_eval_and_carries_on_under_a_curriculum(cli):
    uedlab.collect("oracle", **MAZES, episodes=9, out="d")
    flags = "--log_dir logs --xpid clone --epochs 1 --num_threads 1 --recurrent_hidden_size 8"
    assert cli("imitate", "--dataset", "d", *flags.split())[0] == 0
    status, printed, _ = cli(
        "eval", "--base_path", "logs", "--env_names", MINI, "--expert_return", 1
    )
    assert (status, "normalized" in printed) == (0, True)
    later = uedlab.train(**tiny("accel", lr=1e-9), log_dir="logs", xpid_finetune="clone")
    close(weights(uedlab.load_policy(later)), weights(uedlab.load_policy("logs/clone")))


def test_the_normalised_return_is_0_at_random_and_1_at_the_expert(cli):
    uedlab.collect(balance, env_name="CartPole-v1", episodes=5, out="d", num_workers=1)
    uedlab.imitate("d", **SMALL)
    flags = "--base_path logs --deterministic --num_episodes 8 --num_workers 1 --expert_return"
    scores = []
    for expert in (500, 1000):
        printed = cli("eval", *flags.split(), expert)[1]
        [row] = [line.split() for line in printed.splitlines() if line.startswith("CartPole-v1")]
        scores.append(float(row[5]))
    assert scores == [1, pytest.approx((500 - 22) / (1000 - 22), abs=0.011)]
    assert row[1:5] + row[6:] == ["1.00", "500.00", "+/-", "0.00", *["500.00"] * 5, "500.0", "8"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "needs --dataset"),
        ("--method dagger", "needs --expert"),
        ("--dataset d --env_name Acrobot-v1", "has shape (6,)"),
        ("--dataset d.npz", "give --env_name"),
        ("--dataset d --use_feedback filter", "feedback-v1.csv"),
        ("--dataset d --num_train 9", "has 2 episodes"),
        ("--dataset d --method plr", "uedlab train"),
    ],
)
def test_a_mistake_writes_nothing(cli, flags, cause):
    uedlab.convert(
        uedlab.collect("random", env_name="CartPole-v1", episodes=2, out="d", num_workers=1),
        "d.npz",
    )
    status, _, notices = cli("imitate", "--log_dir", "logs", *flags.split())
    assert (status, cause in notices, Path("logs").exists()) == (2, True, False), notices
