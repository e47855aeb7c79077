import gc
import json
import os
import random
from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import settings

from uedlab.cli import main
from uedlab.envs.adapters.gymnasium_ids.domain import GymnasiumDomain
from uedlab.envs.registry import domains
from uedlab.sweeps import running
from uedlab.sweeps.jobs import Job

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_runtest_logstart():
    """Free what the last test left, and keep the collector off the rest.

    A pass over all that the libraries have made takes most of a second, and garbage that waits for
    such a pass makes the process large, and so slow to fork.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _no_idling():
    with pytest.MonkeyPatch.context() as patch:
        # Only a power cut could tell the difference. A closed file is still an error.
        patch.setattr(os, "fsync", os.fstat)
        # A simulator that stays awake between steps takes its core from another test.
        patch.setattr("uedlab.util.workers._SECONDS_AWAKE", 0)
        yield


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)


@pytest.fixture(autouse=True)
def _seeded():
    """A test draws the same numbers whichever tests ran before it."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture
def own_domains(monkeypatch):
    """Domains that the test registers are gone after it."""
    known = set(gymnasium.registry)
    for table in ("_values", "by_env_id"):
        monkeypatch.setattr(domains, table, dict(getattr(domains, table)))
    yield
    for env_id in set(gymnasium.registry) - known:
        if env_id.startswith("uedlab/"):
            del gymnasium.registry[env_id]


@pytest.fixture
def cli(capsys):
    """Runs `uedlab` in this process; gives its exit status, output and notices."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        output, notices = capsys.readouterr()
        if _needs_box2d(notices):
            pytest.skip("needs Box2D")
        return status, output, notices

    return run


@pytest.fixture
def started(monkeypatch):
    """Jobs run in this process. It lists them, and a kill comes once the list is `most` long."""

    class Started(list):
        most = None

    def run(to_do, options, relay):
        for job in to_do:
            if len(jobs) == jobs.most:
                raise KeyboardInterrupt
            jobs.append(job)
            yield job, Job(**json.loads(job.command()[-1])).carry_out()

    jobs = Started()
    monkeypatch.setattr(running, "run_locally", run)
    return jobs


@pytest.fixture
def no_trial_play(monkeypatch):
    """For tests of something else. The checks reset Atari often, and each reset loads its ROM."""
    monkeypatch.setattr(GymnasiumDomain, "try_out", lambda domain: None)


@pytest.fixture
def blank_figures(monkeypatch):
    """Reports make their figures, but do not render them, which takes seconds."""
    monkeypatch.setattr("uedlab.reports.command._rendered", lambda plot, kind: b"")


def _needs_box2d(error):
    return find_spec("Box2D") is None and "pip install Box2D" in str(error)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    """Box2D has no wheel for some machines. There, whatever asks for it is skipped."""
    report = yield
    if report.failed and _needs_box2d(report.longrepr):
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, "needs Box2D")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        if _needs_box2d(error):
            pytest.skip("needs Box2D")
        raise


pytest_runtest_setup = pytest_runtest_call
