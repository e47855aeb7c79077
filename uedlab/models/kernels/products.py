"""Float32 matrix products on the CPU, by the faster of torch's two back ends.

`torch.mm` calls MKL, which leaves half of an AVX-512 unit idle on AMD processors. oneDNN ships
in the same wheel and uses all of it, but costs more per call. The choice depends on shapes and
the kind of CPU alone, never on timing, so results repeat exactly.
"""

import torch
from torch import Tensor
from torch.nn import functional

_ONEDNN_MIN_MULTIPLIES = 3_000_000
_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def uses_onednn(rows: int, weight: Tensor) -> bool:
    large = rows * weight.numel() >= _ONEDNN_MIN_MULTIPLIES
    return large and _HAS_ONEDNN and bool(torch.backends.mkldnn.enabled)


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


def _padded(rows: Tensor) -> Tensor:
    """With rows of zeros up to a round number.

    oneDNN compiles and keeps half a megabyte of code for each shape, and the number of distinct
    observations differs in every minibatch.
    """
    missing = -len(rows) % (128 if len(rows) > 128 else 32)
    return functional.pad(rows, (0, 0, 0, missing)) if missing else rows


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs @ weight.T + bias` for two-dimensional inputs. Not differentiable."""
    if uses_onednn(len(inputs), weight):
        return _onednn_linear(_padded(inputs), weight, bias)[: len(inputs)]
    return functional.linear(inputs, weight, bias)


def weight_gradient(output_grads: Tensor, inputs: Tensor) -> Tensor:
    """`output_grads.T @ inputs`."""
    if uses_onednn(inputs.shape[1], output_grads):
        return _onednn_linear(_padded(inputs).t(), _padded(output_grads).t(), None).t()
    return output_grads.t() @ inputs
