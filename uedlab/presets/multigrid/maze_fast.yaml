# The recommended maze settings: a small student under online ACCEL, whose edits lengthen paths.
# Privileged in training: a solver gives the score.
parts: [student, carried, levels]
method: online_accel
# With the score episode_length, those edits would grow paths all run and crowd out other mazes.
level_replay_strategy: discounted_regret
level_replay_seed_buffer_size: 2000
level_replay_prob: 0.2
online_child_prob: 0.4
level_replay_temperature: 1
staleness_coef: 0.1
reorient_children: true
