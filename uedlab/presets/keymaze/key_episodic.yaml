# The recommended key-maze student, for a method that has no preset of its own.
parts: [student]
method: dr
carry_episodes: false
num_envs: 128
num_steps: 256
num_mini_batch: 16
bootstrap_rollout_end: true
