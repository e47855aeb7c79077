# maze_paired, learning from replayed levels only.
preset: maze_paired
method: repaired
level_replay_prob: 0.8
