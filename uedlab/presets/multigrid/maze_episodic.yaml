# The recommended student and levels, for a method that has no preset of its own.
parts: [student, episodic, levels]
method: dr
maze_edits: toggle
