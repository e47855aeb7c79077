"""The teacher's input projection, from only the cells that changed.

A design step changes one cell, and so 9 of the 169 places of the convolution. The projection is
linear, so it is the step before's plus that of the difference: a twentieth of the arithmetic.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.autograd.function import once_differentiable


def _patches(grids: np.ndarray) -> np.ndarray:
    return sliding_window_view(grids, (3, 3), axis=(1, 2))


def changed_patches(
    now: np.ndarray, before: np.ndarray, whole_first: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each 3 x 3 patch that differs between two batches of images, in the order of places: its
    place, its row, and its two versions (2, patches, 27). `whole_first` adds all of row 0's."""
    cells = now != before
    differs = cells[..., 0] | cells[..., 1] | cells[..., 2]
    differs = differs[:, :-2] | differs[:, 1:-1] | differs[:, 2:]
    differs = differs[:, :, :-2] | differs[:, :, 1:-1] | differs[:, :, 2:]
    differs[0] |= whole_first
    across, down, rows = np.nonzero(differs.transpose(1, 2, 0))
    versions = np.stack([_patches(grids)[rows, across, down] for grids in (now, before)])
    return across * differs.shape[2] + down, rows, versions.reshape(2, len(rows), 27)


class ProjectChanges(torch.autograd.Function):
    """`weight` has a column for each channel at each place, then those of the `extras`.

    Gives each of `count` rows' sum of projected `changes`, and the projected extras.
    """

    @staticmethod
    def forward(
        ctx: Any,
        weight: Tensor,
        changes: Tensor,
        extras: Tensor,
        places: np.ndarray,
        rows: Tensor,
        count: int,
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(weight, changes, extras, rows)
        ctx.places = places
        by_place, of_extras = _blocks(weight, changes, extras)
        sums = weight.new_zeros(count, len(weight))
        for place, own in _runs(places):
            sums.index_add_(0, rows[own], changes[own] @ by_place[place])
        return sums, extras @ of_extras

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, sum_grads: Tensor, extra_grads: Tensor) -> tuple[Tensor | None, ...]:
        weight, changes, extras, rows = ctx.saved_tensors
        weight_grad, change_grads = (
            weight.new_empty(weight.shape[::-1]).t(),
            torch.empty_like(changes),
        )
        by_place, of_extras = _blocks(weight, changes, extras)
        grads_by_place, grad_of_extras = _blocks(weight_grad, changes, extras)
        grads_by_place[np.setdiff1d(np.arange(len(by_place)), ctx.places)] = 0
        for place, own in _runs(ctx.places):
            incoming = sum_grads.index_select(0, rows[own])
            torch.mm(incoming, by_place[place].t(), out=change_grads[own])
            torch.mm(changes[own].t(), incoming, out=grads_by_place[place])
        torch.mm(extras.t(), extra_grads, out=grad_of_extras)
        return weight_grad, change_grads, extra_grads @ of_extras.t(), None, None, None


def _blocks(weight: Tensor, changes: Tensor, extras: Tensor) -> tuple[Tensor, Tensor]:
    """Views (places, channels, outputs) and (extras, outputs). Quick if stored column by column."""
    of_grid, of_extras = weight.t().tensor_split([weight.shape[1] - extras.shape[1]])
    return of_grid.unflatten(0, (changes.shape[1], -1)).transpose(0, 1), of_extras


def _runs(places: np.ndarray) -> Iterator[tuple[int, slice]]:
    distinct, firsts, counts = (one.tolist() for one in np.unique(places, True, return_counts=True))
    for place, first, count in zip(distinct, firsts, counts, strict=True):
        yield place, slice(first, first + count)
