"""How the package's modules depend on each other."""

import ast

from public_data import ROOT
from scripts import run_code

import feedframe as ff

LAYERS = """_native errors arguments extras limits digest lru progress cores workers schema columns display order
io cache expr sources plan execute derived summary preview outputs writers saved serving feed frame formats fit pivots
spark dna cli __init__ __main__""".split()


def test_imports_point_one_way():
    package = ROOT / "src" / "feedframe"
    for path in package.rglob("*.py"):
        layer = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("feedframe"):
                for name in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert LAYERS.index(name) <= LAYERS.index(layer), f"{path} imports {name}"


def test_a_program_imports_only_what_it_uses():
    code = "ff.read_tfrecord; print(*sys.modules)"
    loaded = set(run_code(code).split())
    assert "feedframe.formats.tfrecord" in loaded
    assert not loaded & {
        "feedframe.formats.csv",
        "feedframe.fit",
        "scipy",
        "pandas",
        "fsspec",
        "rich",
        "pyarrow.compute",
    }
    assert set(ff.__all__) <= set(dir(ff)) and not hasattr(ff, "read_excel")
