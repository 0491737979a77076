"""Folders in which each public file adds one choice, named after the file."""

import importlib
import pkgutil
from types import ModuleType

from feature_store.errors import unknown


def plugin_names(package: str) -> list[str]:
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return sorted(module.name for module in modules if not module.name.startswith("_"))


def load_plugin(package: str, kind: str, name: str) -> ModuleType:
    if name not in plugin_names(package):
        raise unknown(kind, name, plugin_names(package))
    return importlib.import_module(f"{package}.{name}")
