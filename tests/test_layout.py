"""The rules of the package's layout that the import contract does not state."""

import ast
import graphlib
import re
import subprocess
import sys

import grimp
import pytest
from support import ROOT

import uedlab
from uedlab.methods.registry import methods

PACKAGE = ROOT / "uedlab"


def test_no_file_imports_another_in_a_circle():
    graph = grimp.build_graph("uedlab", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_importing_loads_no_method_and_no_heavy_library():
    program = "import sys, uedlab; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    on_use = ("torch", "numba", "scipy", "matplotlib", "jax", "mujoco", "rich")
    on_use += tuple(f"uedlab.{name}" for name in ("methods", "samplers", "algos", "demos"))
    assert not set(loaded) & set(on_use)


@pytest.mark.parametrize("first", ["uedlab.methods.accel", "uedlab.demos.imitation"])
def test_the_methods_are_built_in_whichever_is_imported_first(first):
    program = f"import {first}; from uedlab.methods.registry import methods; "
    program += "print(*(name for name in methods if not methods.source(name)))"
    names = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert names == [name for name in methods if not methods.source(name)]
    assert {"dr", "auto", "dagger"} <= set(names)


def test_dcds_switches_are_named_in_compat_alone():
    files = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.yaml")]
    switch = re.compile(r"\b(ued_algo|use_plr|use_editor|no_exploratory_grad_updates)\b")
    assert {file.parent.name for file in files if switch.search(file.read_text())} == {"compat"}


def test_the_trainer_reads_flags_through_their_sections():
    packages = ("training", "methods", "algos", "samplers", "scouting", "models")
    by_string = re.compile(r"""^(?!\s*>>>).*settings(\[|\.get\()['"]""", re.MULTILINE)
    files = [file for package in packages for file in (PACKAGE / package).glob("*.py")]
    # These two read a run's stored flags, of which an older release had fewer.
    readers = {"own_checkpoint.py", "final_outputs.py"}
    assert {file.name for file in files if by_string.search(file.read_text())} == readers


def test_traced_uses_public_names_only():
    nodes = list(ast.walk(ast.parse((PACKAGE / "methods/traced.py").read_text())))
    imported = {one.module for one in nodes if isinstance(one, ast.ImportFrom)}
    assert not any(name.startswith("uedlab") for name in imported)
    owners = [(ast.unparse(one.value), one.attr) for one in nodes if isinstance(one, ast.Attribute)]
    assert {name for owner, name in owners if owner == "uedlab"} <= set(uedlab.__all__)
    assert {name for _, name in owners if name.startswith("_")} == {"__init__", "_errors"}
