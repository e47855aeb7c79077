"""A stand-in for a GPU, so that device placement is tested without one.

Its tensors say that they are on the meta device, and keep real values on the CPU. Like CUDA's,
they refuse to become NumPy arrays or to be mixed with CPU tensors. Meta tensors alone have no
values, so they could not play a rollout.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
# These take CPU tensors beside those of a GPU: a source, indices or lengths.
_MAY_MIX = (aten.copy_, aten.index, aten.index_put_, aten.index_put, aten._pack_padded_sequence)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        tensors = [one for one in tree_leaves((args, kwargs)) if torch.is_tensor(one)]
        strangers = any(one.ndim and not isinstance(one, cls) for one in tensors)
        if strangers and op.overloadpacket not in _MAY_MIX:
            raise RuntimeError(f"{op} got tensors on two devices")
        args, kwargs = tree_map_only(cls, lambda one: one.held, (args, kwargs or {}))
        leaves = kwargs.get("device") == torch.device("cpu")
        result = op(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        if op.overloadpacket is aten._pack_padded_sequence:
            return cls(result[0]), result[1]
        return result if leaves else tree_map_only(torch.Tensor, cls, result)


class _PlacingInside(TorchDispatchMode):
    """For the tensors that torch's own C++ code makes."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if kwargs.get("device") == DEVICE and not types:
            return OnDevice(op(*args, **kwargs | {"device": "cpu"}))
        return op(*args, **kwargs)


class _Placing(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.__getitem__ and isinstance(args[1], list):
            args = args[0], torch.tensor(args[1])
        if function is torch.Tensor.to:
            result = function(*args, **kwargs)
            arrives = result.is_meta and not isinstance(result, OnDevice)
            return OnDevice(args[0].detach().to(result.dtype, copy=True)) if arrives else result
        if kwargs.get("device") == DEVICE and not any(isinstance(a, OnDevice) for a in args):
            return OnDevice(function(*args, **kwargs | {"device": "cpu"}).clone())
        # Not around whole networks, which would take it for a tracer.
        with _PlacingInside():
            return function(*args, **kwargs)


@contextmanager
def other_device():
    """In here, `DEVICE` is the stand-in."""
    with _Placing():
        yield
