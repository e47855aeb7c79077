"""Methods, networks and commands on the Box2D domains."""

import re
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image
from support import IMITATING, TINY_METHODS, close, needs_ranges, plain, rows, tiny, trained, words

import uedlab
from uedlab.models.distributions import Beta, Gaussian, distribution_for

WALKER, CAR = "BipedalWalker-Adversarial-v0", "CarRacing-Bezier-Adversarial-v0"
SMALL = {"num_workers": 1, "num_steps": 12, "ppo_epoch": 1, "sfl_num_steps": 4}
DOMAINS = {
    "walker": {"env_name": WALKER},
    "car": {"env_name": CAR, "num_action_repeat": 1},
    "gymnasium": {
        "env_name": "Pendulum-v1",
        "level_ranges": "{g: [5., 15.]}",
        "solved_return": -99,
    },
}


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("method", [name for name in TINY_METHODS if name not in IMITATING])
def test_every_method_runs_or_the_list_says_why_not(cli, method, domain):
    if needs_ranges(method) and domain == "car":
        assert re.search(f"a box of numbers, so no: .*{method}", cli("list")[1])
        return
    trainer = trained(method, **(SMALL | DOMAINS[domain]))
    while not trainer.arena.student.updates:
        assert trainer.cycles < 30
        trainer.cycle()
    trainer.arena.close()


@pytest.mark.parametrize(
    ("preset", "sizes"), [("bipedal_paired", (11_849, 11_011)), ("cr_paired", (446_979, 293_146))]
)
def test_the_papers_networks_have_their_sizes(preset, sizes):
    agents = trained(
        "paired", preset=preset, env_name=WALKER if "bip" in preset else CAR
    ).arena.agents
    networks = (agents[role].network for role in ("agent", "adversary_env"))
    assert tuple(sum(p.numel() for p in one.parameters()) for one in networks) == sizes


@pytest.mark.parametrize(
    "flags",
    [
        {"grayscale": True, "crop_frame": True, "network": "conv", "frame_stack": 2},
        {"use_categorical_adv": False, "use_skip": True, "choose_start_pos": True},
        {"use_categorical_adv": False, "sparse_rewards": True, "num_goal_bins": 5},
        {"sparse_rewards": True, "num_goal_bins": 120, "num_control_points": 6},
    ],
    ids=str,
)
def test_car_options_train_with_a_first_ratio_of_one(flags):
    once = {"adv_ppo_epoch": 1, "adv_num_mini_batch": 1, "num_mini_batch": 1}
    trainer = trained("paired", 1, **SMALL, **DOMAINS["car"], **flags, **once)
    for agent in trainer.arena.agents.values():
        assert agent.stats["approx_kl"] < 1e-8


def test_car_rollouts_keep_frames_as_bytes():
    rollout = trained("dr", **SMALL, **DOMAINS["car"], network="conv").cycle().rollout
    assert rollout.inputs["image"].dtype == torch.uint8


def test_solved_above_sets_the_bar():
    domain = uedlab.make_domain(CAR, {"solved_above": 500})
    assert domain.solved(np.array([500, 501])).tolist() == [False, True]


@pytest.mark.parametrize("domain", ["walker", "car"])
def test_a_run_gives_pictures_metrics_and_a_video_without_a_display(cli, monkeypatch, domain):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setattr("uedlab.evaluation.watching.MAX_STEPS", 5)
    flags = tiny(
        **SMALL, **DOMAINS[domain] | {"num_action_repeat": 50}, num_env_steps=48, xpid="run"
    )
    assert cli("train", *words(flags))[0] == 0
    assert any(name.startswith("track_") for name in rows("logs/dcd/run")[0])
    assert Image.open("logs/dcd/run/screenshots/update0.png").getextrema()[1][0] < 200
    assert cli("eval", "--num_episodes=1", "--record_video")[0] == 0
    assert Image.open(next(Path("videos").iterdir())).n_frames > 1


@pytest.mark.parametrize("env_id", [WALKER, CAR])
def test_the_gymnasium_view_replays_a_levels_text(env_id):
    with closing(gymnasium.make(f"uedlab/{env_id}")) as env:
        first, info = env.reset(seed=1)
        assert plain(env.reset(seed=2)[0]) != plain(first)
        assert plain(env.reset(options={"level": info["level"]})[0]) == plain(first)


def test_a_gaussian_by_hand():
    gaussian, parameters = Gaussian((2,)), torch.tensor([[1.0, 0, 0, np.log(2)]])
    log_prob, entropy = gaussian.evaluate(parameters, torch.tensor([[1.0, 2]]))
    close([log_prob[0], entropy[0]], [-np.log(4 * np.pi) - 0.5, np.log(4 * np.pi) + 1])
    drawn = gaussian.sample(parameters.numpy().repeat(9999, 0), np.random.default_rng(0))
    close([drawn.mean(0), drawn.std(0)], [[1, 0], [1, 2]], atol=0.05)


def test_a_beta_by_hand():
    """Shapes 2 and 1 have the density 2x."""
    beta, parameters = Beta(spaces.Box(-1, 1, (1,))), torch.tensor([[np.log(np.e - 1), -50.0]])
    log_prob, entropy = beta.evaluate(parameters, torch.tensor([[0.5]]))
    close([log_prob[0], entropy[0]], [np.log(1.5), 0.5 - np.log(2)])
    close(beta.mode(parameters.numpy()), [[1 / 3]])
    close(
        beta.sample(parameters.numpy().repeat(9999, 0), np.random.default_rng(0)).mean(),
        1 / 3,
        atol=0.02,
    )


def test_several_choices_by_hand():
    choices = distribution_for(spaces.MultiDiscrete([2, 3], start=[-1, 5]))
    logits = torch.tensor([[0.2, 0.8, 0.5, 0.25, 0.25]]).log()
    assert choices.mode(logits.numpy()).tolist() == [[0, 5]]
    close(choices.evaluate(logits, torch.tensor([[-1, 6]]))[0], [np.log(0.05)])


@pytest.mark.slow
def test_the_car_learns_to_drive():
    run = uedlab.train(preset="car_fast", num_env_steps=60_000, test_interval=0, log_dir="logs")
    assert uedlab.evaluate(run, CAR, num_episodes=8).mean_return > 300
