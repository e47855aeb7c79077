# maze_accel with a privileged score: it sees the whole maze.
preset: maze_accel
level_replay_strategy: discounted_regret
level_replay_redraw: false
