# The last trials of key_best, and those of DR with its help, judged on validation levels only:
#   uedlab sweep benchmarks/key_best_search.yaml --evaluate false --log_dir logs/key_best_search
#   python benchmarks/key_validation.py logs/key_best_search/*_0
base:
  seed: 101
  test_interval: 0
cases:
  - &best {preset: key_best, num_env_steps: 1e9, max_core_minutes: 5}
  - {<<: *best, weight_decay: 0.1}
  - {<<: *best, weight_decay: 0.1, level_replay_strategy: discounted_regret}
  - {<<: *best, level_replay_prob: 0.4, online_child_prob: 0.55, num_edits: 5,
     level_replay_seed_buffer_size: 1000}
  - {<<: *best, recall_coef: 4, gamma: 0.995}
  - &dr {preset: key_dr, num_env_steps: 10e6, solvable_only: true, recall_coef: 1.5,
         familiarity_coef: 0, recurrent_hidden_size: 128, num_envs: 512, lr_decay_fraction: 0.7}
  - {<<: *dr, recall_coef: 4}
  - {<<: *dr, gamma: 0.99, value_loss_coef: 4, lr: 4e-3}
  - {<<: *dr, gamma: 0.99, value_loss_coef: 4, lr: 4e-3, recall_coef: 4}
