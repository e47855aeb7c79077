"""A recorded network gives the network's own outputs on new inputs."""

from contextlib import closing

import pytest
import torch
from support import close, trained
from torch.fx.experimental.proxy_tensor import make_fx

pytestmark = pytest.mark.filterwarnings("ignore")
TRACERS = {
    "jit": lambda module, example: torch.jit.trace(module, example, check_trace=False),
    "export": lambda module, example: torch.export.export(module, example).module(),
    "fx": lambda module, example: make_fx(module)(*example),
    "early_fx": lambda module, example: make_fx(module, pre_dispatch=True)(*example),
}
NETWORKS = {
    "gru": {"network": "planes_skip", "recurrent_arch": "gru"},
    "lstm": {"network": "conv", "recurrent_arch": "lstm"},
    "teacher": {"method": "paired", "teacher_network": "conv", "recurrent_adversary_env": True},
    "towers": {"env_name": "CartPole-v1", "recurrent_agent": True, "num_workers": 1},
    "babyai": {"env_name": "BabyAI-GoToObj-v0", "num_workers": 1},
}


class Called(torch.nn.Module):
    def __init__(self, network, method):
        super().__init__()
        self.network, self.method = network, method

    def forward(self, *arguments):
        return getattr(self.network, self.method)(*arguments)


def network_and_batches(name, steps):
    """Two batches of three lanes. In the first all rows are alike, and no episode starts."""
    with closing(trained(**NETWORKS[name]).arena) as arena:
        network = [*arena.agents.values()][-1].network
    space, lanes = network.observation_space, 3
    space.seed(0)
    rows = [space.sample() for _ in range(steps * lanes)]
    if name == "babyai":
        for row, thing in zip(rows, ["a key", "the red box", "it"] * steps, strict=True):
            row.update(image=row["image"] % 3, mission=space["mission"].encode(f"go to {thing}"))
    batches = []
    for chosen, share in ((rows[:1] * len(rows), 0), (rows, 0.5)):
        stacked = {key: torch.stack([torch.tensor(row[key]) for row in chosen]) for key in space}
        inputs = network.inputs({key: value.numpy() for key, value in stacked.items()})
        inputs = {key: value.unflatten(0, (steps, lanes)) for key, value in inputs.items()}
        starts = torch.rand(steps, lanes) < share
        batches.append((inputs, torch.randn(lanes, network.state_size), starts))
    return network.eval(), batches


def assert_faithful(tracer, module, example, new):
    recorded = TRACERS[tracer](module, example)
    for found, expected in zip(recorded(*new), module(*new), strict=True):
        close(found, expected.numpy())


@pytest.mark.parametrize(
    ("name", "tracer"),
    [*((name, "jit") for name in NETWORKS), *(("lstm", t) for t in TRACERS if t != "jit")],
)
@torch.no_grad()
def test_a_recorded_step(name, tracer):
    network, batches = network_and_batches(name, steps=1)
    steps = [
        ({key: rows[0] for key, rows in inputs.items()}, state) for inputs, state, _ in batches
    ]
    assert_faithful(tracer, Called(network, "step"), *steps)


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_a_recorded_unroll(name):
    network, batches = network_and_batches(name, steps=3)
    assert_faithful("jit", Called(network, "unroll"), *batches)
