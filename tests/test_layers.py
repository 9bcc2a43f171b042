"""Imports run one way, inside functions too, and each package keeps its underscored names."""

import ast
import subprocess
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

import networkx as nx

import mtlopt

PACKAGE = Path(mtlopt.__file__).parent
FAMILIES = {"sums", "machines", "balls", "subsets", "conic"}
# A family's folder has a part in several layers: "*.check" is any family's `check`.
LAYERS = [
    "recheck", "errors arrays atomic threads memory clock waiting reuse compiled"
    " printing linalg.rounding",
    "data metrics", "linalg *.algebra",
    "functions", "core.evidence core.isolation core.partition *.form *.proof *.check", "language",
    "core.method core.reduction core.table core.driver core.progress_bar optimize"
    " *.feasibility *.repair *.methods",
    "summaries", "effects models core.program *.prediction *.model",
    "core.cvxpy_backends core.cvxpy_limits *.lowering *.reference",
    "certificates *.certificate *.certificate_arguments", "*", "core path", "formulations",
    "tuning", "exchange", "verification *.hints *.diagnosis", "estimators", "experiments",
    "cli", "__main__",
]  # fmt: skip
RANKS = {part: rank for rank, parts in enumerate(LAYERS) for part in parts.split()}


@cache
def syntax_trees():
    return {
        ".".join(("mtlopt", *file.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(
            ".__init__"
        ): ast.parse(file.read_text(encoding="utf-8"))
        for file in PACKAGE.rglob("*.py")
    }


def imported_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@cache
def import_graph():
    trees, graph = syntax_trees(), nx.DiGraph()
    graph.add_nodes_from(trees)
    for module, tree in trees.items():
        imported = {n if n in trees else n.rpartition(".")[0] for n in imported_names(tree)}
        graph.add_edges_from((module, name) for name in imported & trees.keys())
    return graph


def layer(module):
    """The package itself loads any public name on demand, so it counts as verification does."""
    package, part = [*module.split("."), "verification", ""][1:3]
    package = "*" if package in FAMILIES else package
    return RANKS.get(f"{package}.{part}", RANKS[package])


def test_no_layer_imports_a_later_one():
    graph = import_graph()
    assert graph.has_edge("mtlopt.cli.output", "mtlopt.core.progress_bar")  # inside a function
    assert [(user, used) for user, used in graph.edges if layer(used) > layer(user)] == []


def test_no_module_imports_itself_through_others():
    assert list(nx.simple_cycles(import_graph())) == []


def test_declaring_a_problem_loads_no_heavy_library():
    program = (
        "import sys, mtlopt as mo; W = mo.Block('W');"
        "mo.Problem(mo.squared_loss(mo.Tasks([[1.0]], [[1.0]]), W) + mo.nuclear(W));"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "mtlopt.core.problem" in loaded
    assert not {"cvxpy", "numba", "pandas", "sklearn"} & set(loaded)


def package_of(module):
    return [*module.split("."), "__init__"][1]


def part_of(module):
    return [*module.split("."), "", ""][2]


def test_a_check_rests_on_its_form_functions_and_linear_algebra_alone():
    graph = import_graph()
    checks = [module for module in graph if layer(module) == RANKS["*.check"]]
    assert {f"mtlopt.{family}.check" for family in FAMILIES} <= set(checks)
    direct = {used for module in checks for used in graph.successors(module)} - set(checks)
    outside = {package_of(used) for used in direct if part_of(used) != "algebra"}
    assert outside <= {"functions", "linalg", "arrays", "threads", "clock"}


def test_no_fast_solver_imports_cvxpy_or_the_reference():
    graph = import_graph()
    for module, tree in syntax_trees().items():
        if part_of(module) == "methods" or package_of(module) == "optimize":
            assert "cvxpy" not in {name.split(".")[0] for name in imported_names(tree)}, module
            assert "reference" not in map(part_of, nx.descendants(graph, module)), module


def test_no_reference_reads_a_fast_solver():
    for family in FAMILIES:
        used = nx.descendants(import_graph(), f"mtlopt.{family}.reference")
        assert "methods" not in map(part_of, used), family


def underscored_uses(trees):
    """(module, name) wherever a name is imported from, or only defined in, another package."""
    owners = defaultdict(set)
    for module, tree in trees.items():
        for name in defined_names(tree):
            owners[name].add(package_of(module))
    for module, tree in trees.items():
        for name in imported_names(tree):
            is_foreign = name.startswith("mtlopt.") and package_of(name) != package_of(module)
            if is_foreign and any(map(is_private, name.split("."))):
                yield module, name
        for node in ast.walk(tree):
            name = getattr(node, "attr", None) or getattr(node, "arg", None) or ""
            is_use = isinstance(node, ast.Attribute | ast.keyword) and is_private(name)
            if is_use and owners[name] and package_of(module) not in owners[name]:
                yield module, name


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined_names(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name, ctx=ast.Store()):
                yield name


def test_no_package_uses_anothers_underscored_names():
    assert sorted(set(underscored_uses(syntax_trees()))) == []


def test_underscored_uses_are_noticed():
    owner = "class A:\n    def __init__(self): self._kept = 1\ndef _help(): return A()._kept"
    user = "from mtlopt.one.a import A, _help\nA()._kept = 2"
    trees = {"mtlopt.one.a": ast.parse(owner), "mtlopt.two.b": ast.parse(user)}
    assert [name for _, name in underscored_uses(trees)] == ["mtlopt.one.a._help", "_kept"]
