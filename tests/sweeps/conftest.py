import json

import pytest

from uedlab.sweeps import running
from uedlab.sweeps.jobs import Job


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
