# The last round of the search behind the walker's presets, judged on validation levels only:
#   uedlab sweep benchmarks/walker_search.yaml --evaluate false --log_dir logs/walker_search
#   python benchmarks/walker_validation.py logs/walker_search/*_0
base:
  seed: 101
  num_env_steps: 1e9
  test_interval: 0
cases:
  - &dr {preset: walker_dr, max_core_minutes: 5, network: wide, entropy_coef: 0.002,
         clip_reward: null, max_stall_steps: null}
  - {<<: *dr, entropy_coef: 0.005, clip_reward: 1.5}
  - &stall {<<: *dr, max_core_minutes: 6, entropy_coef: 0.004, clip_reward: 1.5,
            max_stall_steps: 100}
  - &deep {<<: *stall, network: deep, clip_reward: 3, max_stall_steps: 200}
  - &easy {<<: *deep, preset: walker_best, env_name: BipedalWalker-Adversarial-Easy-v0,
           level_replay_prob: 0.15, online_child_prob: 0.8}
  - {<<: *easy, max_core_minutes: 5, network: wide, entropy_coef: 0.002, clip_reward: null,
     max_stall_steps: null, level_replay_strategy: value_l1, level_replay_prob: 0.3,
     online_child_prob: 0.6, level_replay_seed_buffer_size: 300}
  - &shortfall {<<: *easy, network: wide, clip_reward: 1.5, max_stall_steps: 100,
                level_replay_strategy: shortfall, zero_until_solved: false}
  - {<<: *shortfall, clip_reward: null}
  - {<<: *shortfall, network: deep}
  - {<<: *shortfall, clip_reward: 3, entropy_coef: 0.01, gamma: 0.99, gae_lambda: 0.95}
  - {preset: walker_best, max_core_minutes: 10, entropy_coef: 0.004, clip_reward: 3}
