"""Finding out which parts of a network can run as native code with no change in what they mean."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from uedlab.native.tracing import Argument, Trace, tensors_in, trace
from uedlab.native.vetting import is_our_core, vet
from uedlab.util.torch_rng import own_torch_stream, torch_turn

PARTS = ("encode", "heads")
# Two sizes, so that code which depends on the size gives itself away.
_BATCH_SIZES = (3, 5)
_MOST_WEIGHTS = 4_000_000


def compilable_parts(network: Any) -> list[str]:
    """Those of `PARTS` that treat rows alike and apart, and have no effect beside their results.

    Each must pass a reading of its code, and then give torch's outputs and gradients. They are
    tried on a copy, so the network and torch's generator stay as they were.
    """
    if not hasattr(network, "step_by_parts"):  # it is no ActorCritic
        return []
    weights = list(network.parameters())
    is_fit = all(one.is_cpu and one.dtype == torch.float32 for one in weights)
    if not is_fit or not is_our_core(network.rnn) or sum(map(torch.numel, weights)) > _MOST_WEIGHTS:
        return []
    with own_torch_stream(), torch_turn():
        return [one for one in PARTS if vet(network, one) != "unknown" and _passes(network, one)]


def _passes(original: Any, part: str) -> bool:
    try:
        network = copy.deepcopy(original)
        _arguments(network, part, 1)  # `prepare` may set things up once, but not keep statistics
        before, function = _state_of(network), getattr(network, part)
        batches = [_arguments(network, part, size) for size in _BATCH_SIZES]
        first, second = (_checked_trace(network, function, batch) for batch in batches)
        constants = zip(*(one.leaves[one.arguments :] for one in (first, second)), strict=True)
        repeats = first.graph == second.graph and all(torch.equal(*pair) for pair in constants)
        return repeats and _state_of(network) == before
    except Exception:  # a user's code, on stand-ins
        return False


def _arguments(network: Any, part: str, size: int) -> tuple[Argument, ...]:
    space = network.observation_space
    space.seed(size)
    samples = [space.sample() for _ in range(size)]
    inputs = network.inputs({name: np.stack([one[name] for one in samples]) for name in space})
    if part == "encode":
        return (inputs,)
    return torch.randn(size, network.rnn.output_size, requires_grad=True), inputs


def _checked_trace(
    network: nn.Module, function: Callable[..., Any], arguments: tuple[Argument, ...]
) -> Trace:
    traced, expected = trace(function, *arguments), function(*arguments)
    expected = expected if isinstance(expected, tuple) else (expected,)
    results = traced.graph.in_torch(traced.leaves, len(expected[0]))
    leaves = [one for one in (*tensors_in(arguments), *network.parameters()) if one.requires_grad]
    ours, torchs = (_with_gradients(outputs, leaves) for outputs in (results, expected))
    torch.testing.assert_close(ours, torchs, rtol=1e-4, atol=1e-4)
    return traced


def _with_gradients(outputs: Sequence[Tensor], leaves: list[Tensor]) -> list[Tensor | None]:
    """The outputs, then the gradients of a sum that weighs each of their numbers differently."""
    flat = torch.cat([one.flatten() for one in outputs])
    if not flat.requires_grad:
        return [flat]
    weights = torch.arange(len(flat), dtype=flat.dtype).cos()
    return [flat, *torch.autograd.grad(flat, leaves, weights, retain_graph=True, allow_unused=True)]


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
