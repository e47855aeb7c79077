"""Prioritised level replay inside Stable-Baselines3's PPO: python examples/sb3_replay.py"""

import gymnasium
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

import uedlab

ENV_ID, GAMMA, LANES = "MultiGrid-MiniGoalLastAdversarial-v0", 0.99, 8
REPLAY = {
    "level_replay_strategy": "positive_value_loss",
    "level_replay_seed_buffer_size": 200,
    "level_replay_rho": 0.1,
    "level_replay_prob": 0.5,
    "level_replay_temperature": 0.3,
}


class CurriculumLevels(gymnasium.ObservationWrapper):
    """Each episode is on a replayed level or a fresh one, which `info` names."""

    def __init__(self, sampler: uedlab.ReplaySampler) -> None:
        super().__init__(gymnasium.make(f"uedlab/{ENV_ID}"))
        self.sampler = sampler
        self.observation_space = gymnasium.spaces.Box(0, 1, (25,), np.float32)

    def observation(self, observation: dict) -> np.ndarray:
        return observation["image"][..., 0].ravel().astype(np.float32) / 8

    def reset(self, **_: object) -> tuple[np.ndarray, dict]:
        sampler, self.replayed = self.sampler, self.sampler.should_replay()
        levels = sampler.sample(1) if self.replayed else sampler.domain.generate(1, sampler.rng)
        self.level = levels[0]
        return super().reset(options={"level": sampler.domain.to_text(self.level)})

    def step(self, action: int) -> tuple:
        *outcome, _ = super().step(action)
        return *outcome, {"level": self.level, "replayed": self.replayed}


class ScoreEpisodes(BaseCallback):
    """Tells the sampler of each finished episode, with the values seen while acting."""

    def __init__(self, sampler: uedlab.ReplaySampler) -> None:
        super().__init__()
        self.sampler = sampler
        self.steps: list[list[tuple[float, float]]] = [[] for _ in range(LANES)]

    def _on_step(self) -> bool:
        for lane, info in enumerate(self.locals["infos"]):
            reward, value = self.locals["rewards"][lane], self.locals["values"][lane].item()
            self.steps[lane].append((reward, value))
            if self.locals["dones"][lane]:
                rewards, values = np.array(self.steps[lane]).T
                self.steps[lane] = []
                if not info["replayed"]:
                    self.sampler.propose(info["level"][None])
                trace, total = uedlab.Trace.of(rewards, values, GAMMA), rewards.sum()
                episode = uedlab.Episode(info["level"], total, len(rewards), total > 0, trace=trace)
                self.sampler.observe([episode])
        return True


def main(steps: int = 50_000) -> uedlab.ReplaySampler:
    sampler = uedlab.ReplaySampler(uedlab.make_domain(ENV_ID, REPLAY), np.random.default_rng(0))
    envs = DummyVecEnv([lambda: CurriculumLevels(sampler)] * LANES)
    model = PPO("MlpPolicy", envs, n_steps=128, batch_size=256, gamma=GAMMA, seed=0, device="cpu")
    model.learn(steps, callback=ScoreEpisodes(sampler))
    print(f"{sampler.buffer.draws} episodes were replays. The buffer: {sampler.stats()}")
    return sampler


if __name__ == "__main__":
    main()
