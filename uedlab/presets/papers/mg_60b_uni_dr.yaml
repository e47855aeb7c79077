# Parker-Holder et al. (2022), Evolving Curricula with Regret-Based Environment Design:
# 0-60 walls, DR. The published scores are those after 20,000 student updates.
preset: mg_25b_plr
env_name: MultiGrid-GoalLastVariableBlocksAdversarialEnv-v0
max_student_updates: 20000
entropy_coef: 0
level_replay_prob: 0
level_replay_strategy: positive_value_loss
level_replay_temperature: 0.3
checkpoint_basis: student_grad_updates
archive_interval: 5000
test_env_names: MultiGrid-SixteenRooms-v0,MultiGrid-Maze-v0,MultiGrid-Labyrinth-v0
