"""The operations that native code can take over, each in plain torch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ROUNDS = 5
TINY = 1e-12
# The usual size of an entry of Adam's step, so that Muon takes the same learning rate.
ENTRY_SIZE = 0.2
_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_OWN_HOOKS = attrgetter(*(f"_{kind}" for kind in _HOOKS))
_GLOBAL_HOOKS = attrgetter(*(f"_global_{kind}" for kind in _HOOKS))
# `Network.step` on NumPy's arrays. What it gives belongs to the caller.
ArrayStep = Callable[
    [Mapping[str, np.ndarray], np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]
]


class Steps(NamedTuple):
    """T steps of N lanes, as `Network.unroll` takes them. `columns` are also (T, N, ...)."""

    inputs: Mapping[str, Tensor]
    state: Tensor
    starts: Tensor
    columns: Mapping[str, Tensor]


class Rule(NamedTuple):
    """Adam, or else RMSprop with `beta2` as its smoothing."""

    is_adam: bool
    beta1: float
    beta2: float
    eps: float
    weight_decay: float


# From the columns, the policy's parameters, the values and the features, it gives a loss, and by
# name more numbers to report. Each is a mean over the steps.
Objective = Callable[[Any, Any, Any, Any], tuple[Any, dict[str, Any]]]


class Backend:
    """`--fuse none`. The native backend gives the same results up to rounding, or calls these.

    A `network` is an `ActorCritic`, and a `core` its `Core`.

    Attributes:
        is_whole: Whether every network is all native code, whose threads then replace torch's.
        has_native_gradients: Whether it works out weights' gradients itself.
    """

    is_whole = False
    has_native_gradients = False

    def refreshed(self) -> "Backend":
        """The backend for the next cycle. A callback may have changed a network since the last."""
        return self

    def for_tests(self) -> "Backend":
        """The backend under which a test gives what `eval` would."""
        return self

    def left_in_torch(self, network: Any) -> list[str]:
        """Those of `encode` and `heads` that it was asked to compile, but cannot."""
        return []

    def step(self, network: Any, inputs: Any, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`Network.step`."""
        return network.step_by_parts(inputs, state)

    def array_step(self, network: Any) -> ArrayStep | None:
        """`Network.step` with no tensors, until `frozen_weights` ends. None if it needs them."""
        return None

    def step_distinct(self, network: Any, observations: Any, state: Tensor) -> Any:
        """`Network.step` on observations, with equal rows worked out once.

        None unless a row's result is sure not to depend on its batch, as it may in torch.
        """
        return None

    def draw_choices(self, logits: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """For (N, choices) logits, where each of (N,) uniform numbers falls among the chances."""
        # With choices on the first axis, NumPy works along the batch, not along a few logits.
        logits = np.ascontiguousarray(logits.T)
        with np.errstate(invalid="ignore"):  # a NaN is reported where the loss is
            sums = np.exp(logits - logits.max(axis=0)).astype(float)
        for below, row in pairwise(sums):
            row += below
        return (sums[:-1] <= uniforms * sums[-1]).sum(axis=0)

    def standardized(
        self, rows: np.ndarray, mean: np.ndarray, factor: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """`(rows - mean) * factor` in the factor's type, and the size of the largest result."""
        scores = np.multiply(rows - mean, factor, dtype=factor.dtype)
        return scores, np.fmax.reduce(np.abs(scores), axis=None, initial=0)

    def step_core(self, core: Any, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """`Core.step`."""
        return core.step_in_torch(inputs, state)

    def unroll_core(
        self, core: Any, encode: Callable[[Any], Tensor] | None, inputs: Any, *where: Any
    ) -> Tensor:
        """`Core.unroll` on (rows, D) inputs, or on what `encode` makes of them.

        `where` are its state, starts and rows.
        """
        return core.unroll_in_torch(encode(inputs) if encode else inputs, *where)

    def projected_core(self, core: Any, state: Tensor) -> Any:
        """An object whose `step` and `unroll` take the inputs times the core's first weight.

        None where there is no such form, and the caller must give the core its inputs.
        """
        return None

    def by_rows(self, part: Callable[..., Any], *arguments: Any) -> Any:
        """A module's bound method, on batches whose rows it keeps apart."""
        return part(*arguments)

    def distinct_rows(self, tensors: Iterable[Tensor]) -> tuple[Tensor, Tensor] | None:
        """The first row of each kind, and each row's kind; None to treat every row as distinct."""
        return None

    def log_softmax(self, logits: Tensor) -> Tensor:
        """Over the last axis."""
        # With choices on the first axis, torch vectorises over the batch, not over a few logits.
        return logits.movedim(-1, 0).contiguous().log_softmax(0).movedim(0, -1)

    def is_formula(self, owner: Any, method: str, fields: Iterable[str]) -> bool:
        """Whether a method is known to do nothing but arithmetic on its arguments' `fields`."""
        return False

    def fused_gradient(
        self,
        network: Any,
        losses: Sequence[Any],
        objective: Objective,
        steps: Steps,
        rows: int,
        constants: Sequence[object] | None,
    ) -> Any:
        """A `gradient.Gradient`, or None where autograd must work it out.

        `losses` are the modules whose `loss` the objective calls. `constants` are all else that it
        reads, if that is known. While none of these changes, it may give the last gradient again.
        """
        return None

    def fused_descent(self, weights: Any, states: Any, by_muon: Any, rule: Rule) -> Any:
        """A `descent.Descent`, for weights that have their gradients from `fused_gradient`."""
        raise NotImplementedError

    def muon_steps(self, matrices: Sequence[Tensor], momenta: Sequence[Tensor], lr: float) -> None:
        """Muon (Jordan et al., 2024): step each matrix and its momentum in place.

        Torch's version works in bfloat16, which most CPUs only emulate.
        """
        for matrix, momentum in zip(matrices, momenta, strict=True):
            assert matrix.grad is not None
            ahead = matrix.grad.lerp(momentum.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)
            matrix.sub_(orthogonalized(ahead).mul_(lr * ENTRY_SIZE * max(matrix.shape) ** 0.5))


def orthogonalized(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all but the smallest singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.t()).t()
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + TINY)
    for _ in range(ROUNDS):
        gram = matrix @ matrix.t()
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def step_by_formula(
    is_lstm: bool, inputs: Tensor, state: Tensor, weights: Sequence[Any]
) -> tuple[Tensor, Tensor]:
    """One step's output and new state, in plain operations.

    `weights` are in torch's order. If the first is None, inputs are already multiplied by it.
    """
    w_ih, w_hh, b_ih, b_hh = weights
    size = w_hh.shape[1]
    given = inputs + b_ih if w_ih is None else functional.linear(inputs, w_ih, b_ih)
    recurrent = functional.linear(state[:, :size], w_hh, b_hh)
    if is_lstm:
        write, forget, candidate, out = (given + recurrent).chunk(4, dim=1)
        cell = forget.sigmoid() * state[:, size:] + write.sigmoid() * candidate.tanh()
        hidden = out.sigmoid() * cell.tanh()
        return hidden, torch.cat([hidden, cell], dim=1)
    reset, update = (given[:, : 2 * size] + recurrent[:, : 2 * size]).sigmoid().chunk(2, dim=1)
    candidate = (given[:, 2 * size :] + reset * recurrent[:, 2 * size :]).tanh()
    hidden = candidate + update * (state - candidate)
    return hidden, hidden


def is_ours(function: Any) -> bool:
    """Whether a function or method was written in this package.

    It goes by the globals, since a decorator's wrapper takes the `__module__` of what it wraps.
    """
    return getattr(function, "__globals__", {}).get("__name__", "").startswith("uedlab.")


def has_hooks(network: nn.Module) -> bool:
    """Hooks are there to see real tensors, at every call."""
    if torch.compiler.is_dynamo_compiling():  # it traces hooks itself, but not this search
        return False
    return any(_GLOBAL_HOOKS(nn.modules.module)) or _has_own_hooks(network, set())


def _has_own_hooks(module: Any, seen: set[int]) -> bool:
    """Asked at every minibatch, for which torch's `modules` is slow."""
    seen.add(id(module))
    if any(_OWN_HOOKS(module)):
        return True
    children = module._modules.values()
    return any(_has_own_hooks(c, seen) for c in children if c is not None and id(c) not in seen)
