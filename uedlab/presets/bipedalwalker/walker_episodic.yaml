# walker_fast with rollouts that restart and hold whole episodes, as level scores need.
preset: walker_fast
carry_episodes: false
num_env_steps: 20e6
num_envs: 16
num_steps: 2048
num_mini_batch: 32
log_interval: 1
test_interval: 25
checkpoint_interval: 25
