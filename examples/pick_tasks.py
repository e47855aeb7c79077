"""Choosing among 1,000 tasks from a success flag alone: python examples/pick_tasks.py

The learner is a stand-in with one number, its skill. It solves tasks far below its skill, fails
those far above, and improves only on those whose result is in doubt.
"""

import numpy as np

import uedlab

TASKS, BATCH = 1000, 64


class Learner:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.difficulty, self.skill = self.rng.random(TASKS), 0.0

    def practise(self, tasks: np.ndarray) -> np.ndarray:
        """Try each task once, and return which were solved."""
        chance = 1 / (1 + np.exp((self.difficulty[tasks] - self.skill) / 0.02))
        self.skill += 4e-4 * np.sum(chance * (1 - chance))
        return self.rng.random(len(tasks)) < chance


def main(rounds: int = 300) -> tuple[float, float]:
    guided, curriculum = Learner(), uedlab.Curriculum(TASKS, seed=0)
    for _ in range(rounds):
        tasks = curriculum.sample(BATCH)
        curriculum.update(tasks, guided.practise(tasks))

    unguided = Learner()
    for _ in range(rounds):
        unguided.practise(unguided.rng.integers(TASKS, size=BATCH))

    print(
        f"Skill with the curriculum: {guided.skill:.2f}. With random tasks: {unguided.skill:.2f}."
    )
    return guided.skill, unguided.skill


if __name__ == "__main__":
    main()
