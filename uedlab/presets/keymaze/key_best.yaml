# key_fast with a larger memory, a longer run, and privileged help in training: a solver vets
# every level, and a search gives the targets of the recall loss.
preset: key_fast
solvable_only: true
recall_coef: 1.5
familiarity_coef: 0
recurrent_hidden_size: 128
num_envs: 512
lr_decay_fraction: 0.7
level_replay_seed_buffer_size: 4000
num_env_steps: 80e6
