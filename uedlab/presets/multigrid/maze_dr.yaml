# The recommended student on solvable random mazes, with no curriculum.
parts: [student, carried, levels]
method: dr
