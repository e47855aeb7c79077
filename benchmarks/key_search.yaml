# The first round of the search behind key_fast and key_dr, ten settings each, judged on validation levels only:
#   uedlab sweep benchmarks/key_search.yaml --evaluate false --log_dir logs/key_search
#   python benchmarks/key_validation.py logs/key_search/*_0
base:
  env_name: KeyMaze-13-v0
  seed: 11
  num_env_steps: 1e9
  max_core_minutes: 2
  recurrent_hidden_size: 64
  test_interval: 0
  familiarity_coef: 0
  value_loss_coef: 0.5
cases:
  - &first
    {preset: key_fast, level_replay_strategy: shortfall,
     gamma: 0.995, lr: 5e-3, num_mini_batch: 4, num_edits: 10, piece_move_prob: 0.15,
     reorient_children: false, level_replay_prob: 0.4, level_replay_seed_buffer_size: 4000,
     level_replay_temperature: 2, staleness_coef: 0.3}
  - {<<: *first, num_edits: 5, online_child_prob: 0.25, level_replay_prob: 0.6,
     level_replay_seed_buffer_size: 2000}
  - &nearer {<<: *first, gamma: 0.985, num_mini_batch: 8, num_edits: 5}
  - {<<: *nearer, num_edits: 4, level_replay_prob: 0.5, level_replay_seed_buffer_size: 1000,
     piece_move_prob: 0.3}
  - {<<: *nearer, level_replay_prob: 0.5, level_replay_temperature: 1, staleness_coef: 0.1,
     level_replay_seed_buffer_size: 2000}
  - {<<: *nearer, level_replay_prob: 0.6, online_child_prob: 0.3, level_replay_seed_buffer_size: 1000,
     entropy_coef: 0.02, gae_lambda: 0.9}
  - &plain {preset: key_fast, level_replay_strategy: shortfall, gamma: 0.985, lr: 5e-3}
  - {<<: *plain, level_replay_prob: 0.3, online_child_prob: 0.6}
  - {<<: *plain, lr: 1e-2, entropy_coef: 0.005}
  - {<<: *plain, lr: 2.5e-3}

  - &dr {preset: key_dr, gamma: 0.995, lr: 3e-3, num_mini_batch: 8, entropy_coef: 0.01, gae_lambda: 0.95}
  - {<<: *dr, gamma: 0.985}
  - {<<: *dr, num_mini_batch: 4, lr: 5e-3}
  - {<<: *dr, entropy_coef: 0.003}
  - {<<: *dr, entropy_coef: 0.03}
  - {<<: *dr, gamma: 0.999}
  - {<<: *dr, lr: 1.5e-3}
  - {<<: *dr, gae_lambda: 0.99}
  - {<<: *dr, gamma: 0.985, entropy_coef: 0.03}
  - {<<: *dr, lr: 5e-3, entropy_coef: 0.02, gae_lambda: 0.9}
