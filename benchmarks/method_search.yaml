# The search behind each method's maze preset, judged on validation levels only:
#   uedlab sweep benchmarks/method_search.yaml --evaluate false --log_dir logs/tuning
#   python benchmarks/validation.py logs/tuning/*_0
base:
  seed: 101
  num_env_steps: 1e9
  max_core_minutes: 1.5
  test_interval: 0
  env_name: MultiGrid-GoalLastAdversarialEnv60-v0
  level_replay_strategy: maxmc
  level_replay_redraw: false
  level_replay_prob: 0.5
cases:
  - {method: dr}
  - {method: dr, env_name: MultiGrid-GoalLastVariableBlocksAdversarialEnv-v0}
  - {method: plr}
  - {method: plr, level_replay_strategy: mna}
  - {method: plr, level_replay_redraw: true, level_replay_prob: 0.9}
  - {method: plr, level_replay_redraw: true, level_replay_prob: 0.9, level_replay_strategy: value_l1}
  - {method: robust_plr, num_processes: 128, num_mini_batch: 16}
  - {method: robust_plr, num_processes: 128, num_mini_batch: 16, level_replay_strategy: mna}
  - {method: robust_plr, level_replay_redraw: true, level_replay_prob: 0.8}
  - {method: accel, num_processes: 128, num_mini_batch: 16, level_replay_prob: 0.9, level_editor_prob: 0.5}
  - {method: accel, num_processes: 128, num_mini_batch: 16, level_replay_prob: 0.9, level_editor_prob: 0.5,
     level_replay_strategy: mna}
  - {method: accel, level_replay_redraw: true, level_replay_prob: 0.9}
  - {method: sfl}
  - {method: sfl, sfl_interval: 50, sfl_num_episodes: 3, sfl_keep: 200}
  - {method: paired}
  - {method: paired, adv_entropy_coef: 0.05}
