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

_BETA1 = 0.9
_BETA2 = 0.999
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
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    def clip(self, limit: float) -> Tensor:
        """As torch's `clip_grad_norm_`, at a third of its cost. A `limit` of 0 is none."""
        gradients = self.gradients() or [torch.zeros(())]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        factor = clipping_factor(norm, limit)
        if isinstance(factor, Tensor):
            torch._foreach_mul_(gradients, factor)
        return norm

    @torch.no_grad()
    def step(self, lr: float) -> None:
        """Decay the weights. Then Muon steps those that it takes, and Adam or RMSprop the rest."""
        learning = self._learning()
        decay = self._settings.weight_decay
        weights = [parameter for parameter in learning if parameter.ndim > 1]  # not biases
        if decay and weights:
            torch._foreach_mul_(weights, 1 - lr * decay)

        matrices = [parameter for parameter in learning if id(parameter) in self._for_muon]
        if matrices:
            states = self._states_of(matrices)
            torch._foreach_add_([state["step"] for state in states], 1)
            backend().muon_steps(matrices, [state["exp_avg"] for state in states], lr)

        others = [parameter for parameter in learning if id(parameter) not in self._for_muon]
        states = self._states_of(others)
        moments = [[state[name] for state in states] for name in self._moments]
        tensors: list[Any] = [others, [parameter.grad for parameter in others], *moments]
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
        learning = self._learning()
        states = self._states_of(learning)
        by_muon = [id(parameter) in self._for_muon for parameter in learning]
        beta2 = _BETA2 if settings.uses_adam else settings.alpha
        rule = Rule(settings.uses_adam, _BETA1, beta2, settings.eps, settings.weight_decay)
        return backend().fused_descent(learning, states, by_muon, rule)

    def _learning(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters if parameter.grad is not None]

    def _states_of(self, parameters: list[Tensor]) -> list[dict[str, Tensor]]:
        return [self.state.get(parameter) or self._start(parameter) for parameter in parameters]

    def _takes_muon(self, parameter: Tensor) -> bool:
        is_hidden = parameter.ndim == 2 and min(parameter.shape) >= _NARROWEST_HIDDEN_LAYER
        return is_hidden and self._settings.optimizer == "muon"

    def is_like(self, saved: dict[str, Any]) -> bool:
        """Whether a saved state, ours or torch's, is of the same kind of optimiser."""
        options = self.state_dict()["param_groups"][0]
        saved_options = saved["param_groups"][0]
        return all((mark in options) == (mark in saved_options) for mark in ("betas", "muon"))

    def _start(self, parameter: Tensor) -> dict[str, Tensor]:
        step = torch.zeros(
            (), dtype=torch.float32, device=parameter.device if self._fused else "cpu"
        )
        self.state[parameter] = {"step": step} | {
            name: torch.zeros_like(parameter) for name in self._moments
        }
        return self.state[parameter]

    def state_dict(self) -> dict[str, Any]:
        """In the layout of torch's own optimisers, which dcd's checkpoints have."""
        settings = self._settings
        options: dict[str, Any] = {"lr": settings.lr, "eps": settings.eps}
        options |= {"betas": (_BETA1, _BETA2)} if settings.uses_adam else {"alpha": settings.alpha}
        if settings.optimizer == "muon":
            options["muon"] = True
        options["params"] = list(range(len(self.parameters)))
        states = {
            index: dict(self.state[parameter])
            for index, parameter in enumerate(self.parameters)
            if parameter in self.state
        }
        return {"state": states, "param_groups": [options]}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Takes the moments only. Options, device and memory layout stay those of this run."""
        self.state = {}
        for index, state in saved["state"].items():
            for name, tensor in self._start(self.parameters[index]).items():
                tensor.copy_(torch.as_tensor(state[name]).reshape(tensor.shape))
