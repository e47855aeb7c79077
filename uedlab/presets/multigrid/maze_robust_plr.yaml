# maze_plr, learning from replayed levels only.
preset: maze_plr
method: robust_plr
level_replay_prob: 0.8
num_processes: 64
num_mini_batch: 8
