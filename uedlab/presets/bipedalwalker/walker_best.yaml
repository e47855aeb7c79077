# Online ACCEL from easy terrain, on the batched physics.
parts: [student]
method: online_accel
env_name: BipedalWalker-Adversarial-Easy-v0
level_replay_strategy: positive_value_loss
level_replay_seed_buffer_size: 300
level_replay_prob: 0.3
online_child_prob: 0.6
num_edits: 60
level_replay_temperature: 2
staleness_coef: 0.3
