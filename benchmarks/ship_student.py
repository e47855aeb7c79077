"""Copies a run's student, without optimiser, buffer or logs, to where `pretrained:NAME` finds it.

python benchmarks/ship_student.py RUN_FOLDER maze
"""

import argparse
import json

from uedlab.envs.registry import pretrained_runs
from uedlab.runs.checkpoint import load_checkpoint, save_checkpoint
from uedlab.runs.folder import RunFolder
from uedlab.util.files import write_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=RunFolder.existing)
    parser.add_argument("name", choices=pretrained_runs())
    options = parser.parse_args()
    shipped = RunFolder(pretrained_runs()[options.name])
    state, meta = load_checkpoint(options.run.checkpoint()), options.run.read_meta()
    kept = {name: state[name] for name in ("agent_state_dict", "counters")}
    meta["args"] |= {"log_dir": "logs", "xpid": shipped.path.name, "config": None}
    shipped.path.mkdir(exist_ok=True)
    save_checkpoint(shipped.checkpoint(), kept | {"optimizer_state_dict": {}})
    meta |= {"xpid": shipped.path.name, "git": None}
    write_text(shipped.meta_file, json.dumps(meta, indent=2) + "\n")
    print(f"Wrote {shipped.path}")


if __name__ == "__main__":
    main()
