# The recommended key-maze settings: online ACCEL, with no solver and no recall loss.
parts: [student]
method: online_accel
value_loss_coef: 8
level_replay_strategy: episode_length
online_child_prob: 0.4
key_edits: toggle
num_edits: 4
piece_move_prob: 0.25
reorient_children: true
level_replay_seed_buffer_size: 2000
level_replay_prob: 0.5
level_replay_temperature: 1
staleness_coef: 0.1
