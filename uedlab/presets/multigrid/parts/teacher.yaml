# A small teacher, which needs no solver. Its two students halve the budget.
solvable_only: false
num_env_steps: 7e6
teacher_network: planes
adv_entropy_coef: 0.005
adv_ppo_epoch: 1
adv_num_mini_batch: 2
