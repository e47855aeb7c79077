"""Users' centre lines, and fetching the F1 tracks. All tracks here are our own circles."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import REFERENCE, ROOT, circle, close, tiny, words

import uedlab
from uedlab.envs.domains.carracing import f1
from uedlab.envs.domains.carracing.track import line_from_text, line_to_text
from uedlab.envs.registry import suite

LINE = circle(points=12).round(3)
SOURCE = (
    "raise SystemExit('this must never run')\n"
    f"Italy = RaceTrack(name='Italy', \n    xy={LINE.tolist()},\n    max_episode_steps=1500)\n"
)
CAR = {
    "env_name": "CarRacing-Bezier-v0",
    "num_action_repeat": 100,
    "num_steps": 2,
    "num_env_steps": 8,
}


@pytest.fixture
def served(tmp_path, monkeypatch):
    (tmp_path / "formula1.py").write_text(SOURCE)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(f1, "URL", f"http://127.0.0.1:{server.server_port}/formula1.py")
        monkeypatch.setattr(f1, "SHA256", hashlib.sha256(SOURCE.encode()).hexdigest())
        yield tmp_path / "formula1.py"
        server.shutdown()


def test_a_download_states_the_licence_and_is_read_as_text(cli, served):
    status, _, notices = cli("tracks", "fetch")
    assert (status, "non-commercial" in notices) == (0, True)
    assert np.array_equal(f1.load("Italy"), LINE)


@pytest.mark.parametrize("fault", ["wrong hash", "cannot download"])
def test_a_bad_download_stores_nothing(cli, served, fault):
    served.write_text(SOURCE + " ") if fault == "wrong hash" else served.unlink()
    status, _, notices = cli("tracks", "fetch")
    assert (status, fault in notices, f1.cache_file().exists()) == (2, True, False)


def test_a_copy_and_a_folder_add_up(cli):
    Path("copy.py").write_text(SOURCE)
    Path("folder").mkdir()
    Path("folder/Spain.csv").write_text(line_to_text(2 * LINE))
    assert "is not dcd's file" in cli("tracks", "fetch", "--from", "copy.py")[2]
    assert cli("tracks", "fetch", "--from", "folder")[0] == 0
    assert np.array_equal(f1.load("Spain"), 2 * f1.load("Italy"))


def test_the_first_cache_format_opens():
    f1.cache_file().parent.mkdir(parents=True)
    shutil.copy(
        ROOT / "tests/fixtures/format_1/circle-tracks.npz", f1.cache_file().with_name("f1-v1.npz")
    )
    close(f1.load("Italy"), LINE)


def test_the_recorded_tracks_cover_the_suite(cli):
    if not (REFERENCE / "f1").exists():
        pytest.skip("the reference data is not here")
    assert "Stored 21 tracks" in cli("tracks", "fetch", "--from", REFERENCE / "f1")[1]
    assert len(suite("f1")) == 20
    assert not any(uedlab.make_domain(env_id).missing_data() for env_id in suite("f1"))


def test_without_tracks_training_says_so_once_and_eval_refuses(cli):
    tests = "CarRacingF1-Italy-v0,CarRacingF1-UK-v0"
    status, _, notices = cli("train", *words(tiny(**CAR, test_env_names=tests)))
    assert (status, notices.count("uedlab tracks fetch")) == (0, 1)
    status, _, notices = cli("eval", "--benchmark=f1")
    assert (status, "uedlab tracks fetch" in notices) == (2, True)


def test_a_users_centre_line_is_evaluated():
    Path("oval.csv").write_text(line_to_text(circle()))
    results = uedlab.evaluate(uedlab.train(**tiny(**CAR)), levels="oval.csv", num_episodes=1)
    assert results["oval"].returns[0] > -200


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{x},{y}"),
        ("My track\n\nY;X\n", "{y};{x};"),
        ("# x_m,y_m,w_tr_right_m\n", "{x}, {y}, 5.1"),
        ("id\tx\ty\n", "7\t{x}\t{y}"),
        ("", "  {x}   {y}"),
        ('"x","y"\n', '"{x}","{y}"'),
    ],
)
def test_usual_layouts_read_alike(header, row):
    text = header + "\n".join(row.format(x=x, y=y) for x, y in LINE.tolist()) + "\n\n"
    assert np.array_equal(line_from_text(text.replace(".", ",") if ";" in row else text), LINE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,x\n", "line 2"),
        ("x,y\nn/a,2\n3,4\n", "line 2"),
        ("1,2\n3,nan\n", "line 2"),
        ("x,y\n1,2\n", "8 to"),
        (line_to_text(LINE / 100), "Scale it"),
    ],
)
def test_a_bad_line_is_explained(text, message):
    with pytest.raises(uedlab.UserError, match=message):
        line_from_text(text)


@given(st.text('0123456789.,;\t\n "xy-e#\0'))
def test_any_text_gives_a_line_or_a_message(text):
    try:
        assert line_from_text(text).shape[1] == 2
    except uedlab.UserError as error:
        assert str(error)
