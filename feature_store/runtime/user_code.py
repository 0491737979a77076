"""Imports code by name: the user's own, plugins and entry points. Decides whether a stored model may run it.

Plugins are the public files of a package. Each adds one choice, which is named after the file.
"""

import importlib
import os
import pkgutil
import sys
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from feature_store.errors import InputError

TRUST = "CRY_TRUST"
"""The environment variable that lists, with commas, the files and packages whose code a stored model may run."""

# A served model carries this file too, and shares the installed one's dictionary. So neither name may change.
GIVEN: dict[str, Any] = getattr(sys.modules.get("feature_store.runtime.user_code"), "GIVEN", {})
"""What the user has handed to this process, by name. It has run here already, so it needs no further trust."""


def import_object(spelling: str) -> Any:
    """Import `file.py:name` or `package.module:name`, which the user has typed."""
    place, _, name = spelling.rpartition(":")
    try:
        return attrgetter(name)(_import_place(place))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Can't load {spelling} ({type(error).__name__}: {error}). "
            "Name your own code as file.py:name or package.module:name."
        ) from error


def make_absolute(spelling: str) -> str:
    """Return a spelling that finds the same code from any folder."""
    place, _, name = spelling.rpartition(":")
    if not place.endswith(".py"):
        return spelling
    return f"{Path(place).expanduser().resolve()}:{name}"


def import_trusted(place: str, purpose: str) -> str:
    """Import the file or module that a stored model names, if the user trusts it, and return its place here."""
    module = Path(place.replace("\\", "/")).stem if place.endswith(".py") else place
    for entry in os.environ.get(TRUST, "").split(","):
        trusted = entry.strip()
        if trusted.endswith(".py"):
            if Path(trusted).stem == module:
                import_object(f"{trusted}:__name__")
                return trusted
        elif trusted and (module == trusted or module.startswith(f"{trusted}.")):
            import_object(f"{module}:__name__")
            return module

    raise InputError(
        f"This model needs {purpose}, which is code that doesn't come with it. If you trust that code, "
        f"set {TRUST} to its file or its package, as in {TRUST}={module}.py or {TRUST}={module.partition('.')[0]}."
    )


def _import_place(place: str) -> ModuleType:
    if place.endswith(".py"):
        path = Path(place).expanduser().resolve()
        return _run_file(path, path.read_bytes())
    if str(Path.cwd()) not in sys.path:  # as `python -m` has it, and the `cry` script doesn't
        sys.path.append(str(Path.cwd()))
    return import_module(place)


@cache
def _run_file(path: Path, source: bytes) -> ModuleType:
    """Run a file as a module. Unlike an import, this runs it again once its source has been edited."""
    if path.stem in sys.stdlib_module_names or hasattr(sys.modules.get(path.stem), "__path__"):
        raise InputError(f"Python has a module called {path.stem} already. Give {path} another name.")

    module = ModuleType(path.stem)
    module.__file__ = str(path)
    sys.modules[path.stem] = module
    sys.path.append(str(path.parent))
    exec(compile(source, path, "exec"), vars(module))
    cloudpickle.register_pickle_by_value(module)  # a cluster's workers may not see the file
    return module


def plugin_names(package: str) -> list[str]:
    """Return the names of a package's public modules, without importing them."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return sorted(module.name for module in modules if not module.name.startswith("_"))


@cache
def installed_entry_points(group: str) -> dict[str, EntryPoint]:
    """Return the entry points that installed packages add to a group, by name."""
    return {point.name: point for point in entry_points(group=group)}
