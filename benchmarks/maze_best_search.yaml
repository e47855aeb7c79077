# The search behind the score, winding levels and weight decay of maze_fast and maze_best. It is
# judged on validation levels only:
#   uedlab sweep benchmarks/maze_best_search.yaml --evaluate false --log_dir logs/best_search
#   python benchmarks/validation.py logs/best_search/*_0
base:
  preset: maze_fast
  seed: 101
  num_env_steps: 1e9
  max_core_minutes: 5
  test_interval: 0
  level_replay_strategy: episode_length
  weight_decay: 0
  winding_share: 0
cases:
  - {level_replay_strategy: discounted_regret}
  - &winding {maze_edits: toggle, num_edits: 4, winding_share: 0.03}
  - {<<: *winding, level_replay_strategy: discounted_regret, winding_share: 0.05}
  - {<<: *winding, num_edits: 3, level_replay_temperature: 0.7, level_replay_prob: 0.15,
     online_child_prob: 0.55, goal_move_prob: 0.15}
  - {<<: *winding, gamma: 0.98, recall_coef: 3}
  - &decay {weight_decay: 0.05, max_core_minutes: 8}
  - &regret {<<: *decay, level_replay_strategy: discounted_regret}
  - {<<: *regret, weight_decay: 0.1, winding_share: 0.03}
