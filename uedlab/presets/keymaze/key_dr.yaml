# key_fast's student on random levels.
parts: [student]
method: dr
