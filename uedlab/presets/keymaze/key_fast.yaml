# The recommended key-maze settings: online ACCEL, with no solver and no recall loss.
parts: [student, carried, online, edits]
method: online_accel
online_child_prob: 0.4
