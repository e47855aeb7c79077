"""When a network may leave torch for native code."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class _Fusing(NamedTuple):
    # As `--fuse`, other than auto.
    mode: str = "core"
    # The bound methods of networks that are known to have a native form.
    parts: Collection[Callable[..., Any]] = ()
    # Those of them whose graph stays the same for as long as the weights do.
    fixed: Collection[Callable[..., Any]] = ()


_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_CORE_ALONE = _Fusing()
_fusing: ContextVar[_Fusing] = ContextVar("fusing", default=_CORE_ALONE)


@contextmanager
def fusing(
    mode: str,
    parts: Collection[Callable[..., Any]] = (),
    fixed: Collection[Callable[..., Any]] = (),
) -> Iterator[None]:
    """Within, this thread fuses the recurrent `core`, `none`, or the `network` with these parts."""
    token = _fusing.set(_Fusing(mode, parts, fixed))
    try:
        yield
    finally:
        _fusing.reset(token)


def fusing_at_most(mode: str) -> AbstractContextManager[None]:
    """`fusing`, unless the caller has turned it off, as a run does for its own evaluations."""
    return fusing("none" if _fusing.get().mode == "none" else mode)


def is_traced() -> bool:
    """Whether torch is recording this thread's operations, as `jit.trace` and `export` do.

    A recording sees nothing that happens outside torch, and keeps its results as constants.
    """
    return (
        torch.compiler.is_dynamo_compiling()
        or torch.jit.is_tracing()
        # Torch's public flags for the other tracers are shared by all threads.
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
        or torch._C._are_functorch_transforms_active()
    )


def can_fuse(tensor: Tensor) -> bool:
    """Whether the fused CPU code can stand in for plain torch on this tensor."""
    is_fit = tensor.is_cpu and tensor.dtype == torch.float32
    return is_fit and not is_traced() and _fusing.get().mode != "none"


def compiles_networks() -> bool:
    """Whether the layers around the core, and Muon, run as native code too."""
    return not is_traced() and _fusing.get().mode == "network"


def is_compiled(part: Any) -> bool:
    """Whether this bound method of a network runs as native code while it learns."""
    return compiles_networks() and part in _fusing.get().parts and not has_hooks(part.__self__)


def is_fixed(*parts: Callable[..., Any]) -> bool:
    """Whether one trace of these bound methods can serve for every step of a rollout."""
    return all(part in _fusing.get().fixed and is_compiled(part) for part in parts)


def has_hooks(network: nn.Module) -> bool:
    """Hooks are there to see real tensors, at every call."""
    return any(getattr(nn.modules.module, f"_global_{kind}") for kind in _HOOKS) or any(
        getattr(module, f"_{kind}") for module in network.modules() for kind in _HOOKS
    )
