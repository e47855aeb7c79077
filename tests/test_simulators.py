"""Simulators from PyPI go through the manual's own lines: train, probe, export and compare."""

import csv
import json
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, rows

from uedlab.sampling.range_text import read_ranges

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_domains")]
SECTIONS = (ROOT / "docs/how-to/simulators.md").read_text().split("\n## ")[1:]
# By the package of each section, the flags that make its episodes short.
SHORT_EPISODES = {
    "highway_env": "--env_kwargs '{config: {vehicles_count: 2, duration: 4}}'",
    "gymnasium_robotics": "--max_episode_steps 20",
    "gymnax": "--env_kwargs '{max_steps: 20}'",
}
TRAINING = "--num_envs 4 --num_steps 16 --num_env_steps 128 --final_episodes 1 --final_videos false"
BUDGETS = {
    "train": f"{TRAINING} --num_threads 1 --num_workers 1 --log_interval 1",
    "probe": "--num_episodes 12 --num_failures 1 --num_workers 1",
    "export": "",
    "compare": f"{TRAINING} --num_trials 2 --num_parallel 1",
}


def write_files(section):
    """Write the blocks whose first line names a file, and count their other lines."""
    count = 0
    for name, text in re.findall(r"```(?:py|yaml)\n# (\S+)\n(.*?)```", section, re.DOTALL):
        Path(name).write_text(text)
        count += len([line for line in text.splitlines() if line])
    return count


@pytest.mark.parametrize("package", SHORT_EPISODES)
def test_a_simulator_is_trained_probed_exported_and_compared(package, cli, monkeypatch):
    if find_spec(package) is None:
        pytest.skip("needs the `simulators` extra")
    # PointMaze leaves a file there for each env.
    monkeypatch.setenv("TMPDIR", str(Path.cwd()))
    monkeypatch.setattr("tempfile.tempdir", None)
    section = dict(zip(SHORT_EPISODES, SECTIONS, strict=True))[package]
    assert write_files(section) <= 10

    commands = {}
    for line in re.findall(r"^uedlab (.*)", section, re.MULTILINE):
        verb = line.split()[0]
        short = SHORT_EPISODES[package] if verb in ("train", "compare") else ""
        commands[verb] = shlex.split(f"{line} {BUDGETS[verb]} {short}")
        status, _, notices = cli(*commands[verb])
        assert status == 0, (line, notices)
    assert [*commands] == [*BUDGETS]

    def value_of(verb, flag):
        return commands[verb][commands[verb].index(flag) + 1]

    [(name, tested)] = read_ranges(value_of("probe", "--level_ranges")).items()
    run = Path.home() / "logs/dcd" / value_of("train", "--xpid")
    settings = json.loads((run / "meta.json").read_text())["args"]
    assert settings["method"] == "auto"
    assert read_ranges(settings["level_ranges"])[name].holds(float(rows(run)[-1][f"level_{name}"]))

    assert Path("report/seeds.csv").read_text().startswith("Seed,auto,dr")
    with Path("probe/episodes.csv").open() as file:
        episodes = [*csv.DictReader(file)]
    assert len(episodes) == 12
    assert all(tested.holds(float(episode[name])) for episode in episodes)
    assert all(episode["failed"] in ("0.0", "1.0") for episode in episodes)
    if package == "highway_env":  # the others need a screen to draw, or a `draw` function
        assert np.ptp(Image.open("probe/gifs/1.gif").convert("RGB")) > 0
    assert torch.export.load(value_of("export", "--out")).state_dict
