"""Whatever a user writes in a network, native code trains it as plain torch does."""

import copy
import random

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune

import uedlab
from uedlab.models.core import Core
from uedlab.native import choose, frozen_weights, using
from uedlab.native.vetting import compilable_parts
from uedlab.util.sections import Settings

WIDTH, STEPS, LANES = 12, 7, 6
WORLD = {}


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.gain = nn.Linear(WIDTH, WIDTH), nn.Parameter(torch.randn(WIDTH))
        self.scale, self.calls = 1.0, 0


def block(forward):
    return type("Own", (Block,), {"forward": forward})


def counting(self, x):
    self.calls += 1
    return self.layer(x) * (0.5 if self.calls % 3 else 1)


def late(self, x):
    """No short trial reaches the second branch."""
    return self.layer(x) if self.scale < 3 else Reversed.apply(self.layer(x))


def careful(self, x):
    try:
        return self.layer(x).cumsum(1) / 4
    except Exception:
        return x


def hooked():
    layer = nn.Linear(WIDTH, WIDTH)
    layer.register_forward_hook(lambda _, __, result: result.flip(1))
    return layer


PLAIN = {
    "linear": lambda: nn.Linear(WIDTH, WIDTH),
    "stack": lambda: nn.Sequential(nn.Linear(WIDTH, 40), nn.SiLU(), nn.Linear(40, WIDTH)),
    "activations": lambda: nn.Sequential(nn.ELU(), nn.LeakyReLU(0.3), nn.Tanh()),
    "residual": block(lambda self, x: x + functional.relu(self.layer(x)) * self.gain),
    "gated": block(lambda self, x: torch.sigmoid(self.layer(x)) * self.layer(x.detach())),
    "halves": block(lambda self, x: torch.cat([one.tanh() for one in x.chunk(2, 1)][::-1], 1)),
    "scaled by an attribute": block(lambda self, x: self.layer(x) / self.scale),
    "branching on one": block(lambda self, x: self.layer(x) if self.scale < 3 else -x),
}
OTHERS = {
    "own backward": block(lambda self, x: Reversed.apply(self.layer(x))),
    "own backward, late": block(late),
    "torch's coin": block(lambda self, x: x if torch.rand(()) < 0.1 else self.layer(x)),
    "Python's coin": block(lambda self, x: x if random.random() < 0.1 else self.layer(x)),
    "NumPy's coin": block(lambda self, x: x if np.random.rand() < 0.1 else self.layer(x)),
    "global": block(lambda self, x: self.layer(x) / WORLD.get("scale", 1)),
    "counter": block(counting),
    "caught error": block(careful),
    "hook": hooked,
    "dropout": lambda: nn.Dropout(0.3),
    "layer norm": lambda: nn.LayerNorm(WIDTH),
    "weight norm": lambda: parametrizations.weight_norm(nn.Linear(WIDTH, WIDTH)),
}
CORES = {
    "stock": lambda rnn: None,
    "tied biases": lambda rnn: setattr(rnn, "bias_hh_l0", rnn.bias_ih_l0),
    "tied weights": lambda rnn: setattr(rnn, "weight_hh_l0", rnn.weight_ih_l0),
    "frozen": lambda rnn: rnn.weight_hh_l0.requires_grad_(False),
    "hook": lambda rnn: rnn.register_forward_hook(lambda _, __, out: (out[0], out[1])),
    "weight norm": lambda rnn: parametrizations.weight_norm(rnn, "weight_ih_l0"),
    "pruned": lambda rnn: prune.l1_unstructured(rnn, "weight_ih_l0", 0.5),
}


class Net(uedlab.ActorCritic):
    def __init__(self, before, after, kind="lstm", change="stock"):
        super().__init__(spaces.Dict(x=spaces.Box(-1, 1, (WIDTH,))), spaces.Discrete(3), Settings())
        self.before = nn.ModuleList((PLAIN | OTHERS)[name]() for name in before)
        self.after = nn.Sequential(*((PLAIN | OTHERS)[name]() for name in after))
        self.first, self.rnn = nn.Linear(WIDTH, WIDTH), Core(kind, WIDTH, WIDTH)
        self.actor, self.critic = nn.Linear(WIDTH, 3), nn.Linear(WIDTH, 1)
        if kind:
            CORES[change](self.rnn.rnn)

    def encode(self, inputs):
        x = self.first(inputs["x"])
        for layer in self.before:
            x = layer(x)
        return x

    def heads(self, memory, inputs):
        hidden = self.after(memory)
        return self.actor(hidden), self.critic(hidden)


def acting_and_learning(fuse, *design):
    """Every output and gradient, while the state that blocks read changes from step to step."""
    torch.manual_seed(0)
    network, found = Net(*design), []
    fusion = choose(fuse, [network])
    random.seed(0), np.random.seed(0)
    seen, starts = torch.randn(STEPS, LANES, WIDTH), torch.rand(STEPS, LANES) < 0.2
    with using(fusion):
        with frozen_weights():
            state = network.initial_state(LANES)
            for t in range(STEPS):
                WORLD["scale"] = 1 + t
                for part in network.modules():
                    part.scale = 1.0 + t
                found += network.step({"x": seen[t]}, state)
                state = found[-1]
        for _ in range(4):
            logits, values = network.unroll({"x": seen}, state, starts)
            (logits.sin().sum() + values.square().sum()).backward()
            found += logits, values
    return [*found, *(weight.grad for weight in network.parameters()), torch.rand(1)]


def assert_trains_as_in_torch(*design):
    theirs = acting_and_learning("none", *design)
    for fuse in ("network", "core"):
        torch.testing.assert_close(acting_and_learning(fuse, *design), theirs, rtol=1e-3, atol=2e-4)


blocks = st.lists(st.sampled_from([*PLAIN, *PLAIN, *OTHERS]), max_size=3)


@settings(max_examples=30)
@given(blocks, blocks, st.sampled_from(["lstm", "gru", None]), st.sampled_from([*CORES]))
def test_a_generated_network_trains_as_in_torch(before, after, kind, change):
    assert_trains_as_in_torch(before, after, kind, change)


@pytest.mark.parametrize("name", [*PLAIN, *OTHERS])
def test_only_plain_code_is_compiled(name):
    assert ("encode" in compilable_parts(Net([name], []))) == (name in PLAIN)
    assert_trains_as_in_torch([name], [])


@pytest.mark.parametrize("change", CORES)
def test_a_changed_core_trains_as_in_torch(change):
    assert_trains_as_in_torch([], [], "gru", change)


def test_a_hook_on_the_core_sees_every_step():
    network, calls = Net([], []), []
    network.rnn.rnn.register_forward_hook(lambda *_: calls.append(1))
    with using(choose("network", [network])), frozen_weights():
        for _ in range(3):
            network.step({"x": torch.zeros(2, WIDTH)}, network.initial_state(2))
    assert len(calls) == 3


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_the_core_gives_the_gradients_that_native_code_lacks(kind):
    """Those of a learned first state, of a gradient, and of a second backward pass."""
    original, inputs = Core(kind, 3, 4), torch.randn(5, 2, 3, requires_grad=True)
    starts, found = torch.rand(5, 2) < 0.2, []
    for fuse in ("core", "none"):
        core, first = copy.deepcopy(original), torch.ones(2, original.state_size)
        with using(choose(fuse)), torch.backends.mkldnn.flags(enabled=False):
            loss = core.unroll(inputs, first, starts).square().sum()
            loss.backward(retain_graph=True)
            [slope] = torch.autograd.grad(loss, inputs, create_graph=True)
            (loss + slope.square().sum()).backward()
            learned = first.clone().requires_grad_()
            core.unroll(inputs, learned, starts).sum().backward()
        found.append([learned.grad, *(weight.grad for weight in core.parameters())])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
