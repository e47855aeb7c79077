# The recommended student under PAIRED. It also serves flexible_paired and minimax.
parts: [student, episodic, levels, replay, teacher]
method: paired
