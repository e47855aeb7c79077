# The recommended student, with fresh and replayed levels in one rollout.
parts: [student, episodic, levels, replay]
method: parallel_plr
num_env_steps: 20e6
