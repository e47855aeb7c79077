"""Opening what others wrote: dcd's run folders, our released formats, and fine-tuning from both."""

import json
import shutil
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    MINI,
    REFERENCE,
    ROOT,
    close,
    observation,
    plain,
    reference,
    rows,
    tiny,
    trained,
    words,
)

import uedlab
from uedlab.methods.registry import methods
from uedlab.runs.checkpoint import _unpack, load_checkpoint, load_from_run
from uedlab.runs.folder import RunFolder
from uedlab.runs.written import remove_from_run
from uedlab.training.trainer import Trainer
from uedlab.util.sections import Settings

# One step that moves no weight by more than 1e-7.
STANDSTILL = {
    "lr": 1e-9,
    "num_env_steps": 96,
    "num_mini_batch": 1,
    "ppo_epoch": 1,
    "log_dir": "logs",
}


def finetune(source, **flags):
    flags = tiny(**STANDSTILL, xpid_finetune=source, **flags)
    del flags["recurrent_hidden_size"]
    return uedlab.train(**flags)


def optimiser_steps(run):
    moments = load_checkpoint(run.path / "model.tar")["optimizer_state_dict"]["agent"]["state"]
    return {int(one["step"]) for one in moments.values()}


def assert_same_student(one, other):
    torch.testing.assert_close(
        one.network.state_dict(), other.network.state_dict(), atol=1e-6, rtol=0
    )


def test_a_real_dcd_run_gives_its_recorded_outputs():
    expected = reference("dcd_run/expected.json")
    network = uedlab.load_policy(REFERENCE / "dcd_run").network.requires_grad_(False)
    state = network.initial_state(1)
    for t, seen in enumerate(map(observation, expected["images"], expected["directions"])):
        with torch.no_grad():
            logits, value, state = network.step(network.inputs(seen), state)
        close(logits[0], expected["logits"][t], rtol=0)
        close(logits[0].log_softmax(0), expected["log_probs"][t], rtol=0)
        close(value[0], expected["values"][t], rtol=0)


def test_finetuning_a_real_dcd_run():
    epochs = reference("dcd_run/meta.json")["args"]["ppo_epoch"]
    run = finetune(REFERENCE / "dcd_run")
    assert_same_student(uedlab.load_policy(run), uedlab.load_policy(REFERENCE / "dcd_run"))
    assert optimiser_steps(run) == {2 * epochs + 1}


class _Sampler:
    def __reduce__(self):
        return exec, ("open('ran', 'w')",), {"seeds": {1, 2}}, iter([1]), iter([("key", 2)])


@pytest.fixture
def like_dcd():
    """A folder as dcd's PLR runs write it, with the parameters in another order than ours."""
    agent = trained(cycles=1, network="conv", recurrent_arch="lstm", optimizer="adam").arena.student
    named = dict(reversed([*agent.network.named_parameters()]))
    moments = {100 + i: agent.learner.optimizer.state[p] for i, p in enumerate(named.values())}
    state = {
        "agent_state_dict": {"agent": {name: tensor.detach() for name, tensor in named.items()}},
        "optimizer_state_dict": {
            "agent": {
                "state": moments,
                "param_groups": [{"betas": (0.9, 0.999), "params": [*moments]}],
            }
        },
        "num_updates": 3,
        "student_grad_updates": 2,
        "agent_returns": deque([np.float32(1)], 10),
        "stats": defaultdict(float, steps=1.0),
        "level_samplers": [_Sampler(), np.random.RandomState(0), np.zeros(3), torch.ones(2).bool()],
    }
    folder = Path("logs/old")
    folder.mkdir(parents=True)
    torch.save({"runner_state_dict": state}, folder / "model.tar")
    torch.save(agent.network.state_dict(), folder / "bare.tar")
    arguments = {"env_name": MINI, "recurrent_hidden_size": 8, "algo": "ppo", "from_a_fork": 1}
    (folder / "meta.json").write_text(json.dumps({"args": arguments, "env": {"KEY": "hush-hush"}}))
    return agent


def test_dcds_pickled_code_never_runs_and_its_secrets_stay_put(cli, like_dcd):
    for stem in ("model", "bare"):
        assert_same_student(uedlab.load_policy("logs/old", stem), like_dcd)
    results = [
        cli("eval", "--base_path=logs", "--xpid=old", "--num_episodes=1"),
        cli("train", *words(tiny(**STANDSTILL, xpid_finetune="old", xpid="new"))),
        cli("train", "--log_dir=logs", "--xpid=old", "--checkpoint"),
    ]
    assert [status for status, *_ in results] == [0, 0, 2]
    assert "3 cycles, 2 gradient updates" in results[0][1]
    assert "--xpid_finetune old" in results[2][2]
    assert "hush-hush" not in str(results) + Path("logs/new/meta.json").read_text()
    assert not Path("ran").exists()


def test_dcds_optimiser_is_matched_by_name(like_dcd):
    moments = load_checkpoint(finetune("old").path / "model.tar")["optimizer_state_dict"]["agent"][
        "state"
    ]
    for index, parameter in enumerate(like_dcd.network.parameters()):
        before = like_dcd.learner.optimizer.state[parameter]["exp_avg_sq"]
        assert (moments[index]["exp_avg_sq"] >= 0.998 * before).all()
        assert moments[index]["step"] == 2 + 1


def test_a_corrupt_dcd_checkpoint_exits_2(cli, like_dcd):
    Path("logs/old/model.tar").write_bytes(Path("logs/old/model.tar").read_bytes()[:900])
    status, _, notices = cli("eval", "--base_path=logs", "--xpid=old")
    assert (status, "corrupt" in notices) == (2, True)


def test_finetuning_our_own_run():
    source = uedlab.train(
        **tiny(log_dir="logs", xpid="source", archive_interval=5, use_popart=True)
    )
    run = finetune("source", model_finetune="model_5", xpid="tuned")
    assert run.settings["use_popart"]
    assert optimiser_steps(run) == {5 * 2 + 1}
    assert optimiser_steps(finetune("source", algo="a2c", optimizer="rmsprop")) == {1}
    with pytest.raises(uedlab.UserError, match="does not fit"):
        finetune("source", recurrent_arch="lstm")
    shutil.rmtree(source)  # a run with a checkpoint of its own no longer needs it
    resumed = uedlab.train(log_dir="logs", xpid="tuned", checkpoint=True, num_env_steps=192)
    assert optimiser_steps(resumed) == {5 * 2 + 2}


FIXTURES = ROOT / "tests/fixtures"


@pytest.mark.parametrize(
    "folder",
    sorted(file.parent for file in FIXTURES.glob("format_*/**/model.tar")),
    ids=lambda path: str(path.relative_to(FIXTURES)),
)
def test_released_formats_open_whole(folder):
    shutil.copytree(folder, "logs/run")
    settings, logged = RunFolder(folder).settings(), rows(folder)
    env_id = settings["env_name"]
    assert len(uedlab.evaluate("logs/run", env_id, num_episodes=3)[env_id].returns) == 3

    trainer = Trainer(settings)  # not from its preset, which may have changed
    trainer.load_state_dict(load_from_run(RunFolder(folder), "model"))
    stored = _unpack(torch.load(folder / "model.tar")["runner_state_dict"])
    now = trainer.state_dict()
    for part in ("agent_state_dict", "counters", "arena"):
        assert_holds(now[part], stored[part])
    assert_keeps_its_levels(trainer.method, stored["method"])

    cycles = trainer.cycles + 4
    steps = cycles * settings["num_processes"] * settings["num_steps"]
    run = uedlab.train(log_dir="logs", xpid="run", checkpoint=True, num_env_steps=steps)
    assert run.counters.cycles == cycles
    kept = logged[: stored["recorder"]["rows"]]
    assert [{name: row[name] for name in kept[0]} for row in rows(run)[: len(kept)]] == kept


def resumed_fixture(name, cycles):
    """A stored run of `auto` as it loads, and then its log after so many cycles in all."""
    folder = RunFolder(shutil.copytree(FIXTURES / name, Path("logs/run")))
    trainer = Trainer(folder.settings())
    trainer.load_state_dict(load_from_run(folder, "model"))
    run = uedlab.train(log_dir="logs", xpid="run", checkpoint=True, num_env_steps=96 * cycles)
    return trainer.method, run.history


def test_a_default_run_from_before_the_scout_keeps_its_trust_and_gets_no_scout():
    method, history = resumed_fixture("format_4/auto", 16)
    assert (method.rule.trust, method.scout) == (1, None)
    assert "scout_steps" not in history[-1]
    assert history[-1]["total_student_grad_updates"] == 16


def test_a_stored_scout_has_its_paths_and_starts_episodes_from_them():
    method, history = resumed_fixture("format_5/scout", 6)
    paths = method.scout.paths.paths
    assert (len(paths), sum(len(path.states) for path in paths)) == (8, 36)
    env = method.arena.domain.make_env(1)
    env.reset(np.arange(1), paths[0].level[None])
    for path in paths:
        env.restore(np.arange(1), path.states[-1:])
        assert env.step(path.actions[-1:]).rewards[0] > 0
    assert history[-1]["started:scouted"] > 0 and history[-1]["scout_steps"] >= 1768


def test_a_student_of_format_4_reads_odd_inputs_as_it_learned_to():
    shutil.copytree(FIXTURES / "format_4/general", "logs/run")
    seen = {
        "image": np.uint8([1, 2, 40, 72, 200]).repeat(75).reshape(5, 5, 5, 3),
        "direction": np.uint8([[0], [1], [3], [90], [200]]),
    }

    @torch.no_grad()
    def values(run):
        network = uedlab.load_policy(run).network
        return network.step(network.inputs(seen), network.initial_state(5))[1]

    close(values("logs/run"), [-1.2813315, -1.7691518, -4.9548459, -5.2655272, -5.2655272])
    resumed = values(uedlab.train(log_dir="logs", xpid="run", checkpoint=True, num_env_steps=384))
    close(resumed[3], resumed[4])


def assert_keeps_its_levels(method, stored):
    """Each buffer has the levels, scores and ancestors that the file has, under any old names."""
    for role, sampler in method.samplers().items():
        state = stored.get("buffers", {}).get(role, stored)
        while inner := {"replay", "shortlist", "sampler"} & state.keys() or (
            {"levels", "for_episodes"} & state.keys() if "rng" not in state else None
        ):
            state = state[min(inner)]
        found = state | state.get("buffer", {})
        if "guard" in stored:  # `auto` kept its trust in this, beside returns that it gathers anew
            rest = {name: part for name, part in stored.items() if name not in ("guard", "lengths")}
            assert_holds(method.state_dict(), rest | {"trust": stored["guard"]["trust"]})
            continue
        if "ledger" in found:
            assert plain(method.state_dict()) == plain(stored)
            continue
        levels = found.get("store", found)["levels"]
        slots = np.flatnonzero(found.get("scored", np.ones(len(levels))))
        now = sampler.stored()
        assert len(now) == len(slots)
        assert plain([one.level for one in now]) == plain([*levels[slots]])
        assert [one.score for one in now] == found.get("scores", found.get("weights"))[
            slots
        ].tolist()
        depths = found.get("depths", [len(one[1]) for one in found.get("histories", ())])
        assert [one.depth for one in now] == [depths[i] if len(depths) else 0 for i in slots]


# Where an entry of an earlier format is now.
MOVED = {
    "player": lambda now: now["collectors"]["main"],
    "memory": lambda now: now["hidden_state"],
    "recall": lambda now: {
        "head": {k.removeprefix("recall.head."): v for k, v in now["auxiliary"].items()},
        "optimizer": now["auxiliary_optimizers"]["recall"],
    },
}


def assert_holds(now, stored):
    """Later releases may add and move entries, but lose none."""
    if not isinstance(stored, dict):
        assert plain(now) == plain(stored)
        return
    for key, value in stored.items():
        if key == "unfinished" and "lengths" not in value:
            for name, column in now[key]["columns"].items():
                assert plain(column) == plain(
                    np.concatenate([value[i][name] for i in sorted(value)])
                )
            assert np.flatnonzero(now[key]["lengths"]).tolist() == sorted(value)
        elif key == "normalizer._extra_state":
            assert plain(now[key][: len(value)]) == plain(value)
        elif value is not None or key in now:
            assert_holds(now[key] if key in now else MOVED[key](now), value)


def test_a_variant_that_was_like_the_default_goes_on_with_full_shares(monkeypatch):
    monkeypatch.setattr(methods, "_values", dict(methods._values))
    uedlab.register_method("variant", type("Variant", (uedlab.OnlineACCEL,), {}), like="auto")
    folder = RunFolder(shutil.copytree(FIXTURES / "format_4/online_maze", Path("logs/run")))
    trainer = Trainer(Settings({**folder.settings(), "method": "variant"}))
    trainer.load_state_dict(load_from_run(folder, "model"))
    assert (trainer.method.rule.trust, trainer.method.scout) == (1, None)


def test_the_pictures_of_a_run_with_no_ledger_are_all_known_as_its_own():
    run = RunFolder(Path("run").absolute())
    run.top_levels.mkdir(parents=True)
    files = [run.top_levels / name for name in ("last.json", "last-1.png", "last-2.png")]
    for path in files:
        path.write_text('{"format_version": 1}')
    for path in files:  # the record goes before its pictures
        remove_from_run(run.path, path)
    assert not [*run.top_levels.iterdir()]
