# The recommended MiniGrid student on random levels.
parts: [minigrid_student]
method: dr
