# The recommended key-maze student under the learnability curriculum.
parts: [student, carried, edits]
method: learnability
