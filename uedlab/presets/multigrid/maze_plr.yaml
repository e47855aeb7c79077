# The recommended student under PLR.
parts: [student, episodic, levels, replay, renewing]
method: plr
