"""The convolutions of Mnih et al. (2015)."""

from gymnasium import spaces
from torch import Tensor, nn

from uedlab.arguments import NetworkSettings
from uedlab.envs.nesting import BARE
from uedlab.models.core import Core, orthogonal_linear, xavier_conv
from uedlab.models.network import ActorCritic, Inputs
from uedlab.util.sections import Settings


class NatureCNN(ActorCritic):
    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        self.encoder = nn.Sequential()
        shape = settings.of(NetworkSettings)
        for sizes in ((4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
            self.encoder.extend([xavier_conv(*sizes, gain=2**0.5), nn.ReLU()])
        self.encoder.extend([nn.Flatten(), orthogonal_linear(64 * 7 * 7, 512), nn.ReLU()])
        self.rnn = Core(shape.core, 512, shape.recurrent_hidden_size)
        self.actor = self.distribution.head(self.rnn.output_size)
        self.critic = orthogonal_linear(self.rnn.output_size, 1, gain=1)

    def encode(self, inputs: Inputs) -> Tensor:
        return self.encoder(inputs[BARE] / 255)

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        return self.actor(memory), self.critic(memory)
