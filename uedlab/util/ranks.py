"""The processes that share one run. Each holds an equal block of the lanes."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from uedlab.util.cores import launched_as
from uedlab.util.errors import SimulatorFailed


class Ranks:
    """One process alone. With several, all must make the same calls in the same order."""

    rank = 0
    size = 1

    def own(self, lanes: int) -> slice:
        return slice(lanes * self.rank // self.size, lanes * (self.rank + 1) // self.size)

    def own_among(self, chosen: np.ndarray, lanes: int) -> tuple[Any, np.ndarray]:
        """An index of this rank's among the `chosen` lanes, and their numbers within the rank."""
        return slice(None), chosen

    def joined(self, rows: np.ndarray) -> np.ndarray:
        """Every rank's rows, in order. All give the same shape."""
        return rows

    def each(self, value: Any) -> list[Any]:
        """Every rank's value, in order."""
        return [value]

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the ranks."""

    def mean_and_std(self, values: Tensor) -> tuple[Tensor, Tensor | float]:
        return values.mean(), values.std() if values.numel() > 1 else 0.0


ALONE = Ranks()


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise SimulatorFailed(f"another rank stopped ({str(error).splitlines()[0]})") from None


def on_cpu(value: Any) -> Any:
    """Nested dicts, lists and tuples with every tensor on the CPU.

    A pickled tensor would come back on its sender's GPU.
    """
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if isinstance(value, dict):
        moved = copy.copy(value)  # a state dict has attributes too
        moved.update((key, on_cpu(part)) for key, part in value.items())
        return moved
    return type(value)(map(on_cpu, value)) if type(value) in (list, tuple) else value


class Group(Ranks):
    """The processes that `torchrun` started. CPU tensors travel by gloo, CUDA ones by nccl."""

    def __init__(self) -> None:
        self.rank, self.size = launched_as()[:2]
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        # Else every rank would open the first GPU, and nccl would refuse to share it.
        if has_nccl and (own := launched_as().local_rank) < torch.cuda.device_count():
            torch.cuda.set_device(own)
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")

    def close(self) -> None:
        distributed.destroy_process_group()

    def own_among(self, chosen: np.ndarray, lanes: int) -> tuple[Any, np.ndarray]:
        block = self.own(lanes)
        inside = (block.start <= chosen) & (chosen < block.stop)
        return inside, chosen[inside] - block.start

    @_talking()
    def joined(self, rows: np.ndarray) -> np.ndarray:
        sent = torch.from_numpy(np.ascontiguousarray(rows).reshape(-1).view(np.uint8))
        parts = [torch.empty_like(sent) for _ in range(self.size)]
        distributed.all_gather(parts, sent)
        return torch.cat(parts).numpy().view(rows.dtype).reshape(-1, *rows.shape[1:])

    @_talking()
    def each(self, value: Any) -> list[Any]:
        values = [None] * self.size
        distributed.all_gather_object(values, on_cpu(value))
        return values

    @_talking()
    def average(self, tensors: Sequence[Tensor]) -> None:
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        distributed.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor) / self.size)

    def mean_and_std(self, values: Tensor) -> tuple[Tensor, Tensor | float]:
        self.average([mean := values.mean()])
        self.average([variance := (values - mean).square().mean()])
        count = values.numel() * self.size
        return mean, (variance * count / (count - 1)).sqrt()
