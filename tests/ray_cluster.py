"""Sweeps grid.yaml on two Ray nodes, and kills one midway. Run only inside a network namespace."""

import os
import socket
import threading
import time
from pathlib import Path

assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

from ray.cluster_utils import Cluster  # noqa: E402

import uedlab  # noqa: E402

SMALL = {"num_cpus": 1, "object_store_memory": 10**8}
cluster = Cluster(initialize_head=True, head_node_args=SMALL | {"include_dashboard": False})
node = cluster.add_node(**SMALL)


def kill_once_both_have_saved():
    while len(list(Path("on_ray").glob("ued*/model.tar"))) < 2:
        time.sleep(0.05)
    cluster.remove_node(node, allow_graceful=False)


threading.Thread(target=kill_once_both_have_saved, daemon=True).start()
try:
    uedlab.sweep("grid.yaml", num_trials=2, log_dir="on_ray", ray_address=cluster.address)
finally:
    cluster.shutdown()
