import ast
from pathlib import Path

import ctgcn

PACKAGE = Path(ctgcn.__file__).parent
LAYERS = [
    *("cli", "recipes", "study", "reporting", "methods", "evaluation", "training", "models"),
    *("graphs", "imaging", "data", "spelling", "errors"),
]


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_imports_point_down_and_never_at_a_peer():
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        layer = LAYERS.index(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        for top, *rest in (name.split(".") for name in imports(file)):
            assert top not in ("torch", "torchvision", "timm", "monai", "experiments"), file
            assert top != "absl" or layer == 0, file
            assert top != "ctgcn" or not rest or LAYERS.index(rest[0]) >= layer, file


def test_the_public_names_do_not_let_a_lower_layer_reach_up():
    for file in PACKAGE.rglob("*.py"):
        if file.relative_to(PACKAGE).parts[0] in ("cli", "recipes"):
            continue
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module == "ctgcn":
                assert [alias.name for alias in node.names] == ["__version__"], file
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "ctgcn":
                assert node.attr.startswith("__"), file


def test_every_public_name_loads():
    assert {"cross_validate", "covid_cv", "fit_many"} <= set(ctgcn.__all__)
    assert [getattr(ctgcn, name).__name__ for name in ctgcn.__all__] == list(ctgcn.__all__)
