"""Digests of runs, by which today's code is held to the first release. Public names only."""

import csv
import hashlib
import json
import platform
from importlib import metadata
from pathlib import Path

import torch

# The timings, and the columns that the first release did not have.
_LEFT_OUT = ("_time", "sps", "curriculum:", "admitted:", "success:")


def this_machine():
    """What decides the last bits of a run."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = sorted({line for line in lines if line.startswith(("vendor_id", "cpu family"))})
    versions = [metadata.version(name) for name in ("torch", "numpy", "numba", "scikit-learn")]
    words = [*(line.split()[-1] for line in cpu), torch.backends.cpu.get_cpu_capability()]
    return " ".join([platform.machine(), *words, *versions])


def digests(run):
    """Of every agent's weights, and of the logs."""
    state = torch.load(run / "model.tar", weights_only=True)["runner_state_dict"]
    tensors = (one for agent in state["agent_state_dict"].values() for one in agent.values())
    with (run / "logs.csv").open() as file:
        columns = {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}
    columns = {name: cells for name, cells in columns.items() if not name.startswith(_LEFT_OUT)}
    return {
        "weights": _digest(b"".join(one.numpy().tobytes() for one in tensors)),
        "columns": " ".join(columns),
        "logs": _digest(json.dumps(columns).encode()),
    }


def _digest(data):
    return hashlib.sha256(data).hexdigest()[:16]
