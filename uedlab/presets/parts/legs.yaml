# Masses and grip show in how the body answers its motors. A run should have 10 minutes or more.
history: 4
num_envs: 128
num_env_steps: 15e6
# A learned deviation shrinks until the student grazes its limits, and tries no other gait.
action_std: 0.25
gamma: 0.997
