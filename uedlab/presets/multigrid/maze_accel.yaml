# maze_robust_plr, with replayed levels edited.
preset: maze_robust_plr
method: accel
level_replay_prob: 0.9
level_editor_prob: 0.25
