"""uedlab beside minimax in the papers' maze setting: 32 lanes x 256 steps, 5 epochs, LSTM 256.

Installs minimax into a virtual env of its own (it needs Python 3.11), then runs both libraries'
commands in turn. A cycle's time is the gap between two log rows. Run it when nothing else does.
"""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from cycle import GFLOP, RSS_UNITS_PER_GB, sgemm_rate

from uedlab.models.compute import tuned_torch
from uedlab.util.cores import usable_cores

PINS = """minimax-lib==0.2.0 jax==0.5.3 jaxlib==0.5.3 flax==0.10.6 chex==0.1.90 optax==0.2.9
    orbax-checkpoint==0.11.24"""
THEIRS = """-m minimax.train --n_parallel=32 --n_rollout_steps=256 --student_ppo_n_epochs=5
    --student_ppo_n_minibatches=1 --student_recurrent_arch=lstm --student_recurrent_hidden_dim=256
    --maze_height=13 --maze_width=13 --maze_see_agent=False --test_interval=0 --log_interval=1"""
OURS = """-m uedlab train --device=cpu --test_interval=0 --log_interval=1 --screenshot_interval=0
    --log_action_complexity=false --disable_checkpoint"""
# Both buffers replay from their first level on.
THEIR_PLR = """--train_runner=plr --ued_score=max_mc --plr_buffer_size=4000 --plr_force_unique=True
    --plr_use_robust_plr=True --plr_temp=0.3 --plr_min_fill_ratio=0.0002
    --maze_replace_wall_pos=True"""
OUR_PLR = "--level_replay_seed_buffer_size=4000 --level_replay_rho=0.0002"


@dataclass(frozen=True)
class Case:
    theirs: str
    ours: str
    # The share of cycles that train.
    training_share: float = 1
    updates: int = 12


CASES = {
    "dr": Case(
        "--train_runner=dr --maze_n_walls=60 --maze_replace_wall_pos=True",
        "--preset=mg_60b_uni_dr",
    ),
    "robust_plr": Case(
        f"{THEIR_PLR} --maze_n_walls=60 --plr_replay_prob=0.5",
        f"--preset=mg_60b_uni_robust_plr {OUR_PLR}",
        0.5,
    ),
    "accel": Case(
        f"{THEIR_PLR} --maze_n_walls=0 --plr_replay_prob=0.8 --plr_mutation_fn=default "
        "--plr_n_mutations=5 --plr_mutation_subsample_size=4",
        f"--preset=mg_60b_uni_accel_empty {OUR_PLR}",
        0.8,
        updates=16,
    ),
    "paired": Case(
        "--train_runner=paired --n_students=2 --ued_score=relative_regret --maze_n_walls=25 "
        "--maze_ued_n_walls=25 --maze_ued_replace_wall_pos=True --maze_ued_fixed_n_wall_steps=True "
        "--teacher_model_name=default_teacher_cnn --teacher_recurrent_arch=lstm "
        "--teacher_recurrent_hidden_dim=256",
        "--preset=mg_25b_paired",
        updates=5,
    ),
}


@dataclass(frozen=True)
class Timing:
    # Medians of the cycles that train, and of those that only score levels.
    training: float
    scoring: float
    to_first_update: float
    peak_gb: float

    def mean_cycle(self, case: Case) -> float:
        share = case.training_share
        return self.training if share == 1 else share * self.training + (1 - share) * self.scoring


def timed(command: list[str], updates_column: str) -> Timing:
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "WANDB_MODE": "disabled"}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        started = time.time()
        command = [*command, f"--log_dir={folder}", "--xpid=run"]
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{output.read()[-3000:]}")
        lines = Path(folder, "run", "logs.csv").read_text().removeprefix("# ").splitlines()
    rows = [(float(row["_time"]), float(row[updates_column])) for row in csv.DictReader(lines)]
    # The first two rows include compilation.
    gaps = [(after[0] - before[0], after[1] > before[1]) for before, after in pairwise(rows[1:])]
    training, scoring = (
        statistics.median([gap for gap, trained in gaps if trained == kind] or [float("nan")])
        for kind in (True, False)
    )
    first = next(moment for moment, updates in rows if updates)
    return Timing(training, scoring, first - started, usage.ru_maxrss / RSS_UNITS_PER_GB)


def install(venv: Path) -> Path:
    python = venv.absolute() / "bin" / "python"
    if not (venv / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PINS.split()], check=True)
        (venv / "installed").touch()
    return python


def compare(name: str, python: Path, more: list[str]) -> None:
    case = CASES[name]
    every_core = f"--num_threads={usable_cores()}"  # as JAX takes
    ours = [sys.executable, *f"{OURS} {case.ours}".split(), every_core, *more]
    theirs = [str(python), *f"{THEIRS} {case.theirs} --n_total_updates={case.updates}".split()]
    timed([*ours, "--max_student_updates=1"], "total_student_grad_updates")  # fills numba's cache
    timings = {
        "minimax": timed(theirs, "n_updates"),
        "uedlab": timed(
            [*ours, f"--max_student_updates={case.updates}"], "total_student_grad_updates"
        ),
    }
    for library, one in timings.items():
        scoring = f"{one.scoring:9.3f}" if case.training_share < 1 else f"{'-':>9}"
        print(
            f"{name:11}{library:8}{one.training:9.3f}{scoring}{one.mean_cycle(case):9.3f}"
            f"{one.to_first_update:11.1f}{one.peak_gb:9.2f}"
        )
    slow, fast = (one.mean_cycle(case) for one in timings.values())
    verdict = f"{name}: uedlab is {slow / fast:.2f}x as fast"
    if name in GFLOP:
        with tuned_torch(usable_cores()):
            floor = GFLOP[name] / statistics.median(sgemm_rate() for _ in range(5))
        verdict += f", and takes {fast / floor:.2f}x the floor of {floor:.3f} s"
    print(verdict, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `uedlab train`."
    )
    parser.add_argument("--case", choices=CASES, action="append", help="by default all")
    parser.add_argument("--venv", type=Path, default=Path(".venv-minimax"))
    options, more = parser.parse_known_args()
    python = install(options.venv)
    print(f"{'seconds':19}{'training':>9}{'scoring':>9}{'mean':>9}{'1st update':>11}{'peak GB':>9}")
    for name in options.case or CASES:
        compare(name, python, more)


if __name__ == "__main__":
    main()
