# walker_best's student on random levels of the full ranges.
parts: [student]
method: dr
env_name: BipedalWalker-Adversarial-v0
