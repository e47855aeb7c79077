# The recommended student under PLR, learning from replayed levels only.
parts: [student, episodic, levels, replay, renewing, robust]
method: robust_plr
