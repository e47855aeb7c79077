# key_fast with privileged help in training: a solver vets every level, and a search gives the
# targets of the recall loss.
preset: key_fast
solvable_only: true
recall_coef: 1.5
num_edits: 8
gamma: 0.99
lr: 4e-3
level_replay_seed_buffer_size: 4000
num_env_steps: 60e6
