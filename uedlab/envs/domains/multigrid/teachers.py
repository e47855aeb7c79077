"""Maze teachers: the papers', and a much smaller one."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from uedlab.arguments import NetworkSettings
from uedlab.envs.domains.multigrid.cells import MAZE
from uedlab.envs.domains.multigrid.networks import IMAGE_SCALE, PaperNetwork, scaled
from uedlab.envs.grid.design import NOISE_SIZE
from uedlab.envs.grid.networks import GridTeacher, one_hot, side_of, step_count
from uedlab.models.core import xavier_conv
from uedlab.models.network import Inputs
from uedlab.native import backend, derived, has_hooks
from uedlab.util.sections import Settings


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
    """The teacher's input projection, from only the cells that changed.

    A design step changes one cell, and so 9 of the 169 places of the convolution. The projection is
    linear, so it is the step before's plus that of the difference: a twentieth of the arithmetic.

    `weight` has a column for each channel at each place, then those of the `extras`.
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
        weight_grad = weight.new_empty(weight.shape[::-1]).t()
        change_grads = torch.empty_like(changes)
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
    distinct, firsts, counts = (
        array.tolist() for array in np.unique(places, True, return_counts=True)
    )
    for place, first, count in zip(distinct, firsts, counts, strict=True):
        yield place, slice(first, first + count)


class ConvTeacher(PaperNetwork):
    """The papers' teacher: 128 filters on the grid, a step embedding and the noise vector."""

    def __init__(
        self,
        observation_space: spaces.Dict,
        action_space: spaces.Space,
        settings: Settings,
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        self.image_conv = nn.Sequential(xavier_conv(3, 128), nn.ReLU(inplace=True))
        self.scalar_embed = nn.Linear(step_count(observation_space), 10)
        features = 128 * (side_of(observation_space, "image") - 2) ** 2
        features += 10 + NOISE_SIZE
        self._add_core_and_heads(settings.of(NetworkSettings).core, features, settings)
        self._lay_out_for(self.device)

    def _lay_out_for(self, device: torch.device) -> None:
        """The CPU's projection reads the input weight by column, and cuDNN needs it by row."""
        if self.state_size:
            weight = next(self.rnn.parameters())
            by_column = device.type == "cpu"
            weight.data = (
                weight.data.t().contiguous().t() if by_column else weight.data.contiguous()
            )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every move comes through here. Torch's LSTM flattens its weights as part of one."""
        self._lay_out_for(fn(self.scalar_embed.bias.new_empty(0)).device)
        return super()._apply(fn, recurse)

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        step = one_hot(observations["time_step"], self.scalar_embed.in_features)
        return {**observations, "time_step": step}

    def encode(self, inputs: Inputs) -> Tensor:
        grid = self.image_conv(scaled(inputs["image"]).contiguous()).flatten(1)
        return torch.cat([grid, self._extras(inputs)], dim=1)

    def step(self, inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        core = None if torch.is_grad_enabled() else self._shortcut(state)
        if not core:
            return super().step(inputs, state)
        images = inputs["image"].numpy()[None]
        known = derived(self._no_step_yet)
        of_grid, of_extras = self._projected(images, self._extras(inputs), known.get(len(state)))
        known[len(state)] = images[0].copy(), of_grid[0]
        memory, state = core.step(of_grid[0] + of_extras, state)
        policy, value = self.heads(memory, inputs)
        return policy, value[:, 0], state

    def unroll(self, inputs: Inputs, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        core = self._shortcut(state)
        if not core:
            return super().unroll(inputs, state, starts)
        of_grid, of_extras = self._projected(inputs["image"].numpy(), self._extras(inputs), None)
        memory = core.unroll(of_grid + of_extras.view_as(of_grid), state, starts)
        policy, value = self.heads(memory, inputs)
        return policy, value[..., 0]

    def _shortcut(self, state: Tensor) -> Any:
        """It goes around `encode` and the layers' own calls, which a subclass may change."""
        is_stock = type(self) is ConvTeacher and not has_hooks(self)
        return backend().projected_core(self.rnn, state) if is_stock else None

    def _extras(self, inputs: Inputs) -> Tensor:
        return torch.cat([self.scalar_embed(inputs["time_step"]), inputs["random_z"]], dim=-1)

    def _no_step_yet(self) -> dict[int, tuple[np.ndarray, Tensor]]:
        """By lane count: the last images and their projection."""
        return {}

    def _projected(
        self, images: np.ndarray, extras: Tensor, last: tuple[np.ndarray, Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        """The core's projection of images (T, N, ...) and of the extras. With no `last` step to
        start from, an added row 0 holds the first image's whole projection."""
        steps, lanes, *shape = images.shape
        first = images[0, :1]
        flat = images.reshape(-1, *shape)
        start = last[0] if last else first.repeat(lanes, axis=0)
        now = np.concatenate([first, flat])
        before = np.concatenate([first, start, flat[:-lanes]])
        places, rows, versions = changed_patches(now, before, whole_first=not last)
        weight, bias = self.image_conv.parameters()
        new, old = functional.linear(
            torch.from_numpy(versions) / IMAGE_SCALE, weight.flatten(1), bias
        ).relu()
        indices = torch.from_numpy(rows.copy())
        sums, of_extras = ProjectChanges.apply(
            self.rnn.rnn.weight_ih_l0,
            new - old * (indices > 0)[:, None],
            extras.flatten(0, -2),
            places,
            indices,
            len(now),
        )
        return sums[1:].view(steps, lanes, -1).cumsum(0) + (last[1] if last else sums[0]), of_extras


class PlanesTeacher(GridTeacher):
    world = MAZE
