# The recommended key-maze student under PLR, learning from replayed levels only.
parts: [student, episodic, replay, robust]
method: robust_plr
