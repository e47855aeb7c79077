"""An update as native code gives what the same update gives in torch."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import trained
from torch import nn

from uedlab.algos.batch import Batch, origin_of
from uedlab.algos.fused_step import FusedStep, can_fuse
from uedlab.algos.memory_losses import Familiarity
from uedlab.algos.policy_gradient import A2C, PPO
from uedlab.arguments import LearnerSettings
from uedlab.models.general import General
from uedlab.models.network import with_actions
from uedlab.native import choose, using
from uedlab.util.errors import Diverged
from uedlab.util.sections import Settings

STEPS, LANES = 23, 14
FLOATS = spaces.Box(-1, 1, (5,))
CODES = spaces.Box(0, 1, (70,), np.uint8)
MOTORS = spaces.Box(-2, 4, (3,))


def network_for(observations=FLOATS, actions=None, **flags):
    shape = {"network_width": 32, "recurrent_hidden_size": 20, "recurrent_agent": False} | flags
    settings = Settings(shape)
    torch.manual_seed(0)
    return General(spaces.Dict(x=observations), actions or spaces.Discrete(3), settings)


def batch_for(network):
    """Its ratios and values lie on both sides of the clip range."""
    rng, space = np.random.default_rng(0), network.observation_space["x"]
    if space is CODES:  # mostly zeros, and often repeated
        seen = (rng.random((40, 70)) < 0.1).astype(np.uint8)[rng.integers(40, size=STEPS * LANES)]
    else:
        seen = rng.uniform(-1, 1, (STEPS * LANES, 5)).astype(np.float32)
    inputs = {k: v.unflatten(0, (STEPS, LANES)) for k, v in network.inputs({"x": seen}).items()}
    network.action_space.seed(0)
    actions = np.array(
        [[network.action_space.sample() for _ in range(LANES)] for _ in range(STEPS)]
    )
    actions = torch.tensor(actions)
    inputs = with_actions(network, inputs, actions)
    state, starts = torch.randn(LANES, network.state_size), torch.rand(STEPS, LANES) < 0.1
    with torch.no_grad():
        logits, values = network.unroll(inputs, state, starts)
    log_probs, _ = network.distribution.evaluate(logits, actions)
    noise = torch.randn(4, STEPS, LANES)
    old = log_probs + noise[0] / 4, values + noise[1] / 4
    extras = {"familiarity": torch.rand(STEPS, LANES) < 0.3}
    return Batch(inputs, state, starts, actions, *old, 2 * noise[2], noise[3], extras)


def learner_for(network, kind=PPO, **flags):
    # With a large epsilon, Adam does not blow the rounding of tiny gradients up.
    usual = {"ppo_epoch": 1, "num_mini_batch": 3, "lr": 1e-3, "eps": 1e-3, "entropy_coef": 0.1}
    return kind(network, LearnerSettings(**usual | flags))


def updated(learner, batch, fuse):
    """After two updates of a copy: the statistics, weights, gradients and optimisers' states."""
    learner, rng, stats = copy.deepcopy(learner), np.random.default_rng(0), []
    learner.optimizer = type(learner.optimizer)(learner.network.parameters(), learner.settings)
    backend = choose(fuse, [learner.network])
    for _ in range(2):
        with using(backend):
            step = FusedStep(learner) if can_fuse(learner) else learner.step
            stats += [step(part) for part in learner.minibatches(batch, rng)]
    weights = [weight for one in learner._optimizers for weight in one.parameters]
    states = [one.state_dict()["state"] for one in learner._optimizers]
    return stats, weights, [weight.grad for weight in weights], states


def assert_as_in_torch(learner, monkeypatch, is_fused=True):
    batch, calls = batch_for(learner.network), []
    expected = updated(learner, batch, "none")
    backward = torch.Tensor.backward
    monkeypatch.setattr(torch.Tensor, "backward", lambda loss: calls.append(backward(loss)))
    torch.testing.assert_close(updated(learner, batch, "network"), expected, rtol=2e-3, atol=2e-5)
    assert bool(calls) != is_fused


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"optimizer": "muon", "weight_decay": 0.5, "clip_value_loss": False, "max_grad_norm": 0},
        {"use_popart": True, "normalize_advantages": "minibatch"},
        {"kind": A2C, "algo": "a2c"},
    ],
)
def test_each_learner_and_optimiser(monkeypatch, flags):
    assert_as_in_torch(learner_for(network_for(), **flags), monkeypatch)


@pytest.mark.parametrize(
    ("observations", "actions", "flags"),
    [
        (FLOATS, MOTORS, {"action_std": 0.5}),
        (FLOATS, MOTORS, {"history": 2}),
        (FLOATS, spaces.MultiDiscrete([2, 11], start=[-1, 3]), {}),
        (FLOATS, MOTORS, {"recurrent_agent": True, "recurrent_arch": "lstm"}),
        (CODES, None, {"recurrent_agent": True, "coded_observations": '{"x": [[0, 1]]}'}),
    ],
)
def test_each_kind_of_student(monkeypatch, observations, actions, flags):
    learner = learner_for(network := network_for(observations, actions, **flags))
    if flags.get("recurrent_agent"):
        learner.add_loss(Familiarity(network, 0.5))
    assert_as_in_torch(learner, monkeypatch)


def test_tied_frozen_and_unused_weights(monkeypatch):
    network = network_for()
    network.critic[2].weight = network.actor[2].weight
    network.actor[0].requires_grad_(False)
    network.unused = nn.Parameter(torch.ones(3, 3))
    assert_as_in_torch(learner_for(network, weight_decay=0.5), monkeypatch)


class Penalised(PPO):
    def losses(self, batch, log_probs, values):
        losses = super().losses(batch, log_probs, values)
        gap = log_probs - batch.old_log_probs
        losses["pg_loss"] += (
            self.settings.clip_param * ((gap**2 + 1).sqrt().log() + gap.abs()).mean()
        )
        with torch.no_grad():
            return losses | {"mean_value": values.mean()}


class Counting(PPO):
    calls = 0

    def losses(self, batch, log_probs, values):
        self.calls += 1
        return {"pg_loss": log_probs.mean() * self.calls, "value_loss": values.mean()}


class Centred(PPO):
    def losses(self, batch, log_probs, values):
        return {"pg_loss": log_probs.mean(), "value_loss": ((values - values.mean()) ** 2).mean()}


class ByTime(PPO):
    def losses(self, batch, log_probs, values):
        return {"pg_loss": log_probs.mean() / len(values), "value_loss": values.mean()}


class Annealing(PPO):
    def minibatches(self, batch, rng):
        for part in super().minibatches(batch, rng):
            self.settings = self.settings.model_copy(update={"entropy_coef": rng.random()})
            yield part


@pytest.mark.parametrize("kind", [Penalised, Counting, Centred, ByTime, Annealing])
def test_a_users_learner_is_native_only_if_it_is_a_formula_of_each_step(monkeypatch, kind):
    assert_as_in_torch(learner_for(network_for(), kind), monkeypatch, kind is Penalised)


def _other_settings(learner):
    learner.settings = learner.settings.model_copy(update={"entropy_coef": 3.0})


def _other_memory(learner):
    weight = learner.network.trunk.weight
    weight.data = 2 * weight.data


@pytest.mark.parametrize(
    ("change", "traces"),
    [
        (lambda learner: None, 1),
        (_other_settings, 2),
        (_other_memory, 2),
        (lambda learner: setattr(learner.auxiliary["familiarity"], "coef", 9.0), 2),
        (lambda learner: learner.network.trunk.bias.requires_grad_(False), 2),
    ],
)
def test_an_update_is_traced_again_only_after_a_change(change, traces):
    def stats_under(fuse):
        learner = learner_for(network_for(recurrent_agent=True))
        learner.add_loss(Familiarity(learner.network, 0.5))
        batch, rng = batch_for(learner.network), np.random.default_rng(0)
        backend, stats, gradients = choose(fuse, [learner.network]), [], []
        for _ in range(2):
            with using(backend):
                step = FusedStep(learner) if can_fuse(learner) else learner.step
                stats += [step(part) for part in learner.minibatches(batch, rng)]
            gradients.append(getattr(step, "_gradient", None))
            change(learner)
        return stats, gradients

    stats, gradients = stats_under("network")
    torch.testing.assert_close(stats, stats_under("none")[0], rtol=2e-3, atol=2e-5)
    assert len(set(gradients)) == traces


def test_a_hook_on_a_weight_is_called():
    trainer, seen = trained(cycles=1, fuse="network", network="planes"), []
    trainer.arena.student.network.trunk.weight.register_hook(seen.append)
    trainer.cycle()
    assert seen


def test_a_nan_stops_training_before_it_reaches_the_weights():
    learner = learner_for(network := network_for())
    batch, before = batch_for(network), copy.deepcopy(network.state_dict())
    batch.old_log_probs[3, 4] = torch.nan
    with using(choose("network", [network])), pytest.raises(Diverged):
        FusedStep(learner)(batch)
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


def test_a_minibatch_is_an_ordinary_batch_once_it_is_used():
    batch = batch_for(network_for())
    first, second = batch.split(2, np.random.default_rng(0))
    whole, picks = origin_of(first)
    assert whole is batch
    assert torch.equal(replace(first, extras={}).targets[0], batch.targets.flatten()[picks])
    second.advantages = None
    assert origin_of(second)[1] is None
    assert second.targets.shape == (1, STEPS * LANES // 2)
    assert second.advantages is None
