# The search behind maze_fast and maze_dr, ten settings each, judged on validation levels only:
#   uedlab sweep benchmarks/maze_search.yaml --evaluate false --log_dir logs/search
#   python benchmarks/validation.py logs/search/*_0
base:
  seed: 101
  num_env_steps: 1e9
  max_core_minutes: 2.5
  test_interval: 0
  weight_decay: 0
  winding_share: 0
cases:
  - &first {preset: maze_fast, level_replay_strategy: episode_length, maze_edits: toggle, num_edits: 4, gamma: 0.995, level_replay_prob: 0.4, online_child_prob: 0.3}
  - {<<: *first, winding_share: 0.3}
  - {<<: *first, value_loss_coef: 8, level_replay_seed_buffer_size: 6000, num_edits: 8,
     level_replay_temperature: 2}
  - {<<: *first, value_loss_coef: 8, env_name: MultiGrid-GoalLastVariableBlocksAdversarialEnv-v0}
  - {<<: *first, value_loss_coef: 8, entropy_coef: 0.02}
  - {<<: *first, value_loss_coef: 8, gamma: 0.99, lr: 3e-3}
  - {<<: *first, value_loss_coef: 8, gamma: 0.99, lr: 3e-3, entropy_coef: 0.003}
  - {<<: *first, gamma: 0.99, maze_edits: lengthen, num_edits: 6}
  - {preset: maze_fast, level_replay_strategy: episode_length, maze_edits: toggle, num_edits: 4, reorient_children: false}
  - {preset: maze_fast, level_replay_strategy: episode_length, max_core_minutes: 5}

  - &dr {preset: maze_dr, gamma: 0.995, value_loss_coef: 4, lr: 5e-3, recall_coef: 1.5}
  - {<<: *dr, value_loss_coef: 0.5}
  - {<<: *dr, value_loss_coef: 0.5, winding_share: 0.3}
  - {<<: *dr, winding_share: 0.3}
  - {<<: *dr, value_loss_coef: 8, lr: 3e-3}
  - {<<: *dr, entropy_coef: 0.003}
  - {<<: *dr, gamma: 0.98}
  - {<<: *dr, gamma: 0.99}
  - {<<: *dr, gamma: 0.99, lr: 8e-3}
  - {<<: *dr, gamma: 0.99, recall_coef: 3}
