# The walker student for hard terrain, its budget and its logs.
physics: batched
network: deep
recurrent_agent: false
optimizer: muon
lr: 2.5e-3
lr_decay_fraction: 0.5
gamma: 0.995
gae_lambda: 0.96
ppo_epoch: 1
entropy_coef: 0.005
clip_value_loss: false
normalize_returns: true
# At the full price of a fall, the walker learns to stand before a wide pit and never tries it.
clip_reward: 2
max_stall_steps: 150
bootstrap_timelimits: true
num_env_steps: 90e6

carry_episodes: true
num_envs: 256
num_steps: 64
num_mini_batch: 16

log_interval: 20
test_interval: 500
test_num_processes: 10
screenshot_interval: 500
screenshot_batch_size: 4
checkpoint_interval: 500
