# maze_fast with edits and a score that need no solver.
preset: maze_fast
level_replay_strategy: episode_length
maze_edits: toggle
num_edits: 4
