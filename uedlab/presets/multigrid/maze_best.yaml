# maze_fast made larger and longer, for the worst random mazes. Its edits are toggles, which keep
# the loops that those mazes have, and long paths come from a few winding levels.
preset: maze_fast
maze_edits: toggle
num_edits: 4
winding_share: 0.03

recurrent_hidden_size: 144
num_env_steps: 48e6
num_envs: 512
lr: 4e-3
lr_decay_fraction: 0.7
level_replay_seed_buffer_size: 4000
