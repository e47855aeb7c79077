# The walker student for hard terrain, its budget and its logs.
physics: batched
network: wide
recurrent_agent: false
optimizer: muon
lr: 1.5e-3
lr_decay_fraction: 0.5
gamma: 0.99
ppo_epoch: 2
entropy_coef: 0.002
clip_value_loss: false
normalize_returns: true
bootstrap_timelimits: true
num_env_steps: 100e6

carry_episodes: true
num_envs: 512
num_steps: 32
num_mini_batch: 8

log_interval: 20
test_interval: 1000
test_num_processes: 10
screenshot_interval: 500
screenshot_batch_size: 4
checkpoint_interval: 500
