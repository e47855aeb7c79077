# arXiv 2601.14957: Robust PLR with the MNA score, for 30,000 cycles.
preset: mg_sfl
method: robust_plr
num_env_steps: 3932160000
num_steps: 512
lr: 5e-4
gamma: 0.995
entropy_coef: 1e-3
level_replay_strategy: mna
level_replay_seed_buffer_size: 8000
level_replay_schedule: fixed
level_replay_prob: 0.5
level_replay_rho: 0.5
level_replay_temperature: 1
