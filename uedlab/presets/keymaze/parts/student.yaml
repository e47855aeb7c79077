# The recommended key-maze student, its budget and its logs. It has no privileged help.
env_name: KeyMaze-13-v0
recurrent_arch: gru
recurrent_hidden_size: 96
ppo_epoch: 1
optimizer: muon
lr: 3e-3
gamma: 0.99
value_loss_coef: 8
familiarity_coef: 0.5
lr_decay_fraction: 0.5
entropy_coef: 0.01
num_env_steps: 45e6

log_interval: 20
log_plr_buffer_stats: true
screenshot_interval: 500
screenshot_batch_size: 16
checkpoint_interval: 500
test_num_episodes: 16
test_num_processes: 16
