"""An auxiliary loss and a learner: uedlab train --plugin examples/own_loss_and_learner.py
--method self_aware --algo kl_ppo"""

import torch
from torch.nn import functional

import uedlab


class LastAction(uedlab.AuxiliaryLoss):
    """The student's features must tell which action it took one step before."""

    def __init__(self, network: uedlab.ActorCritic) -> None:
        super().__init__("last_action", coef=0.1)
        self.head = torch.nn.Linear(network.rnn.output_size, network.policy_size)

    def loss(self, batch: uedlab.Batch, outputs: uedlab.Outputs) -> torch.Tensor | None:
        if not (goes_on := ~batch.starts[1:]).any():
            return None
        guesses = self.head(outputs.features[1:][goes_on])
        return functional.cross_entropy(guesses, batch.actions[:-1][goes_on])


class SelfAware(uedlab.DomainRandomization):
    def __init__(self, arena: uedlab.Arena) -> None:
        super().__init__(arena)
        self.student.add_loss(LastAction(self.student.network))


class PenaltySettings(uedlab.LearnerSettings):
    """PPO with a penalty"""

    kl_coef: float = uedlab.setting(1.0, "The weight of the KL penalty.", ge=0)


class PenalisedPPO(uedlab.PPO):
    def losses(self, batch, log_probs, values):
        losses, log_ratio = (
            super().losses(batch, log_probs, values),
            log_probs - batch.old_log_probs,
        )
        penalty = (log_ratio.exp() - 1 - log_ratio).mean()
        return losses | {"pg_loss": losses["pg_loss"] + self.settings.kl_coef * penalty}


uedlab.register_method("self_aware", SelfAware, "DR with a loss on the last action")
uedlab.register_learner("kl_ppo", PenalisedPPO, settings=PenaltySettings)
