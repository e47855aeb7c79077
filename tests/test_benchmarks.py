"""The benchmarks take too long to run here, but they must stay in step with the package."""

import subprocess
import sys

import pytest
from support import ROOT

FOLDER = ROOT / "benchmarks"
SCRIPTS = sorted(path.stem for path in FOLDER.glob("*.py"))


def test_every_script_is_described():
    page = (FOLDER / "README.md").read_text()
    assert [name for name in SCRIPTS if f"`{name}.py`" not in page] == []


def test_every_script_can_be_imported():
    pytest.importorskip("Box2D")
    subprocess.run([sys.executable, "-c", f"import {', '.join(SCRIPTS)}"], cwd=FOLDER, check=True)
