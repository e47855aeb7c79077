# The recommended maze settings: a small student under the learnability curriculum.
# Privileged in training: a solver vets levels and edits, and a search gives the recall targets.
# Its paths grow all run, so more steps make it worse: for a longer run take maze_best.
method: learnability
env_name: MultiGrid-GoalLastVariableBlocksAdversarialEnv-v0
solvable_only: true
maze_edits: lengthen
num_edits: 10

network: planes_skip
recurrent_arch: gru
recurrent_hidden_size: 96

num_env_steps: 14e6
num_processes: 256
num_steps: 64
carry_episodes: true
ppo_epoch: 1
num_mini_batch: 8
optimizer: muon
lr: 5e-3
lr_decay_fraction: 0.5
entropy_coef: 0.01
recall_coef: 1.5

log_interval: 10
log_plr_buffer_stats: true
screenshot_interval: 250
screenshot_batch_size: 16
test_num_episodes: 16
test_num_processes: 16
checkpoint_interval: 250
