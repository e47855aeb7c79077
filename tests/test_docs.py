"""The manual's code runs, and its flags, presets and links exist."""

import re
import shlex

import pytest
from support import ROOT

from uedlab.arguments import EvalSettings
from uedlab.envs.registry import preset_files
from uedlab.training.resolve import train_sections

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OF_OTHER_PROGRAMS = {"help", "case", "presets", "seeds", "warm_up", "name"}


def blocks(language):
    pattern = rf"```{language}\n(.*?)```"
    return [block for page in PAGES for block in re.findall(pattern, page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("code", blocks("python"), ids=range(len(blocks("python"))))
def test_python_examples_run(code, capsys):
    exec(code.replace('log_dir="logs"', 'log_dir="logs", num_threads=1'), {})
    assert capsys.readouterr().out


def test_training_commands_resolve(cli, tmp_path):
    (tmp_path / "mine.yaml").write_text("seed: 3")
    pattern = r"^(?:uedlab|python -m) train\b(.*)"
    lines = re.findall(pattern, "".join(blocks("sh")), re.MULTILINE)
    assert lines
    for line in lines:
        if not re.search("Hurdles|a_run_of_dcd", line):  # these have tests of their own
            assert cli("train", *shlex.split(line, comments=True), "--dry_run")[0] == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_names_and_links_exist(page):
    text = page.read_text()
    flags = {name for section in (*train_sections(), EvalSettings) for name in section.model_fields}
    assert set(re.findall(r"--([a-z]\w*[a-z])\b", text)) <= flags | OF_OTHER_PROGRAMS
    assert set(re.findall(r"`((?:mg|maze)_\w*[a-z])`", text)) <= set(preset_files())
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()
