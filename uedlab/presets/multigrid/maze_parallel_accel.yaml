# maze_parallel_plr, with edited levels too.
preset: maze_parallel_plr
method: parallel_accel
num_env_steps: 18e6
