"""The native code for whole networks, against plain torch."""

import copy
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import rows, tiny, trained
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import uedlab
from uedlab.algos.batch import Batch
from uedlab.models import core
from uedlab.models.compute import tuned_torch
from uedlab.models.mlp import MLP
from uedlab.native import backend, choose, frozen_weights, rowwise, sparse, team, using
from uedlab.native.passes import Passes
from uedlab.native.rowwise import by_rows, try_trace
from uedlab.native.vetting import compilable_parts

# Seeded, because a few draws make a sum cancel, and its rounding then exceeds the tolerance.
torch.manual_seed(0)
LAYER, OTHER, ROW = nn.Linear(19, 70), nn.Linear(70, 3, bias=False), nn.Parameter(torch.randn(19))
WEIGHTS = [*LAYER.parameters(), *OTHER.parameters(), ROW]
FUNCTIONS = {
    "layers": lambda x, _: OTHER(LAYER(x).relu_()),
    "modules": lambda x, _: nn.Sequential(nn.ELU(), LAYER, nn.LeakyReLU(0.2), OTHER, nn.SiLU())(x),
    "arithmetic": lambda x, y: (2 - x * ROW) / (x.sigmoid() + 1) - (-x).tanh() * (y / 255),
    "tensor first": lambda x, _: (ROW * x, torch.sub(ROW, x), 1 / (x * x + 1)),
    "one output twice": lambda x, _: (both := LAYER(x).tanh(), both, x),
    "columns": lambda x, _: (LAYER(x)[:, 3:40].tanh() * LAYER(x)[..., -37:], x[:, 4]),
    "joined": lambda x, y: OTHER(torch.cat([x, ROW.expand(len(x), -1), y.float(), x[:, :13]], 1)),
    "stopped": lambda x, _: (LAYER(x.detach()), LAYER(x).detach() * LAYER(x)),
    "cross-entropy": lambda x, y: (
        functional.binary_cross_entropy_with_logits(9 * x, y / 255, reduction="none") @ ROW
    ),
    "curves": lambda x, _: ((x * x + 1e-6).log(), (x.abs() + 1).sqrt(), (9 * x).exp().log(), x**2),
    "extremes": lambda x, _: (torch.min(x, x.clamp(-0.5, 0.5)), torch.max(x, x * ROW)),
    "errors": lambda x, y: (
        functional.huber_loss(x, x * ROW, reduction="none"),
        (x != x.clamp(min=0)).float(),
    ),
    "choices": lambda x, y: (
        x.log_softmax(-1).sum(-1),
        x[:, :3].log_softmax(-1).gather(-1, (y[:, :1].float() != 7).long()),
    ),
    "reshaped": lambda x, _: LAYER(x.unsqueeze(1).flatten(1)).view(-1, 7, 10),
}


def assert_alike(ours, theirs, tolerance=2e-5):
    for one, other in zip(ours, theirs, strict=True):
        assert (one is None) == (other is None)
        if one is not None and other.numel():
            scale = max(other.abs().max().item(), 1e-3)
            torch.testing.assert_close(one, other, atol=tolerance * scale, rtol=0)


def outputs_and_gradients(outputs, leaves, **options):
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    loss = sum((one * torch.arange(one.numel()).view(one.shape).cos()).sum() for one in outputs)
    return *outputs, *torch.autograd.grad(loss, leaves, allow_unused=True, **options)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("count", [1, 13, 1100])
def test_a_function_of_rows_matches_torch(name, count):
    torch.manual_seed(count)
    x = torch.randn(count, 25)[:, 2:21].requires_grad_()
    y = torch.randint(256, (count, 19), dtype=torch.uint8)
    function = FUNCTIONS[name]
    assert try_trace(function, x, y)
    with tuned_torch(2):
        ours = outputs_and_gradients(by_rows(function, x, y), [x, *WEIGHTS])
    assert_alike(ours, outputs_and_gradients(function(x, y), [x, *WEIGHTS]))


@pytest.mark.parametrize(("count", "outputs"), [(1, 32), (300, 77), (1100, 200)])
def test_adding_rows_gives_the_product_to_the_last_bit(monkeypatch, count, outputs):
    layer = nn.Linear(141, outputs)
    codes = torch.randint(1, 256, (count, 70), dtype=torch.uint8) * (torch.rand(count, 70) < 0.1)
    others = torch.randn(count, 71) * (torch.rand(count, 71) < 0.1)
    others[128:256] = 1  # a block that is multiplied
    others[260:270] = codes[260:270] = 0

    def function(x, y):
        return layer(torch.cat([x.float(), y], dim=1)).tanh()

    def results(run):
        return outputs_and_gradients(run(function, codes, others), [*layer.parameters()])

    assert Passes(try_trace(function, codes, others).graph).sparse_weights
    with tuned_torch(2):
        added = results(by_rows)
    assert_alike(added, results(lambda function, *arguments: function(*arguments)))
    monkeypatch.setattr(sparse, "LEAST_INPUTS", 142)
    monkeypatch.setattr(rowwise, "compiled_graph", rowwise._Compiled)  # without the cache
    assert all(map(torch.equal, added, results(by_rows)))


def test_adding_rows_skips_the_zeros_and_no_nan():
    weight = torch.ones(32, 64)
    weight[:, 5] = torch.inf
    inputs = torch.eye(3, 64)
    inputs[2, 63] = torch.nan
    outputs = by_rows(lambda x: functional.linear(x, weight), inputs)
    assert (outputs[:2] == 1).all()
    assert outputs[2].isnan().all()


def test_a_layer_by_hand():
    weight, bias = torch.tensor([[1.0, 2], [-3, 0]], requires_grad=True), torch.tensor([0.5, 1])
    outputs = by_rows(lambda x: functional.linear(x, weight, bias).relu(), torch.eye(2) * 2)
    assert outputs.tolist() == [[2.5, 0], [4.5, 1]]
    assert torch.autograd.grad(outputs.sum(), weight)[0].tolist() == [[2, 2], [0, 2]]


@pytest.mark.parametrize("form", ["parameters", "expanded", "derived", "detached"])
def test_a_kept_trace_follows_the_weights_and_their_freezing(form):
    layer, row, known = nn.Linear(19, 4), nn.Parameter(torch.randn(4)), {}
    rows = {
        "parameters": lambda: row,
        "expanded": lambda: row.expand(6, -1),
        "derived": lambda: row.exp(),
        "detached": lambda: 2 * row.detach(),
    }[form]

    def function(x):
        return layer(x) * rows() + 1

    for turn in range(4):
        layer.bias.requires_grad_(turn > 1)
        x, weights = torch.randn(6, 19), [layer.weight, row, *[layer.bias] * (turn > 1)]
        ours = outputs_and_gradients(by_rows(function, x, known=known), weights)
        assert_alike(ours, outputs_and_gradients(function(x), weights))
        with torch.no_grad():
            for one in weights:
                one += 0.5
    assert bool(known) == (form in ("parameters", "expanded"))


def test_a_gradient_has_a_gradient():
    x, function = torch.randn(5, 19, requires_grad=True), lambda x: OTHER(LAYER(x).tanh() * 2)

    def penalty_gradients(outputs):
        _, slope = outputs_and_gradients(outputs, [x], create_graph=True)
        return torch.autograd.grad(slope.square().sum(), WEIGHTS, allow_unused=True)

    assert_alike(penalty_gradients(by_rows(function, x)), penalty_gradients(function(x)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(0),
        lambda x: x + torch.arange(len(x))[:, None].float(),
        lambda x: x.view(-1),
        lambda x: x[:1],
        lambda x: x[:, ::2],
        lambda x: x.add(x, alpha=2),
        lambda x: x.double(),
        lambda x: x.sum(0),
        lambda x: x * x.mean(),
        lambda x: x.long(),
        lambda x: x * x[:, :1],
        lambda x: torch.cat([x, x]),
        lambda x: ((y := x + 1)[:, :2].relu_(), y),
    ],
)
def test_anything_else_runs_in_torch(function):
    x = torch.randn(4, 4)
    assert try_trace(function, x) is None
    torch.testing.assert_close(by_rows(function, x), function(x))


@pytest.mark.parametrize("fuse", ["none", "core"])
def test_choices_by_hand(fuse):
    logits = np.float32([[0, -np.inf, np.log(3)]] * 4 + [[np.nan, 0, 0]])
    uniforms = np.array([0, 0.24, 0.26, 0.999, 0.5])
    assert choose(fuse).draw_choices(logits, uniforms).tolist() == [0, 0, 2, 2, 0]


def test_equal_rows_are_stepped_once_with_the_same_results():
    network = uedlab.load_policy("pretrained:maze").network
    (space := copy.deepcopy(network.observation_space)).seed(0)
    picks, samples = np.arange(50) % 7, [space.sample() for _ in range(7)]
    seen = {name: np.stack([one[name] % 3 for one in samples])[picks] for name in space}
    state = torch.randn(5, network.state_size)[np.arange(50) % 5]
    with using(choose("network", [network])), frozen_weights():
        once = backend().step_distinct(network, seen, state)
        each = network.step(network.inputs(seen), state)
        with_own_step = copy.copy(network)
        with_own_step.step = lambda inputs, state: network.step(inputs, state)
        assert backend().step_distinct(with_own_step, seen, state) is None
        with FlopCounterMode(display=False):  # a recording would miss native code
            assert backend().step_distinct(network, seen, state) is None
    assert all(map(torch.equal, once, each))


def test_exp_and_log_at_their_limits():
    x = torch.tensor([[0, -1, torch.inf, -torch.inf, torch.nan, 1, 87, 1e-30, 1e30]])
    for function in (torch.exp, torch.log):
        torch.testing.assert_close(by_rows(function, x), function(x), equal_nan=True)


def test_a_nan_is_not_hidden():
    x = torch.full((2, 19), torch.nan)
    for name in ("layers", "modules", "arithmetic", "cross-entropy"):
        assert by_rows(FUNCTIONS[name], x, torch.zeros(2, 19)).isnan().all()


def acting_and_learning(agent, batch, mode):
    network = agent.network
    with using(choose(mode, [network])):
        with frozen_weights():
            first = {name: tensor[0] for name, tensor in batch.inputs.items()}
            network.step({name: one[:2] for name, one in first.items()}, network.initial_state(2))
            acted = network.step(first, batch.hidden_state)
        stats = agent.learner.step(batch)
    learned = [*network.parameters(), *nn.ModuleDict(agent.learner.auxiliary).parameters()]
    return *acted, torch.tensor([stats[name] for name in sorted(stats)]), *(w.grad for w in learned)


@pytest.mark.parametrize(
    "flags",
    [
        {"preset": "maze_fast", "method": "learnability", "recurrent_hidden_size": 20},
        {"network": "conv", "recurrent_arch": "lstm", "clip_value_loss": False},
        {"network": "planes", "recurrent_agent": False, "recall_coef": 0},
        {"env_name": "Pendulum-v1", "num_workers": 1},
        {"recipe": "general", "coded_observations": '{"image": [[1, 2, 8], [0, 5], [0, 1]]}'},
    ],
)
def test_a_compiled_student_acts_and_learns_as_plain_torch_does(flags):
    trainer = trained(cycles=2, **flags)
    student = trainer.arena.student
    assert compilable_parts(student.network) == ["encode", "heads"]
    batch = Batch.of(trainer.cycle().rollout, student.network)
    twins = [copy.deepcopy(student) for _ in range(2)]
    ours, theirs = map(acting_and_learning, twins, [batch] * 2, ["network", "none"])
    assert_alike(ours, theirs, 2e-4)


def test_native_muon_matches_torch():
    def stepped(mode):
        torch.manual_seed(0)
        matrices = [torch.zeros(shape) for shape in ((70, 17), (16, 128), (33, 33), (20, 20))]
        momenta = [torch.zeros_like(one) for one in matrices]
        for scale in (1, 1e-4):
            for matrix in matrices:
                matrix.grad = scale * torch.randn_like(matrix) * (len(matrix) != 20)
            with using(choose(mode)), tuned_torch(2):
                backend().muon_steps(matrices, momenta, 0.1)
        return *matrices, *momenta

    assert_alike(stepped("network"), stepped("none"), 2e-4)


class Counting(MLP):
    calls = 0

    def encode(self, inputs):
        self.calls += 1
        return super().encode(inputs)


class Keeping(MLP):
    def heads(self, memory, inputs):
        self.last = memory
        return super().heads(memory, inputs)


class Noisy(MLP):
    def encode(self, inputs):
        return super().encode(inputs) + 1e-7 * torch.randn(64)


class BySize(MLP):
    def encode(self, inputs):
        return super().encode(inputs) / len(inputs["features"])


class Normalising(MLP):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.moments = SimpleNamespace(mean=np.zeros(4))

    def prepare(self, observations):
        prepared = super().prepare(observations)
        self.moments.mean += prepared["features"].mean(0)
        return prepared


class Suspicious(MLP):
    def encode(self, inputs):
        features = super().encode(inputs)
        return 2 * features if isinstance(features, torch.Tensor) else features


@pytest.mark.parametrize(
    ("kind", "parts"),
    [
        (MLP, ["encode", "heads"]),
        (Keeping, ["encode"]),
        (Normalising, []),
        *((kind, ["heads"]) for kind in (Counting, Noisy, BySize, Suspicious)),
    ],
)
def test_a_part_with_other_effects_stays_in_torch(kind, parts):
    env = (domain := uedlab.make_domain("CartPole-v1")).make_env(1)
    network = kind(env.observation_space, env.action_space, domain.settings)
    before = torch.get_rng_state(), set(vars(network))
    assert compilable_parts(network) == parts
    assert torch.equal(torch.get_rng_state(), before[0])
    assert set(vars(network)) == before[1]


def test_a_hook_that_is_added_later_sees_every_call():
    trainer, seen = trained(cycles=1, fuse="network", network="planes"), []
    trainer.arena.student.network.trunk.register_forward_hook(lambda *call: seen.append(call[2]))
    trainer.cycle()
    assert len(seen) > 24
    assert all(type(one) is torch.Tensor for one in seen)


def weights_of(run):
    return uedlab.load_policy(run).network.state_dict()


def test_a_compiled_run_is_the_same_on_any_threads_and_when_resumed(monkeypatch):
    monkeypatch.setattr(team, "_LEAST_SHARED_MULTIPLIES", 1)
    flags = tiny("learnability", num_processes=64, fuse="network", log_dir="logs")
    flags |= {"num_env_steps": 64 * 24 * 4, "lr_decay_fraction": 0}
    threads, expected = threading.active_count(), weights_of(uedlab.train(**flags))
    uedlab.train(**flags | {"xpid": "parts", "num_env_steps": 64 * 24 * 2, "num_threads": 2})
    run = uedlab.train(**flags | {"xpid": "parts", "checkpoint": True, "num_threads": 3})
    torch.testing.assert_close(weights_of(run), expected, atol=0, rtol=0)
    assert threading.active_count() <= threads


def test_one_flag_turns_all_fused_code_off(monkeypatch):
    flags = tiny(log_dir="logs", num_env_steps=96 * 2, final_episodes=2, recall_coef=1)
    flags |= {"test_env_names": flags["env_name"], "test_interval": 1}
    fused = uedlab.train(**flags, fuse="network")
    monkeypatch.setattr(team.Team, "run", None)
    plain = uedlab.train(**flags, fuse="none")
    uedlab.evaluate(plain, flags["env_name"], num_episodes=2, fuse="none")
    losses = [[float(row["agent_value_loss"]) for row in rows(run)] for run in (fused, plain)]
    np.testing.assert_allclose(*losses, rtol=1e-3)


def test_the_core_refuses_what_does_not_fit():
    gru, starts = core.Core("gru", 3, 4), torch.zeros(2, 5, dtype=torch.bool)
    with pytest.raises(RuntimeError, match="state must be"):
        gru.unroll(torch.zeros(2, 5, 3), torch.zeros(4, 4), starts)
    with pytest.raises(IndexError):
        gru.unroll(torch.zeros(2, 3), torch.zeros(5, 4), starts, torch.arange(10) - 1)


WITHOUT_AVX512 = """
import sys, pytest
from uedlab.native.code import CPU_FEATURES

CPU_FEATURES.update({name: False for name in CPU_FEATURES if name.startswith("avx512")})
from uedlab.native.vectors import WIDTH

sys.exit(WIDTH != 8 or pytest.main(["-q", sys.argv[1]]))
"""


@pytest.mark.slow
def test_all_of_this_holds_with_narrower_vectors():
    subprocess.run([sys.executable, "-c", WITHOUT_AVX512, __file__], check=True)


def test_without_fusing_no_compiler_is_loaded():
    flags = tiny(
        env_name="CartPole-v1", fuse="none", num_workers=1, num_env_steps=96, optimizer="muon"
    )
    script = f"import sys, uedlab; uedlab.train(**{flags}); assert 'llvmlite' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
