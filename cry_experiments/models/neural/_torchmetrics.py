"""A way to import Lightning without most of torchmetrics.

Lightning imports torchmetrics for two base classes. All of it, with transformers and scipy.signal, takes seconds, and
it has no public way to import less. Only this file knows torchmetrics' layout, and `tests/models/test_torchmetrics.py`
fails if that changes.
"""

import logging
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

_NEEDED_BY_LIGHTNING = {
    "__version__": "torchmetrics.__about__",
    "Metric": "torchmetrics.metric",
    "MetricCollection": "torchmetrics.collections",
}
"""The names that Lightning takes from torchmetrics, and the modules that define them."""


def import_torchmetrics_lazily() -> None:
    """Register torchmetrics as imported, and put off its `__init__` until a name is used that Lightning doesn't."""
    if "torchmetrics" in sys.modules:
        return
    spec = find_spec("torchmetrics")
    if spec is None or spec.loader is None:
        return
    loader = spec.loader
    package = module_from_spec(spec)

    def get_attribute(name: str) -> Any:
        if name in _NEEDED_BY_LIGHTNING:
            return getattr(import_module(_NEEDED_BY_LIGHTNING[name]), name)
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = get_attribute
    vars(package)["_logger"] = logging.getLogger(spec.name)  # its utilities import this from the `__init__`
    sys.modules[spec.name] = package
    import_module("torchmetrics.utilities")  # it and `metric` import each other, which works in this order alone
