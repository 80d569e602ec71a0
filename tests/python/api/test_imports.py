"""The modules of the package import each other in one direction only."""

import ast
import graphlib
import subprocess
import sys

import pytest

from deployment import SOURCE, WITH_PACKAGE


def import_graph(package):
    """Map each module of `package` to the modules of `package` that it imports.

    Imports inside a function, under TYPE_CHECKING or in a stub count too, because they can hide a cycle.
    """
    files = {}
    for file in [*package.rglob("*.py"), *package.rglob("*.pyi")]:
        files[".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")] = file

    def imported_by(file):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = file.parents[node.level - 1].relative_to(package.parent).parts if node.level else ()
                source = ".".join(filter(None, [*start, node.module]))
                for alias in node.names:
                    yield f"{source}.{alias.name}" if f"{source}.{alias.name}" in files else source

    return {module: set(imported_by(file)) & files.keys() for module, file in files.items()}


def cycle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_the_import_graph_has_no_cycle():
    graph = import_graph(SOURCE / "python/fedring")
    assert {"fedring._core", "fedring._torch.module"} <= graph["fedring._run"]
    assert cycle_in(graph) is None


@pytest.mark.parametrize(
    "closing_import",
    [
        "import sample.a",
        "from . import a",
        "def f():\n    from sample import a",
        "if TYPE_CHECKING:\n    from sample.a import A",
    ],
    ids=["plain", "relative", "in a function", "for types"],
)
def test_a_cycle_is_found_however_it_is_written(tmp_path, closing_import):
    package = tmp_path / "sample"
    package.mkdir()
    (package / "a.py").write_text("from sample.b import B")
    (package / "b.py").write_text(closing_import)
    assert set(cycle_in(import_graph(package))) == {"sample.a", "sample.b"}


def test_importing_the_package_loads_only_the_standard_library():
    script = "import sys; before = set(sys.modules); import fedring; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", script], env=WITH_PACKAGE, text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"fedring"}
