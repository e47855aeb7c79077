# The buffer of PLR and its kin. MaxMC ranks unsolvable levels last, so it needs no solver.
level_replay_strategy: maxmc
level_replay_redraw: true
level_replay_schedule: fixed
level_replay_prob: 0.5
level_replay_rho: 0.1
level_replay_temperature: 1
