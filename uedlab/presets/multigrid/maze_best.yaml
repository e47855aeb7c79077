# maze_fast with a larger memory, larger batches, three times the steps, and plain edits.
preset: maze_fast
maze_edits: toggle
recurrent_hidden_size: 144
num_env_steps: 45e6
num_processes: 512
lr: 4e-3
lr_decay_fraction: 0.7
level_replay_seed_buffer_size: 8000
