"""PPO's loss over a choice of actions, and its gradient, in one pass of native code.

In torch they are some eighty small operations, which take a tenth of a small student's time.
"""

from functools import cache, partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from uedlab.algos.batch import Batch
from uedlab.arguments import LearnerSettings
from uedlab.models.distributions import LEAST_LOG_PROB
from uedlab.models.kernels.matrices import FLOAT_SIZE, Kernel, Matrix, floats
from uedlab.models.kernels.vectors import Floats, clamp, exp, fma, log, maximum
from uedlab.util.team import Program, team

# The code grows with their number.
MOST_ACTIONS = 32
_TERMS = ("pg_loss", "value_loss", "approx_kl", "clip_fraction", "dist_entropy")


def fused_objective(
    batch: Batch, logits: Tensor, values: Tensor, settings: LearnerSettings
) -> tuple[Tensor, dict[str, Tensor]]:
    """What `Learner._objective` gives for `PPO` and a `Categorical`."""
    loss, terms = _Objective.apply(logits, values, batch, settings)
    return loss, dict(zip(_TERMS, terms.unbind(), strict=True))


class _Objective(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, values: Tensor, batch: Batch, settings: LearnerSettings
    ) -> tuple[Tensor, Tensor]:
        steps, actions = values.numel(), logits.shape[-1]
        known = (
            batch.actions,
            batch.old_log_probs,
            batch.advantages,
            batch.old_values,
            batch.targets,
        )
        if any(one.shape != logits.shape[:-1] for one in (values, *known)):
            raise RuntimeError("a minibatch's parts differ in shape.")
        weights = settings.policy_loss_coef, settings.value_loss_coef, settings.entropy_coef
        numbers = torch.tensor([settings.clip_param, *weights], dtype=torch.float32, device="cpu")
        given = [one.float().contiguous() for one in (logits, values, *known)]
        results = floats(actions + 2 + len(_TERMS), steps)
        program = _kernel(steps, actions, settings.clip_value_loss)
        team().run(program, 1, [one.data_ptr() for one in (results, numbers, *given)], 0)
        ctx.grads, ctx.shape = results[: actions + 1], values.shape
        means = results[actions + 1 :].mean(1)
        ctx.mark_non_differentiable(terms := means[1:])
        return means[0], terms

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        grads = ctx.grads * (grad.item() / ctx.shape.numel())
        return grads[:-1].t().view(*ctx.shape, -1), grads[-1].view(ctx.shape), None, None


@cache
def _kernel(steps: int, actions: int, clips_values: bool) -> Program:
    """A vector holds neighbouring steps. Each result is a row, with a column for each step."""
    kernel = Kernel()
    results, numbers, logits = (kernel.number() for _ in range(3))
    kernel.each(
        1,
        Matrix(results, 0, steps * (count := actions + 2 + len(_TERMS))).split(count),
        partial(_of_one_step, clips_values),
        *(Matrix(numbers, 0, steps, 0, offset=FLOAT_SIZE * index) for index in range(4)),
        *(kernel.row(steps) for _ in range(6)),
        *(Matrix(logits, 0, steps, FLOAT_SIZE * actions, FLOAT_SIZE * j) for j in range(actions)),
    )
    return kernel.program()


def _of_one_step(clips_values: bool, *given: Floats) -> tuple[Floats, ...]:
    """The gradients of the logits and the value, then the loss and the `_TERMS`."""
    clip, policy_coef, value_coef, entropy_coef = given[:4]
    value, action, old_log_prob, advantage, old_value, target, *logits = given[4:]
    largest = reduce(maximum, logits)
    shifted = [maximum(one - largest, LEAST_LOG_PROB) for one in logits]
    odds = [exp(one) for one in shifted]
    total = reduce(Floats.__add__, odds)
    share, log_total = 1 / total, log(total)
    pairs = [(odd * share, one - log_total) for odd, one in zip(odds, shifted, strict=True)]
    entropy = -reduce(Floats.__add__, (chance * logged for chance, logged in pairs))
    log_prob = pairs[0][1]
    for index, (_, logged) in enumerate(pairs):
        log_prob = action.where("==", index, logged, log_prob)

    ratio = exp(log_ratio := log_prob - old_log_prob)
    clipped_ratio = clamp(ratio, 1 - clip, clip + 1)
    plain, clipped = ratio * advantage, clipped_ratio * advantage
    gain, pull = clipped.where("<", plain, clipped, plain), clipped.where("<", plain, 0, plain)
    logit_grads = [
        policy_coef * pull * (chance - action.where("==", index, 1, 0))
        + entropy_coef * chance * (logged + entropy)
        for index, (chance, logged) in enumerate(pairs)
    ]
    value_loss, slope = _value_loss(value, old_value, target, clip if clips_values else None)
    loss = value_coef * value_loss - policy_coef * gain - entropy_coef * entropy
    terms = (
        -gain,
        value_loss,
        ratio - 1 - log_ratio,
        ratio.where("==", clipped_ratio, 0, 1),
        entropy,
    )
    return *logit_grads, value_coef * slope, loss, *terms


def _value_loss(
    value: Floats, old_value: Floats, target: Floats, clip: Floats | None
) -> tuple[Floats, Floats]:
    """The loss and its slope: Huber's, or with a `clip` the worse of two squared errors."""
    error = value - target
    if clip is None:
        slope = clamp(error, -1, 1)
        return slope * fma(slope, -0.5, error), slope
    change = value - old_value
    limited = clamp(change, -clip, clip)
    other = limited.where("==", change, error, old_value + limited - target)
    own, others = error * error, other * other
    return others.where(">", own, others, own) * 0.5, others.where(">", own, 0, error)
