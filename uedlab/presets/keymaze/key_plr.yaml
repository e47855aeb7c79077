# The recommended key-maze student under PLR.
parts: [student, episodic, replay]
method: plr
