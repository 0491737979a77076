"""Folders in which each public file adds one choice, named after the file."""

import importlib
import pkgutil
from collections.abc import Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

from feature_store.errors import unknown_name_error


def plugin_names(package: str) -> list[str]:
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return sorted(module.name for module in modules if not module.name.startswith("_"))


@cache
def installed_entry_points(group: str) -> dict[str, EntryPoint]:
    """Gives the entry points that installed packages add to a group, by name."""
    return {point.name: point for point in entry_points(group=group)}


def load_plugin(packages: Sequence[str], kind: str, name: str, group: str = "") -> ModuleType:
    """Imports the file of that name from one of the packages. The error for another name lists those of `group` too."""
    homes = {own: package for package in packages for own in plugin_names(package)}
    if name not in homes:
        raise unknown_name_error(kind, name, [*homes, *installed_entry_points(group)])
    return importlib.import_module(f"{homes[name]}.{name}")
