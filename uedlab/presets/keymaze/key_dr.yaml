# key_fast's student on random levels, with the discount that suited DR best.
parts: [student]
method: dr
gamma: 0.999
