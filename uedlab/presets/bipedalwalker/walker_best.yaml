# Online ACCEL on the full ranges, on the batched physics.
parts: [student]
method: online_accel
env_name: BipedalWalker-Adversarial-v0
level_replay_strategy: positive_value_loss
level_replay_seed_buffer_size: 200
# The rest are fresh. Without them the levels drift to narrow pits and smooth ground.
level_replay_prob: 0.1
online_child_prob: 0.45
num_edits: 60
level_replay_temperature: 2
staleness_coef: 0.3
