"""How much of the machine a run takes when the user does not say."""

from uedlab.arguments import ComputeSettings
from uedlab.util.compute import default_threads
from uedlab.util.cores import usable_cores
from uedlab.util.errors import warn
from uedlab.util.settings import Settings


def threads_for(settings: Settings) -> int:
    """The run's `--num_threads`, or the default for it."""
    threads = settings.of(ComputeSettings).num_threads or default_threads()
    if threads > usable_cores():
        warn(f"--num_threads {threads} on {usable_cores()} usable cores will be very slow.")
    return threads
