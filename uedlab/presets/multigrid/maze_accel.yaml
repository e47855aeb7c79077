# The recommended student under ACCEL.
parts: [student, episodic, levels, replay, renewing, robust]
method: accel
level_replay_prob: 0.6
level_editor_prob: 0.5
