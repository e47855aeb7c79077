# Long rollouts that start afresh and hold whole episodes, as in the papers.
carry_episodes: false
num_envs: 128
num_steps: 256
num_mini_batch: 16
bootstrap_rollout_end: true
