import codecs
import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from PIL import Image
from support import MINI, contents, plain

import uedlab
from uedlab.demos.episodes import Description
from uedlab.demos.frames import play_again
from uedlab.demos.spaces import from_json, to_json
from uedlab.demos.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
# Two episodes, of three steps and of two, with two-dimensional actions.
ROWS = {
    "obs": np.arange(10.0).reshape(5, 2),
    "actions": np.arange(10.0).reshape(5, 2) / 10,
    "rewards": np.array([1.0, 0, 2, 5, 0]),
    "episode_starts": np.array([1.0, 0, 0, 1, 0]),
}
LINES = [json.dumps({name: rows[t].tolist() for name, rows in ROWS.items()}) for t in range(5)]


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def collected(env_name, **flags):
    return uedlab.collect("random", env_name=env_name, episodes=3, out="d", num_workers=1, **flags)


@pytest.mark.parametrize("env_name", ["Pendulum-v1", MINI, "BabyAI-GoToObj-v0", "Blackjack-v1"])
def test_minari_loads_ours_and_nothing_is_lost(env_name):
    ours = collected(env_name, frames=env_name == MINI)
    uedlab.convert("d", "minari:tests/random-v0")
    theirs = minari.load_dataset("tests/random-v0")
    assert (theirs.total_episodes, theirs.total_steps) == (3, ours.lengths.sum())
    np.testing.assert_array_equal(theirs[2].actions, ours[2].actions, strict=True)
    if env_name == "Pendulum-v1":
        first, _ = theirs.recover_environment().reset(seed=ours[1].seed)
        np.testing.assert_array_equal(theirs[1].observations[0], first, strict=True)
    if "BabyAI" in env_name:
        assert theirs[0].observations["mission"][0].startswith("go to")
    back = uedlab.open_dataset(uedlab.convert("tests/random-v0", "back"))
    assert contents(back) == contents(ours)
    assert back.description.observation_space == ours.description.observation_space
    assert back.description.environment == ours.description.environment


def test_we_load_minaris_and_nothing_is_lost():
    rng = np.random.default_rng(0)
    seen = spaces.Dict(
        picture=spaces.Box(0, 255, (32, 32, 3), np.uint8),
        more=spaces.Tuple([spaces.Text(9, charset="abé "), spaces.Discrete(3)]),
    )
    buffer = EpisodeBuffer(
        seed=7,
        options={"size": 3, "name": "x"},
        observations={
            "picture": rng.integers(256, size=(3, 32, 32, 3), dtype=np.uint8),
            "more": (["a b", "é", "b"], np.array([0, 2, 1])),
        },
        actions=rng.random((2, 3), np.float32),
        rewards=[0.5, 1.0],
        terminations=[False, True],
        truncations=[False, False],
        infos={"speed": np.arange(3.0), "deep": {"note": ["x", "y", "z"]}},
    )
    shapes = {"observation_space": seen, "action_space": spaces.Box(0, 1, (3,))}
    theirs = minari.create_dataset_from_buffers(
        "theirs-v0", [buffer], **shapes, author="Minari", jpeg_encoding=False
    )
    uedlab.convert("minari:theirs-v0", "ours")
    back = minari.MinariDataset(uedlab.convert("ours", "back", "minari") / "data")
    assert plain(vars(back[0]) | {"infos": 0}) == plain(vars(theirs[0]) | {"infos": 0})
    assert repr(back[0].infos) == repr(theirs[0].infos)
    assert back.observation_space == seen
    assert back.storage.metadata["author"] == {"Minari"}
    [about] = back.storage.get_episode_metadata([0])
    assert (about["seed"], about["options"]) == (7, {"size": 3, "name": "x"})


@pytest.mark.parametrize("env_name", ["Pendulum-v1", "CartPole-v1", "BabyAI-GoToObj-v0"])
@pytest.mark.parametrize("out", ["a.npz", "a.jsonl", "hf"])
def test_row_formats_keep_every_step(cli, env_name, out):
    ours = collected(env_name)
    assert cli("dataset", "convert", "d", out, "--format", out.split(".")[-1])[0] == 0
    shapes = ours.description.observation_space, ours.description.action_space
    for mine, read in zip(ours, uedlab.open_dataset(out), strict=True):
        read = read.fitted_to(*shapes)
        assert plain(read.observations) == plain({k: v[:-1] for k, v in mine.observations.items()})
        assert plain([read.actions, read.rewards]) == plain([mine.actions, mine.rewards])
    info = json.loads(cli("dataset", "info", out, "--json")[1])
    for key in ("episodes", "steps", "mean_return", "action_shape"):
        assert info[key] == pytest.approx(ours.info()[key])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("flattened", [False, True])
def test_both_layouts_of_il_datasets(save, flattened):
    flat = {"actions": ROWS["actions"].ravel(), "episode_starts": ROWS["episode_starts"].repeat(2)}
    save("theirs.npz", **ROWS | (flat if flattened else {}), episode_returns=[3.0, 5.0])
    with np.load(uedlab.convert("theirs.npz", "ours.npz")) as written:
        assert plain(dict(written)) == plain(ROWS | {"episode_returns": np.array([3.0, 5.0])})
    exported = minari.MinariDataset(uedlab.convert("theirs.npz", "m", "minari") / "data")
    assert exported[1].observations.tolist() == [[6, 7], [8, 9], [8, 9]]
    assert exported[1].truncations.tolist() == [False, True]


def test_pairs_never_cross_episodes():
    np.savez("a.npz", **ROWS)
    pairs = uedlab.DemonstrationDataset("a.npz", transform=lambda seen: -seen)
    assert [(a.tolist(), b.tolist()) for a, _, b in pairs] == [
        ([0, -1], [-2, -3]),
        ([-2, -3], [-4, -5]),
        ([-6, -7], [-8, -9]),
    ]
    _, actions, _ = next(iter(torch.utils.data.DataLoader(pairs, 3)))
    assert actions.tolist() == [[0, 0.1], [0.2, 0.3], [0.6, 0.7]]
    parts = [uedlab.DemonstrationDataset("a.npz", part, 1) for part in ("train", "eval")]
    assert [(len(one), one.mean_return) for one in parts] == [(2, 3), (1, 5)]
    with pytest.raises(uedlab.UserError, match="no eval part"):
        uedlab.DemonstrationDataset("a.npz", "eval")


def test_whole_episodes_with_last_observations():
    store = collected(MINI)
    assert len(uedlab.DemonstrationDataset("d")) == store.lengths.sum()
    before, actions, after = uedlab.DemonstrationDataset("d", whole_episodes=True)[1]
    assert actions.dtype == torch.int64
    assert plain([before["image"], after["image"]]) == plain(
        [store[1].observations["image"][:-1], store[1].observations["image"][1:]]
    )


def test_a_hugging_face_split_with_pictures_on_disk(monkeypatch):
    import datasets

    for index in range(4):
        Image.new("RGB", (4, 2), (index, 0, 0)).save(f"{index}.png")
    columns = {"actions": [1, 0] * 2, "rewards": [1] * 4, "episode_starts": [True, False] * 2}
    table = datasets.Dataset.from_dict({"obs": [f"{i}.png" for i in range(4)], **columns})
    monkeypatch.setattr(
        datasets, "load_dataset", lambda name, split: {("a/b", "test"): table}[name, split]
    )
    pairs = uedlab.DemonstrationDataset("hf://a/b", split="test")
    Image.new("RGB", (4, 2), (9, 0, 0)).save("3.png")  # not read yet
    before, action, after = pairs[1]
    assert (before[0, 0, 0], action, after[0, 0, 0], after.shape) == (2, 1, 9, (2, 4, 3))
    table.to_parquet("rows.parquet")
    assert uedlab.open_dataset("rows.parquet").returns.tolist() == [2, 2]


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + "\r\n".join(LINES).encode() + b"\r\n\r\n",
        "\r\n".join(LINES).encode("utf-16"),
        "\r".join(LINES).encode(),
        "  \n\n".join(LINES).replace("obs", "Obs").encode(),
    ],
    ids=["bom", "utf-16", "cr", "blanks and case"],
)
def test_jsonl_as_people_save_it(data):
    np.savez("clean.npz", **ROWS)
    Path("a.JSONL").write_bytes(data)
    assert contents(uedlab.open_dataset("a.JSONL")) == contents(uedlab.open_dataset("clean.npz"))


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_bad_datasets_are_refused_with_their_cause(cli):
    def refusal(*arguments):
        status, _, notices = cli("dataset", *arguments)
        assert status == 2
        return notices

    assert "no dataset at" in refusal("info", "nothing")
    np.savez("code.npz", **ROWS | {"obs": np.array([Bomb()] * 5)})
    assert "pickled" in refusal("info", "code.npz")
    np.savez("short.npz", **ROWS | {"rewards": [1.0]})
    assert "1 rewards" in refusal("info", "short.npz")
    Path("cut.npz").write_bytes(Path("short.npz").read_bytes()[:400])
    assert "cannot read" in refusal("info", "cut.npz")
    Path("a.jsonl").write_text("\n".join([*LINES[:2], LINES[2][:-9]]))
    assert "a.jsonl, line 3" in refusal("info", "a.jsonl")
    Path("a.jsonl").write_text("\n".join(LINES[1:]))
    assert "first row" in refusal("info", "a.jsonl")

    collected("CartPole-v1")
    assert "already exists" in refusal("convert", "d", "a.jsonl")
    np.savez("d/episodes/0000001.npz", **{"observations/observation": np.array([Bomb()])})
    assert "episode 1" in refusal("convert", "d", "e")
    Path("d/episodes/0000002.npz").unlink()
    assert "0000002.npz is missing" in refusal("info", "d")
    Path("d/dataset.json").write_text('{"format_version": 2}')
    assert "Upgrade" in refusal("info", "d")
    assert not (Path("ran").exists() or Path("e").exists() or list(Path().glob(".*partial")))


@given(
    st.lists(st.sampled_from([*LINES, "", "{}", "[1]", "nan", '{"obs": 1}', "\x00"]), max_size=6)
)
def test_any_jsonl_opens_or_is_explained(tmp_path_factory, lines):
    (path := tmp_path_factory.mktemp("rows") / "a.jsonl").write_text("\n".join(lines))
    try:
        steps = sum(map(len, uedlab.open_dataset(path)))
    except uedlab.UserError as error:
        assert "a.jsonl" in str(error)
    else:
        assert steps == len([line for line in lines if line])


def test_spaces_survive_strict_json():
    space = spaces.Dict(
        a=gymnasium.make("CartPole-v1").observation_space,
        b=spaces.Discrete(3, start=-1),
        c=spaces.MultiDiscrete([[2, 3]]),
        d=spaces.Box(0, 9, (), np.int64),
    )
    assert from_json(json.loads(json.dumps(to_json(space), allow_nan=False))) == space


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits memory in Linux's way")
def test_a_dataset_larger_than_memory_streams():
    """3 GB of observations, in a process that may allocate 1 GB more than its imports."""
    seen = spaces.Dict(observation=spaces.Box(0, 1, (2500,), np.float64))
    store = Store.create(Path("big"), Description(seen, spaces.Discrete(2)))
    zeros, flags = np.zeros(500), np.zeros(500, bool)
    for _ in range(300):
        rows = {"observation": np.zeros((501, 2500))}
        store.append(uedlab.Demonstration(rows, zeros.astype(int), zeros, flags, flags))
    script = """
import re, resource, uedlab
uedlab.DemonstrationDataset
used = int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**30,) * 2)
for path in ("big", uedlab.convert("big", "big.npz")):
    pairs = uedlab.DemonstrationDataset(path)
    print(len([pairs[index][1] for index in range(0, len(pairs), 100)]))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    Path("big.npz").unlink()
    assert done.stdout.split() == ["1500", "1497"]


def recorded(env, seeds=(1,), name="theirs-v0", **more):
    """A Minari dataset of three steps of action 0 from each seed."""
    buffers = []
    for seed in seeds:
        first = env.reset(seed=seed)[0]
        seen, rewards, ended, cut, _ = zip(*(env.step(0) for _ in range(3)), strict=True)
        steps = {"rewards": rewards, "terminations": ended, "truncations": cut}
        steps |= {"observations": [first, *seen], "actions": [0] * 3}
        buffers.append(EpisodeBuffer(seed=seed, **{k: np.array(v) for k, v in steps.items()}))
    minari.create_dataset_from_buffers(name, buffers, env=env, **more)
    return f"minari:{name}"


def test_minaris_arguments_and_step_limit_come_along(capsys):
    env = gymnasium.make("FrozenLake-v1", is_slippery=False, max_episode_steps=7)
    wanted = {"env_kwargs": "{is_slippery: false}", "max_episode_steps": 7}
    theirs = recorded(gymnasium.wrappers.RecordEpisodeStatistics(env))
    for source in (theirs, uedlab.convert(theirs, "ours")):
        settings = uedlab.imitate(source, dry_run=True).settings
        assert {name: settings[name] for name in wanted} == wanted
    assert "warning" not in capsys.readouterr().err
    other = {"env_name": "FrozenLake8x8-v1", "dry_run": True}
    with pytest.raises(uedlab.UserError, match=r"is_slippery.*Give the --env_kwargs"):
        uedlab.imitate(theirs, **other)
    run = uedlab.imitate(theirs, **other, env_kwargs="{}", max_episode_steps=9)
    assert (run.settings["env_kwargs"], run.settings["max_episode_steps"]) == (None, 9)


@pytest.mark.usefixtures("own_domains")
def test_minaris_wrappers_need_an_env_that_has_them(capsys):
    def clipped():
        return gymnasium.wrappers.ClipReward(gymnasium.make("CartPole-v1"), 0, 0.5)

    theirs = recorded(clipped(), eval_env="CartPole-v1")
    for flags in ({}, {"env_name": "CartPole-v1"}):
        with pytest.raises(uedlab.UserError, match="the wrapper ClipReward"):
            uedlab.imitate(theirs, **flags, dry_run=True)
    with pytest.raises(uedlab.UserError, match="the wrapper ClipReward"):
        uedlab.replay(theirs, gif="a.gif")
    uedlab.register_env("Clipped-v0", clipped)
    assert uedlab.imitate(theirs, env_name="Clipped-v0", dry_run=True).settings["method"] == "bc"
    assert "another environment for evaluation" in capsys.readouterr().err


def test_minari_recovers_the_environment_that_was_played():
    collected("Pendulum", env_kwargs={"g": 2.0}, max_episode_steps=7)
    env = minari.MinariDataset(uedlab.convert("d", "m", "minari") / "data").recover_environment()
    assert (env.unwrapped.g, env.spec.max_episode_steps) == (2, 7)


@pytest.mark.parametrize("entry", [CartPoleEnv, lambda: CartPoleEnv()], ids=["class", "lambda"])
def test_any_registration_converts_to_minari(entry, monkeypatch, capsys):
    monkeypatch.setitem(gymnasium.registry, "Own-v0", EnvSpec("Own-v0", entry))
    collected("Own-v0")
    theirs = minari.MinariDataset(uedlab.convert("d", "m", "minari") / "data")
    assert (len(theirs), uedlab.open_dataset("m").environment) == (3, {"env_name": "Own-v0"})
    if entry is CartPoleEnv:
        assert isinstance(theirs.recover_environment().unwrapped, CartPoleEnv)
    else:
        assert "recover_environment will not work" in capsys.readouterr().err


def test_64_bit_seeds_replay_and_survive_every_format():
    seeds = [2**64 - 3, 2**53 + 1]
    source = recorded(gymnasium.make("CartPole-v1"), seeds)
    theirs = uedlab.open_dataset(source)
    assert [play_again(theirs, one)[1] for one in theirs] == [None, None]
    for out in ("uedlab", "a.npz", "a.jsonl", "hf", "minari"):
        source = uedlab.convert(source, f"as_{out}", out.split(".")[-1])
        assert [one.seed for one in uedlab.open_dataset(source)] == seeds


def test_an_opened_split_is_the_one_that_is_imitated():
    import datasets

    table = datasets.load_from_disk(str(uedlab.convert(collected("CartPole-v1"), "one", "hf")))
    datasets.DatasetDict(train=table, test=table).save_to_disk("both")
    opened = uedlab.open_dataset("both", "test")
    assert uedlab.imitate(opened, env_name="CartPole-v1", dry_run=True).settings["split"] == "test"


@pytest.mark.parametrize(
    "call",
    [
        lambda **flags: uedlab.collect("random", env_name="CartPole-v1", out="e", **flags),
        lambda **flags: uedlab.convert("d", "e", **flags),
        lambda **flags: uedlab.export_frames("d", **flags),
        lambda **flags: uedlab.replay("d", **flags),
        lambda **flags: uedlab.imitate("d", **flags),
        lambda **flags: uedlab.run_pipeline("a.yaml", **flags),
        lambda **flags: uedlab.open_dataset("d", **flags),
    ],
)
def test_each_call_imports_its_plugin_first(call):
    Path("stops.py").write_text("raise RuntimeError('imported')")
    with pytest.raises(uedlab.UserError, match="RuntimeError: imported"):
        call(plugin="stops.py")
