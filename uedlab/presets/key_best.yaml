# key_fast with a larger memory, more children, a longer run, and privileged help in training: a
# solver vets every level, and a search gives the targets of the recall loss.
preset: key_fast
solvable_only: true
recall_coef: 1.5
familiarity_coef: 0
value_loss_coef: 4
level_replay_prob: 0.2
online_child_prob: 0.7
num_edits: 8

recurrent_hidden_size: 128
num_envs: 512
lr: 4e-3
lr_decay_fraction: 0.7
num_env_steps: 80e6
