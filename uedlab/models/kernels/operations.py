"""The elementwise operations that a compiled network may use, under torch's names."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from uedlab.models.kernels.vectors import exp, fma, relu, sigmoid, softplus, tanh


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
        lambda x: x.where(">", 0, x, exp(x) - 1),
        (lambda grad, y: y.where(">", 0, grad, grad * (y + 1)),),
        "result",
    ),
    "binary_cross_entropy_with_logits": Operation(
        lambda x, y: functional.binary_cross_entropy_with_logits(x, y, reduction="none"),
        lambda x, y: fma(-x, y, softplus(x)),
        (lambda grad, x, y: grad * (sigmoid(x) - y), lambda grad, x, _: -grad * x),
        "operands",
    ),
}
