"""A sweep does not take runs of edited code for its own, and keeps credentials off commands."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from support import ROOT

import uedlab
from uedlab.evaluation.user_code import noted_digest, require_unedited, user_code
from uedlab.reports.settings import ReportSettings
from uedlab.reports.sources import gather
from uedlab.runs.folder import RunFolder
from uedlab.training.resolve import resolve

pytestmark = pytest.mark.usefixtures("own_domains")
SECRET = "sk-invented-12345678"
PLUGIN = f"""
import pathlib, gymnasium, numpy as np, uedlab

class Till(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, api_key={SECRET!r}):
        assert api_key == {SECRET!r}

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {{}}

    def step(self, action):
        return np.zeros(1, np.float32), float(pathlib.Path("price").read_text()), True, False, {{}}

    def bonus(self):
        from shop import rules
        return rules.BONUS

uedlab.register_env("Till-v0", Till)
"""
FLAGS = {"env_name": "Till-v0", "num_envs": 4, "num_steps": 4, "num_env_steps": 16}
FLAGS |= {"num_workers": 1, "log_dir": "logs", "screenshot_interval": 0}


@pytest.fixture(autouse=True)
def project(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    Path("shop").mkdir()
    Path("till.py").write_text(PLUGIN)
    Path("shop/rules.py").write_text("from .limits import BONUS")
    Path("shop/limits.py").write_text("BONUS = 1")
    Path("price").write_text("1")
    Path("grid.yaml").write_text(yaml.safe_dump({"base": FLAGS, "eval": {"num_episodes": 1}}))
    yield
    sys.modules.pop("till", None)


def test_the_digest_follows_imported_code_and_data_but_no_comment():
    settings = resolve(FLAGS | {"plugin": "till.py"}).settings
    first = user_code(settings, ["till.py"])
    assert {Path(name).name for name in first["files"]} == {"till.py", "rules.py", "limits.py"}
    Path("shop/limits.py").write_text("BONUS=1  # for now")
    assert user_code(settings, ["till.py"]) == first
    Path("price").write_text("2")
    second = user_code(settings, ["till.py"])
    Path("shop/limits.py").write_text("BONUS = 2")
    assert len({first["digest"], second["digest"], user_code(settings, ["till.py"])["digest"]}) == 3
    with pytest.raises(uedlab.UserError, match=r"limits\.py was edited"):
        require_unedited(first["files"])


def test_built_in_and_installed_environments_have_no_digest():
    settings = resolve(FLAGS | {"env_name": "CartPole-v1"}).settings
    assert user_code(settings, []) == {"digest": "", "files": {}}


def test_runs_of_edited_code_start_anew_and_a_report_keeps_them_apart(started):
    [first] = uedlab.sweep("grid.yaml", plugin="till.py")
    Path("price").write_text("-5")
    [second] = uedlab.sweep("grid.yaml", plugin="till.py")
    Path("price").write_text("1")
    assert uedlab.sweep("grid.yaml", plugin="till.py") == [first] != [second]
    assert [job.means()["test_returns:Till-v0"] for job in started] == [1, -5]
    groups = gather(["logs"], ReportSettings(), [])
    assert [group.label for group in groups] == ["auto code 1", "auto code 2"]


def test_a_run_without_a_digest_counts_and_gets_one(started):
    [run] = uedlab.sweep("grid.yaml", plugin="till.py")
    (run / "code.json").unlink()
    Path("shop/limits.py").write_text("BONUS = 2")
    assert uedlab.sweep("grid.yaml", plugin="till.py") == [run] and len(started) == 1
    assert noted_digest(RunFolder(run)) not in (None, started[0].code["digest"])


def test_a_digest_of_version_1_is_read():
    shutil.copy(ROOT / "tests/fixtures/format_1/code.json", ".")
    assert noted_digest(RunFolder(Path())) == "0123456789abcdef"


def test_no_command_holds_a_credential_and_each_still_works(started, cli):
    key = {"env_kwargs": {"api_key": SECRET}}
    content = {"base": FLAGS | key, "eval": key | {"num_episodes": 1}}
    Path("grid.yaml").write_text(yaml.safe_dump(content))
    printed = cli("sweep", "grid.yaml", "--plugin=till.py", "--print", "--log_dir=other")[1]
    words = shlex.split(printed)
    assert cli(*words[words.index("train") :])[0] == 0
    status, *said = cli("sweep", "grid.yaml", "--plugin=till.py")
    [job] = started
    assert status == 0 and job.is_done()
    assert SECRET not in " ".join([printed, *said, *job.command(), repr(job), job.log.read_text()])
