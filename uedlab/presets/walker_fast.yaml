# The quickest way to a walker: plain DR on easy terrain, on the batched physics.
recipe: walker
method: dr
env_name: BipedalWalker-Adversarial-Easy-v0
num_env_steps: 5e6
log_interval: 10

# Easy terrain needs less foresight, and a short run needs more updates.
network: wide
entropy_coef: 0.002
clip_reward: null
max_stall_steps: null
gamma: 0.99
gae_lambda: 0.95
lr: 1.5e-3
ppo_epoch: 2
num_steps: 32
num_mini_batch: 8
