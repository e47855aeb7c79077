"""A report or a probe replaces only what it wrote."""

import shutil
from pathlib import Path

import pytest
from support import ROOT

from uedlab.reports import output
from uedlab.reports.output import OutputFolder
from uedlab.reports.wording import number, percent
from uedlab.util.errors import UserError

NAMES = ["index.html", "a.csv", "sub/b.txt"]


def contents():
    files = (path for path in Path("out").rglob("[!.]*") if path.is_file())
    return {path.relative_to("out").as_posix(): path.read_text() for path in files}


@pytest.fixture
def folder():
    folder = OutputFolder("out", "report", NAMES)
    folder.write({"index.html": folder.mark, "a.csv": "a", "sub/b.txt": "b"})
    return folder


def test_its_own_files_go_and_the_users_stay(folder):
    Path("out/sub/b.txt").write_text("edited")
    Path("out/notes.md").write_text("notes")
    folder.write({"index.html": "new"})
    assert contents() == {"index.html": "new", "sub/b.txt": "edited", "notes.md": "notes"}


def test_an_edited_file_an_input_and_another_commands_page_are_not_replaced(folder):
    Path("out/a.csv").write_text("edited")
    before = contents()
    with pytest.raises(UserError, match=r"a\.csv is not as a report wrote it"):
        folder.write({"index.html": "new", "a.csv": "new"})
    with pytest.raises(UserError, match=r"b\.txt is an input"):
        folder.check([], [Path("out/sub/../sub/b.txt")])
    with pytest.raises(UserError, match=r"index\.html is not as a probe wrote it"):
        OutputFolder("out", "probe", NAMES).write({"index.html": "new"})
    assert contents() == before


def test_a_write_that_was_cut_short_can_be_repeated(folder, monkeypatch):
    files = {"a.csv": "new", "sub/b.txt": "new"}
    write = output.atomic_write

    def write_only_the_first(path):
        if path.name == "b.txt":
            raise KeyboardInterrupt
        return write(path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(output, "atomic_write", write_only_the_first)
        folder.write(files)
    folder.write(files)
    assert contents() == files


def test_files_without_a_ledger_are_moved_aside(folder):
    Path("out/.written.json").unlink()
    before = {f"earlier-1/{name}": text for name, text in contents().items()}
    folder.write({"index.html": "new"})
    assert contents() == before | {"index.html": "new"}


def test_a_ledger_of_version_1_is_read():
    Path("out").mkdir()
    shutil.copy(ROOT / "tests/fixtures/format_1/written.json", "out/.written.json")
    Path("out/a.csv").write_text("a")
    OutputFolder("out", "report", NAMES).write({"index.html": "new"})
    assert contents() == {"index.html": "new"}


def test_rounding_keeps_a_sentence_true():
    assert [number(x) for x in (12345.6, -0.0, 0.000012341, 2.5)] == [
        "12346",
        "0",
        "0.00001234",
        "2.5",
    ]
    assert [percent(x) for x in (1, 0.99995, 0.12345, 0)] == ["100%", "99.995%", "12.3%", "0%"]
