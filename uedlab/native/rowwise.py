"""Running a function of a batch's rows as native code, with or without gradients."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uedlab.native.graph import BYTES, FLOATS, LEAVES, ROW, WEIGHT, Graph
from uedlab.native.matrices import FLOAT_SIZE, as_matrix, floats, places
from uedlab.native.passes import Passes
from uedlab.native.sparse import rows_by_input, transposed
from uedlab.native.team import team
from uedlab.native.tiles import BLOCK_ROWS, gradient_shares, pack, share_of
from uedlab.native.tracing import Argument, Trace, tensors_in, trace

# About what an elementwise operation costs, in multiplies for each value.
_COST_OF_A_VALUE = 8


def try_trace(function: Callable[..., Any], *arguments: Argument) -> Trace | None:
    """None if the function has no native form. A true error shows when torch then runs it."""
    try:
        return trace(function, *arguments)
    except Exception:
        return None


def by_rows(function: Callable[..., Any], *arguments: Argument, known: Any = None) -> Any:
    """`function(*arguments)`, natively if it can be. It is traced afresh, so it may change.

    With a dict as `known`, a trace that reads only parameters is kept there for like batches.
    """
    tensors = tensors_in(arguments)
    kept = known.get(_kind_of(arguments, tensors)) if known else None
    if not kept or kept.learning != _learning(*tensors, *kept.others):
        traced = try_trace(function, *arguments)
        if traced is None:
            return function(*arguments)
        others = traced.leaves[traced.arguments :]
        kept = _Kept(
            compiled_graph(traced.graph), traced.shapes, others, _learning(*tensors, *others)
        )
        if known is not None and traced.is_lasting:
            known[_kind_of(arguments, tensors)] = kept
    if known and not kept.compiled.multiplies:  # torch is as quick
        return function(*arguments)
    outputs = _Rowwise.apply(kept.compiled, *map(as_matrix, tensors), *kept.others)
    return _shaped(outputs, kept.shapes)


class _Kept(NamedTuple):
    compiled: "_Compiled"
    shapes: list[tuple[int, ...]]
    # The leaves that are no arguments, and the result of `_learning` when it was traced.
    others: list[Tensor]
    learning: list[bool]


def _learning(*tensors: Tensor) -> list[bool]:
    return [torch.is_grad_enabled(), *[tensor.requires_grad for tensor in tensors]]


def _kind_of(arguments: Sequence[Argument], tensors: Sequence[Tensor]) -> tuple[Any, ...]:
    names = [tuple(argument) for argument in arguments if not isinstance(argument, Tensor)]
    rows = tensors[0].shape[0]
    kinds = [
        (tensor.shape[0] - rows, tensor.shape[1:], tensor.dtype, tensor.is_cpu)
        for tensor in tensors
    ]
    return *names, *kinds


class Replay:
    """A traced function, for other batches like its own, while no weight changes.

    It runs at every step of a rollout, so all that can be is worked out once for a size of batch.
    """

    def __init__(self, traced: Trace) -> None:
        self.traced = traced
        self._compiled = compiled_graph(traced.graph)
        self._shapes = traced.shapes
        # Held, so that their addresses stay good.
        self._leaves, self._packed = traced.leaves, self._compiled.packed(traced.leaves)
        self._sparse = self._compiled.sparse_rows(traced.leaves)
        self._last = [rows.data_ptr() for rows in self._sparse]
        self._rows = [traced.leaves[place].data_ptr() for place in self._compiled.rows]
        self._count = -1

    def _resize(self, count: int) -> None:
        self._count = count
        self._cost = count * self._compiled.cost
        share = share_of(count, BLOCK_ROWS, self._cost)
        self._chunks, self._first = -(-count // share), [count, share, 0, self._packed.data_ptr()]
        self._outputs = [
            (floats(count, *shape), FLOAT_SIZE * width)
            for shape, width in zip(self._shapes, self._compiled.widths, strict=True)
        ]

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        inputs = [as_matrix(tensor) for tensor in tensors]
        outputs = []
        count = inputs[0].shape[0]
        if count != self._count:
            self._resize(count)
        arguments = self._first + places(*inputs) + self._rows
        for like, step in self._outputs:
            outputs.append(output := torch.empty_like(like))
            arguments += output.data_ptr(), step
        team().run(self._compiled.forward, self._chunks, arguments + self._last, self._cost)
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    def bound(self, matrices: Sequence[Tensor]) -> tuple[Callable[[], None], list[Tensor]]:
        """A function that runs it on what these matrices then hold, and the outputs that it fills.

        The caller must keep this object, the matrices and the outputs alive.
        """
        self._resize(matrices[0].shape[0])
        outputs = [torch.empty_like(like) for like, _ in self._outputs]
        arguments = self._first + places(*matrices) + self._rows
        for output, (_, step) in zip(outputs, self._outputs, strict=True):
            arguments += output.data_ptr(), step
        job = self._compiled.forward, self._chunks, arguments + self._last, self._cost
        return partial(team().run, *job), outputs


def replay_of(
    known: dict[Any, Replay | None], function: Callable[..., Any], *arguments: Argument
) -> Replay | None:
    """The function's replay for such a batch, which is kept in `known`. None if it has none."""
    kind = _kind_of(arguments, tensors_in(arguments))
    if kind not in known:
        traced = try_trace(function, *arguments)
        known[kind] = Replay(traced) if traced else None
    return known[kind]


def replayed(
    known: dict[Any, Replay | None], function: Callable[..., Any], *arguments: Argument
) -> Any:
    """`function(*arguments)` without gradients, traced once for each kind of batch in `known`."""
    replay = replay_of(known, function, *arguments)
    return replay(tensors_in(arguments)) if replay else function(*arguments)


def _shaped(outputs: Sequence[Tensor], shapes: Sequence[tuple[int, ...]]) -> Any:
    results = [
        output if len(shape) == 1 else output.view(output.shape[0], *shape)
        for output, shape in zip(outputs, shapes, strict=True)
    ]
    return tuple(results) if len(results) > 1 else results[0]


class _Compiled(Passes):
    """The passes, with where each of their arguments stands among the leaves."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.leaf = {number: place for place, number in enumerate(graph.of_kind(*LEAVES))}
        self.inputs = len(graph.of_kind(FLOATS, BYTES))
        self.rows = [self.leaf[number] for number in graph.of_kind(ROW)]
        self.widths = [graph.nodes[number].width for number in graph.outputs]
        values = sum(node.width for node in graph.nodes if node.sources)
        self.cost = self.multiplies + _COST_OF_A_VALUE * values

    def packed(self, leaves: Sequence[Tensor]) -> Tensor:
        return pack(*[leaves[self.leaf[number]] for number in self.dense_weights], transposed=True)

    def sparse_rows(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        return [rows_by_input(leaves[self.leaf[weight]]) for weight in self.sparse_weights]

    def arguments(self, leaves: Sequence[Tensor], tape: Tensor, packed: Tensor) -> list[int]:
        rows = [leaves[place].data_ptr() for place in self.rows]
        return [tape.data_ptr(), packed.data_ptr(), *places(*leaves[: self.inputs]), *rows]

    def run(self, rows: int, arguments: list[int], sparse: list[Tensor]) -> list[Tensor]:
        outputs = [floats(rows, width) for width in self.widths]
        share = share_of(rows, BLOCK_ROWS, rows * self.cost)
        arguments = [rows, share, *arguments, *places(*outputs)]
        arguments += [weight.data_ptr() for weight in sparse]
        team().run(self.forward, -(-rows // share), arguments, rows * self.cost)
        return outputs


compiled_graph = lru_cache(256)(_Compiled)


class _Rowwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, compiled: _Compiled, *leaves: Tensor) -> tuple[Tensor, ...]:
        rows = leaves[0].shape[0]
        graph = compiled.graph
        ctx.compiled = compiled
        ctx.tape = floats(rows, compiled.tape_width)
        ctx.save_for_backward(*leaves)
        packed = compiled.packed(leaves)
        arguments = compiled.arguments(leaves, ctx.tape, packed)
        outputs = compiled.run(rows, arguments, compiled.sparse_rows(leaves))
        pairs = zip(outputs, graph.outputs, strict=True)
        ctx.mark_non_differentiable(
            *[place for place, at in pairs if not graph.nodes[at].needs_grad]
        )
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        compiled = ctx.compiled
        leaves = ctx.saved_tensors
        if torch.is_grad_enabled():  # a gradient of the gradient is wanted
            return None, *_differentiable_grads(compiled.graph, leaves, output_grads)
        rows = leaves[0].shape[0]
        nodes = compiled.graph.nodes
        leaf = compiled.leaf
        share, chunks = gradient_shares(rows)
        packed = pack(*[leaves[leaf[number]] for number in compiled.backward_weights])
        incoming = [as_matrix(grad) for grad in output_grads]
        of_inputs = {
            number: floats(rows, nodes[number].width) for number in compiled.inputs_with_grads
        }
        parts = floats(chunks, sum(compiled.gradient_sizes))
        arguments = compiled.arguments(leaves, ctx.tape, packed)
        arguments += places(*incoming, *of_inputs.values(), parts)
        team().run(compiled.backward, chunks, [rows, share, *arguments], 2 * rows * compiled.cost)

        grads: list[Tensor | None] = [None] * len(leaves)
        totals = (parts.sum(0) if chunks > 1 else parts[0]).split_with_sizes(
            compiled.gradient_sizes
        )
        for number, grad in (
            *of_inputs.items(),
            *zip(compiled.parameters_with_grads, totals, strict=True),
        ):
            if number not in compiled.reached:
                continue
            if number in compiled.sparse_weights:
                by_input = grad.view(-1, nodes[number].width)
                grads[leaf[number]] = transposed(by_input, len(by_input))
            elif nodes[number].kind == WEIGHT:
                grads[leaf[number]] = grad.view(nodes[number].width, -1)
            else:
                grads[leaf[number]] = grad
        return None, *grads


def _differentiable_grads(
    graph: Graph, leaves: Sequence[Tensor], output_grads: Sequence[Tensor]
) -> list[Tensor | None]:
    # Views, since one tensor may be several leaves, or be made from another.
    leaves = [leaf.view_as(leaf) for leaf in leaves]
    pairs = zip(graph.in_torch(leaves, len(leaves[0])), output_grads, strict=True)
    outputs, incoming = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
    wanted = [leaf for leaf in leaves if leaf.requires_grad]
    grads = iter(
        torch.autograd.grad(outputs, wanted, incoming, create_graph=True, allow_unused=True)
    )
    return [next(grads) if leaf.requires_grad else None for leaf in leaves]
