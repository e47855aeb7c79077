# Short rollouts whose episodes run on, so that updates are frequent.
carry_episodes: true
num_envs: 256
num_steps: 64
num_mini_batch: 8
