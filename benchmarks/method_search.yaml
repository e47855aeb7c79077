# The search behind the maze presets of the papers' methods, at those presets' full length. It is
# judged on validation levels only:
#   uedlab sweep benchmarks/method_search.yaml --evaluate false --log_dir logs/tuning
#   python benchmarks/validation.py logs/tuning/*_0
base:
  seed: 101
  num_env_steps: 1e9
  max_core_minutes: 5
  test_interval: 0
  weight_decay: 0
  winding_share: 0
cases:
  - {preset: maze_plr, level_replay_strategy: maxmc, level_replay_redraw: true, level_replay_prob: 0.9}
  - {preset: maze_plr, weight_decay: 0.05}
  - &carried {preset: maze_plr, carry_episodes: true, num_envs: 256, num_steps: 64, num_mini_batch: 8}
  - {<<: *carried, preset: maze_robust_plr}
  - {<<: *carried, preset: maze_accel}
  - {preset: maze_sfl, sfl_num_candidates: 4000, sfl_num_episodes: 5, sfl_num_steps: 1000, sfl_ties: random}
  - {preset: maze_sfl}
  - {preset: maze_paired}
  - {preset: maze_paired, adv_entropy_coef: 0.1}
