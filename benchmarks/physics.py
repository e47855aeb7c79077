"""Where a Box2D training cycle's time goes, on one core. Run it when nothing else does."""

import argparse
import time
from collections import defaultdict
from typing import Any

import Box2D
from cycle import seconds
from scaling import trainer_for

from uedlab.algos.agent import Agent
from uedlab.envs.domains.carracing.race import Car
from uedlab.envs.simulators import SimulatorEnv
from uedlab.models.compute import tuned_torch

SPENT: dict[str, float] = defaultdict(float)


def clock(owner: type, method: str, name: str) -> None:
    inner = getattr(owner, method)

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = inner(*arguments)
        SPENT[name] += time.perf_counter() - start
        return result

    setattr(owner, method, timed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["car_fast", "bipedal_dr", "cr_dr"])
    parser.add_argument("--cycles", type=int, default=2)
    options = parser.parse_args()
    clock(Box2D.b2World, "Step", "physics")
    clock(Car, "drive", "physics")  # the tyre forces
    clock(SimulatorEnv, "step", "env")
    clock(SimulatorEnv, "reset", "env")
    clock(Agent, "learn", "learning")
    with tuned_torch(1):
        for preset in options.presets:
            trainer = trainer_for(preset=preset, num_workers=1)
            trainer.cycle()
            SPENT.clear()
            steps = trainer.counters.total_env_steps * options.cycles
            total = sum(seconds(trainer.cycle) for _ in range(options.cycles))
            physics, env, learning = (
                SPENT[name] / total for name in ("physics", "env", "learning")
            )
            print(
                f"{preset}: {steps / total:,.0f} steps/s; physics {physics:.0%}, other env work "
                f"{env - physics:.0%}, acting {1 - env - learning:.0%}, learning {learning:.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
