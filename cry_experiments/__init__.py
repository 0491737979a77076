"""Classify why a newborn cries, with scores that hold on unseen infants.

Each command of `cry` is a function here, such as `train`, `compare` and `predict`.
"""

from cry_experiments.api.functions import estimator
from cry_experiments.api.signatures import PUBLIC_FUNCTIONS
from cry_experiments.common.progress import show_progress

# Editors can't follow this, so they read __init__.pyi, which `make reference` writes.
globals().update({function.name: function.call for function in PUBLIC_FUNCTIONS})

__all__ = ["estimator", "show_progress"]
__all__ += [function.name for function in PUBLIC_FUNCTIONS]
