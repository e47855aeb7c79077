# The recommended maze student, its budget and its logs.
# Privileged in training: a search gives the recall targets.
network: planes_skip
recurrent_arch: gru
recurrent_hidden_size: 96
ppo_epoch: 1
optimizer: muon
lr: 5e-3
lr_decay_fraction: 0.5
weight_decay: 0.1
gamma: 0.99
value_loss_coef: 4
entropy_coef: 0.01
recall_coef: 1.5
num_env_steps: 16e6

log_plr_buffer_stats: true
screenshot_batch_size: 16
test_num_episodes: 16
test_num_processes: 16
