# The recommended student, with a replayed, an edited or a fresh level for each episode.
parts: [student, carried, levels]
method: online_accel
maze_edits: toggle
