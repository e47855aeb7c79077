# maze_plr, learning from replayed levels only.
preset: maze_plr
method: robust_plr
level_replay_prob: 0.8
