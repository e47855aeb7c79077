"""A dataset as examples for one network, a memory-sized window at a time."""

from collections.abc import Iterator

import numpy as np
import torch

from uedlab.demos.feedback import feedback_file, labels_of
from uedlab.demos.fingerprints import digest
from uedlab.demos.formats import open_dataset
from uedlab.demos.imitation.examples import Examples, actions_tensor
from uedlab.demos.labelled import check_labels
from uedlab.demos.settings import ImitationSettings
from uedlab.models.network import Network
from uedlab.util.errors import UserError
from uedlab.util.files import expand

_WINDOW_BYTES = 256 * 2**20
_WEIGHTS = {
    "no": np.ones_like,
    "filter": lambda labels: labels >= 0,
    "positive": lambda labels: labels > 0,
    "weight": lambda labels: np.maximum(1 + labels, 0),
}


class CloningDataset:
    def __init__(self, options: ImitationSettings, network: Network) -> None:
        self._source, self._network = open_dataset(options.dataset, options.split), network
        every = range(len(self._source))
        if len(every) < (cut := options.num_train or max(len(every), 1)):
            raise UserError(f"{self._source.name} has {len(every)} episodes, and {cut} are needed.")
        self.train, self.held_out = every[:cut], every[cut:]
        self._weigh, self._labels = _WEIGHTS[options.use_feedback], {}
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
        episodes = [digest(one.observations, one.actions) for one in self._source]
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

    def _examples(self, index: int) -> Examples:
        network = self._network
        episode = self._source[index].fitted_to(network.observation_space, network.action_space)
        steps = len(episode)
        prepared = network.prepare(
            {name: rows[:steps] for name, rows in episode.observations.items()}
        )
        return Examples(
            {name: torch.tensor(rows) for name, rows in prepared.items()},
            actions_tensor(episode.actions),
            torch.tensor(self._weights(index, steps), dtype=torch.float32),
            torch.arange(steps) == 0,
        )
