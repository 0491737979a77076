"""Lightning imports torchmetrics for two base classes. All of it, with transformers and scipy.signal, takes seconds."""

import logging
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

_NEEDED = {"__version__": "__about__", "Metric": "metric", "MetricCollection": "collections"}


def import_torchmetrics_lazily() -> None:
    """Its `__init__` is run only once something other than those classes is asked of it."""
    if "torchmetrics" in sys.modules or not (spec := find_spec("torchmetrics")) or not (loader := spec.loader):
        return
    package = sys.modules[spec.name] = module_from_spec(spec)

    def attribute(name: str) -> Any:
        if name in _NEEDED:
            return getattr(import_module(f"torchmetrics.{_NEEDED[name]}"), name)
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, name)

    vars(package).update(__getattr__=attribute, _logger=logging.getLogger(spec.name))
    import_module("torchmetrics.utilities")  # it and `metric` import each other, which works in this order alone
