"""Tracks, labels, eval tables and mazes as people and their programs write them."""

import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import circle, close

from uedlab import UserError
from uedlab.demos.feedback import read_presses
from uedlab.envs.domains.carracing.track import line_from_text
from uedlab.envs.domains.multigrid.cells import from_text, to_text
from uedlab.reports.reading import read_eval_table
from uedlab.util.readers import as_utf8_lines, read_nested_yaml
from uedlab.util.tables import csv_rows

LINE = (circle(points=12) * [3, 2]).round(2)
MAZE = "#######\n#>..#G#\n#.#.#.#\n#.#...#\n#######"


def saved(rows, **options):
    np.savetxt(text := io.StringIO(), rows, **options)
    return text.getvalue()


def track(header, row):
    return header + "".join(row.format(k=k, x=x, y=y) + "\n" for k, (x, y) in enumerate(LINE, 1))


def file(text):
    (path := Path("mine.csv")).write_text(text)
    return path


def labels(text):
    presses = read_presses(file(text), SimpleNamespace(lengths=[2000, 9]))
    return [press[:3] for press in presses]


def rates(text):
    return read_eval_table(file(text))["solved_rate:a b"].tolist()


@pytest.mark.parametrize(
    "text",
    [
        saved(LINE, header="x y", footer="13 points"),
        saved(np.c_[LINE, [13] * 13], header="x y width"),
        saved(LINE[:, ::-1], header="y,x"),
        saved(LINE[:, ::-1], header="y x", delimiter=","),
        track('"x" "y"\n', '"{k}" {x} {y}'),
        track('"","x","y"\n', '"{k}",{x},{y}'),
        track("#;x;y\n", "#{k};{x};{y}"),
        track("Lap;3\npos_y;pos_x\nm;m\n", "{y};{x}"),
        track("", "{x};{y}").replace(".", ","),
        track("My track, by me\n\nx\ty\n", "{x}\t{y}").replace(".", ","),
        track("x,y\n", '"{x}","{y}"').replace(".", ","),
        track("x,y,note\n", "{x},{y},slow; then fast"),
    ],
)
def test_tracks_read_alike(text):
    close(line_from_text(text), LINE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (track("", "{k},{x},{y}"), "only rises"),
        (track("", "{x} {y}").replace(".", ","), "parted in more than one way"),
        (track("x,y\n", "{x},{y}").encode("utf-16-le").decode(), "not UTF-8"),
        (track("x,y\n#DIV/0!,0\n", "{x},{y}"), "line 2: expected x and y"),
        (track("", "{x},{y}").replace(".", ","), "decimal marks"),
        (track("x,y\n", "{x},{y}").replace(".", ","), "line 2 has 4 cells"),
        (track("x_left,x_right,y\n", "{x},{x},{y}"), "could each be x"),
        (track("x\ty\n1,200\t0\n", "{x}\t{y}"), "line 2: 1,200 may be"),
    ],
)
def test_an_ambiguous_track_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        line_from_text(text)


@pytest.mark.parametrize(
    "text",
    [
        'episode,step,value,note\n0,1,0.5,"slow; hit wall"\n1,2,-1,a;b;c;d\n',
        'episode,step,value,note\n0,1,0.5,"slow\n\nturn"\n1,2,-1\n',
        "Episode;Step;Value;Note\n0;1;0,5;slow, then fast\n1;2;\u22121;\n",
        "episode,step,value\n0,1,0.5\n# joined\nepisode,step,value\n1,2,-1\n",
        saved([[0, 1, 0.5], [1, 2, -1]], header="episode step value", fmt="%.3f"),
    ],
)
def test_labels_read_alike(text):
    assert labels(text) == [(0, 1, 0.5), (1, 2, -1)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("episode,step,value\n0,1,0,5\n", "mine.csv, line 2 has 4 cells"),
        ('episode,step,value,note\n0,1,1,"slow\n0,2,1,\n', "line 2: a quote"),
        ('episode,step,value,note\n0,1,1,"slow\n0,2,1,"fast\n', "line 2: a quote"),
        ("episode,step,value,value\n0,1,1,2\n", "two columns are named value"),
        ("episode;step;value\n0;1.000;1\n", "thousands"),
        ("episode,step,value\n0,1,good\n", "a number for value, not 'good'"),
    ],
)
def test_ambiguous_labels_are_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        labels(text)


@pytest.mark.parametrize(
    "text",
    [
        "metric,0,1,mean,std\nsolved_rate:a b,0.8,1,0.9,0.1\n",
        "metric,Average,seed A,seed B,note\nsolved_rate:a b,0.9,0.8,1,fine\n",
        ",metric,0,1\n0,solved_rate:a b,0.8,1\n",
        "metric;0;1\nsolved_rate:a b;80,0%;100,0%\n",
        "solved_rate:a b,0.8,1\nsolved_rate:untested,,\n",
    ],
)
def test_eval_tables_read_alike(text):
    assert rates(text) == [0.8, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("metric,0,1\nsolved_rate:a b,0.8,1,0.9\n", "line 2 has 4 cells"),
        ("metric,0,1,gap\nsolved_rate:a b,0.8,1,0.2\n", "'gap', a run"),
        ("metric,0,1\nsolved_rate:a b,,1\nsolved_rate:c,1,\n", "line 2: expected numbers"),
    ],
)
def test_an_ambiguous_eval_table_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        rates(text)


@pytest.mark.parametrize(
    "text",
    [
        MAZE.replace(".", " "),
        *(MAZE.replace(">", agent) for agent in "SA@"),
        "\n    >..#G\n    .#.#.\n    .#...\n",
        MAZE.replace("\n", "\n\n"),
        "\n".join(map(" ".join, MAZE.split())),
        "\n".join(map(",".join, MAZE.split())).replace(".", ""),
    ],
)
def test_mazes_read_alike(text):
    assert to_text(from_text(text)) == MAZE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{MAZE}\n\n####\n#>G#\n####", "several mazes"),
        (MAZE.rpartition("\n")[0], "line 4, cell 2: the outer ring"),
        (" >.\n.G ", "blanks hide"),
    ],
)
def test_an_ambiguous_maze_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        from_text(text)


@pytest.mark.parametrize(("encoding", "end"), [("utf-16", "\r\n"), ("utf-8-sig", "\r")])
def test_large_text_becomes_utf8_lines(encoding, end):
    Path("rows").write_bytes(f"é{end}b{end}".encode(encoding))
    assert as_utf8_lines(Path("rows"), Path("spare")).read_text("utf-8").split() == ["é", "b"]


def test_json_escapes_are_read_and_a_tab_in_yaml_is_named():
    assert read_nested_yaml(file(json.dumps({"a": "é🙂"}))) == {"a": "é🙂"}
    with pytest.raises(UserError, match=r"line 3.*not tabs"):
        read_nested_yaml(file("base:\n  lr: 1\n\tseed: 2\n"))


def test_a_typeset_minus_is_a_sign_only_in_a_number():
    ((_, cells),) = csv_rows("Maze\u22121,\u22121e\u22122,\u2212.5", ",")
    assert cells == ["Maze\u22121", "-1e-2", "-.5"]
