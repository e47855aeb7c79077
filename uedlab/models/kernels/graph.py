"""What a function does to each row of a batch, as a graph, and the same in plain torch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from uedlab.models.kernels.operations import OPERATIONS

# Leaves stand for tensors: a row of floats or of bytes for each row of the batch, one row for all
# of them, and a linear layer's weight.
FLOATS, BYTES, ROW, WEIGHT = LEAVES = "floats", "bytes", "row", "weight"
# Besides `OPERATIONS`. The sources of a linear node are its input, its weight and any bias.
LINEAR, JOIN, COLUMNS = "linear", "join", "columns"


class Node(NamedTuple):
    kind: str
    width: int
    needs_grad: bool
    # Earlier nodes, by number.
    sources: tuple[int, ...] = ()
    # The first of the `COLUMNS`, or how many inputs a `WEIGHT` takes.
    detail: int = 0


class Graph(NamedTuple):
    """It holds no values, so equal graphs share their native code."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    def of_kind(self, *kinds: str) -> list[int]:
        return [number for number, node in enumerate(self.nodes) if node.kind in kinds]

    def in_torch(self, leaves: Sequence[Tensor], rows: int) -> list[Tensor]:
        """The outputs, given a tensor for each leaf in order."""
        values: list[Tensor] = []
        waiting = iter(leaves)
        for node in self.nodes:
            sources = [values[number] for number in node.sources]
            if node.kind in LEAVES:
                value = next(waiting)
            elif node.kind == LINEAR:
                value = functional.linear(*sources)
            elif node.kind == JOIN:
                value = torch.cat([one.expand(rows, -1) for one in sources], dim=1)
            elif node.kind == COLUMNS:
                value = sources[0][:, node.detail : node.detail + node.width]
            else:
                value = OPERATIONS[node.kind].in_torch(*(one.expand(rows, -1) for one in sources))
            values.append(value if node.needs_grad else value.detach())
        return [values[number] for number in self.outputs]
