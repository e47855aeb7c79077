# The recommended key-maze student, for a method that has no preset of its own.
parts: [student, episodic]
method: dr
