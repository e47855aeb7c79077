# The recommended key-maze student under PAIRED. It also serves flexible_paired and minimax.
parts: [student, episodic]
method: paired
adv_entropy_coef: 0.005
adv_ppo_epoch: 1
adv_num_mini_batch: 2
