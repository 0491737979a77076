"""Feature selection: its settings, and the selectors that `--select` names.

A filter is a function in `filters.py`, listed in `FILTERS`. A selector that needs settings of its own, or reports its
progress, is a file in `wrappers`. That file defines `select(rows, selection, context)`, and its name is the selector's.
"""

from importlib import import_module

import numpy as np
from pydantic import Field, PositiveInt, field_validator

from cry_experiments.common.progress import FitContext
from cry_experiments.config import Settings
from cry_experiments.data.rows import Rows
from cry_experiments.selection.filters import FILTERS
from feature_store.errors import unknown_name_error
from feature_store.runtime.user_code import plugin_names

GENERATIONS_STAGE = "selection"
"""The stage under which a selector reports each generation of its search."""
FRONT_STAGE = "front"
"""The stage under which a selector reports the best trade-offs that it found."""

_WRAPPERS = f"{__name__}.wrappers"


class Selection(Settings):
    """The settings of feature selection, which every model of one row for each clip has."""

    select: str = "none"
    keep: PositiveInt = Field(1024, description="The most features that `select` keeps; `ps` chooses for itself")
    mcgp_population: int = Field(30, ge=6)
    mcgp_generations: PositiveInt = 15
    mcgp_weight_generations: PositiveInt = Field(20, description="Of the algorithm that fits each network's weights")
    mcgp_target: float = Field(1, gt=0, le=1, description="The accuracy at which evolution stops")

    @field_validator("select")
    @classmethod
    def _check_selector(cls, name: str) -> str:
        if name not in FILTERS and name not in plugin_names(_WRAPPERS):
            error = unknown_name_error("selection method", name, selector_names())
            raise ValueError(str(error).removesuffix("."))  # `parse` ends the sentence
        return name


def selector_names() -> list[str]:
    """Return the names that `--select` takes."""
    return sorted([*FILTERS, *plugin_names(_WRAPPERS)])


def select_features(rows: Rows, selection: Selection, context: FitContext) -> np.ndarray:
    """Return the positions of the features to keep, in ascending order, given the training rows."""
    if selection.select != "none":
        rows = rows.resampled()
    if selection.select in FILTERS:
        return FILTERS[selection.select](rows, selection.keep)
    return import_module(f"{_WRAPPERS}.{selection.select}").select(rows, selection, context)
