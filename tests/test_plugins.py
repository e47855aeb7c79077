"""The examples, and the ways in which plugins are found. Each runs in a process of its own."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import QUICK, ROOT, command, rows, tiny, words

EXAMPLES = ROOT / "examples"
HURDLES = EXAMPLES / "hurdles" / "uedlab_hurdles.py"


def test_a_run_names_its_missing_plugin_and_never_imports_it():
    shutil.copy(HURDLES, "mine.py")
    flags = words({"env_name": "Hurdles-v0", "method": "accel", "xpid": "run", **QUICK})
    assert command("train", "--plugin", "mine.py", *flags).returncode == 0
    assert "num_hurdles" in rows("logs/dcd/run")[0]
    for line in (["eval"], ["train", "--xpid=run", "--checkpoint"]):
        result = command(*line)
        assert result.returncode == 2
        assert "the domain 'hurdles' (from --plugin mine.py)" in result.stderr
    assert (
        "Mean solved rate over 1 environments: 1.000"
        in command("eval", "--plugin=mine", "--deterministic").stdout
    )


def test_entry_points_are_found_and_a_broken_one_is_skipped():
    Path("site/some-1.dist-info").mkdir(parents=True)
    Path("site/some-1.dist-info/METADATA").write_text("Name: some\nVersion: 1\n")
    Path("site/some-1.dist-info/entry_points.txt").write_text(
        "[uedlab.domains]\nhurdles = uedlab_hurdles:MANIFEST\nbroken = absent:MANIFEST\n"
        "[uedlab.scores]\nletdown = letdown_score:letdown\n"
        "[uedlab.methods]\nwarm_up = warm_up_method\n"
        "[uedlab.networks]\nechoing = stubs:Echo\n"
    )
    folders = [Path("site").absolute(), HURDLES.parent, EXAMPLES, ROOT / "tests", ROOT]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    result = command("list", env=environment)
    for part in ("hurdles (from the package some)", "letdown", "warm_up", "echoing"):
        assert part in result.stdout
    assert "lacks a design env, so no: paired, flexible_paired, minimax, repaired" in result.stdout
    assert "skipped the domain plugin 'broken'" in result.stderr
    refusal = command("train", "--env_name=Hurdles-v0", "--method=paired", env=environment)
    assert (refusal.returncode, "needs a design env" in refusal.stderr) == (2, True)
    for first in ("uedlab", "uedlab_hurdles"):
        program = f"import {first}, gymnasium; gymnasium.make('uedlab/Hurdles-v0').reset()"
        subprocess.run([sys.executable, "-c", program], env=environment, check=True)


@pytest.mark.slow
def test_a_new_score_method_and_network():
    Path("wide.py").write_text(
        "import uedlab\nfrom uedlab.models.mlp import MLP\n"
        "class Wide(MLP): pass\nuedlab.register_network('wide', 'wide:Wide')\n"
    )
    files = (EXAMPLES / "letdown_score.py", EXAMPLES / "warm_up_method.py", "wide.py")
    plugins = [f"--plugin={file}" for file in files]
    scored = words(tiny("accel", xpid="scored", level_replay_strategy="letdown"))
    warm = words(tiny("warm_up", xpid="warm", warm_up_cycles=5, network="wide"))
    for flags in (scored, warm):
        assert command("train", *plugins, *flags).returncode == 0
    assert float(rows("logs/dcd/scored")[-1]["agent_plr_max_score"]) > 0
    assert 960 < int(rows("logs/dcd/warm")[-1]["steps"]) <= 960 + 5 * 96
    used = json.loads(Path("logs/dcd/warm/meta.json").read_text())["plugins"]
    assert [(one["kind"], one["name"]) for one in used] == [
        ("network", "wide"),
        ("method", "warm_up"),
    ]
    # Playing needs a run's network, but not its score or method.
    assert command("eval", "--xpid=scored", "--num_episodes=1").returncode == 0
    assert "the network 'wide'" in command("eval", "--xpid=warm").stderr


def test_a_plugin_that_raises_is_explained(cli):
    Path("faulty.py").write_text("\n1 / 0\n")
    status, _, notices = cli("list", "--plugin", "faulty.py")
    assert (status, "ZeroDivisionError: division by zero (line 2)" in notices) == (2, True)


def test_replay_inside_stable_baselines3():
    sampler = runpy.run_path(str(EXAMPLES / "sb3_replay.py"))["main"](steps=4000)
    assert sampler.buffer.draws > 5
    assert sampler.stats()["plr_max_score"] > 0
