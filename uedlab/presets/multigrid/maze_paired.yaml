# maze_fast's student with a small teacher. It also serves flexible_paired and minimax.
preset: maze_plr
method: paired
env_name: MultiGrid-GoalLastAdversarialEnv60-v0
solvable_only: false
num_env_steps: 7e6
teacher_network: planes
adv_entropy_coef: 0.005
adv_ppo_epoch: 1
adv_num_mini_batch: 2
