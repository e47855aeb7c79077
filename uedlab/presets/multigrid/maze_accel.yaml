# The recommended student under ACCEL.
parts: [student, episodic, levels, replay, robust]
method: accel
level_replay_prob: 0.9
level_editor_prob: 0.25
