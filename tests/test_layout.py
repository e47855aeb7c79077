"""The rules of the package's layout that the import contract does not state."""

import ast
import graphlib
import re

import grimp
from support import ROOT

import uedlab

PACKAGE = ROOT / "uedlab"


def test_no_file_imports_another_in_a_circle():
    graph = grimp.build_graph("uedlab", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_dcds_switches_are_named_in_compat_alone():
    files = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.yaml")]
    switch = re.compile(r"\b(ued_algo|use_plr|use_editor|no_exploratory_grad_updates)\b")
    assert {file.parent.name for file in files if switch.search(file.read_text())} == {"compat"}


def test_traced_uses_public_names_only():
    nodes = list(ast.walk(ast.parse((PACKAGE / "methods/traced.py").read_text())))
    imported = {one.module for one in nodes if isinstance(one, ast.ImportFrom)}
    assert not any(name.startswith("uedlab") for name in imported)
    owners = [(ast.unparse(one.value), one.attr) for one in nodes if isinstance(one, ast.Attribute)]
    assert {name for owner, name in owners if owner == "uedlab"} <= set(uedlab.__all__)
    assert {name for _, name in owners if name.startswith("_")} == {"__init__", "_errors"}
