# maze_fast with a larger memory, larger batches, and three times the steps. Plain edits keep
# open mazes in the buffer, and a steady supply of winding ones teaches it to follow corridors.
preset: maze_fast
maze_edits: toggle
winding_share: 0.67
learnability_replay_prob: 0.45
learnability_child_prob: 0.25

recurrent_hidden_size: 144
num_env_steps: 45e6
num_envs: 512
lr: 4e-3
lr_decay_fraction: 0.7
level_replay_seed_buffer_size: 8000
