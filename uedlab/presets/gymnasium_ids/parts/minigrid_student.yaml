# The recommended MiniGrid student, its budget and its logs.
env_name: minigrid:MiniGrid-MultiRoom-N4-S5-v1
recurrent_arch: gru
recurrent_hidden_size: 96
ppo_epoch: 2
optimizer: muon
lr: 3e-3
lr_decay_fraction: 0.5
gamma: 0.99
entropy_coef: 0.02
value_loss_coef: 2
num_env_steps: 2e6

carry_episodes: true
num_envs: 64
num_steps: 64
num_mini_batch: 4

log_interval: 5
screenshot_interval: 100
screenshot_batch_size: 9
test_interval: 50
