"""Import our generically named packages in a program that has an `analysis.py` or `preprocessing.py` of its own."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parent.parent
GENERIC_NAMES = ("analysis", "model_cards", "preprocessing")

_ours: dict[str, ModuleType] = {}  # the modules that are kept out of `sys.modules`


def import_ours(name: str) -> ModuleType:
    with our_packages():
        return import_module(name)


@contextmanager
def our_packages() -> Iterator[None]:
    """Where the user has a module under one of our names, theirs is set aside for the block and then put back."""
    clashes = [package for package in GENERIC_NAMES if _is_the_users(package)]
    theirs = _take(clashes)
    try:
        for package in clashes:
            if package not in _ours:
                spec = PathFinder.find_spec(package, [str(ROOT)])
                assert spec is not None
                _ours[package] = module_from_spec(spec)  # its __init__.py is only a docstring
        sys.modules.update({key: module for key, module in _ours.items() if key.partition(".")[0] in clashes})
        yield
    finally:
        _ours.update(_take(clashes))
        sys.modules.update(theirs)


def _is_the_users(package: str) -> bool:
    spec = sys.modules[package].__spec__ if package in sys.modules else PathFinder.find_spec(package)
    return spec is not None and Path(spec.origin or "").resolve() != ROOT / package / "__init__.py"


def _take(packages: list[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}
