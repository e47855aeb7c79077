"""Every method still trains as the first release did, from scratch and from its checkpoints.

The recorded digests hold on the kind of machine that made them. Elsewhere the quick tests compare
the columns, and the slow one runs the release itself, taken from the history.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from released import digests, this_machine
from support import ROOT

import uedlab

RELEASE = "df5cc89"
RUNS = ROOT / "tests/fixtures/format_1/methods"
RECORD = json.loads((RUNS / "digests.json").read_text())
TWICE_AS_LONG = {"num_env_steps": 160 * 12, "log_dir": "logs"}
RESUMABLE = sorted(path.parent.name for path in RUNS.glob("*/model.tar"))


def flags_of(name):
    stored = json.loads((RUNS / name / "meta.json").read_text())["args"]
    # They hold the preset as it was. Today's would add settings that the release did not have.
    return stored | TWICE_AS_LONG | {"preset": None}


def resuming(name, log_dir):
    return TWICE_AS_LONG | {"xpid": name, "checkpoint": True, "log_dir": log_dir}


def assert_as_recorded(run, recorded):
    ours = digests(run.path)
    assert ours["columns"] == recorded["columns"]
    assert run.counters.cycles == 12
    if this_machine() == RECORD["machine"]:
        assert ours == recorded


@pytest.mark.parametrize("name", RECORD["runs"])
def test_a_new_run_gives_the_same_weights_and_logs(name):
    assert_as_recorded(uedlab.train(**flags_of(name)), RECORD["runs"][name]["whole"])


@pytest.mark.parametrize("name", RESUMABLE)
def test_an_old_checkpoint_resumes_to_the_same_result(name):
    shutil.copytree(RUNS / name, f"logs/{name}")
    run = uedlab.train(**resuming(name, "logs"))
    assert_as_recorded(run, RECORD["runs"][name]["resumed"])


@pytest.mark.slow
def test_the_release_itself_gives_the_same_on_this_machine():
    archive = subprocess.run(["git", "archive", RELEASE, "uedlab"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("the release is not in this checkout's history")
    Path("release").mkdir()
    subprocess.run(["tar", "-x", "-C", "release"], input=archive.stdout, check=True)
    every = [flags_of(name) for name in RECORD["runs"]]
    for name in RESUMABLE:
        shutil.copytree(RUNS / name, f"old/{name}")
        shutil.copytree(RUNS / name, f"release/old/{name}")
        every.append(resuming(name, "old"))
    script = "import json, sys, uedlab\nfor one in json.load(sys.stdin): uedlab.train(**one)"
    options = {"cwd": "release", "env": os.environ | {"PYTHONPATH": "."}, "check": True}
    subprocess.run([sys.executable, "-c", script], input=json.dumps(every).encode(), **options)
    for flags in every:
        theirs = Path("release", flags["log_dir"], flags["xpid"])
        assert digests(uedlab.train(**flags).path) == digests(theirs), theirs
