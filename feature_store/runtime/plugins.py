"""Finds plugins: packages in which each public file adds one choice, named after the file, and entry points."""

import importlib
import pkgutil
from collections.abc import Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

from feature_store.errors import unknown_name_error


def plugin_names(package: str) -> list[str]:
    """Return the names of a package's public modules, without importing them."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return sorted(module.name for module in modules if not module.name.startswith("_"))


@cache
def installed_entry_points(group: str) -> dict[str, EntryPoint]:
    """Return the entry points that installed packages add to a group, by name."""
    return {point.name: point for point in entry_points(group=group)}


def load_plugin(packages: Sequence[str], kind: str, name: str, group: str = "") -> ModuleType:
    """Import the module of that name from one of the packages.

    The error for an unknown name calls it a `kind`, and lists the entry points of `group` among the valid names.
    """
    package_of = {}
    for package in packages:
        package_of.update(dict.fromkeys(plugin_names(package), package))
    if name not in package_of:
        raise unknown_name_error(kind, name, [*package_of, *installed_entry_points(group)])
    return importlib.import_module(f"{package_of[name]}.{name}")
