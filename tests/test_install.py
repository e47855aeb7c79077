"""A built wheel and a git URL, each in a clean virtual env with no extras."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import QUICK, ROOT, tiny, with_own_mounts, words

pytestmark = pytest.mark.slow
# Pip needs the real home, for its settings and cache.
AT_HOME = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*line, **options):
    done = subprocess.run([*map(str, line)], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def installed(folder, target):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "-r", ROOT / "requirements.txt", target, env=AT_HOME)
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    who = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], [*who, "commit", "-m", "All"]):
        run("git", *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def from_wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, source, env=AT_HOME)
    [wheel] = folder.glob("*.whl")
    assert "uedlab/py.typed" in zipfile.ZipFile(wheel).namelist()
    yield installed(folder / "env", wheel)
    shutil.rmtree(folder)


def test_read_only_with_no_home_to_write_to(from_wheel):
    uedlab = from_wheel / "bin/uedlab"
    done = with_own_mounts(
        "set -e; mkdir home; export HOME=$PWD/home;"
        f"for folder in {from_wheel} home; do mount --bind -o ro $folder $folder; done;"
        f"{uedlab} train --preset maze_fast --num_env_steps 2e4 --log_dir logs;"
        f"{uedlab} eval --base_path logs --benchmark maze12 --num_episodes 1;"
        f"{uedlab} eval --xpid pretrained:maze --num_episodes 1 --record_video"
    )
    assert "Mean solved rate over 12" in done.stdout, done.stderr
    assert Path("videos/pretrained-maze-MultiGrid-Labyrinth-v0.gif").is_file(), done.stderr
    assert not list(from_wheel.rglob("*.nbi"))


def test_a_missing_extra_is_one_line(from_wheel):
    line = [from_wheel / "bin/uedlab", "train", "--preset=walker_fast"]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr.endswith("needs more packages: pip install Box2D pygame-ce\n")


def test_workers_are_spawned_if_the_program_says_so(from_wheel):
    shutil.copy(ROOT / "examples/cartpole_lengths.py", "plugin.py")
    program = (
        "import multiprocessing, os, sys; multiprocessing.set_start_method('spawn'); del os.fork;"
        "from uedlab.cli import main; sys.exit(main())"
    )
    uedlab, common = (
        [from_wheel / "bin/python", "-c", program],
        ["--num_workers=2", "--plugin=plugin.py"],
    )
    run(*uedlab, "train", *words(tiny(env_name="CartPoleLengths-v0")), *common)
    header, row = run(*uedlab, "eval", "--num_episodes=4", *common).splitlines()[1:3]
    assert (header.split()[-1], row.split()[-1]) == ("episodes", "4")
    run(*uedlab, "collect", "--expert=latest", "--episodes=3", "--out=d", *common)
    assert len(list(Path("d/episodes").iterdir())) == 3


def test_the_example_plugin_installs_and_learns(from_wheel, source):
    run(from_wheel / "bin/pip", "install", source / "examples/hurdles", env=AT_HOME)
    uedlab = from_wheel / "bin/uedlab"
    run(uedlab, "check", "Hurdles-v0")
    for method in ("dr", "plr", "accel"):
        run(uedlab, "train", "--env_name=Hurdles-v0", f"--method={method}", *words(QUICK))
        assert float(re.search(r"environments: (\S+)", run(uedlab, "eval"))[1]) > 0.9
    line = [uedlab, "train", "--env_name=Hurdles-v0", "--method=paired"]
    assert (
        "needs a design env"
        in subprocess.run(line, capture_output=True, text=True, check=False).stderr
    )


def test_from_a_git_url(source, tmp_path):
    uedlab = installed(tmp_path / "env", f"git+{source.as_uri()}") / "bin/uedlab"
    run(uedlab, "train", "--preset=maze_fast", "--num_env_steps=2e4")
    assert "over 12" in run(uedlab, "eval", "--benchmark=maze12", "--num_episodes=1")
    shutil.rmtree(tmp_path / "env")


def test_an_editable_install_is_found_beside_the_cache_of_an_earlier_one(source, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "uedlab/envs/grid/__pycache__").mkdir(parents=True)
    run(tmp_path / "env/bin/pip", "install", "--no-deps", "-e", source, env=AT_HOME)
    program = "import importlib.util; print(importlib.util.find_spec('uedlab').origin)"
    found = run(tmp_path / "env/bin/python", "-I", "-c", program)
    assert found.strip() == str(source / "uedlab/__init__.py")
