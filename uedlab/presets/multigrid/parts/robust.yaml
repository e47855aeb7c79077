# Learning from replays alone gives fewer updates, so rollouts have half the lanes.
level_replay_prob: 0.5
num_envs: 64
num_mini_batch: 8
