"""Imitation, as two more methods of the one training loop."""

from uedlab.demos.settings import DaggerSettings, ImitationSettings
from uedlab.methods.registry import MethodEntry, methods

_UNUSED = ("mutate", "reload", "make_design_env", "score")
_DEFAULTS = {
    "num_env_steps": 10**12,
    "max_student_updates": 20,
    "algo": "ppo",
    "num_mini_batch": 1,
    "lr": 3e-3,
    "lr_decay_fraction": 0.5,
    "entropy_coef": 0,
    "log_interval": 1,
}

methods.register(
    "bc",
    MethodEntry(
        f"{__name__}.methods:BehaviouralCloning",
        "imitates a dataset of demonstrations",
        [ImitationSettings],
        can_carry=True,
        unused=_UNUSED,
        defaults=_DEFAULTS | {"num_processes": 4, "num_steps": 256, "carry_episodes": True},
    ),
)
methods.register(
    "dagger",
    MethodEntry(
        f"{__name__}.methods:DAgger",
        "imitates an expert in the states that the student reaches",
        [ImitationSettings, DaggerSettings],
        unused=_UNUSED,
        defaults=_DEFAULTS | {"num_processes": 8, "carry_episodes": False},
    ),
)
methods.mark_built_in()
