"""The rules of docs/architecture.md that import-linter does not hold."""

import ast
import re
from pathlib import Path

import grimp
import networkx

ROOT = Path(__file__).parents[1]
SOURCES = [path for package in ("zoo", "datamodules") for path in (ROOT / package).rglob("*.py")]
# A shape's own code, and the readers, which decide what shape their data has.
OWN_CODE = re.compile(r"network|relational|collection|shapes|sources")
NAMES_A_SHAPE = re.compile(
    r"spec\.(schema|packed|shape)|fitted\.(schema|packed|shape)|\.typed\b|num_sources|\.kinds\b"
    r"|isinstance\(.*(Network|Relational|Collection|Aggregates)|structure\.batch_size is"
    r"|data_shape\.options|\[.shape.\]"
)


def test_no_file_has_over_400_lines():
    lengths = {path: len(path.read_text(encoding="utf-8").splitlines()) for path in SOURCES}
    assert {path: length for path, length in lengths.items() if length > 400} == {}


def test_no_import_leads_back_even_for_types():
    imports = grimp.build_graph("zoo", "datamodules", cache_dir=None)
    graph = networkx.DiGraph(
        (module, other)
        for module in imports.modules
        for other in imports.find_modules_directly_imported_by(module)
    )
    assert [part for part in networkx.strongly_connected_components(graph) if len(part) > 1] == []


def branches_on_shape(path):
    """The lines with a condition that names a shape."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        conditions = []
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            conditions = [node.test]
        elif isinstance(node, ast.BoolOp | ast.Compare):
            conditions = [node]
        elif isinstance(node, ast.comprehension):
            conditions = node.ifs
        for each in conditions:
            if NAMES_A_SHAPE.search(ast.unparse(each)):
                yield f"{path.relative_to(ROOT)}:{each.lineno}"


def test_few_lines_ask_what_shape_the_data_has():
    shared = (path for path in SOURCES if not OWN_CODE.search(str(path.relative_to(ROOT))))
    found = {line for path in shared for line in branches_on_shape(path)}
    assert 0 < len(found) <= 15, sorted(found)
