import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    "modeling_dacbert",
    "base_dacbert",
    "preprocessing",
    "tasks_dacbert",
    "inference_dacbert",
    "model_cards",
    "training_dacbert",
    "analysis",
    "dacbert",
]


@pytest.mark.parametrize("package", [package for package in LAYERS[:-1] if (ROOT / package).is_dir()])
def test_imports_run_one_way(package):
    nodes = [node for path in (ROOT / package).rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert modules and not {name.partition(".")[0] for name in modules} & set(LAYERS[LAYERS.index(package) + 1 :])
