"""Choosing a device and setting the process up for small, fast tensor work."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from uedlab.native import helpers
from uedlab.util.cores import launched_as
from uedlab.util.errors import UserError
from uedlab.util.torch_rng import own_torch_stream

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_device(name: str) -> torch.device:
    """The device that `--device` names. Under torchrun, each rank has a GPU of its own."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and launched_as().size > 1:
        name = f"cuda:{launched_as().local_rank}"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
        if device.type == "cuda" and device.index is not None and launched_as().size > 1:
            torch.cuda.set_device(device)
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"cannot use --device {name}: {reason}. Try --device cpu.") from None
    return device


def _keep_freed_memory() -> None:
    """Stop glibc from unmapping each big tensor: faulting it back in costs as much as using it."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


@contextmanager
def tuned_torch(threads: int) -> Iterator[None]:
    """Set the thread count and flush denormals; leave those and torch's generator as found."""
    _keep_freed_memory()
    previous = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    try:
        with own_torch_stream(), helpers(threads, lambda: torch.set_flush_denormal(True)):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(previous)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """For work that the team shares out: torch's idle threads would spin on the same cores."""
    previous = torch.get_num_threads()
    if previous == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


@contextmanager
def older_objects_spared() -> Iterator[None]:
    """Keep the garbage collector off all that exists now. A pass over torch's takes 0.2 s."""
    is_ours = not gc.get_freeze_count()
    if is_ours:
        gc.freeze()
    try:
        yield
    finally:
        if is_ours:
            gc.unfreeze()
