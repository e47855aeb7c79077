"""Running a network's own code on stand-ins for tensors, to learn its graph.

A stand-in takes only what keeps the rows of a batch apart and has a native form. Anything else
raises, and the caller then runs the code in plain torch.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partialmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uedlab.native.graph import (
    BYTES,
    COLUMNS,
    FLOATS,
    JOIN,
    LINEAR,
    OPERATIONS,
    ROW,
    WEIGHT,
    Graph,
    Node,
)
from uedlab.native.matrices import as_matrix

# Beyond these, a layer no longer stays in a core's cache, and BLAS is as fast.
_WIDEST, _MOST_WEIGHTS = 4096, 1_000_000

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
    each = ([one] if isinstance(one, Tensor) else one.values() for one in arguments)
    return [tensor for tensors in each for tensor in tensors]


def trace(function: Callable[..., Any], *arguments: Argument) -> Trace:
    """`function` takes batches, or mappings of them, and returns one batch or a tuple."""
    recorder = _Recorder(tensors_in(arguments)[0].shape[0])
    symbols = [
        recorder.argument(one)
        if isinstance(one, Tensor)
        else {name: recorder.argument(tensor) for name, tensor in one.items()}
        for one in arguments
    ]
    count, results = len(recorder.leaves), function(*symbols)
    results = results if isinstance(results, tuple) else (results,)
    graph = Graph(tuple(recorder.nodes), tuple([one.floats() for one in results]))
    held = [one for one in recorder.leaves[count:] if id(one) not in recorder.numbers]
    is_lasting = all(type(one) is nn.Parameter for one in held)
    return Trace(graph, recorder.leaves, count, [one.row_shape for one in results], is_lasting)


def _require(condition: object) -> None:
    if not condition:
        raise Untraceable


def _is_plain(tensor: Any) -> bool:
    return type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu


class _Recorder:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.nodes: list[Node] = []
        self.leaves: list[Tensor] = []
        # The ids of the leaves that stand for plain numbers.
        self.numbers: set[int] = set()

    def argument(self, tensor: Tensor) -> "Symbol":
        _require(_is_plain(tensor) and tensor.shape[0] == self.rows)
        matrix = as_matrix(tensor)
        number = self.leaf(FLOATS if matrix.dtype == torch.float32 else BYTES, matrix)
        return Symbol(self, number, tuple(tensor.shape[1:]), tensor.dtype, is_shared=True)

    def leaf(self, kind: str, tensor: Tensor) -> int:
        self.leaves.append(tensor)
        width, depth = tensor.shape if kind == WEIGHT else (tensor.shape[-1], 0)
        needs_grad = tensor.requires_grad and torch.is_grad_enabled()
        self.nodes.append(Node(kind, width, needs_grad, (), depth))
        return len(self.nodes) - 1

    def node(self, kind: str, shape: tuple[int, ...], *sources: int, detail: int = 0) -> "Symbol":
        nodes, width = self.nodes, math.prod(shape)
        _require(0 < width <= _WIDEST)
        needs_grad = torch.is_grad_enabled() and any([nodes[one].needs_grad for one in sources])  # noqa: C419
        nodes.append(Node(kind, width, needs_grad, sources, detail))
        return Symbol(self, len(nodes) - 1, shape)

    def operand(self, value: Any, shape: tuple[int, ...]) -> int:
        """A symbol of this shape, or a number or tensor that is the same for every row."""
        if isinstance(value, Symbol):
            _require(value.row_shape == shape)
            return value.floats()
        if isinstance(value, int | float):
            value = torch.full((math.prod(shape),), value, dtype=torch.float32, device="cpu")
            self.numbers.add(id(value))
            return self.leaf(ROW, value)
        _require(_is_plain(value) and value.dtype == torch.float32)
        if value.ndim > len(shape):
            _require(value.shape[0] == 1 or (value.shape[0], value.stride(0)) == (self.rows, 0))
            value = _expanded_from(value) if value.stride(0) == 0 else value[0]
        if value.shape != shape or len(shape) != 1:
            value = value.expand(shape).reshape(-1)
        return self.leaf(ROW, value.contiguous())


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

    device, is_cpu = torch.device("cpu"), True

    def __init__(
        self,
        recorder: _Recorder,
        number: int,
        row_shape: tuple[int, ...],
        dtype: torch.dtype = torch.float32,
        is_shared: bool = False,
    ) -> None:
        self._recorder, self._number, self.row_shape = recorder, number, row_shape
        # A change in place to memory that other tensors share would change them too.
        self.dtype, self._is_shared = dtype, is_shared

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        name, keywords = function.__name__, keywords or {}
        if name in ("cat", "concat"):
            return _joined(*arguments, **keywords)
        if isinstance(arguments[0], Symbol):
            return getattr(arguments[0], name)(*arguments[1:], **keywords)
        return arguments[1]._reflected(name, arguments[0], *arguments[2:], **keywords)

    def floats(self) -> int:
        """Its node, which must be float32."""
        _require(self.dtype == torch.float32)
        return self._number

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

    __bool__ = __eq__ = __ne__ = __iter__ = __array__ = _refuse
    __hash__ = object.__hash__

    def to(self, dtype: torch.dtype) -> "Symbol":
        _require(dtype == torch.float32)
        if self.dtype == dtype:
            return self
        return self._recorder.node("float", self.row_shape, self._number)

    float = partialmethod(to, torch.float32)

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
        _require(rows == len(self))
        return self._view(Symbol(self._recorder, self._number, tuple(shape), self.dtype))

    view = reshape
    flatten = partialmethod(_reshaped, "flatten")
    squeeze = partialmethod(_reshaped, "squeeze")
    unsqueeze = partialmethod(_reshaped, "unsqueeze")

    def __getitem__(self, index: Any) -> "Symbol":
        (rows, columns), (width,) = index, self.row_shape
        _require(rows is ... or (isinstance(rows, slice) and rows == slice(None)))
        picked = range(width)[columns]
        first, shape = (picked, ()) if isinstance(picked, int) else (picked.start, (len(picked),))
        _require(isinstance(picked, int) or picked.step == 1)
        return self._view(self._recorder.node(COLUMNS, shape, self.floats(), detail=first))

    def chunk(self, chunks: int, dim: int = 0) -> list["Symbol"]:
        (width,) = self.row_shape
        _require(dim in (1, -1))
        each = -(-width // chunks)
        return [self[:, first : first + each] for first in range(0, width, each)]

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> "Symbol":
        recorder, (outputs, inputs) = self._recorder, weight.shape
        _require(_is_plain(weight) and weight.dtype == torch.float32)
        _require(self.row_shape == (inputs,) and 0 < outputs * inputs <= _MOST_WEIGHTS)
        sources = [self.floats(), recorder.leaf(WEIGHT, weight)]
        if bias is not None:
            _require(isinstance(bias, Tensor))
            sources.append(recorder.operand(bias, (outputs,)))
        return recorder.node(LINEAR, (outputs,), *sources)

    def matmul(self, other: Tensor) -> "Symbol":
        return self.linear(other[None])[:, 0] if other.ndim == 1 else self.linear(other.t())

    def leaky_relu(self, negative_slope: Any = 0.01, inplace: bool = False) -> "Symbol":
        rest = self._apply("relu")._apply("mul", 1 - negative_slope)
        result = self._apply("mul", negative_slope)._apply("add", rest)
        return self._become(result) if inplace else result

    def elu(self, alpha: Any = 1.0, inplace: bool = False) -> "Symbol":
        _require(alpha == 1)
        return self._apply("elu", inplace=inplace)

    def binary_cross_entropy_with_logits(self, target: Any, **options: Any) -> "Symbol":
        given = {name: value for name, value in options.items() if value is not None}
        _require(given == {"reduction": "none"})
        return self._apply("binary_cross_entropy_with_logits", target)

    def _apply(self, name: str, *others: Any, inplace: bool = False) -> "Symbol":
        recorder, shape = self._recorder, self.row_shape
        _require(len(others) + 1 == len(OPERATIONS[name].backward))
        sources = [recorder.operand(one, shape) for one in (self, *others)]
        result = recorder.node(name, shape, *sources)
        return self._become(result) if inplace else result

    def _reflected(self, name: str, other: Any) -> "Symbol":
        _require(name in ("add", "sub", "mul", "div"))
        sources = [self._recorder.operand(one, self.row_shape) for one in (other, self)]
        return self._recorder.node(name, self.row_shape, *sources)

    def _become(self, result: "Symbol") -> "Symbol":
        nodes = self._recorder.nodes
        loses_grad = nodes[self._number].needs_grad and not nodes[result._number].needs_grad
        _require(not (self._is_shared or loses_grad))
        self._number = result._number
        return self

    def __truediv__(self, other: Any) -> "Symbol":
        is_whole = not (self.dtype.is_floating_point or self.dtype.is_complex)
        return (self.to(torch.float32) if is_whole else self)._apply("div", other)

    __matmul__ = matmul


def _joined(parts: Sequence[Any], dim: int = 0) -> Symbol:
    _require(dim in (1, -1) and all(part.ndim == 2 for part in parts))
    recorder = next(part for part in parts if isinstance(part, Symbol))._recorder
    _require(all(part.shape[0] == recorder.rows for part in parts))
    sources = [recorder.operand(part, (part.shape[1],)) for part in parts if part.shape[1]]
    return recorder.node(JOIN, (sum(part.shape[1] for part in parts),), *sources)


def _add_operations() -> None:
    def method(name: str, **fixed: bool) -> Callable[..., Symbol]:
        return lambda self, *others, **options: self._apply(name, *others, **fixed, **options)

    for name in ("neg", "add", "sub", "mul", "div", "relu", "tanh", "sigmoid", "silu"):
        setattr(Symbol, name, method(name))
        setattr(Symbol, f"{name}_", method(name, inplace=True))
    for name, operator in {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv"}.items():
        setattr(Symbol, f"__r{operator}__", partialmethod(Symbol._reflected, name))
        setattr(Symbol, f"__i{operator}__", method(name, inplace=True))
    for name in ("neg", "add", "sub", "mul"):
        setattr(Symbol, f"__{name}__", method(name))


_add_operations()
