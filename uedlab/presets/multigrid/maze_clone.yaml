# maze_fast's student, taught by imitation.
parts: [student, carried, levels]
method: bc
env_name: MultiGrid-GoalLastVariableBlocksAdversarialEnv-v0
num_env_steps: 1e12
max_student_updates: 20
batch_size: 4096
num_envs: 64
num_steps: 256
carry_episodes: false
entropy_coef: 0
recall_coef: 0
weight_decay: 0
winding_share: 0
lr: 5e-3
log_interval: 1
log_plr_buffer_stats: false
test_interval: 5
