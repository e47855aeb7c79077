"""A sweep's runs as tasks on a Ray cluster. Every node must see the same `--log_dir`."""

import logging
import os
from collections.abc import Iterator, Sequence

from uedlab.sweeps.jobs import FAILED, OK, Job, Relay
from uedlab.sweeps.settings import SweepSettings
from uedlab.util.errors import UserError, needs_extra, warn


def _task(job: Job, marker: str) -> int:
    if not (job.log.parent / marker).exists():
        raise UserError(f"this node does not share the folder {job.folder.path.parent}.")
    status = job.carry_out()
    if status not in (OK, FAILED):
        os._exit(status)  # its node is shutting down; Ray retries a task whose process died
    return status


def run_on_ray(
    to_do: Sequence[Job], options: SweepSettings, relay: Relay
) -> Iterator[tuple[Job, int]]:
    """Yields each job with its status as it ends. A retry resumes from the checkpoint."""
    with needs_extra("--ray_address", "ray"):
        import ray

    try:
        ray.init(options.ray_address, logging_level=logging.WARNING, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise UserError(f"cannot reach Ray at {options.ray_address}: {error}") from None
    markers = {job.log.parent / f".sweep-{os.getpid()}" for job in to_do}
    try:
        shares = {"CPU": options.cpus_per_run, "GPU": options.gpus_per_run}
        sizes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(all(size.get(k, 0) >= n for k, n in shares.items()) for size in sizes):
            warn(f"no node has {shares} yet; the runs wait for one.")
        for marker in markers:
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
        task = ray.remote(
            num_cpus=options.cpus_per_run,
            num_gpus=options.gpus_per_run,
            max_retries=options.retries,
            max_calls=1,  # a fresh process for each run
        )(_task)
        pending = {task.remote(job, f".sweep-{os.getpid()}"): job for job in to_do}
        while pending:
            ready, _ = ray.wait(list(pending), timeout=10)
            if not ready:
                relay.follow(job.log for job in pending.values())
                continue
            job = pending.pop(ended := ready[0])
            try:
                status = ray.get(ended)
            except ray.exceptions.RayError as error:
                with job.log.open("a", encoding="utf-8") as log:
                    log.write(f"error: {error}\n")
                status = FAILED
            yield job, status
    finally:
        for marker in markers:
            marker.unlink(missing_ok=True)
        ray.shutdown()
