# gym_fast with rollouts that restart and hold whole episodes, as level scores need.
preset: gym_fast
carry_episodes: false
num_env_steps: 2e6
num_steps: 1000
num_mini_batch: 16
