"""Muon (Jordan et al., 2024): momentum, with every direction of a matrix's step equally long.

Torch's version works in bfloat16, which most CPUs only emulate.
"""

from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ, _ROUNDS = (3.4445, -4.7750, 2.0315), 5
# The usual size of an entry of Adam's step, so that both take the same learning rate.
_ENTRY_SIZE = 0.2


def orthogonalized(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all but the smallest singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.t()).t()
    (a, b, c), matrix = _NEWTON_SCHULZ, matrix / (matrix.norm() + 1e-12)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.t()
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def muon_step(matrix: Tensor, momentum: Tensor, lr: float) -> None:
    assert matrix.grad is not None
    ahead = matrix.grad.lerp(momentum.lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)
    matrix.sub_(orthogonalized(ahead).mul_(lr * _ENTRY_SIZE * max(matrix.shape) ** 0.5))
