"""Labelled steps, from a dataset or an expert, and the supervised passes over them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uedlab.algos.agent import Agent
from uedlab.demos.feedback import check_labels, feedback_file, labels_of
from uedlab.demos.fingerprints import digest
from uedlab.demos.formats import open_dataset
from uedlab.demos.settings import ImitationSettings
from uedlab.envs.vector import Observations
from uedlab.models.network import Network, with_actions
from uedlab.util.errors import UserError
from uedlab.util.files import expand

_WINDOW_BYTES = 256 * 2**20
_WEIGHTS = {
    "no": np.ones_like,
    "filter": lambda labels: labels >= 0,
    "positive": lambda labels: labels > 0,
    "weight": lambda labels: np.maximum(1 + labels, 0),
}


@dataclass
class Examples:
    """Whole episodes, end to end. A step of weight 0 only feeds the hidden state."""

    inputs: dict[str, Tensor]
    actions: Tensor
    weights: Tensor
    starts: Tensor

    def __len__(self) -> int:
        return len(self.weights)

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        inputs = {
            name: torch.cat([part.inputs[name] for part in parts]) for name in parts[0].inputs
        }
        rest = zip(*((part.actions, part.weights, part.starts) for part in parts), strict=True)
        return cls(inputs, *map(torch.cat, rest))

    def at(self, steps: Any, device: torch.device | None = None) -> "Examples":
        inputs = {name: tensor[steps].to(device) for name, tensor in self.inputs.items()}
        return Examples(
            inputs,
            *(tensor[steps].to(device) for tensor in (self.actions, self.weights, self.starts)),
        )

    def minibatches(
        self, size: int, recurrent: bool, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Shuffled step numbers, (T, lanes), with -1 for padding."""
        if not recurrent:
            steps = rng.permutation(np.flatnonzero(self.weights.numpy()))
            yield from (steps[None, first : first + size] for first in range(0, len(steps), size))
            return
        firsts = np.flatnonzero(self.starts.numpy())
        lengths = np.diff(firsts, append=len(self))
        # Whole episodes are packed into lanes as long as the longest one.
        lanes = [np.full(longest := lengths.max(), -1)]
        used = 0
        for episode in rng.permutation(len(firsts)):
            if used + lengths[episode] > longest:
                lanes.append(np.full(longest, -1))
                used = 0
            lanes[-1][used : used + lengths[episode]] = firsts[episode] + np.arange(
                lengths[episode]
            )
            used += lengths[episode]
        width = max(size // longest, 1)
        yield from (np.stack(lanes[i : i + width], axis=1) for i in range(0, len(lanes), width))


def one_pass(
    agent: Agent, parts: Iterable[Examples], batch_size: int, learn: bool = True
) -> dict[str, float]:
    """Minimise the weighted negative log-likelihood of the actions. Returns means over steps."""
    network = agent.network
    learner = agent.learner
    sums: dict[str, float] = {}
    total = 0.0
    for part in parts:
        for steps in part.minibatches(batch_size, network.state_size > 0, agent.rng):
            batch = part.at(torch.as_tensor(steps), network.device)
            weights = batch.weights * torch.as_tensor(steps >= 0, device=network.device)
            mass = weights.sum().item()
            if not mass:
                continue
            with torch.set_grad_enabled(learn):
                state = network.initial_state(steps.shape[1])
                logits, _ = network.unroll(batch.inputs, state, batch.starts)
                log_probs, entropies = network.distribution.evaluate(logits, batch.actions)
                terms = {
                    "cloning_loss": -(weights * log_probs).sum() / mass,
                    "dist_entropy": (weights * entropies).sum() / mass,
                }
                loss = terms["cloning_loss"] - learner.settings.entropy_coef * terms["dist_entropy"]
            stats = (
                learner.descend(loss, terms) if learn else {k: v.item() for k, v in terms.items()}
            )
            sums = {name: sums.get(name, 0) + mass * value for name, value in stats.items()}
            total += mass
            agent.trained_steps += int(weights.count_nonzero()) * learn
    return {name: value / total for name, value in sums.items()}


def actions_tensor(actions: np.ndarray) -> Tensor:
    return torch.tensor(actions, dtype=torch.float32 if actions.dtype.kind == "f" else torch.int64)


class CloningDataset:
    def __init__(self, options: ImitationSettings, network: Network) -> None:
        self._source = open_dataset(options.dataset, options.split)
        self._network = network
        every = range(len(self._source))
        if len(every) < (cut := options.num_train or max(len(every), 1)):
            raise UserError(f"{self._source.name} has {len(every)} episodes, and {cut} are needed.")
        self.train = every[:cut]
        self.held_out = every[cut:]
        self._weigh = _WEIGHTS[options.use_feedback]
        self._labels = {}
        if options.use_feedback != "no":
            labels = expand(options.labels) if options.labels else feedback_file(self._source)
            check_labels(self._source, labels)
            self._labels = labels_of(self._source, labels)
        lengths = self._source.lengths
        if not any(self._weights(index, lengths[index]).any() for index in self.train):
            raise UserError(f"--use_feedback {options.use_feedback} leaves no step to learn from.")
        first = self._examples(0)
        step_bytes = sum(tensor.nbytes for tensor in first.inputs.values()) / len(first)
        self._window_steps = _WINDOW_BYTES / (step_bytes + 16)
        self._kept: dict[range, Examples] = {}
        episodes = [digest(episode.observations, episode.actions) for episode in self._source]
        self._fingerprints = {
            "episodes": digest(episodes),
            "labels": digest(sorted(self._labels.items())),
        }

    def state_dict(self) -> dict[str, str]:
        return dict(self._fingerprints)

    def load_state_dict(self, state: dict[str, str] | None) -> None:
        """There is nothing to restore, but a run must go on with the data that it began with."""
        for part, now in self._fingerprints.items():
            if state and state[part] != now:
                raise UserError(
                    f"the {part} of {self._source.name} have changed since the run began. To learn "
                    "from them, give another --xpid, with --xpid_finetune to keep the student."
                )

    def observations(self) -> Iterator[Observations]:
        """By name, (T, ...) what each training episode showed before its actions."""
        return (self._episode(index)[0] for index in self.train)

    def windows(self, indices: range, rng: np.random.Generator) -> Iterator[Examples]:
        """Episodes that fit one window are read once. More are shuffled and read at each pass."""
        lengths = self._source.lengths
        if indices and lengths[indices].sum() <= self._window_steps:
            if indices not in self._kept:
                self._kept[indices] = Examples.joined([*map(self._examples, indices)])
            yield self._kept[indices]
        elif indices:
            order = rng.permutation(indices)
            windows = lengths[order].cumsum() // self._window_steps
            for window in np.unique(windows):
                yield Examples.joined([*map(self._examples, order[windows == window].tolist())])

    def _weights(self, index: int, steps: int) -> np.ndarray:
        return self._weigh(self._labels.get(index, np.zeros(steps)))  # type: ignore[operator]

    def _episode(self, index: int) -> tuple[Observations, np.ndarray]:
        network = self._network
        episode = self._source[index].fitted_to(network.observation_space, network.action_space)
        observations = {name: rows[: len(episode)] for name, rows in episode.observations.items()}
        return observations, episode.actions

    def _examples(self, index: int) -> Examples:
        network = self._network
        observations, actions = self._episode(index)
        prepared = network.prepare(network.normalized(observations))
        inputs = {name: torch.tensor(rows) for name, rows in prepared.items()}
        targets = actions_tensor(actions)
        return Examples(
            with_actions(network, inputs, targets),
            targets,
            torch.tensor(self._weights(index, len(actions)), dtype=torch.float32),
            torch.arange(len(actions)) == 0,
        )
