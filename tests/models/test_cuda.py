"""The CUDA path, held against the CPU's. All of it skips where there is no GPU."""

import os
import socket
from contextlib import closing

import pytest
import torch
from gymnasium import spaces
from support import CYCLE, MINI, TINY, TINY_METHODS, close, command, tiny, trained, weights

import uedlab
from uedlab.models.compute import tuned_torch
from uedlab.models.core import Core
from uedlab.util.ranks import Group

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
WALKER = {"env_name": "BipedalWalker-Adversarial-v0", "num_workers": 2}
CAR = {"env_name": "CarRacing-Bezier-Adversarial-v0", "num_action_repeat": 1, "num_workers": 1}
CASES = [
    *({"method": method} for method in TINY_METHODS),
    {"algo": "a2c", "optimizer": "rmsprop"},
    {"use_popart": True, "normalize_returns": True, "bootstrap_timelimits": True},
    {"network": "conv", "recurrent_arch": "lstm", "optimizer": "adam", "use_global_critic": True},
    {"method": "paired", "teacher_network": "conv", "recurrent_adversary_env": True},
    {"method": "paired", "cloning_coef": 0.1},
    {"method": "paired", **WALKER},
    {"method": "paired", **CAR},
    {"network": "conv", "frame_stack": 2, **CAR},
    {"env_name": "CartPole-v1", "num_workers": 1},
    {"env_name": "BabyAI-GoToObj-v0", "num_workers": 1},
    {"network": "planes_skip", "optimizer": "muon", "recall_coef": 1, "recurrent_hidden_size": 16},
    {"network": "mlp", "recurrent_agent": False, "num_mini_batch": 2},
    {"network": "conv", "use_global_policy": True},
    {"env_name": "ALE/Pong-v5", "recurrent_agent": False, "num_workers": 1},
]
each_case = pytest.mark.parametrize("flags", CASES, ids=lambda f: "-".join(map(str, f.values())))


def distance(found, wanted):
    return float((found.cpu() - wanted.cpu()).norm() / wanted.norm())


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_the_core_matches_double_precision_in_outputs_and_gradients(kind):
    torch.manual_seed(0)
    core, starts = Core(kind, 40, 64), torch.rand(50, 32) < 0.05
    drawn = torch.randn(50, 32, 40), torch.randn(32, core.state_size), torch.randn(50, 32, 64)

    def results(device, dtype):
        inputs, state, weighting = (tensor.to(device, dtype) for tensor in drawn)
        outputs = core.to(device, dtype).unroll(inputs, state, starts.to(device))
        return outputs.detach(), *torch.autograd.grad(outputs, [*core.parameters()], weighting)

    with tuned_torch(1):
        pairs = zip(results("cuda", torch.float32), results("cpu", torch.float64), strict=True)
    assert max(distance(*pair) for pair in pairs) < 5e-3  # cuDNN may use TF32


def first_update(device, flags):
    with tuned_torch(1):
        trainer = trained(**{"ppo_epoch": 1, "num_mini_batch": 1} | flags, device=device)
        with closing(trainer.arena) as arena:
            while not arena.student.updates:
                rollout = trainer.cycle().rollout
    assert arena.student.network.device.type == device
    gradients = [one.flatten() for one in arena.student.learner.optimizer.gradients()]
    return rollout, torch.cat(gradients)


@each_case
def test_a_seed_gives_the_cpus_rollout_and_gradient(flags):
    (ours, gradient), (cpus, cpu_gradient) = (first_update(d, flags) for d in ("cuda", "cpu"))
    close(ours.actions, cpus.actions, atol=1e-3)
    close(ours.values, cpus.values, atol=1e-3)
    assert distance(gradient, cpu_gradient) < 1e-2


@each_case
def test_six_cycles_equal_three_and_three(flags):
    flags = tiny(**flags, device="cuda", log_dir="logs", lr_decay_fraction=0, checkpoint=True)
    if flags["env_name"].startswith(("BabyAI", "CartPole", "Pendulum", "ALE")):
        flags["carry_episodes"] = False  # their episodes under way cannot be saved
    for xpid, cycles in (("whole", 6), ("halves", 3), ("halves", 6)):
        uedlab.train(**flags | {"xpid": xpid, "num_env_steps": cycles * CYCLE})
    whole, halves = (weights(uedlab.load_policy(f"logs/{xpid}")) for xpid in ("whole", "halves"))
    assert distance(halves, whole) < 1e-3  # CUDA's sums have no fixed order


def test_a_run_moves_between_devices_and_evaluates():
    flags = tiny("learnability", log_dir="logs", xpid="run", checkpoint=True, test_env_names=MINI)
    for cycles, device in enumerate(("cuda", "cpu", "cuda"), 1):
        run = uedlab.train(**flags | {"device": device, "num_env_steps": cycles * CYCLE})
        assert run.counters.student_grad_updates == cycles
    assert 0 <= uedlab.evaluate(run, MINI, num_episodes=4).solved_rate <= 1


def test_a_student_learns():
    sizes = {"num_processes": 32, "num_steps": 50, "recurrent_hidden_size": 16}
    run = uedlab.train(**tiny(**sizes, device="cuda", num_env_steps=100_000, log_dir="logs"))
    assert uedlab.evaluate(run, MINI, num_episodes=300).mean_return > 0.5


def test_the_default_learns_a_task_that_gives_no_reward_at_first():
    flags = {"env_name": "MountainCar-v0", "num_env_steps": 300_000, "num_workers": 1}
    run = uedlab.train(**flags, device="cuda", log_dir="logs")
    assert run.history[-1]["scout_steps"] > 0
    assert uedlab.evaluate(run, "MountainCar-v0", num_workers=1).mean_return > -180


def test_a_jax_env_is_learned_beside_the_student(own_domains):
    jax = pytest.importorskip("jax")

    def step(key, place, action):
        place += 2 * action - 1
        return place / 5, place, 1.0 * (place == 0), place == 0, {"is_success": place == 0}

    name = "Homing-v0"
    uedlab.register_jax_env(
        name,
        generate=lambda key: jax.random.randint(key, (), 1, 4),
        reset=lambda key, level: (level / 5, level),
        step=step,
        action_space=spaces.Discrete(2),
        max_steps=8,
    )
    run = uedlab.train(env_name=name, num_env_steps=20_000, device="cuda", log_dir="logs")
    assert uedlab.evaluate(run, name).solved_rate > 0.9


@pytest.mark.parametrize("verb", ["eval", "export --out policy.pt2", "report", "probe"])
def test_its_run_opens_on_a_machine_with_no_gpu(verb):
    run = uedlab.train(**tiny("auto", device="cuda", log_dir="logs", test_env_names=MINI))
    done = command(*verb.split(), run.path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("more", [{}, {"expert": "oracle"}], ids=["bc", "dagger"])
def test_imitation_learns_what_it_does_on_the_cpu(more):
    uedlab.collect("oracle", env_name=MINI, solvable_only=True, num_workers=1, episodes=9, out="d")
    flags = TINY | more | {"log_dir": "logs", "epochs": 2, "optimizer": "adam"}
    runs = [uedlab.imitate("d", **flags | {"device": device}) for device in ("cuda", "cpu")]
    assert distance(*(weights(uedlab.load_policy(run.path)) for run in runs)) < 1e-3


def test_a_rank_averages_through_nccl(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        where = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    for name, value in (where | loopback | {"RANK": 0, "WORLD_SIZE": 1}).items():
        monkeypatch.setenv(name, str(value))
    with closing(Group()) as ranks:
        assert ranks.mean_and_std(torch.tensor([1.0, 3.0, 5.0], device="cuda")) == (3, 2)
        assert ranks.each("word") == ["word"]


def test_a_gpu_that_is_not_there_is_refused(cli):
    status, _, notices = cli("train", f"--device=cuda:{torch.cuda.device_count()}")
    assert (status, "Try --device cpu" in notices) == (2, True)


def test_a_checkpoint_holds_the_cuda_generator():
    trainer = trained(cycles=1, device="cuda")
    state, drawn = trainer.state_dict(), torch.rand(3, device="cuda")
    trainer.load_state_dict(state)
    assert torch.equal(torch.rand(3, device="cuda"), drawn)
