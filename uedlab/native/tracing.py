"""Running a network's own code on stand-ins for tensors, to learn its graph.

A stand-in takes only what keeps the rows of a batch apart and has a native form. Anything else
raises, and the caller then runs the code in plain torch.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partialmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uedlab.native.graph import (
    BYTES,
    COLUMNS,
    FLOATS,
    JOIN,
    LARGEST,
    LINEAR,
    OPERATIONS,
    ROW,
    SPREAD,
    SUM,
    WEIGHT,
    Graph,
    Node,
)
from uedlab.native.matrices import as_matrix

# Beyond these, a layer no longer stays in a core's cache, and BLAS is as fast.
_WIDEST = 4096
_MOST_WEIGHTS = 1_000_000
# A sum over a row is written out term by term.
_WIDEST_SUM = 256
# Whole numbers are held as floats, in which sums of two of these are still exact.
_LARGEST_WHOLE = 2**22

Argument = Tensor | Mapping[str, Tensor]


class Untraceable(Exception):
    """The code did something that has no native form."""


class Trace(NamedTuple):
    graph: Graph
    # A tensor for each leaf. The first `arguments` are the function's, as matrices.
    leaves: list[Tensor]
    arguments: int
    # The outputs' shapes, without the batch's axis.
    shapes: list[tuple[int, ...]]
    # Whether the other leaves are parameters and numbers, so that it outlasts an optimiser step.
    is_lasting: bool


def tensors_in(arguments: Sequence[Argument]) -> list[Tensor]:
    each = (
        [argument] if isinstance(argument, Tensor) else argument.values() for argument in arguments
    )
    return [tensor for tensors in each for tensor in tensors]


def trace(function: Callable[..., Any], *arguments: Argument, means: bool = False) -> Trace:
    """`function` takes batches, or mappings of them, and returns one batch or a tuple.

    With `means` it returns means over the batch instead, and the graph gives each row's term.
    """
    recorder = _Recorder(tensors_in(arguments)[0].shape[0])
    symbols = [
        recorder.argument(argument)
        if isinstance(argument, Tensor)
        else {name: recorder.argument(tensor) for name, tensor in argument.items()}
        for argument in arguments
    ]
    count = len(recorder.leaves)
    results = function(*symbols)
    results = results if isinstance(results, tuple) else (results,)
    outputs = [result.of_rows if means and type(result) is Mean else result for result in results]
    require(not means or all(type(result) is Mean for result in results))
    graph = Graph(tuple(recorder.nodes), tuple([output.floats() for output in outputs]))
    shapes = [output.row_shape for output in outputs]
    return Trace(graph, recorder.leaves, count, shapes, recorder.is_lasting)


def require(condition: object) -> None:
    """Raise `Untraceable` unless it holds."""
    if not condition:
        raise Untraceable


def _is_plain(tensor: Any) -> bool:
    return type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu


class _Recorder:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.nodes: list[Node] = []
        self.leaves: list[Tensor] = []
        # Whether all leaves so far are arguments, parameters and numbers.
        self.is_lasting = True

    def argument(self, tensor: Tensor) -> "Symbol":
        require(_is_plain(tensor) and tensor.shape[0] == self.rows)
        matrix = as_matrix(tensor)
        number = self.leaf(FLOATS if matrix.dtype == torch.float32 else BYTES, matrix)
        return Symbol(self, number, tuple(tensor.shape[1:]), tensor.dtype, is_shared=True)

    def leaf(self, kind: str, tensor: Tensor) -> int:
        self.leaves.append(tensor)
        self.is_lasting &= kind in (FLOATS, BYTES) or type(tensor) is nn.Parameter
        width, depth = tensor.shape if kind == WEIGHT else (tensor.shape[-1], 0)
        needs_grad = tensor.requires_grad and torch.is_grad_enabled()
        self.nodes.append(Node(kind, width, needs_grad, (), depth))
        return len(self.nodes) - 1

    def number(self, value: float, width: int) -> int:
        self.leaves.append(_filled(float(value).hex(), width))
        self.nodes.append(Node(ROW, width, False, (), 1))
        return len(self.nodes) - 1

    def column_numbers(self, width: int) -> "Symbol":
        """0, 1, 2 and so on in each row."""
        self.leaves.append(torch.arange(width, dtype=torch.float32, device="cpu"))
        self.nodes.append(Node(ROW, width, False, (), 0))
        return Symbol(self, len(self.nodes) - 1, (width,))

    def node(self, kind: str, shape: tuple[int, ...], *sources: int, detail: int = 0) -> "Symbol":
        nodes = self.nodes
        width = math.prod(shape)
        require(0 < width <= _WIDEST)
        follows_grad = any(nodes[source].needs_grad for source in sources)
        needs_grad = torch.is_grad_enabled() and follows_grad
        nodes.append(Node(kind, width, needs_grad, sources, detail))
        return Symbol(self, len(nodes) - 1, shape)

    def operand(self, value: Any, shape: tuple[int, ...]) -> int:
        """A symbol of this shape, or a number or tensor that is the same for every row."""
        if isinstance(value, Symbol):
            require(value.row_shape == shape)
            return value.floats()
        if isinstance(value, int | float):
            return self.number(value, math.prod(shape))
        require(_is_plain(value) and value.dtype == torch.float32)
        if value.ndim > len(shape):
            require(value.shape[0] == 1 or (value.shape[0], value.stride(0)) == (self.rows, 0))
            value = _expanded_from(value) if value.stride(0) == 0 else value[0]
        if value.shape != shape or len(shape) != 1:
            value = value.expand(shape).reshape(-1)
        return self.leaf(ROW, value.contiguous())


@lru_cache(256)
def _filled(digits: str, width: int) -> Tensor:
    """By the number's digits, since 0 and -0 are one key. Autograd may have to keep the tensor."""
    with torch.inference_mode(False):
        return torch.full((width,), float.fromhex(digits), dtype=torch.float32, device="cpu")


def _expanded_from(rows: Tensor) -> Tensor:
    """One of these equal rows: the parameter itself, if they are `parameter.expand`."""
    base = rows._base
    if type(base) is not nn.Parameter:
        return rows[0]
    learns_alike = bool(rows.grad_fn) == (base.requires_grad and torch.is_grad_enabled())
    is_whole = (base.shape, base.stride()) == (rows.shape[1:], rows.stride()[1:])
    return base if learns_alike and is_whole else rows[0]


class Symbol:
    """A stand-in for a batch. Its methods mean what a tensor's do."""

    device = torch.device("cpu")
    is_cpu = True

    def __init__(
        self,
        recorder: _Recorder,
        number: int,
        row_shape: tuple[int, ...],
        dtype: torch.dtype = torch.float32,
        is_shared: bool = False,
    ) -> None:
        self._recorder = recorder
        self._number = number
        self.row_shape = row_shape
        # A change in place to memory that other tensors share would change them too.
        self.dtype = dtype
        self._is_shared = is_shared

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        name = function.__name__
        keywords = keywords or {}
        if name in ("cat", "concat"):
            return _joined(*arguments, **keywords)
        if name == "to" and isinstance(arguments[0], Tensor):
            return arguments[0].to(arguments[1].dtype, *arguments[2:], **keywords)
        if isinstance(arguments[0], Symbol):
            return getattr(arguments[0], name)(*arguments[1:], **keywords)
        return arguments[1]._reflected(name, arguments[0], *arguments[2:], **keywords)

    def floats(self) -> int:
        """Its node, which must be float32."""
        require(self.dtype == torch.float32)
        return self._number

    def require_lasting(self) -> None:
        """Refuse a trace that has so far read tensors other than its arguments and parameters."""
        require(self._recorder.is_lasting)

    @property
    def shape(self) -> torch.Size:
        return torch.Size((len(self), *self.row_shape))

    @property
    def ndim(self) -> int:
        return 1 + len(self.row_shape)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def __len__(self) -> int:
        return self._recorder.rows

    def _refuse(self, *_: Any) -> Any:
        raise Untraceable

    __bool__ = __eq__ = __iter__ = __array__ = _refuse
    __hash__ = object.__hash__

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def to(self, like: "torch.dtype | Symbol") -> "Symbol":
        dtype = like.dtype if isinstance(like, Symbol) else like
        require(dtype == torch.float32)
        if self.dtype == dtype:
            return self
        return self._recorder.node("float", self.row_shape, self._number)

    float = partialmethod(to, torch.float32)

    def long(self) -> "Symbol":
        require(self._is_whole)
        return self._view(Symbol(self._recorder, self._number, self.row_shape, torch.int64))

    @property
    def _is_whole(self) -> bool:
        return not (self.dtype.is_floating_point or self.dtype.is_complex)

    def detach(self) -> "Symbol":
        with torch.no_grad():
            return self._view(self._recorder.node("float", self.row_shape, self.floats()))

    def _view(self, view: "Symbol") -> "Symbol":
        self._is_shared = view._is_shared = True
        return view

    def reshape(self, *shape: Any) -> "Symbol":
        return self._reshaped("reshape", *shape)

    def _reshaped(self, method: str, *arguments: Any, **keywords: Any) -> "Symbol":
        like = torch.empty((), device="cpu").expand(self.shape)
        rows, *shape = getattr(like, method)(*arguments, **keywords).shape
        require(rows == len(self))
        return self._view(Symbol(self._recorder, self._number, tuple(shape), self.dtype))

    view = reshape
    flatten = partialmethod(_reshaped, "flatten")
    squeeze = partialmethod(_reshaped, "squeeze")
    unsqueeze = partialmethod(_reshaped, "unsqueeze")

    def __getitem__(self, index: Any) -> "Symbol":
        if not self.row_shape and index[0] is ... and index[1:] == (None,):
            return self._view(Symbol(self._recorder, self._number, (1,), self.dtype))
        rows, columns = index
        (width,) = self.row_shape
        require(rows is ... or (isinstance(rows, slice) and rows == slice(None)))
        picked = range(width)[columns]
        first, shape = (picked, ()) if isinstance(picked, int) else (picked.start, (len(picked),))
        require(isinstance(picked, int) or picked.step == 1)
        require(self.dtype != torch.float64)
        part = self._recorder.node(COLUMNS, shape, self.to(torch.float32).floats(), detail=first)
        part.dtype = self.dtype
        return self._view(part)

    def chunk(self, chunks: int, dim: int = 0) -> list["Symbol"]:
        (width,) = self.row_shape
        require(dim in (1, -1))
        each = -(-width // chunks)
        return [self[:, first : first + each] for first in range(0, width, each)]

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> "Symbol":
        recorder = self._recorder
        outputs, inputs = weight.shape
        require(_is_plain(weight) and weight.dtype == torch.float32)
        require(self.row_shape == (inputs,) and 0 < outputs * inputs <= _MOST_WEIGHTS)
        sources = [self.floats(), recorder.leaf(WEIGHT, weight)]
        if bias is not None:
            require(isinstance(bias, Tensor))
            sources.append(recorder.operand(bias, (outputs,)))
        return recorder.node(LINEAR, (outputs,), *sources)

    def matmul(self, other: Tensor) -> "Symbol":
        return self.linear(other[None])[:, 0] if other.ndim == 1 else self.linear(other.t())

    def leaky_relu(self, negative_slope: Any = 0.01, inplace: bool = False) -> "Symbol":
        rest = self._apply("relu")._apply("mul", 1 - negative_slope)
        result = self._apply("mul", negative_slope)._apply("add", rest)
        return self._become(result) if inplace else result

    def elu(self, alpha: Any = 1.0, inplace: bool = False) -> "Symbol":
        require(alpha == 1)
        return self._apply("elu", inplace=inplace)

    def square(self) -> "Symbol":
        return self._apply("mul", self)

    def pow(self, exponent: Any) -> "Symbol":
        require(isinstance(exponent, int | float) and exponent == 2)
        return self.square()

    def clamp(self, min: Any = None, max: Any = None) -> "Symbol":
        bounds = -math.inf if min is None else min, math.inf if max is None else max
        require(all(isinstance(bound, int | float) for bound in bounds) and bounds[0] <= bounds[1])
        return self._apply("clamp", *bounds)

    def min(self, other: "Symbol") -> "Symbol":
        require(isinstance(other, Symbol))  # a number would name an axis
        return self._apply("minimum", other)

    def max(self, other: "Symbol") -> "Symbol":
        require(isinstance(other, Symbol))
        return self._apply("maximum", other)

    def __ne__(self, other: Any) -> "Symbol":  # type: ignore[override]
        with torch.no_grad():
            differs = self._apply("ne", other)
        differs.dtype = torch.bool
        return differs

    def sum(self, dim: int) -> "Symbol":
        return self._reduced(SUM, dim)

    def _reduced(self, kind: str, dim: int) -> "Symbol":
        (width,) = self.row_shape
        require(dim == -1 and width <= _WIDEST_SUM)
        return self._recorder.node(kind, (), self.floats())

    def _spread(self, column: "Symbol") -> "Symbol":
        """The column, repeated to this one's width."""
        return self._recorder.node(SPREAD, self.row_shape, column.to(torch.float32).floats())

    def mean(self) -> "Mean":
        # A node of its own, which has no gradient if those are off now.
        return Mean(self.sum(-1) / self.row_shape[0] if self.row_shape else self._apply("mul", 1))

    def log_softmax(self, dim: int) -> "Symbol":
        with torch.no_grad():
            largest = self._spread(self._reduced(LARGEST, dim))
        shifted = self._apply("sub", largest)
        return shifted._apply("sub", self._spread(shifted._apply("exp").sum(dim)._apply("log")))

    def gather(self, dim: int, index: "Symbol") -> "Symbol":
        require(index.row_shape == (1,) and index.dtype == torch.int64)
        columns = self._recorder.column_numbers(self.row_shape[0])
        picked = self._apply("where_equal", self._spread(index), columns).sum(dim)
        return Symbol(self._recorder, picked._number, (1,))

    def binary_cross_entropy_with_logits(self, target: Any, **options: Any) -> Any:
        return self._apply("binary_cross_entropy_with_logits", target)._as_loss(**options)

    def huber_loss(self, target: Any, delta: Any = 1.0, **options: Any) -> Any:
        require(delta == 1)
        return self._apply("huber_loss", target)._as_loss(**options)

    def mse_loss(self, target: Any, **options: Any) -> Any:
        return self._apply("sub", target).square()._as_loss(**options)

    def _as_loss(self, reduction: str = "mean", **others: Any) -> Any:
        require(reduction in ("none", "mean") and all(value is None for value in others.values()))
        return self.mean() if reduction == "mean" else self

    def _apply(self, name: str, *others: Any, inplace: bool = False) -> "Symbol":
        recorder = self._recorder
        shape = self.row_shape
        require(len(others) + 1 == len(OPERATIONS[name].backward))
        sources = [recorder.operand(operand, shape) for operand in (self, *others)]
        result = recorder.node(name, shape, *sources)
        return self._become(result) if inplace else result

    def _reflected(self, name: str, other: Any) -> "Symbol":
        require(name in ("add", "sub", "mul", "div"))
        sources = [self._recorder.operand(operand, self.row_shape) for operand in (other, self)]
        return self._recorder.node(name, self.row_shape, *sources)

    def _become(self, result: "Symbol") -> "Symbol":
        nodes = self._recorder.nodes
        loses_grad = nodes[self._number].needs_grad and not nodes[result._number].needs_grad
        require(not (self._is_shared or loses_grad))
        self._number = result._number
        return self

    def __truediv__(self, other: Any) -> "Symbol":
        return (self.to(torch.float32) if self._is_whole else self)._apply("div", other)

    def __sub__(self, other: Any) -> "Symbol":
        if self.dtype != torch.int64:
            return self._apply("sub", other)
        require(other.dtype == torch.int64 and other.abs().max() <= _LARGEST_WHOLE)
        difference = self.to(torch.float32)._apply("sub", other.float())
        difference.dtype = torch.int64
        return difference

    __matmul__ = matmul
    __pow__ = pow
    clip = clamp


class Mean:
    """A stand-in for a mean over the batch. It takes what can be done to each row instead."""

    def __init__(self, of_rows: Any) -> None:
        self.of_rows = of_rows

    def __add__(self, other: Any) -> "Mean":
        return Mean(self.of_rows + (other.of_rows if type(other) is Mean else _number(other)))

    def __sub__(self, other: Any) -> "Mean":
        return Mean(self.of_rows - (other.of_rows if type(other) is Mean else _number(other)))

    def __rsub__(self, other: Any) -> "Mean":
        return Mean(_number(other) - self.of_rows)

    def __mul__(self, other: Any) -> "Mean":
        return Mean(self.of_rows * _number(other))

    def __truediv__(self, other: Any) -> "Mean":
        return Mean(self.of_rows / _number(other))

    def __neg__(self) -> "Mean":
        return Mean(-self.of_rows)

    def detach(self) -> "Mean":
        return Mean(self.of_rows.detach())

    __radd__ = __add__
    __rmul__ = __mul__
    __bool__ = __eq__ = __ne__ = Symbol._refuse


def _number(value: Any) -> Any:
    require(isinstance(value, int | float))
    return value


def _joined(parts: Sequence[Any], dim: int = 0) -> Symbol:
    require(dim in (1, -1) and all(part.ndim == 2 for part in parts))
    recorder = next(part for part in parts if isinstance(part, Symbol))._recorder
    require(all(part.shape[0] == recorder.rows for part in parts))
    sources = [recorder.operand(part, (part.shape[1],)) for part in parts if part.shape[1]]
    return recorder.node(JOIN, (sum(part.shape[1] for part in parts),), *sources)


def _add_operations() -> None:
    def method(name: str, **fixed: bool) -> Callable[..., Symbol]:
        return lambda self, *others, **options: self._apply(name, *others, **fixed, **options)

    for name in ("neg", "add", "sub", "mul", "div", "relu", "tanh", "sigmoid", "silu"):
        setattr(Symbol, name, method(name))
        setattr(Symbol, f"{name}_", method(name, inplace=True))
    for name in ("exp", "log", "sqrt", "abs", "minimum", "maximum"):
        setattr(Symbol, name, method(name))
    for name, operator in {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv"}.items():
        setattr(Symbol, f"__r{operator}__", partialmethod(Symbol._reflected, name))
        setattr(Symbol, f"__i{operator}__", method(name, inplace=True))
    for name in ("neg", "add", "mul", "abs"):
        setattr(Symbol, f"__{name}__", method(name))


_add_operations()
