# key_fast's student on random levels, with the discount and the rate that suited DR best.
parts: [student]
method: dr
gamma: 0.999
lr: 6e-3
