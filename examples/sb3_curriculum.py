"""PLR over reset seeds in Stable-Baselines3's PPO: python examples/sb3_curriculum.py"""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import uedlab


def main(steps: int = 50_000) -> uedlab.Curriculum:
    curriculum = uedlab.Curriculum(capacity=100, seed=0)
    envs = uedlab.CurriculumVecEnv(make_vec_env("CartPole-v1", 8), curriculum, feedback="scores")
    model = PPO("MlpPolicy", envs, n_steps=128, batch_size=256, seed=0, device="cpu")
    model.learn(steps, callback=envs.score_callback())
    print(curriculum.stats())
    return curriculum


if __name__ == "__main__":
    main()
