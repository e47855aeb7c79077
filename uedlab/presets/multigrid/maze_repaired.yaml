# The recommended student under REPAIRED.
parts: [student, episodic, levels, replay, teacher]
method: repaired
level_replay_prob: 0.8
