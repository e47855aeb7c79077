"""A sweep's runs as processes on this machine."""

import json
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict

from uedlab.arguments import SweepSettings
from uedlab.sweeps import jobs
from uedlab.sweeps.jobs import Job
from uedlab.sweeps.relay import Relay
from uedlab.training.signals import StopRequest
from uedlab.util.cores import usable_cores
from uedlab.util.errors import Interrupted


def run_locally(
    to_do: Sequence[Job], options: SweepSettings, relay: Relay
) -> Iterator[tuple[Job, int]]:
    """Yields each job with its status as it ends. A signal has the running ones save and stop."""
    slots = options.num_parallel or max(usable_cores() // options.cpus_per_run, 1)
    waiting = deque((job, options.retries) for job in to_do)
    running: dict[subprocess.Popen[bytes], tuple[Job, int]] = {}
    with StopRequest() as stop:
        try:
            while (waiting or running) and not stop.signal:
                while waiting and len(running) < slots:
                    job, retries = waiting.popleft()
                    command = [sys.executable, "-P", "-m", jobs.__name__, json.dumps(asdict(job))]
                    running[subprocess.Popen(command, 0, stdin=subprocess.PIPE)] = job, retries
                time.sleep(0.2)
                relay.follow(job.log for job, _ in running.values())
                for process in [
                    one for one in running if one.poll() is not None and not stop.signal
                ]:
                    job, retries = running.pop(process)
                    process.communicate()  # closes its pipe
                    if process.returncode not in (jobs.OK, jobs.FAILED) and retries:
                        waiting.appendleft((job, retries - 1))
                    else:
                        yield job, process.returncode
        finally:
            for process in running:
                assert process.stdin
                with suppress(OSError):  # it has ended already
                    process.stdin.write(b"\n")
            for process in running:
                process.wait()
                process.communicate()
    if stop.signal:
        raise Interrupted(stop.signal)
