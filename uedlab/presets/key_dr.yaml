# --method dr, but with the discount, rate and value weight that suited DR best.
recipe: key
method: dr
gamma: 0.999
lr: 6e-3
value_loss_coef: 0.5
