# The buffer of PLR and its kin, and plain edits for those that edit.
level_replay_strategy: maxmc
level_replay_redraw: true
level_replay_schedule: fixed
level_replay_prob: 0.9
level_replay_rho: 0.1
level_replay_temperature: 1
maze_edits: toggle
