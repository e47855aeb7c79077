# The recommended walker settings: plain DR on easy terrain.
method: dr
env_name: BipedalWalker-Adversarial-Easy-v0
recurrent_agent: false
num_threads: 1

num_env_steps: 4e6
num_envs: 64
num_steps: 128
carry_episodes: true
bootstrap_timelimits: true
normalize_returns: true
gamma: 0.99
lr: 6e-4
lr_decay_fraction: 0.5
ppo_epoch: 8
num_mini_batch: 8
clip_value_loss: false

log_interval: 5
test_interval: 50
test_num_processes: 10
screenshot_batch_size: 4
