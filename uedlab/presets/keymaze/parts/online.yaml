# The buffer of the online methods.
level_replay_strategy: episode_length
level_replay_seed_buffer_size: 2000
level_replay_prob: 0.5
level_replay_temperature: 1
staleness_coef: 0.1
