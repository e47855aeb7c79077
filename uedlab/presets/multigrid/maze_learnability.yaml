# The recommended student under the learnability curriculum. With lengthening edits its paths
# would grow all run, and crowd out the open mazes.
parts: [student, carried, levels]
method: learnability
maze_edits: toggle
