"""The native backends. Each operation leaves to plain torch whatever it cannot vouch for."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uedlab.native import derived, is_frozen, muon
from uedlab.native.array_step import NativeStep
from uedlab.native.descent import Descent
from uedlab.native.distinct import distinct_rows
from uedlab.native.gradient import Gradient
from uedlab.native.plain import (
    ArrayStep,
    Backend,
    Objective,
    Rule,
    Steps,
    has_hooks,
    is_ours,
    step_by_formula,
)
from uedlab.native.rowwise import Replay, by_rows, replayed
from uedlab.native.scan import FusedScan, Recurrence
from uedlab.native.tracing import Symbol
from uedlab.native.vetting import (
    PARTS,
    Verdict,
    compilable_parts,
    is_formula,
    is_our_core,
    layout_of,
    readings_of,
    traces_truly,
    vet,
)
from uedlab.util.jit import jit

# Beside larger minibatches, tracing costs little, and a gradient's memory is worth giving back.
_MOST_ROWS_KEPT = 4096


@jit
def _draw_choices(logits: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    choices = np.zeros(len(logits), np.int64)
    sums = np.empty(logits.shape[1])
    for row in range(len(logits)):
        largest = logits[row, 0]
        total = 0.0
        for action in range(1, len(sums)):
            largest = max(largest, logits[row, action])
        for action in range(len(sums)):
            total += np.exp(logits[row, action] - largest)
            sums[action] = total
        for action in range(len(sums) - 1):
            choices[row] += sums[action] <= uniforms[row] * total
    return choices


@jit
def _standardized(rows: np.ndarray, mean: np.ndarray, factor: np.ndarray) -> tuple[Any, float]:
    scores = np.empty(rows.shape, np.float32)
    largest = np.float32(0)
    for row in range(len(rows)):
        for column in range(len(mean)):
            score = np.float32(rows[row, column] - mean[column]) * factor[column]
            scores[row, column] = score
            if abs(score) > largest:
                largest = abs(score)
    return scores, float(largest)


class FusedCore(Backend):
    """`--fuse core`: the recurrent core is native code."""

    def for_tests(self) -> Backend:
        return FusedCore()

    def draw_choices(self, logits: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        if logits.dtype != np.float32:
            return super().draw_choices(logits, uniforms)
        return _draw_choices(np.ascontiguousarray(logits), uniforms)

    def step_core(self, core: Any, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(inputs, Symbol):
            return step_by_formula(core.is_lstm, inputs, state, core.weights())
        if _fits(inputs) and not torch.is_grad_enabled() and derived(core.is_stock):
            return derived(_recurrence, core, False).step(inputs, state)
        return super().step_core(core, inputs, state)

    def unroll_core(
        self, core: Any, encode: Callable[[Any], Tensor] | None, inputs: Any, *where: Any
    ) -> Tensor:
        state, starts, rows = where
        features = encode(inputs) if encode else inputs
        if not (_fits(features) and _can_unroll(core, state)):
            return core.unroll_in_torch(features, *where)
        return self._scan(core, features, state, starts, rows)

    def _scan(self, core: Any, inputs: Tensor, state: Tensor, starts: Tensor, rows: Any) -> Tensor:
        return FusedScan.apply(core.is_lstm, False, inputs, rows, state, starts, *core.weights())

    def projected_core(self, core: Any, state: Tensor) -> "_Projected | None":
        return _Projected(core, self.has_native_gradients) if _can_unroll(core, state) else None

    def distinct_rows(self, tensors: Iterable[Tensor]) -> tuple[Tensor, Tensor] | None:
        tensors = list(tensors)
        # Later batches of a recording repeat other rows.
        return distinct_rows(tensors) if tensors[0].is_cpu and not _is_traced() else None


class Compiled(FusedCore):
    """`--fuse network`: so are those parts of these networks that pass a trial, and updates."""

    has_native_gradients = True

    def __init__(self, networks: Iterable[Any]) -> None:
        self._passed = {network: compilable_parts(network) for network in networks}
        self._verdicts: dict[Any, Verdict] = {}
        self._traces: dict[Any, dict[Any, Any]] = {}
        # These outlast a cycle: the layout of each part that was found to be all ours, and whether
        # each objective's graph passed its trial.
        self._layouts: dict[Any, list[Any]] = {}
        self._trials: dict[Any, bool] = {}
        # So do each network's latest step and gradient, each beside all that its trace has read.
        self._step_replays: dict[Any, tuple[list[Any], dict[object, Replay | None]]] = {}
        self._gradients: dict[Any, tuple[list[Any], Gradient]] = {}
        self.is_whole = not any(map(self.left_in_torch, self._passed))

    def refreshed(self) -> Backend:
        fresh = copy.copy(self)
        fresh._verdicts = {}
        fresh._traces = {}
        return fresh

    def left_in_torch(self, network: Any) -> list[str]:
        return [name for name in PARTS if name not in self._passed[network]]

    def step(self, network: Any, inputs: Any, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        known = self._known_steps(network)
        if known is None:
            return super().step(network, inputs, state)
        return replayed(known, network.step_by_parts, inputs, state)

    def array_step(self, network: Any) -> ArrayStep | None:
        is_native = _has_usual_step(network) and network.device.type == "cpu"
        known = self._known_steps(network) if is_native else None
        return None if known is None else NativeStep(network.step_by_parts, known)

    def standardized(
        self, rows: np.ndarray, mean: np.ndarray, factor: np.ndarray
    ) -> tuple[np.ndarray, float]:
        are_vectors = rows.ndim == 2 and rows.shape[1:] == mean.shape
        if are_vectors and rows.dtype == mean.dtype and factor.dtype.char == "f":
            return _standardized(rows, mean, factor)
        return super().standardized(rows, mean, factor)

    def step_distinct(self, network: Any, observations: Any, state: Tensor) -> Any:
        known = self._known_steps(network) if _has_usual_step(network) else None
        if known is None or None in known.values():
            return None
        inputs = network.inputs(observations)
        firsts, kinds = distinct_rows(
            [tensor for tensor in (*inputs.values(), state) if tensor.numel()]
        )
        picked = {name: tensor.index_select(0, firsts) for name, tensor in inputs.items()}
        results = replayed(known, network.step_by_parts, picked, state.index_select(0, firsts))
        return (
            None
            if None in known.values()
            else [tensor.index_select(0, kinds) for tensor in results]
        )

    def _known_steps(self, network: Any) -> dict[object, Replay | None] | None:
        """The network's replays so far, or None where its steps must not be replayed."""
        if not is_frozen() or _is_traced():
            return None
        return derived(self._replays, network)

    def _replays(self, network: Any) -> dict[object, Replay | None] | None:
        """Only our own code is traced once, for as long as only its weights change."""
        parts = network.encode, network.heads
        is_ours = network.step.__module__.startswith("uedlab.") and network.rnn.is_stock()
        if not (is_ours and all(self._verdict(part) == "ours" for part in parts)):
            return None
        basis = readings_of(network)
        earlier_basis, earlier = self._step_replays.get(network, (None, {}))
        replays: dict[object, Replay | None] = {}
        for kind, replay in earlier.items():
            if basis == earlier_basis and replay and replay.traced.is_lasting:
                replays[kind] = Replay(replay.traced)  # it lays out the weights as they are now
        self._step_replays[network] = basis, replays
        return replays

    def unroll_core(
        self, core: Any, encode: Callable[[Any], Tensor] | None, inputs: Any, *where: Any
    ) -> Tensor:
        if not encode or (verdict := self._verdict(encode)) == "unknown":
            return super().unroll_core(core, encode, inputs, *where)
        projected = self.projected_core(core, where[0])
        if not projected:
            return core.unroll_in_torch(
                by_rows(encode, inputs, known=self._known(verdict, encode)), *where
            )
        weight = core.weights()[0]
        known = self._known(verdict, encode, core)
        return projected.unroll(
            by_rows(lambda x: functional.linear(encode(x), weight), inputs, known=known), *where
        )

    def _scan(self, core: Any, inputs: Tensor, state: Tensor, starts: Tensor, rows: Any) -> Tensor:
        projected = by_rows(lambda x: functional.linear(x, core.weights()[0]), inputs)
        return _Projected(core, True).unroll(projected, state, starts, rows)

    def by_rows(self, part: Callable[..., Any], *arguments: Any) -> Any:
        if isinstance(arguments[0], Symbol) or (verdict := self._verdict(part)) == "unknown":
            return part(*arguments)
        return by_rows(part, *arguments, known=self._known(verdict, part))

    def _known(self, verdict: Verdict, *key: Any) -> dict[Any, Any] | None:
        """Only our own code is traced once for a whole cycle."""
        return self._traces.setdefault(key, {}) if verdict == "ours" else None

    def log_softmax(self, logits: Tensor) -> Tensor:
        is_traced = isinstance(logits, Symbol)
        return logits.log_softmax(-1) if is_traced else super().log_softmax(logits)

    def is_formula(self, owner: Any, method: str, fields: Iterable[str]) -> bool:
        return is_formula(owner, method, fields)

    def fused_gradient(
        self,
        network: Any,
        losses: Sequence[Any],
        objective: Objective,
        steps: Steps,
        rows: int,
        constants: Sequence[object] | None,
    ) -> Gradient | None:
        parts = [network.encode, network.heads, *(term.loss for term in losses)]
        unrolling = network.unroll, network.unroll_core, network.unroll_heads
        verdicts = set(map(self._verdict, parts))
        if "unknown" in verdicts or not all(map(is_ours, unrolling)):
            return None
        if not is_our_core(network.rnn):
            return None

        basis = [constants, verdicts, rows, _kind_of(steps), network.distribution]
        basis += readings_of(network, *losses)
        earlier_basis, gradient = self._gradients.pop(network, (None, None))
        if gradient is None or basis != earlier_basis:
            try:
                gradient = Gradient(network, objective, steps, rows)
            except Exception:  # a true error shows when torch then runs the code
                return None
        if constants and verdicts == {"ours"} and gradient.is_lasting and rows <= _MOST_ROWS_KEPT:
            self._gradients[network] = basis, gradient

        if any(
            weight._backward_hooks or weight._post_accumulate_grad_hooks
            for weight in gradient.grads
        ):
            return None
        if gradient.graph not in self._trials:
            self._trials[gradient.graph] = traces_truly(network, losses, objective, steps.columns)
        return gradient if self._trials[gradient.graph] else None

    def fused_descent(self, weights: Any, states: Any, by_muon: Any, rule: Rule) -> Descent:
        return Descent(weights, states, by_muon, rule)

    def muon_steps(self, matrices: Sequence[Tensor], momenta: Sequence[Tensor], lr: float) -> None:
        native = []
        for matrix, momentum in zip(matrices, momenta, strict=True):
            if muon.fits(matrix, momentum):
                native.append((matrix, momentum))
            else:
                super().muon_steps([matrix], [momentum], lr)
        if native:
            muon.take_steps(native, lr)

    def _verdict(self, part: Any) -> Verdict:
        owner = getattr(part, "__self__", None)
        name = getattr(part, "__name__", "")
        if not isinstance(owner, torch.nn.Module) or _is_traced() or has_hooks(owner):
            return "unknown"
        if part not in self._verdicts:
            layout = layout_of(owner)
            is_unchanged = layout == self._layouts.get(part)
            verdict = "ours" if is_unchanged else vet(owner, name)
            if verdict == "ours":
                self._layouts[part] = layout
            # A loss of ours needs no trial. A network that was not given needs one.
            has_passed = name in self._passed.get(owner, ()) or (
                name not in PARTS and verdict == "ours"
            )
            self._verdicts[part] = verdict if has_passed else "unknown"
        return self._verdicts[part]


@dataclass
class _Projected:
    core: Any
    has_native_gradients: bool

    def step(self, projected: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Without gradients."""
        return derived(_recurrence, self.core, True).step(projected, state)

    def unroll(self, projected: Tensor, state: Tensor, starts: Tensor, rows: Any = None) -> Tensor:
        kinds = (self.core.is_lstm, self.has_native_gradients)
        weights = self.core.weights()[1:]
        return FusedScan.apply(
            *kinds, projected.flatten(0, -2), rows, state, starts, None, *weights
        )


def _kind_of(steps: Steps) -> list[Any]:
    named = [*steps.inputs.items(), *steps.columns.items(), ("state", steps.state)]
    return [(name, tensor.shape, tensor.dtype) for name, tensor in named]


def _has_usual_step(network: Any) -> bool:
    """Whether its `step` is an `ActorCritic`'s own."""
    return getattr(network.step, "__module__", None) == "uedlab.models.network"


def _recurrence(core: Any, is_projected: bool) -> Recurrence:
    first, *others = core.weights()
    return Recurrence(core.is_lstm, [None if is_projected else first, *others])


def _can_unroll(core: Any, state: Tensor) -> bool:
    """Native code gives the first state no gradient."""
    return core.state_size > 0 and _fits(state) and not state.requires_grad and core.is_stock()


def _fits(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and not _is_traced()


def _is_traced() -> bool:
    """Whether torch is recording this thread's operations, and so would miss native ones."""
    return (
        torch.compiler.is_dynamo_compiling()
        or torch.jit.is_tracing()
        # Torch's public flags for the other tracers are shared by all threads.
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
        or torch._C._are_functorch_transforms_active()
    )
