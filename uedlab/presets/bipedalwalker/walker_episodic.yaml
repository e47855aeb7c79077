# A small walker student with rollouts that restart and hold whole episodes, for a method that has
# no preset of its own.
method: dr
env_name: BipedalWalker-Adversarial-Easy-v0
recurrent_agent: false
num_threads: 1

num_env_steps: 20e6
carry_episodes: false
num_envs: 16
num_steps: 2048
num_mini_batch: 32
bootstrap_timelimits: true
normalize_returns: true
gamma: 0.99
lr: 6e-4
lr_decay_fraction: 0.5
ppo_epoch: 8
clip_value_loss: false

log_interval: 1
test_interval: 25
test_num_processes: 10
checkpoint_interval: 25
screenshot_batch_size: 4
