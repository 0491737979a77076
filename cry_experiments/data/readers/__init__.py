"""Corpus layouts. Each public file here defines `accepts(path)` and `read(path, label)`; no two accept one path."""

from pathlib import Path

from cry_experiments.data.manifest import Manifest
from cry_experiments.data.tables import SUFFIXES
from feature_store.errors import InputError
from feature_store.runtime.plugins import load_plugin, plugin_names


def read_manifest_at(path: Path, label: str = "label") -> Manifest:
    for name in plugin_names(__name__):
        reader = load_plugin(__name__, "reader", name)
        if reader.accepts(path):
            return reader.read(path, label)
    raise InputError(f"{path} is not a corpus. Give a folder of class folders, or a table: {', '.join(SUFFIXES)}.")
