"""Playing a network for a test, so that the test is fair and the network's training goes on as it
would have."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from uedlab.util.torch_rng import own_torch_stream

M = TypeVar("M", bound=nn.Module)


@contextmanager
def eval_mode(network: nn.Module) -> Iterator[None]:
    """Within, dropout is off and batch norm stands still. Each layer then gets its mode back."""
    modes = {layer: layer.training for layer in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


@contextmanager
def generators_kept(device: torch.device) -> Iterator[None]:
    """Undo any draws from the global generators of torch, NumPy and Python."""
    of_numpy, of_python = np.random.get_state(), random.getstate()
    of_cuda = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
    try:
        with own_torch_stream():
            yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)
        if of_cuda is not None:
            torch.cuda.set_rng_state(of_cuda, device)


def spare_copy(network: M) -> M:
    """A copy whose counters and statistics a test may change; itself if it cannot be copied."""
    attributes = (value for layer in network.modules() for value in vars(layer).values())
    # Torch refuses to copy a tensor that has a gradient function, such as a pruned weight.
    known = {id(x): x.detach() for x in attributes if isinstance(x, Tensor) and not x.is_leaf}
    try:
        return copy.deepcopy(network, known)
    except (TypeError, RuntimeError):  # it holds an open file, a lock or the like
        return network
