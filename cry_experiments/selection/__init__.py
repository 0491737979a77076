"""Feature selection. Each public file here defines `select`, and its name is the value for `--select`."""

from collections.abc import Callable

import numpy as np
from pydantic import Field, PositiveInt, field_validator

from cry_experiments.common.progress import FitContext
from cry_experiments.config import Settings
from cry_experiments.data.rows import Rows
from feature_store.runtime.plugins import load_plugin

GENERATIONS, FRONT = "selection", "front"
"""The stages under which a selector reports its search, and the best trade-offs that it found."""


class Selection(Settings):
    select: str = "none"
    keep: PositiveInt = Field(1024, description="The most features that `select` keeps; `ps` chooses for itself")
    mcgp_population: int = Field(30, ge=6)
    mcgp_generations: PositiveInt = 15
    mcgp_weight_generations: PositiveInt = Field(20, description="Of the algorithm that fits each network's weights")
    mcgp_target: float = Field(1, gt=0, le=1, description="The accuracy at which evolution stops")

    @field_validator("select")
    @classmethod
    def _exists(cls, name: str) -> str:
        load_selector(name)
        return name


Selector = Callable[[Rows, Selection, FitContext], np.ndarray]
"""From training rows, the positions of the features to keep, in order."""


def load_selector(name: str) -> Selector:
    return load_plugin([__name__], "selection method", name).select
