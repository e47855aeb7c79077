"""A network's output in its environment's own terms, in torch, for an exported file."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from uedlab.envs.conversion import Conversion
from uedlab.models.distributions import Categorical, Gaussian, MultiCategorical
from uedlab.models.network import Network


def in_own_units(network: Network, policy: Tensor) -> Tensor:
    """(N, P) parameters. A Gaussian's means become the likeliest action, inside its bounds."""
    distribution = network.distribution
    if not isinstance(distribution, Gaussian):
        return policy
    means = _inside(network.action_space, distribution.mode_tensor(policy))
    log_scale = torch.tensor(np.log(distribution.scale).ravel(), dtype=policy.dtype)
    return torch.cat([means, policy[:, policy.shape[1] // 2 :] + log_scale], dim=1)


def action_outputs(network: Network, conversion: Conversion) -> dict[str, spaces.Space]:
    """The file's outputs for actions, by name. It needs none where its policy shows them."""
    if len(parts := conversion.action_parts) > 1:
        return {f"action_{place}": part for place, part in enumerate(parts)}
    is_choice = isinstance(network.distribution, Categorical | MultiCategorical)
    counts_from_0 = not np.any(getattr(parts[0], "start", True))
    is_shown = (is_choice and counts_from_0) or isinstance(network.distribution, Gaussian)
    return {} if is_shown else {"action": parts[0]}


def likeliest_actions(network: Network, conversion: Conversion, policy: Tensor) -> list[Tensor]:
    """For each of `action_outputs`, (N, ...) what `Policy.act` gives with `deterministic`."""
    if not action_outputs(network, conversion):
        return []
    joined, actions = network.distribution.mode_tensor(policy), []
    by_scores = isinstance(network.action_space, spaces.Box)
    part: Any
    for part in conversion.action_parts:
        size = spaces.flatdim(part) if by_scores else math.prod(part.shape)
        own, joined = joined[:, :size], joined[:, size:]
        if isinstance(part, spaces.Box):
            own = _inside(part, own.float())
        elif by_scores:
            counts = np.ravel(part.n if isinstance(part, spaces.Discrete) else part.nvec).tolist()
            picks = [scores.argmax(dim=1) for scores in own.split(counts, dim=1)]
            own = torch.stack(picks, dim=1) + torch.tensor(np.ravel(part.start))
        actions.append((own if part.dtype.kind == "f" else own.long()).reshape(-1, *part.shape))
    return actions


def _inside(box: Any, actions: Tensor) -> Tensor:
    low, high = (torch.tensor(end.ravel(), dtype=actions.dtype) for end in (box.low, box.high))
    clipped = torch.minimum(torch.maximum(actions, low), high)
    return clipped if box.dtype.kind == "f" else clipped.round()
