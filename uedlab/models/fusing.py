"""When a network may leave torch for NumPy and numba."""

import torch
from torch import Tensor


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
    )


def can_fuse(tensor: Tensor) -> bool:
    """Whether the fused CPU code can stand in for plain torch on this tensor."""
    return tensor.is_cpu and tensor.dtype == torch.float32 and not is_traced()
