# maze_plr with fresh and replayed levels in one rollout.
preset: maze_plr
method: parallel_plr
num_env_steps: 20e6
