from dataclasses import replace

import numpy as np
import pytest
import torch
from support import cases, close, trained, weights
from torch import nn

from uedlab.algos.batch import Batch
from uedlab.algos.optimizers import Optimizer
from uedlab.algos.policy_gradient import A2C, PPO
from uedlab.algos.popart import PopArt
from uedlab.algos.rollout import value_targets
from uedlab.arguments import LearnerSettings
from uedlab.models.distributions import Categorical
from uedlab.util.errors import Diverged, UserError


class Table(nn.Module):
    """Its parameters are its outputs."""

    distribution, device = Categorical(2), torch.device("cpu")

    def __init__(self, logits, values):
        super().__init__()
        self.logits, self.values = (nn.Parameter(torch.tensor(x).float()) for x in (logits, values))

    def unroll(self, *_):
        return self.logits, self.values


def batch_of(actions, old_log_probs, old_values, targets):
    actions, *rest = map(torch.tensor, (actions, old_log_probs, old_values, targets))
    return Batch({}, torch.zeros(1, 0), None, actions, *rest, rest[2] - rest[1])


def test_targets_by_hand():
    rewards, values, ends = np.array([[[0.0], [1.0]], [[0.5], [0.8]], [[0], [1]]])
    # The last advantage is 0.2; the first is (0.9 * 0.8 - 0.5) + 0.9 * 0.5 * 0.2.
    close(value_targets(rewards, values, ends, np.ones((2, 1)), 0.9, 0.5), [[0.81], [1]])


def test_targets_reference():
    for case in cases("returns"):
        rewards, values, ends, finals = (
            np.array(case[name]) for name in ("rewards", "values", "end", "final_values")
        )
        decays = case["gamma"], case["gae_lambda"] if case["use_gae"] else 1.0
        close(value_targets(rewards, values, ends, finals, *decays), case["returns_bootstrap"])
        close(
            value_targets(rewards, values, ends, 0 * finals, *decays), case["returns_no_bootstrap"]
        )


def test_ppo_loss_by_hand():
    # Ratios 2 and 1; advantages 1 and -1; the first value moved 0.5 but counts as 0.2.
    batch = batch_of([0, 0], np.log([0.25, 0.5]).tolist(), [0.0, 0.0], [1.0, -1.0])
    stats = PPO(Table(np.zeros((2, 2)), [0.5, 0.0]), LearnerSettings()).step(batch)
    close([stats["pg_loss"], stats["value_loss"]], [-(1.2 - 1) / 2, (0.64 + 1) / 4])
    close([stats["clip_fraction"], stats["approx_kl"]], [0.5, (1 - np.log(2)) / 2])


def test_a2c_loss_and_rmsprop_step_by_hand():
    network, batch = (
        Table(np.zeros((2, 2)), [0.0, 0.0]),
        batch_of([0, 0], [0.0] * 2, [0.0] * 2, [3.0, 1.0]),
    )
    stats = A2C(network, LearnerSettings(algo="a2c", lr=0.01, alpha=0.75, max_grad_norm=0)).step(
        batch
    )
    close([stats["pg_loss"], stats["value_loss"]], [2 * np.log(2), 5])
    close(network.values.detach(), [0.02, 0.02])  # lr / sqrt(1 - alpha)


def test_ppo_reference():
    rng = np.random.default_rng(0)
    for case in cases("ppo_loss"):
        names = ("clip_param", "clip_value_loss", "entropy_coef", "value_loss_coef")
        settings, expected = {name: case[name] for name in names}, case["expected"]
        batch = batch_of(*(case[n] for n in ("actions", "old_log_probs", "old_values", "returns")))
        network = Table(case["logits"], case["values"])
        learner = PPO(network, LearnerSettings(**settings, max_grad_norm=0))
        part = next(learner.minibatches(batch, rng))
        close(part.advantages, expected["normalized_advantages"])
        stats = learner.step(part)
        close(
            [stats[name] for name in ("pg_loss", "value_loss", "dist_entropy", "grad_norm")],
            [expected[name] for name in ("policy_loss", "value_loss", "entropy", "grad_norm")],
        )
        close(network.logits.grad, expected["grad_logits"])
        close(network.values.grad, expected["grad_values"])

        network, steps = Table(case["logits"], case["values"]), case["optimizer"]
        settings |= {name: steps[name] for name in ("lr", "eps", "max_grad_norm")}
        learner = PPO(network, LearnerSettings(**settings, ppo_epoch=steps["epochs"]))
        for part in learner.minibatches(batch, rng):
            learner.step(part)
        close(network.logits.detach(), steps["logits_after"])
        close(network.values.detach(), steps["values_after"])


@pytest.mark.parametrize("network", ["conv", "planes", "planes_skip"])
@pytest.mark.parametrize("core", [{"recurrent_arch": "lstm"}, {}, {"recurrent_agent": False}])
def test_the_first_minibatch_reproduces_the_rollout(network, core):
    arena = trained(cycles=2, network=network, **core).arena  # so that memory is carried in
    agent = arena.student
    batch = Batch.of(arena.play(agent, arena.maker), agent.network)
    part = next(agent.learner.minibatches(batch, agent.rng))
    policies, values = agent.network.unroll(part.inputs, part.hidden_state, part.starts)
    close(
        agent.network.distribution.evaluate(policies, part.actions)[0].detach(), part.old_log_probs
    )
    close(values.detach(), part.old_values)


def test_a_nan_stops_training_before_it_reaches_the_weights():
    arena = trained().arena
    rollout, before = arena.play(arena.student, arena.maker), weights(arena.student)
    with pytest.raises(Diverged):
        arena.student.learn(replace(rollout, rewards=rollout.rewards * np.nan))
    assert torch.equal(weights(arena.student), before)


def test_learning_rate_holds_then_falls():
    trainer = trained(lr=1e-3, lr_decay_fraction=0.4)
    rates = [trainer.cycle() and trainer.arena.student.stats["lr"] for _ in range(10)]
    close(rates, [1e-3] * 7 + [7.5e-4, 5e-4, 2.5e-4], atol=0)


def test_popart_by_hand_keeps_predictions():
    layer, features = nn.Linear(3, 1), torch.randn(5, 3)
    popart = PopArt(layer, beta=0.5)
    before = popart.denormalize(layer(features)).detach()
    popart.update(torch.tensor([2.0, 6.0]))
    close([popart.mean, popart.std], [4, 2])
    close(popart.denormalize(layer(features)).detach(), before)


def test_popart_reference():
    for case in cases("popart"):
        popart = PopArt(nn.Linear(1, 1), case["beta"])
        for update in case["updates"]:
            popart.update(targets := torch.tensor(update["targets"]))
            close([popart.mean, popart.std**2], [update["mean"], update["var"]])
            close(popart.normalize(targets), update["normalized_targets"])
            close(popart.denormalize(np.array(update["outputs"])), update["denormalized_outputs"])


def test_rollouts_hold_denormalised_values():
    arena = trained(cycles=3, use_popart=True).arena
    agent, rollout = arena.student, arena.play(arena.student, arena.maker)
    _, outputs = agent.network.unroll(
        rollout.inputs, rollout.first_hidden_state, torch.tensor(rollout.starts)
    )
    popart = agent.learner.popart
    close(rollout.values, outputs.detach() * popart.std + popart.mean)
    assert popart.mean != 0


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_the_optimiser_is_torchs_in_any_memory_layout(name):
    torch.manual_seed(0)
    plain = torch.randn(5, 3, requires_grad=True)
    by_column = plain.detach().t().contiguous().t().requires_grad_()
    theirs = {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop}[name](
        [plain], 0.1, eps=1e-5
    )
    ours = Optimizer([by_column], LearnerSettings(optimizer=name))
    for step in range(4):
        if step == 2:
            ours.load_state_dict(theirs.state_dict())
        for optimizer, tensor in ((theirs, plain), (ours, by_column)):
            optimizer.zero_grad()
            (tensor.sin() * torch.arange(15).view(5, 3)).sum().backward()
        theirs.step()
        ours.step(0.1)
        torch.testing.assert_close(by_column, plain)


@pytest.mark.parametrize("shape", [(16, 25), (25, 16)])
def test_muon_steps_equally_far_in_every_direction_of_the_gradient(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix, bias = torch.zeros(shape, requires_grad=True), torch.zeros(2, requires_grad=True)
    matrix.grad, bias.grad = left * torch.logspace(0, 1.5, 16) @ right, torch.tensor([3.0, -4])
    Optimizer([matrix, bias], LearnerSettings(optimizer="muon")).step(0.1)
    # 0.1 x 0.2 x sqrt(25) = 0.1, times a singular value that five rounds bring near 1.
    torch.testing.assert_close(
        left.t() @ matrix @ right.t(), -0.095 * torch.eye(16), atol=0.03, rtol=0
    )
    torch.testing.assert_close(bias, torch.tensor([-0.1, 0.1]))


@pytest.mark.parametrize("name", ["adam", "rmsprop", "muon"])
def test_weight_decay_shrinks_matrices_by_the_rate_and_leaves_biases(name):
    matrix, bias = nn.Parameter(torch.ones(16, 16)), nn.Parameter(torch.ones(16))
    matrix.grad, bias.grad = torch.zeros(16, 16), torch.zeros(16)
    Optimizer([matrix, bias], LearnerSettings(optimizer=name, weight_decay=2)).step(0.1)
    assert torch.allclose(matrix, torch.tensor(0.8))
    assert (bias == 1).all()


def test_a_weight_decay_that_would_erase_the_weights_is_refused():
    with pytest.raises(UserError, match="would erase the weights"):
        trained(lr=0.01, weight_decay=100)


def test_a_logit_of_minus_infinity_masks_its_action():
    logits = torch.tensor([[0.0, -torch.inf, 0.0]], requires_grad=True)
    others, choice = torch.tensor([[np.log(3), -np.inf, 0.0]]).float(), Categorical(3)
    log_prob, entropy = choice.evaluate(logits, torch.tensor([2]))
    kl = choice.kl(logits, others)
    close(torch.cat([log_prob, entropy, kl]).detach(), np.log([1 / 2, 2, (4 / 3) ** 0.5]))
    close(torch.autograd.grad(log_prob + entropy, logits)[0], [[-0.5, 0, 0.5]])
