student:
  screenshot_interval: 200
  screenshot_batch_size: 9
  test_interval: 100

levels:
  env_name: MiniGrid-MultiRoom-N4-S5-v1

methods:
  auto: {}
  online_accel:
    preset: minigrid_fast
    num_edits: 3
    level_replay_seed_buffer_size: 500
    level_replay_rho: 0.01
    level_replay_temperature: 1
    staleness_coef: 0.1
  dr: {}
