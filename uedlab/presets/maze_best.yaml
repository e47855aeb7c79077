# maze_fast with a larger memory, larger batches and a longer run.
preset: maze_fast
recurrent_hidden_size: 144
num_env_steps: 48e6
num_envs: 512
lr: 4e-3
lr_decay_fraction: 0.7
level_replay_seed_buffer_size: 4000
