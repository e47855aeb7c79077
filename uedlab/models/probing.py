"""Finding out which parts of a network can run as native code with no change in what they mean."""

import copy
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from uedlab.models.core import Core
from uedlab.models.kernels.tracing import Argument, Trace, trace
from uedlab.models.network import ActorCritic, Network
from uedlab.util.torch_rng import own_torch_stream, torch_turn

PARTS = ("encode", "heads")
# Two sizes, so that code which depends on the size gives itself away.
_BATCH_SIZES = (3, 5)
_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_MOST_WEIGHTS = 4_000_000


def compilable_parts(network: Network) -> list[str]:
    """Those of `PARTS` that treat rows alike and apart, and have no effect beside their results.

    They are tried on a copy, so the network and torch's generator stay as they were.
    """
    if not isinstance(network, ActorCritic) or has_hooks(network):
        return []
    weights = list(network.parameters())
    is_fit = all(one.is_cpu and one.dtype == torch.float32 for one in weights)
    if (
        not is_fit
        or type(network.rnn) is not Core
        or sum(map(torch.numel, weights)) > _MOST_WEIGHTS
    ):
        return []
    with own_torch_stream(), torch_turn():
        return [part for part in PARTS if _passes(network, part)]


def has_hooks(network: nn.Module) -> bool:
    """Hooks are there to see real tensors, at every call."""
    return any(getattr(nn.modules.module, f"_global_{kind}") for kind in _HOOKS) or any(
        getattr(module, f"_{kind}") for module in network.modules() for kind in _HOOKS
    )


def _passes(original: ActorCritic, part: str) -> bool:
    try:
        network = copy.deepcopy(original)
        _arguments(network, part, 1)  # `prepare` may set things up once, but not keep statistics
        before, function = _state_of(network), getattr(network, part)
        batches = [_arguments(network, part, size) for size in _BATCH_SIZES]
        first, second = (_checked_trace(function, batch) for batch in batches)
        constants = zip(*(one.leaves[one.arguments :] for one in (first, second)), strict=True)
        repeats = first.graph == second.graph and all(torch.equal(*pair) for pair in constants)
        return repeats and _state_of(network) == before
    except Exception:  # a user's code, on stand-ins
        return False


def _arguments(network: ActorCritic, part: str, size: int) -> tuple[Argument, ...]:
    space = network.observation_space
    space.seed(size)
    samples = [space.sample() for _ in range(size)]
    inputs = network.inputs({name: np.stack([one[name] for one in samples]) for name in space})
    if part == "encode":
        return (inputs,)
    return torch.randn(size, network.rnn.output_size, requires_grad=True), inputs


def _checked_trace(function: Callable[..., Any], arguments: tuple[Argument, ...]) -> Trace:
    traced, expected = trace(function, *arguments), function(*arguments)
    expected = expected if isinstance(expected, tuple) else (expected,)
    results = traced.graph.in_torch(traced.leaves, len(expected[0]))
    for result, wanted in zip(results, expected, strict=True):
        is_alike = torch.allclose(result.reshape(wanted.shape), wanted, 1e-4, 1e-5)
        if not is_alike or result.requires_grad != wanted.requires_grad:
            raise ValueError("the graph gives other results")
    return traced


def _state_of(network: nn.Module) -> list[Any]:
    """Enough to tell that an attribute was set, a container grew, or a tensor changed."""
    return [_mark(vars(module), depth=4) for module in network.modules()]


def _mark(value: Any, depth: int) -> Any:
    if isinstance(value, torch.Tensor):
        return id(value), value.detach().numpy().tobytes()
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict) and depth:
        return [(key, _mark(item, depth - 1)) for key, item in value.items()]
    if isinstance(value, int | float | str | np.generic):
        return value
    if isinstance(value, Space | nn.Module) or not depth:
        return id(value)
    if isinstance(value, Collection):
        return [_mark(item, depth - 1) for item in value]
    return id(value), _mark(getattr(value, "__dict__", None), depth - 1)
