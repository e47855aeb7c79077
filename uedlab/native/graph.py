"""What a function does to each row of a batch, as a graph of operations, and the same in torch."""

from collections.abc import Callable, Sequence
from operator import add
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from uedlab.native.vectors import (
    absolute,
    clamp,
    exp,
    exp_minus_one,
    fma,
    log,
    maximum,
    relu,
    sigmoid,
    softplus,
    sqrt,
    tanh,
)


class Operation(NamedTuple):
    in_torch: Callable[..., Any]
    forward: Callable[..., Any]
    # For each operand, its gradient: from the result's gradient and then from what `reads` names.
    # None passes the result's gradient on as it is.
    backward: tuple[Callable[..., Any] | None, ...]
    # "result", "operands" or nothing.
    reads: str = ""


def _silu_backward(grad: Any, x: Any) -> Any:
    gate = sigmoid(x)
    return grad * gate * fma(x, 1 - gate, 1)


def _extreme(in_torch: Callable[..., Any], wins: str) -> Operation:
    """As in torch, a NaN on either side stays, and equal operands share the gradient."""

    def to_first(grad: Any, x: Any, y: Any) -> Any:
        return x.where(wins, y, grad, x.where("==", y, grad * 0.5, 0))

    return Operation(
        in_torch,
        lambda x, y: x.where(wins, y, x, y.where(wins + "=", x, y, x + y)),
        (to_first, lambda grad, x, y: to_first(grad, y, x)),
        "operands",
    )


def _huber(x: Any, y: Any) -> Any:
    error = absolute(x - y)
    return error.where("<", 1, error * error * 0.5, error - 0.5)


OPERATIONS = {
    "float": Operation(torch.Tensor.float, lambda x: x, (None,)),
    "neg": Operation(torch.neg, lambda x: -x, (lambda grad: -grad,)),
    "add": Operation(torch.add, lambda x, y: x + y, (None, None)),
    "sub": Operation(torch.sub, lambda x, y: x - y, (None, lambda grad: -grad)),
    "mul": Operation(
        torch.mul,
        lambda x, y: x * y,
        (lambda grad, _, y: grad * y, lambda grad, x, _: grad * x),
        "operands",
    ),
    "div": Operation(
        torch.div,
        lambda x, y: x / y,
        (lambda grad, _, y: grad / y, lambda grad, x, y: -grad * (x / y) / y),
        "operands",
    ),
    "relu": Operation(torch.relu, relu, (lambda grad, y: y.where("<=", 0, 0, grad),), "result"),
    "tanh": Operation(torch.tanh, tanh, (lambda grad, y: grad * fma(-y, y, 1),), "result"),
    "sigmoid": Operation(torch.sigmoid, sigmoid, (lambda grad, y: grad * y * (1 - y),), "result"),
    "silu": Operation(functional.silu, lambda x: x * sigmoid(x), (_silu_backward,), "operands"),
    "elu": Operation(
        functional.elu,
        lambda x: x.where(">", 0, x, exp_minus_one(x)),
        (lambda grad, y: y.where(">", 0, grad, grad * (y + 1)),),
        "result",
    ),
    "binary_cross_entropy_with_logits": Operation(
        lambda x, y: functional.binary_cross_entropy_with_logits(x, y, reduction="none"),
        lambda x, y: fma(-x, y, softplus(x)),
        (lambda grad, x, y: grad * (sigmoid(x) - y), lambda grad, x, _: -grad * x),
        "operands",
    ),
    "exp": Operation(torch.exp, exp, (lambda grad, y: grad * y,), "result"),
    "log": Operation(torch.log, log, (lambda grad, x: grad / x,), "operands"),
    "sqrt": Operation(torch.sqrt, sqrt, (lambda grad, y: grad / (2 * y),), "result"),
    "abs": Operation(
        torch.abs,
        absolute,
        (lambda grad, x: x.where(">", 0, grad, x.where("<", 0, -grad, 0)),),
        "operands",
    ),
    "minimum": _extreme(torch.minimum, "<"),
    "maximum": _extreme(torch.maximum, ">"),
    "huber_loss": Operation(
        lambda x, y: functional.huber_loss(x, y, reduction="none"),
        _huber,
        (
            lambda grad, x, y: grad * clamp(x - y, -1, 1),
            lambda grad, x, y: grad * clamp(y - x, -1, 1),
        ),
        "operands",
    ),
    # In these three, only `x` can have a gradient, and in the last nothing can.
    "clamp": Operation(
        torch.clamp,
        clamp,
        (lambda grad, x, low, high: x.where("==", clamp(x, low, high), grad, 0), None, None),
        "operands",
    ),
    "where_equal": Operation(
        lambda x, first, other: torch.where(first == other, x, 0),
        lambda x, first, other: first.where("==", other, x, 0),
        (lambda grad, _, first, other: first.where("==", other, grad, 0), None, None),
        "operands",
    ),
    "ne": Operation(
        lambda x, y: (x != y).float(), lambda x, y: x.where("==", y, 0, 1), (None, None)
    ),
}
# Each makes one number of a row: in torch, and natively from two numbers at a time. The largest
# has no gradient.
SUM = "sum"
LARGEST = "largest"
REDUCTIONS: dict[str, tuple[Any, Any]] = {SUM: (torch.sum, add), LARGEST: (torch.amax, maximum)}


# Leaves stand for tensors: a row of floats or of bytes for each row of the batch, one row for all
# of them, and a linear layer's weight.
FLOATS, BYTES, ROW, WEIGHT = LEAVES = "floats", "bytes", "row", "weight"
# Besides those above. The sources of a linear node are its input, its weight and any bias. A spread
# node repeats its source's one column.
LINEAR = "linear"
JOIN = "join"
COLUMNS = "columns"
SPREAD = "spread"


class Node(NamedTuple):
    kind: str
    width: int
    needs_grad: bool
    # Earlier nodes, by number.
    sources: tuple[int, ...] = ()
    # The first of the `COLUMNS`, how many inputs a `WEIGHT` takes, or 1 for a `ROW` of one number.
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
                value = torch.cat([source.expand(rows, -1) for source in sources], dim=1)
            elif node.kind == COLUMNS:
                value = sources[0][:, node.detail : node.detail + node.width]
            elif node.kind == SPREAD:
                value = sources[0].expand(rows, node.width)
            elif node.kind in REDUCTIONS:
                value = REDUCTIONS[node.kind][0](sources[0], dim=1, keepdim=True)
            else:
                value = OPERATIONS[node.kind].in_torch(
                    *(source.expand(rows, -1) for source in sources)
                )
            values.append(value if node.needs_grad else value.detach())
        return [values[number] for number in self.outputs]
