"""Each reader of users' text gives a value or a `UserError`, and ordinary variants read alike."""

import codecs
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

import uedlab
from uedlab.config.flags import parse_flags
from uedlab.config.layers import read_settings
from uedlab.demos.feedback import read_presses
from uedlab.demos.pipelines.reading import read_pipeline
from uedlab.envs.domains.multigrid.cells import from_text
from uedlab.runs.identity import train_sections
from uedlab.sweeps.grid import read_grid
from uedlab.util.readers import read_nested_yaml, read_text

DATASET = uedlab.open_dataset(ROOT / "tests/fixtures/format_1/dataset")
READERS = {
    "config.yaml": (
        lambda path: read_settings(path, train_sections()),
        "lr: 1e-4\nenv_name: A\nnum_env_steps: 2.5e8\n",
    ),
    "grid.json": (read_grid, '{"grid": {"lr": [1e-4, 0.1],\n"use_plr": [true]}}\n'),
    "grid.yaml": (read_grid, "base:\n  lr: 1e-4\ncases:\n  - seed: 1\ngrid:\n  method: [dr]\n"),
    "pipeline.yaml": (
        lambda path: read_pipeline(path, []),
        "variables: {n: 2}\nstages:\n  collect:\n    episodes: ${variables.n}\n",
    ),
    "maze.txt": (lambda path: from_text(read_text(path)).tolist(), "#####\n#>.G#\n#####\n"),
    "labels.csv": (lambda path: read_presses(path, DATASET), "episode,step,value\n0,1,-1\n1,0,1\n"),
}
PIECES = st.sampled_from(
    [*"\n :,;-[]{}#&*!'\"?|$", "", "\0", "\t", "é", "9" * 30, "null", "nan", "<<: ", "${", "- "]
)


@pytest.mark.parametrize("name", READERS)
@settings(max_examples=150)
@given(
    edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), PIECES), min_size=1, max_size=3)
)
def test_any_edit_gives_a_value_or_a_message(tmp_path_factory, name, edits):
    read, text = READERS[name]
    for share, removed, piece in edits:
        place = int(share * len(text))
        text = text[:place] + piece + text[place + removed :]
    (path := tmp_path_factory.getbasetemp() / name).write_text(text, encoding="utf-8")
    try:
        assert read(path) is not None
    except uedlab.UserError as error:
        assert name in str(error) or name == "maze.txt"


@pytest.mark.parametrize("name", READERS)
def test_windows_and_editors_change_nothing(tmp_path, name):
    (read, text), path = READERS[name], tmp_path / name
    results = []
    for data in (
        text.encode(),
        codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        text.replace("\n", "  \n").encode("utf-16"),
        f"\n{text}\n\n\x1a".replace("\n", "\r").encode(),
    ):
        path.write_bytes(data)
        results.append(read(path))
    assert results == results[:1] * 4


@pytest.mark.parametrize("name", [name for name in READERS if name.endswith((".yaml", ".json"))])
@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 5000,
        "a: &a [*a]",
        "#" * 5 * 2**20,
        "a: &a0 [x]\n" + "".join(f"b{i}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)),
    ],
    ids=["deep", "endless", "large", "aliases"],
)
def test_past_a_limit_a_file_is_refused(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(uedlab.UserError, match=name):
        READERS[name][0](path)


@given(
    st.lists(
        st.sampled_from(
            ["--env-name", "--LR", "--lr=", "--use_plr", "-1e-4", "--", "-", "x", "--=", "é"]
        ),
        max_size=4,
    )
)
def test_any_words_give_flags_or_a_message(words):
    with suppress(uedlab.UserError):
        flags = parse_flags("uedlab", "", train_sections(), words)
        assert flags.keys() <= {"env_name", "lr", "use_plr"}


def test_yaml_merge_keys_mean_what_they_mean_elsewhere():
    text = "a: &a {x: 1, y: 1}\nb: &b {<<: *a, y: 2}\nc: {z: 3, <<: [*b, *a]}\n"
    (path := Path("sweep.yaml")).write_text(text)
    assert read_nested_yaml(path)["c"] == {"x": "1", "y": "2", "z": "3"}
    path.write_text("a: {<<: 3}")
    with pytest.raises(uedlab.UserError, match="line 1: << takes a block"):
        read_nested_yaml(path)
