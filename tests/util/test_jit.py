"""Numba's cache serves only the code and the CPU that it was made from."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT

KERNEL = """
from uedlab.constants import GRAVITY, WIDTH
from uedlab.util.jit import jit

@jit
def fall():
    return GRAVITY * WIDTH
"""
CONSTANTS = """
from llvmlite import binding
GRAVITY, WIDTH = {}, 2 if binding.get_host_cpu_features()["avx512f"] else 1
"""
NODE = """
import sys
from llvmlite import binding
features = binding.get_host_cpu_features()
features["avx512f"] = sys.argv[1] == "wide"
binding.get_host_cpu_features = lambda: features
from uedlab.kernel import fall
print(fall(), len(fall.stats.cache_hits))
"""


def test_an_upgrade_or_another_cpu_compiles_again_and_a_second_start_does_not():
    Path("uedlab/util").mkdir(parents=True)
    shutil.copy(ROOT / "uedlab/util/jit.py", "uedlab/util")
    Path("uedlab/__init__.py").touch()
    Path("uedlab/kernel.py").write_text(KERNEL)

    def start(gravity, cpu):
        Path("uedlab/constants.py").write_text(CONSTANTS.format(gravity))
        variables = os.environ | {"NUMBA_CPU_NAME": "generic"}
        return subprocess.check_output([sys.executable, "-Bc", NODE, cpu], env=variables).split()

    assert start(10, "wide") == [b"20", b"0"]
    assert start(10, "narrow") == [b"10", b"0"]
    assert start(10, "wide") == [b"20", b"1"]
    assert start(3, "wide") == [b"6", b"0"]
