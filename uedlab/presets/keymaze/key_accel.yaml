# The recommended key-maze student under ACCEL.
parts: [student, episodic, replay, robust, edits]
method: accel
level_editor_prob: 0.5
