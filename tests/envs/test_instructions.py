import json

import numpy as np
import pytest
import torch
from PIL import Image
from support import close, tiny

import uedlab
from uedlab.algos.rollout import RUNNING, TERMINATED, TIME_LIMIT, value_targets
from uedlab.envs.domains.babyai.networks import PADDING, UNKNOWN
from uedlab.models.inputs import Utf8
from uedlab.runs.folder import evenly_spaced
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer

OBJ, LOCAL = "BabyAI-GoToObj-v0", "BabyAI-GoToLocal-v0"
SMALL = {"num_processes": 4, "num_workers": 1, "recurrent_hidden_size": 8, "test_env_names": ""}


def trainer(**flags):
    return Trainer(resolve({"env_name": OBJ, **SMALL, **flags}).settings)


@pytest.mark.parametrize(
    ("end", "advantages"),
    [(TERMINATED, [1.64768, 1.094, 1.7]), (TIME_LIMIT, [2.11424, 1.742, 2.6])],
)
def test_advantages_by_hand_with_nothing_from_the_next_episode(end, advantages):
    rewards, values = np.float32([[1, 0, 2, 50]]).T, np.float32([[0.5, 0.4, 0.3, 9]]).T
    ends = np.uint8([[RUNNING, RUNNING, end, TERMINATED]]).T
    targets = value_targets(rewards, values, ends, np.ones_like(values), 0.9, 0.8)
    close((targets - values)[:3, 0], advantages)


def test_memory_and_step_index_belong_to_each_lanes_episode():
    arena = (training := trainer(num_steps=40)).arena
    network = arena.student.network
    first, second = (arena.play(arena.student, training.method.fresh) for _ in range(2))
    inputs = {name: torch.cat([first.inputs[name], second.inputs[name]]) for name in first.inputs}
    starts = torch.tensor(np.concatenate([first.starts, second.starts]))
    assert starts[1:].any()
    assert inputs["step"][1:].equal((inputs["step"][:-1] + 1) * ~starts[1:])
    # One unbroken pass agrees, so valuing the last observation left the memory alone.
    policies, _ = network.unroll(inputs, network.initial_state(4), starts)
    close(policies[40:].detach(), second.logits)
    assert not second.first_hidden_state.requires_grad


def test_words_are_lower_cased_and_padding_is_never_read():
    network = trainer().arena.student.network
    texts = np.stack([Utf8().encode(text) for text in ("Go to the BALL", "go to the zebra")])
    seen = {"image": np.zeros((2, 7, 7, 3), np.uint8), "mission": texts, "step": np.zeros(2, int)}
    words = network.inputs(seen)["words"]
    assert words[0, :3].equal(words[1, :3])
    assert words[1, 3:5].tolist() == [UNKNOWN, PADDING]
    assert words[0, 3] not in (UNKNOWN, PADDING)
    gates = network.read(words).detach()
    close(network.read(words[:, :4]).detach(), gates)
    assert not gates[0].equal(gates[1])
    assert "ball" in network.state_dict()["_extra_state"]


def test_held_out_and_shuffled_instructions():
    def told(ending, **flags):
        domain = uedlab.make_domain(LOCAL + ending, flags)
        return [*map(domain.instruction, np.arange(60)[:, None])]

    held_out = {"held_out_instructions": "red ball,Key"}
    assert not any("red ball" in one or "key" in one for one in told("", **held_out))
    assert all("red ball" in one or "key" in one for one in told("+held_out", **held_out))
    assert np.mean(np.equal(told(""), told("+shuffled"))) < 0.3
    with pytest.raises(uedlab.UserError, match="no instruction holds 'zebra'"):
        told("", held_out_instructions="zebra")


def test_the_bot_always_succeeds_and_survives_others_actions():
    flags = {"env_name": LOCAL, "episodes": 20, "num_workers": 1}
    assert uedlab.collect("oracle", **flags, out="a").returns.min() > 0
    assert len(uedlab.collect("oracle", **flags, out="b", epsilon=0.7)) == 20
    run = uedlab.imitate(
        expert="oracle",
        env_name=LOCAL,
        **SMALL,
        epochs=2,
        dagger_decay=0,
        log_dir="logs",
        final_episodes=0,
        final_videos=False,
    )
    assert run.counters.trained_steps > 0


def test_thinning_by_hand():
    assert evenly_spaced(range(100), 5) == [0, 24, 49, 74, 99]
    assert evenly_spaced([0, 7, 50], 5) == [0, 7, 50]
    assert evenly_spaced([0, 7, 50], 1) == [50]


def test_thinning_works_under_any_method_and_spares_other_files():
    flags = tiny("accel", log_dir="logs", archive_interval=1)
    other = uedlab.train(**flags)
    run = uedlab.train(**flags, keep_checkpoints=3)
    assert {file.stem for file in run.path.glob("*.tar")} == {
        "model",
        "model_1",
        "model_5",
        "model_10",
    }
    assert len(list(other.path.glob("*.tar"))) == 11


def test_a_run_ends_with_accuracy_instructions_and_gifs():
    flags = {"num_env_steps": 4 * 8 * 6, "archive_interval": 1, "keep_checkpoints": 2}
    run = uedlab.train(
        env_name=OBJ, **SMALL, **flags, final_episodes=3, log_interval=1, log_dir="logs"
    )
    final = json.loads((run.path / "final_eval.json").read_text())
    assert final["accuracy"] == np.mean(np.array(final["returns"]) > 0)
    assert [one[:6] for one in final["instructions"]] == ["go to "] * 3
    firsts = {
        file.stem: np.asarray(Image.open(file).convert("RGB")) for file in run.path.glob("videos/*")
    }
    assert (
        firsts.keys() == {"model", "model_1", "model_6"} == {f.stem for f in run.path.glob("*.tar")}
    )
    np.testing.assert_array_equal(firsts["model_1"], firsts["model"])
    assert 0.5 < run.history[0]["non_greedy_share"] < 1


@pytest.mark.slow
def test_a2c_learns_go_to_obj():
    run = uedlab.train(env_name=OBJ, algo="a2c", num_env_steps=200_000, log_dir="logs")
    assert json.loads((run.path / "final_eval.json").read_text())["accuracy"] >= 0.95
    assert run.history[-1]["return_mean_100"] > 0.85
