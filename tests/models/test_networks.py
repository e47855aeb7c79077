import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import MINI, close

from uedlab import make_domain
from uedlab.envs.domains.multigrid.teachers import ConvTeacher
from uedlab.envs.registry import make_network
from uedlab.models.compute import tuned_torch
from uedlab.models.core import Core
from uedlab.models.distributions import Categorical
from uedlab.native.compiled import distinct_rows
from uedlab.util.sections import Settings

FEWER = "MultiGrid-GoalLastFewerBlocksAdversarial-v0"


def step_by_step(core, inputs, state, starts):
    """With gradients on, `step` is torch's own LSTM or GRU."""
    outputs = []
    for now, start in zip(inputs, starts, strict=True):
        output, state = core.step(now, state * ~start[:, None])
        outputs.append(output)
    return torch.stack(outputs)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@given(
    st.integers(1, 6), st.integers(1, 11), st.integers(1, 60), st.integers(1, 2), st.integers(0, 99)
)
def test_every_path_matches_torch_in_outputs_and_gradients(kind, steps, lanes, size, threads, seed):
    torch.manual_seed(seed)
    core = Core(kind, 5, size)
    for parameter in core.parameters():
        parameter.data.normal_(0, 0.3)
    distinct, rows = torch.randn(4, 5, requires_grad=True), torch.randint(4, (steps * lanes,))
    state, starts = torch.randn(lanes, core.state_size), torch.rand(steps, lanes) < 0.3
    weighting = torch.randn(steps, lanes, size)

    def results(unroll):
        outputs = unroll(distinct[rows].view(steps, lanes, 5), state, starts)
        return outputs.detach(), *torch.autograd.grad(
            outputs, [distinct, *core.parameters()], weighting
        )

    expected = results(lambda *arguments: step_by_step(core, *arguments))
    with tuned_torch(threads):
        by_rows = lambda _, *rest: core.unroll(distinct, *rest, rows)  # noqa: E731
        for unroll in (core.unroll, core.unroll_packed, by_rows):
            torch.testing.assert_close(results(unroll), expected, atol=5e-5, rtol=1e-4)
        with torch.no_grad():
            fused = step_by_step(core, distinct[rows].view(steps, lanes, 5), state, starts)
        assert torch.get_num_threads() == threads
    torch.testing.assert_close(fused, expected[0], atol=1e-5, rtol=1e-4)


def test_the_fused_scan_does_not_hide_a_nan():
    inputs, starts = torch.full((1, 1, 2), torch.nan), torch.zeros(1, 1, dtype=bool)
    assert Core("gru", 2, 3).unroll(inputs, torch.zeros(1, 3), starts).isnan().all()


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1))
def test_distinct_rows(pairs):
    table = torch.tensor(pairs)
    firsts, kinds = distinct_rows([table[:, 0].byte(), table[:, 1].float()])
    assert len(firsts) == len(set(pairs))
    assert torch.equal(table[firsts][kinds], table)


def student(env_id=FEWER, lanes=4, **settings):
    domain = make_domain(env_id, settings)
    env = domain.make_env(lanes)
    seen = env.reset(np.arange(lanes), domain.generate(lanes, np.random.default_rng(0)))
    return make_network(domain, env), seen


def size(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("settings", "parameters"),
    [
        ({}, 433_953),
        ({"recurrent_arch": "gru"}, 329_761),
        ({"recurrent_agent": False}, 10_337),
        ({"use_global_critic": True}, 448_025),
        ({"use_global_policy": True}, 696_921),
    ],
)
def test_the_papers_student_has_its_published_size(settings, parameters):
    assert size(student(**settings)[0]) == parameters


def test_the_papers_teacher_has_its_published_size():
    env = make_domain(FEWER).make_design_env(1)
    settings = Settings({"recurrent_agent": False})
    assert size(ConvTeacher(env.observation_space, env.action_space, settings)) == 1_397_836


@pytest.mark.parametrize("network", ["conv", "planes", "planes_skip", "mlp"])
def test_rows_of_a_batch_do_not_mix(network):
    model, seen = student(MINI, network=network, recurrent_hidden_size=8)
    seen["direction"] = np.arange(4, dtype=np.uint8)[:, None]
    together = model.step(model.inputs(seen), model.initial_state(4))
    for row in range(4):
        inputs = model.inputs({name: part[[row]] for name, part in seen.items()})
        alone = model.step(inputs, model.initial_state(1))
        torch.testing.assert_close(alone, tuple(part[[row]] for part in together))


def test_only_the_global_critic_sees_the_grid():
    model, seen = student(use_global_critic=True, recurrent_hidden_size=8)
    policy, value, _ = model.step(model.inputs(seen), model.initial_state(4))
    other = model.step(
        model.inputs({**seen, "full_obs": 0 * seen["full_obs"]}), model.initial_state(4)
    )
    assert torch.equal(policy, other[0])
    assert not torch.equal(value, other[1])


def test_categorical_by_hand():
    logits, distribution = torch.tensor([[0.2, 0.8]]).log(), Categorical(2)
    close(distribution.evaluate(logits, torch.tensor([1])), [[np.log(0.8)], [0.500402]])
    close(distribution.kl(logits, torch.zeros(1, 2)), [np.log(2) - 0.500402])
    drawn = distribution.sample(logits.numpy().repeat(20_000, 0), np.random.default_rng(0))
    assert drawn.mean() == pytest.approx(0.8, abs=0.01)
