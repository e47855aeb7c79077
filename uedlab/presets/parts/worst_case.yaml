# For ranges whose every level can be won: most steps go to levels near those with the lowest returns.
method: auto
level_replay_strategy: low_return
level_replay_prob: 0.1
online_child_prob: 0.5
level_replay_seed_buffer_size: 200
num_edits: 4
critic_sees_level: true
