"""Gated attention (Chaplot et al., 2018) on BabyAI's grid of codes."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from uedlab.arguments import NetworkSettings
from uedlab.envs.domains.babyai.manifest import shortened
from uedlab.models.core import Core, orthogonal_linear
from uedlab.models.inputs import text_of, words_of
from uedlab.models.network import ActorCritic, Inputs
from uedlab.native import backend, derived, is_recording
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

PADDING = 0
UNKNOWN = 1
_GRAMMAR = """go to pick up put next open the a red green blue purple yellow grey ball box key door
    object in front of you behind on your left right and then after , first"""
_MOST_WORDS = 48
_MOST_KNOWN = 126
# Where each of a cell's three codes starts in one table: its kind, its colour and its state.
_CODE_OFFSETS = np.array([0, 11, 17])
_NUM_CODES = 20
_CHANNELS = 64
_KEPT_CHANNELS = 8
_FEATURES = 128
_WORD_SIZE = 32
_INSTRUCTION_SIZE = 256
_STEP_SIZE = 32


@lru_cache(2**14)
def _word_ids(text: bytes, vocabulary: tuple[str, ...]) -> np.ndarray:
    instruction = text_of(np.frombuffer(text, np.uint8))
    words = words_of(instruction)
    if len(words) > _MOST_WORDS:
        words = words_of(shortened(instruction))
    if len(words) > _MOST_WORDS:
        raise UserError(f"an instruction has at most {_MOST_WORDS} words, unlike {instruction!r}.")
    ids = [2 + vocabulary.index(word) if word in vocabulary else UNKNOWN for word in words]
    return np.array((ids or [UNKNOWN]) + [PADDING] * (_MOST_WORDS - max(len(ids), 1)), np.int32)


class GatedAttention(ActorCritic):
    """The instruction gives one gate to each channel of each cell's features. The core's output
    and an embedding of the episode's step feed both heads."""

    step_counters = ("step",)

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        self.vocabulary = tuple(_GRAMMAR.split())
        shape = settings.of(NetworkSettings)
        self.words = nn.Embedding(2 + _MOST_KNOWN, _WORD_SIZE, PADDING)
        self.reader = nn.GRU(_WORD_SIZE, _INSTRUCTION_SIZE, batch_first=True)
        self.gates = orthogonal_linear(_INSTRUCTION_SIZE, _CHANNELS, gain=4)
        self.cells = nn.Linear(_NUM_CODES, _CHANNELS)
        nn.init.normal_(self.cells.weight)
        self.matches = orthogonal_linear(_CHANNELS, _KEPT_CHANNELS)
        self.scene = orthogonal_linear(7 * 7 * _KEPT_CHANNELS, _FEATURES)
        self.rnn = Core(shape.core, _FEATURES, shape.recurrent_hidden_size)
        last_step = observation_space["step"]
        assert isinstance(last_step, spaces.Box)
        self.steps = nn.Embedding(int(last_step.high) + 1, _STEP_SIZE)
        nn.init.normal_(self.steps.weight, std=0.01)
        self.actor = self.distribution.head(self.rnn.output_size + _STEP_SIZE)
        self.critic = orthogonal_linear(self.rnn.output_size + _STEP_SIZE, 1, gain=0.1)

    def get_extra_state(self) -> Any:
        return list(self.vocabulary)

    def set_extra_state(self, state: Any) -> None:
        self.vocabulary = tuple(state)

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        codes = observations["image"].reshape(-1, 7 * 7, 3) + _CODE_OFFSETS
        planes = np.zeros((*codes.shape[:2], _NUM_CODES), np.uint8)
        np.put_along_axis(planes, codes, 1, axis=2)
        words = [_word_ids(row.tobytes(), self.vocabulary) for row in observations["mission"]]
        return {"planes": planes, "words": np.array(words), "step": observations["step"]}

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        raise NotImplementedError("it splits the instruction into words in Python")

    def encode(self, inputs: Inputs) -> Tensor:
        cells = self.cells(inputs["planes"].float()).relu_() * self._gates(inputs["words"])[:, None]
        return self.scene(self.matches(cells).relu_().flatten(1)).relu_()

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        joined = torch.cat([memory, self.steps(inputs["step"])], dim=1)
        return self.actor(joined), self.critic(joined)

    def _gates(self, words: Tensor) -> Tensor:
        """Each distinct instruction is read once; while acting, once a rollout."""
        if is_recording():  # a trace would keep the example's instructions and their lengths
            last = (words != PADDING).sum(dim=1).clamp(min=1) - 1
            outputs, _ = self.reader(self.words(words))
            return self.gates(outputs[torch.arange(words.shape[0]), last]).sigmoid()
        on_cpu = words.cpu()
        if torch.is_grad_enabled():
            distinct = backend().distinct_rows([on_cpu]) or [torch.arange(len(words))] * 2
            firsts, kinds = (index.to(words.device) for index in distinct)
            return self.read(words[firsts])[kinds]
        known = derived(self._no_gates_yet)
        keys = [row.tobytes() for row in on_cpu.numpy()]
        new = {key: row for row, key in enumerate(keys) if key not in known}
        if new:
            known.update(zip(new, self.read(words[list(new.values())]), strict=True))
        return torch.stack([known[key] for key in keys])

    def _no_gates_yet(self) -> dict[bytes, Tensor]:
        return {}

    def read(self, words: Tensor) -> Tensor:
        """The gates. Padding is never read."""
        lengths = (words != PADDING).sum(dim=1).clamp(min=1).cpu()
        packed = pack_padded_sequence(
            self.words(words), lengths, batch_first=True, enforce_sorted=False
        )
        return self.gates(self.reader(packed)[1][0]).sigmoid()
