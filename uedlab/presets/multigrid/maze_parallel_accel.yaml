# The recommended student, with fresh, replayed and edited levels in one rollout.
parts: [student, episodic, levels, replay]
method: parallel_accel
num_env_steps: 18e6
