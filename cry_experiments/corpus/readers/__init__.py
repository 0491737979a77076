"""Corpus layouts. Each public file here defines `accepts(path)` and `read(path, label)`; no two accept one path."""

from pathlib import Path

from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.tables import SUFFIXES
from feature_store.errors import InputError
from feature_store.plugins import load_plugin, plugin_names


def read_listing(path: Path, label: str = "label") -> Listing:
    for name in plugin_names(__name__):
        reader = load_plugin(__name__, "reader", name)
        if reader.accepts(path):
            return reader.read(path, label)
    raise InputError(f"{path} is not a corpus. Give a folder of class folders, or a table: {', '.join(SUFFIXES)}.")
