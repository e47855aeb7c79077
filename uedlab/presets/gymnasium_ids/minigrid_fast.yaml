# The recommended MiniGrid student under online ACCEL.
parts: [minigrid_student]
method: online_accel
num_edits: 3
level_replay_seed_buffer_size: 500
level_replay_rho: 0.01
level_replay_temperature: 1
staleness_coef: 0.1
