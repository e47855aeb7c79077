# maze_fast with wall toggles for edits, in place of those that a solver lengthens.
preset: maze_fast
maze_edits: toggle
num_edits: 4
