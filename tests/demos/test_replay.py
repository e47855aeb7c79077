import json
from pathlib import Path

import numpy as np
import pygame
import pytest
from PIL import Image
from support import MINI, ROOT, contents, tiny

import uedlab
from uedlab.demos.feedback import labels_of
from uedlab.demos.frames import pictures_of
from uedlab.util.images import Window

MAZE = {"env_name": "MultiGrid-Maze-v0", "episodes": 2, "out": "d", "num_workers": 1}


@pytest.fixture
def keyboard(monkeypatch):
    """Call it with the keys to press, one string for each picture. Gives the titles shown."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    titles, script, show = [], [], Window.show

    def typed(window, picture, title=""):
        titles.append(title)
        for name in script.pop(0).split() if script else ():
            kind = pygame.KEYUP if name.startswith("^") else pygame.KEYDOWN
            pygame.event.post(pygame.event.Event(kind, key=pygame.key.key_code(name.lstrip("^"))))
        return show(window, picture, title)

    monkeypatch.setattr(Window, "show", typed)
    return lambda *keys: script.extend(keys) or titles


def test_pause_step_repeat_and_next(keyboard):
    uedlab.collect("oracle", **MAZE)
    titles = keyboard("", "space", "", "right", "left", "space", "r", "n", "", "escape")
    uedlab.replay("d", fps=1000)
    shown = [tuple(int(word.strip(",")) for word in title.split()[1:4:2]) for title in titles]
    assert shown == [(0, step) for step in (0, 1, 1, 1, 2, 1, 2, 0)] + [(1, 0), (1, 1)]


def test_presses_credit_earlier_steps_and_add_up(keyboard):
    store = uedlab.collect("oracle", **MAZE)
    before = contents(store)
    keyboard(*[""] * 4, "+", "up", "", "space", "-", "escape")
    uedlab.replay("d", feedback=True, fps=100, credit_seconds=0.02)
    assert labels_of(store)[0][:8].tolist() == [0, 1, 2, 2, 1, 0, -1, 0]
    assert float(Path("d/feedback-v1.csv").read_text().splitlines()[1].split(",")[-1]) > 1e9
    assert contents(store) == before


def test_labels_from_a_file(cli):
    store = uedlab.collect("oracle", **MAZE)
    Path("mine.csv").write_text("\ufeffStep;Episode;Value\r\n2;1;-0,5\r\n;;\r\n2;1;2\r\n")
    assert cli("replay", "d", "--labels", "mine.csv")[0] == 0
    assert labels_of(store)[1][:4].tolist() == [0, 0, 1.5, 0]
    Path("mine.csv").write_text("episode,step,value\n0,999,1")
    status, _, notices = cli("replay", "d", "--labels", "mine.csv")
    assert (status, "line 2" in notices) == (2, True)


def test_the_first_format_of_labels_still_opens():
    store = uedlab.open_dataset(ROOT / "tests/fixtures/format_1/dataset")
    assert labels_of(store)[1][:2].tolist() == [-1, -1]


def test_a_gif_needs_no_display_and_no_stored_frames(cli):
    store = uedlab.collect("oracle", **MAZE, frames=True)
    np.testing.assert_array_equal(pictures_of(store, 1, resimulate=True), store[1].frames)
    assert cli("replay", "d", "--gif", "a.gif", "--resimulate", "--episodes", "0-1")[::2] == (
        0,
        f"Wrote {Path('a.gif').absolute()}\n",
    )
    with Image.open("a.gif") as gif:
        assert gif.n_frames == store.lengths.sum() + 2
    assert "--episodes 2" in cli("replay", "d", "--gif", "a.gif", "--episodes", "2")[2]


def test_divergence_is_reported(cli):
    def altered(*arguments):
        episode = uedlab.play_episode(*arguments)
        episode.actions[3] = 1 - episode.actions[3]
        return episode

    uedlab.collect("random", env_name="CartPole-v1", episodes=1, out="d", play_function=altered)
    assert "diverges from its record at step 4" in cli("replay", "d", "--gif", "a.gif")[2]
    with pytest.raises(uedlab.UserError, match="would not go with its actions"):
        uedlab.export_frames("d")


def test_a_person_plays_key_by_key_and_can_stop(keyboard, cli):
    keyboard("", "a", "x", *["d", "a"] * 2, "a", "escape")
    flags = "--env_name CartPole-v1 --max_episode_steps 5 --keys a=0,d=1 --fps 1000 --out d"
    assert cli("collect", "--expert", "human", *flags.split())[0] == 130
    assert [one.actions.tolist() for one in uedlab.open_dataset("d")] == [[0, 1, 0, 1, 0]]


def test_a_person_holds_keys_in_real_time(keyboard):
    keyboard("", "left", "", "up", "^left ^up")
    flags = {"keys": "none=0,left=-1,up=0.5", "max_episode_steps": 5, "fps": 1000, "episodes": 1}
    [episode] = uedlab.collect("human", env_name="Pendulum-v1", **flags, out="d")
    assert episode.actions.tolist() == [[0], [-1], [-1], [-0.5], [0]]
    for keys in ("lft=1", "left=9", "left"):
        with pytest.raises(uedlab.UserError, match="--keys"):
            uedlab.collect("human", env_name="Pendulum-v1", keys=keys, out="e")


def test_a_person_plays_level_files(keyboard, cli):
    Path("levels").mkdir()
    Path("levels/a.txt").write_text("#####\n#>.G#\n#####")
    Path("levels/b.txt").write_text("#####\n#G.>#\n#####")
    keyboard("", "up", "up", "", "left", "escape")
    status, output, _ = cli("play", "levels")
    assert (status, output) == (0, "a: return 0.940 in 2 steps, solved\n")  # of 30 allowed
    assert cli("play", "nowhere")[0] == 2


def test_frames_actions_and_their_mean(cli):
    uedlab.train(**tiny(), log_dir="logs")
    assert cli("dataset", "frames", "logs/latest", "--episodes", 2, "--num_workers", 1)[0] == 0
    store = uedlab.collect("logs/latest", episodes=2, epsilon=0.2, frames=True, out="d")
    for folder in (Path("frames") / MINI, uedlab.export_frames("d", out="stored")):
        pictures = [np.asarray(Image.open(file)) for file in sorted(folder.glob("0000?/*.png"))]
        np.testing.assert_array_equal(pictures, np.concatenate([one.frames for one in store]))
        mean = np.mean(pictures, axis=0, dtype=np.float64).transpose(2, 0, 1)
        np.testing.assert_array_equal(np.load(folder / "mean.npy"), mean, strict=True)
        np.testing.assert_array_equal(np.load(folder / "00001/actions.npy"), store[1].actions)
        assert json.loads((folder / "frames.json").read_text())["episodes"] == 2


def test_atari_trains_on_stacks_and_exports_raw_frames():
    flags = {"num_processes": 2, "num_env_steps": 30, "num_workers": 1, "max_episode_steps": 6}
    run = uedlab.train(env_name="ALE/Pong-v5", **flags, log_dir="logs")
    assert (run.settings["algo"], run.settings["network"]) == ("a2c", "nature")
    assert uedlab.load_policy(run).network.observation_space["observation"].shape == (4, 84, 84)
    folder = uedlab.export_frames(run.path, episodes=1)
    assert np.load(folder / "mean.npy").shape == (3, 210, 160)
    assert sorted(file.stem for file in folder.glob("00000/*.png"))[-1] == "00006"
