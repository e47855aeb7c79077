"""Torch's Adam and RMSprop, through their functional forms, and Muon.

Torch's optimiser classes import its compiler, which takes longer than all other start-up. The
state here is laid out as theirs is.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from uedlab.arguments import LearnerSettings
from uedlab.native import Rule, backend

_BETA1, _BETA2 = 0.9, 0.999
# Narrower matrices are heads, which Muon leaves to Adam.
_NARROWEST_HIDDEN_LAYER = 16


def clipping_factor(norm: Any, limit: float) -> Any:
    """What brings a gradient of this norm within a limit, as in torch. A limit of 0 is none."""
    return limit / (norm + 1e-6) if 0 < limit < float(norm) + 1e-6 else 1


class Optimizer:
    """`--optimizer`, for these parameters. Those without a gradient are left alone."""

    def __init__(self, parameters: Iterable[Tensor], settings: LearnerSettings) -> None:
        self.parameters = list(parameters)
        self._settings = settings
        self._moments = ("exp_avg", "exp_avg_sq") if settings.uses_adam else ("square_avg",)
        self._fused = settings.uses_adam and self.parameters[0].device.type in ("cpu", "cuda")
        self._for_muon = set(map(id, filter(self._takes_muon, self.parameters)))
        self.state: dict[Tensor, dict[str, Tensor]] = {}

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def gradients(self) -> list[Tensor]:
        return [one.grad for one in self.parameters if one.grad is not None]

    def clip(self, limit: float) -> Tensor:
        """As torch's `clip_grad_norm_`, at a third of its cost. A `limit` of 0 is none."""
        gradients = self.gradients() or [torch.zeros(())]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        if isinstance(factor := clipping_factor(norm, limit), Tensor):
            torch._foreach_mul_(gradients, factor)
        return norm

    @torch.no_grad()
    def step(self, lr: float) -> None:
        learning = [one for one in self.parameters if one.grad is not None]
        decay = self._settings.weight_decay
        if decay and (weights := [one for one in learning if one.ndim > 1]):
            torch._foreach_mul_(weights, 1 - lr * decay)
        if matrices := [one for one in learning if id(one) in self._for_muon]:
            states = [self.state.get(one) or self._start(one) for one in matrices]
            torch._foreach_add_([state["step"] for state in states], 1)
            backend().muon_steps(matrices, [state["exp_avg"] for state in states], lr)
        learning = [one for one in learning if id(one) not in self._for_muon]
        states = [self.state.get(one) or self._start(one) for one in learning]
        moments = [[state[name] for state in states] for name in self._moments]
        tensors: list[Any] = [learning, [one.grad for one in learning], *moments]
        steps = [state["step"] for state in states]
        options: dict[str, Any] = {
            "lr": lr,
            "eps": self._settings.eps,
            "weight_decay": 0,
            "maximize": False,
        }
        if self._settings.uses_adam:
            options |= {"beta1": _BETA1, "beta2": _BETA2, "amsgrad": False, "fused": self._fused}
            tensors += [[], steps]
            adam(*tensors, **options)
        else:
            options |= {"alpha": self._settings.alpha, "momentum": 0, "centered": False}
            tensors += [[], [], steps]
            rmsprop(*tensors, **options)

    def fused(self) -> Any:
        """`clip` and `step` as native code, while each parameter's `grad` stays the same tensor."""
        settings = self._settings
        learning = [one for one in self.parameters if one.grad is not None]
        states = [self.state.get(one) or self._start(one) for one in learning]
        by_muon = [id(one) in self._for_muon for one in learning]
        beta2 = _BETA2 if settings.uses_adam else settings.alpha
        rule = Rule(settings.uses_adam, _BETA1, beta2, settings.eps, settings.weight_decay)
        return backend().fused_descent(learning, states, by_muon, rule)

    def _takes_muon(self, parameter: Tensor) -> bool:
        is_hidden = parameter.ndim == 2 and min(parameter.shape) >= _NARROWEST_HIDDEN_LAYER
        return is_hidden and self._settings.optimizer == "muon"

    def is_like(self, saved: dict[str, Any]) -> bool:
        """Whether a saved state, ours or torch's, is of the same kind of optimiser."""
        ours, theirs = (one["param_groups"][0] for one in (self.state_dict(), saved))
        return all((mark in ours) == (mark in theirs) for mark in ("betas", "muon"))

    def _start(self, parameter: Tensor) -> dict[str, Tensor]:
        step = torch.zeros(
            (), dtype=torch.float32, device=parameter.device if self._fused else "cpu"
        )
        self.state[parameter] = {"step": step} | {
            name: torch.zeros_like(parameter) for name in self._moments
        }
        return self.state[parameter]

    def state_dict(self) -> dict[str, Any]:
        settings, numbered = self._settings, dict(enumerate(self.parameters))
        own: dict[str, Any] = (
            {"betas": (_BETA1, _BETA2)} if settings.uses_adam else {"alpha": settings.alpha}
        )
        own |= {"muon": True} if settings.optimizer == "muon" else {}
        return {
            "state": {i: dict(self.state[one]) for i, one in numbered.items() if one in self.state},
            "param_groups": [
                {"lr": settings.lr, "eps": settings.eps, **own, "params": [*numbered]}
            ],
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Takes the moments only. Options, device and memory layout stay those of this run."""
        self.state = {}
        for index, theirs in saved["state"].items():
            for name, tensor in self._start(self.parameters[index]).items():
                tensor.copy_(torch.as_tensor(theirs[name]).reshape(tensor.shape))
