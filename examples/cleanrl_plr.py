"""PPO in one file, in the manner of CleanRL: python examples/cleanrl_plr.py

The lines marked PLR add prioritised level replay, where a level is a reset seed. Without them
this is plain PPO.
"""

import gymnasium
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import uedlab  # PLR

ENV_ID, NUM_ENVS, NUM_STEPS = "CartPole-v1", 8, 128
GAMMA, GAE_LAMBDA, CLIP, ENTROPY_COEF = 0.99, 0.95, 0.2, 0.01
LEARNING_RATE, EPOCHS, MINIBATCHES = 1e-3, 4, 4


def mlp(inputs: int, outputs: int) -> nn.Module:
    hidden = nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


def main(iterations: int = 60, seed: int = 0) -> list[float]:
    """Train, and return each episode's return."""
    torch.manual_seed(seed)
    same_step = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    envs = gymnasium.make_vec(ENV_ID, NUM_ENVS, "sync", vector_kwargs=same_step)
    curriculum = uedlab.Curriculum(capacity=100, seed=seed)  # PLR
    envs = uedlab.CurriculumWrapper(envs, curriculum, feedback="scores")  # PLR

    size = envs.single_observation_space.shape[0]
    actor, critic = mlp(size, envs.single_action_space.n), mlp(size, 1)
    parameters = [*actor.parameters(), *critic.parameters()]
    optimizer = torch.optim.Adam(parameters, LEARNING_RATE, eps=1e-5)

    observations = torch.zeros(NUM_STEPS, NUM_ENVS, size)
    actions = torch.zeros(NUM_STEPS, NUM_ENVS, dtype=torch.long)
    log_probs, rewards, dones, advantages = torch.zeros(4, NUM_STEPS, NUM_ENVS)
    observation, _ = envs.reset(seed=seed)
    running, episode_returns = np.zeros(NUM_ENVS), []

    for iteration in range(1, iterations + 1):
        with torch.no_grad():
            for t in range(NUM_STEPS):
                observations[t] = torch.as_tensor(observation)
                policy = Categorical(logits=actor(observations[t]))
                actions[t] = policy.sample()
                log_probs[t] = policy.log_prob(actions[t])
                observation, reward, terminated, truncated, info = envs.step(actions[t].numpy())
                done = terminated | truncated
                rewards[t], dones[t] = torch.as_tensor(reward), torch.as_tensor(done)
                for lane in np.flatnonzero(truncated & ~terminated):  # a time limit is no failure
                    rewards[t, lane] += GAMMA * critic(torch.as_tensor(info["final_obs"][lane]))[0]
                running += reward
                episode_returns += running[done].tolist()
                running[done] = 0

            values = critic(torch.cat([observations, torch.as_tensor(observation)[None]]))[..., 0]
            advantage = torch.zeros(NUM_ENVS)
            for t in reversed(range(NUM_STEPS)):
                discount = GAMMA * (1 - dones[t])
                error = rewards[t] + discount * values[t + 1] - values[t]
                advantages[t] = advantage = error + discount * GAE_LAMBDA * advantage
        envs.update_scores(advantages.clamp(min=0))  # PLR

        batch = observations, actions, log_probs, advantages, advantages + values[:-1]
        for _ in range(EPOCHS):
            for rows in torch.randperm(NUM_STEPS * NUM_ENVS).chunk(MINIBATCHES):
                seen, action, old_log_prob, gain, target = (x.flatten(0, 1)[rows] for x in batch)
                policy = Categorical(logits=actor(seen))
                ratio = (policy.log_prob(action) - old_log_prob).exp()
                gain = (gain - gain.mean()) / (gain.std() + 1e-8)
                objective = torch.min(ratio * gain, ratio.clamp(1 - CLIP, 1 + CLIP) * gain)
                value_loss = (critic(seen)[:, 0] - target).square() / 2
                loss = (value_loss - objective - ENTROPY_COEF * policy.entropy()).mean()
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(parameters, 0.5)
                optimizer.step()
        print(f"iteration {iteration}: mean return {np.mean(episode_returns[-20:]):.0f}")

    print(curriculum.stats())  # PLR
    envs.close()
    return episode_returns


if __name__ == "__main__":
    main()
