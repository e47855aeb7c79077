# A buffer that the student cannot memorise. Few rollouts are replays, and the score keeps the
# levels that were failed, which MaxMC ranks last.
level_replay_strategy: value_l1
level_replay_prob: 0.3
