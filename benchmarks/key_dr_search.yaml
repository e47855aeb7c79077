# The second round of the search behind key_dr, judged on validation levels only:
#   uedlab sweep benchmarks/key_dr_search.yaml --evaluate false --log_dir logs/key_dr_search
#   python benchmarks/key_validation.py logs/key_dr_search/*_0
base:
  preset: key_dr
  seed: 11
  num_env_steps: 12e6
  test_interval: 0
cases:
  - &dr {familiarity_coef: 0.5, value_loss_coef: 0.5, gamma: 0.999, lr: 3e-3, entropy_coef: 0.01,
         gae_lambda: 0.95}
  - {<<: *dr, familiarity_coef: 2}
  - {<<: *dr, familiarity_coef: 0.15}
  - {<<: *dr, value_loss_coef: 2}
  - {<<: *dr, value_loss_coef: 0.15}
  - {<<: *dr, entropy_coef: 0.003}
  - {<<: *dr, entropy_coef: 0.03}
  - {<<: *dr, lr: 6e-3}
  - {<<: *dr, lr: 1.5e-3}
  - {<<: *dr, gamma: 0.99}
  - {<<: *dr, gae_lambda: 0.99}
  - {<<: *dr, gae_lambda: 0.85}
