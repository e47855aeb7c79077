# key_fast with privileged help in training: a solver vets every level, and a search gives the
# targets of the recall loss. These are the settings of pretrained:keymaze.
preset: key_fast
solvable_only: true
recall_coef: 1.5
familiarity_coef: 0
value_loss_coef: 0.5
level_replay_strategy: shortfall
num_edits: 8
lr: 4e-3
level_replay_seed_buffer_size: 4000
num_env_steps: 60e6
