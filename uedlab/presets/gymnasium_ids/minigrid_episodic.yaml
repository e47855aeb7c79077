# The recommended MiniGrid student, for a method that has no preset of its own.
parts: [minigrid_student]
method: dr
carry_episodes: false
bootstrap_rollout_end: true
num_envs: 32
num_steps: 256
num_mini_batch: 8
